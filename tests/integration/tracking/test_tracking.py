"""MLflow tracking: logging, comparing, promoting and predicting."""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io

from heldout import UserError
from heldout.config.compose import load_project_settings
from heldout.tracking import bulk
from heldout.tracking.location import locate_store
from support import (
    count_runs,
    get_latest_run_id,
    load_champion,
    make_client,
    make_nonlinear_frame,
    parse_best_run_id,
    replace_in_file,
)


def get_child_runs(directory, parent_id):
    client = make_client(directory)
    experiment_id = client.get_experiment_by_name("lab/folds").experiment_id
    return {
        run.info.run_name: run
        for run in client.search_runs([experiment_id], f"tags.`mlflow.parentRunId` = '{parent_id}'")
    }


def get_rankings(cli, directory, *runs):
    return json.loads(cli(directory, "compare", "--json", *runs))["rankings"]


def test_bulk_inserted_runs_match_client_logged_runs(project, cli, monkeypatch, tmp_path):
    def read_fold_runs(directory):
        client, parent_id, runs = make_client(directory), get_latest_run_id(directory), {}
        for name, run in get_child_runs(directory, parent_id).items():
            info = {key: value for key, value in dict(run.info).items() if not key.endswith(("_time", "_id", "_uri"))}
            download_path = Path(client.download_artifacts(run.info.run_id, "", str(tmp_path)))
            files = {
                file.path: (download_path / file.path).read_bytes() for file in client.list_artifacts(run.info.run_id)
            }
            history = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "mse")]
            runs[name] = (
                info,
                run.data.params,
                run.data.metrics,
                run.data.tags | {"mlflow.parentRunId": ""},
                files,
                history,
            )
        return runs

    cli(project, "stage", "track")
    location = locate_store(project, load_project_settings(project))
    experiment = make_client(project).get_experiment_by_name("lab/folds")
    assert bulk.is_bulk_supported(location, experiment), "verify this MLflow schema, then add its revision"
    other_project = shutil.copytree(project, tmp_path / "other", ignore=shutil.ignore_patterns("mlruns"))
    monkeypatch.setattr("heldout.tracking.local.TESTED_REVISIONS", set())
    cli(other_project, "stage", "track")
    assert len(read_fold_runs(project)) == 16
    assert read_fold_runs(project) == read_fold_runs(other_project)


def test_parent_run_is_complete_and_logged_once(project, cli):
    cli(project, "stage", "track")
    cli(project, "run")
    assert count_runs(project) == {("lab", "FINISHED"): 1, ("lab/folds", "FINISHED"): 16}
    client = make_client(project)
    run = client.get_run(get_latest_run_id(project))
    assert run.data.metrics["kfold_rmse"] == json.loads((project / "outputs/metrics.json").read_text())["kfold"]["rmse"]
    assert all(key.startswith("train_") for key in run.data.metrics if "train" in key)
    assert run.data.params["model.hidden"] == "[10]"
    assert {"mlflow.source.git.commit", "heldout.environment.torch", "heldout.format"} <= set(run.data.tags)
    assert {"report.html", "config.yaml", "data.safetensors", "model", "schemes"} <= {
        file.path for file in client.list_artifacts(run.info.run_id)
    }


def test_replay_works_without_data_file_and_detects_changed_model(project, cli):
    (project / "data" / "lab.csv").unlink()
    assert cli(project, "replay").count("bit for bit") == 2
    runs = get_child_runs(project, get_latest_run_id(project))
    first, second = (Path(runs[name].info.artifact_uri.removeprefix("file://")) for name in ("kfold 1", "kfold 2"))
    shutil.copy(first / "network.safetensors", second)
    make_client(project).set_tag(get_latest_run_id(project), "heldout.environment.numpy", "1.0")
    output = cli(project, "replay", runs["kfold 2"].info.run_id, status=1)
    assert "the model differs" in output
    assert "and was 1.0" in output


def test_any_fold_replays_without_fold_runs(project, cli):
    cli(project, "run", "tracking.fold_runs=false", "schemes=[kfold,holdout]")
    assert count_runs(project) == {("lab", "FINISHED"): 2, ("lab/folds", "FINISHED"): 16}
    run_id = get_rankings(cli, project)[0]["runs"][0]["run_id"]
    assert "kfold fold 3" in cli(project, "replay", run_id, "--scheme", "kfold", "--fold", "3")
    assert "bit for bit" in cli(project, "replay", run_id, "--scheme", "holdout")


@pytest.mark.usefixtures("blank_figures")
def test_sweep_prints_comparison_and_leaves_dvc_files_unchanged(project, cli):
    before = {path: path.read_bytes() for path in [*(project / "outputs").rglob("*.*"), project / "params.yaml"]}
    output = cli(project, "run", "recipe=bayes,linear", "data.features=[a,b,kind],[c]")
    assert 'dvc exp run -S recipe=bayes -S "data.features=[a,b,kind]"' in output
    assert before == {path: path.read_bytes() for path in before}
    (comparison,) = get_rankings(cli, project)
    values = [run["value"] for run in comparison["runs"]]
    assert (comparison["scheme"], len(values), values) == ("repeated", 5, sorted(values))
    assert [comparison["runs"][index]["verdict"] for index in (0, -1)] == ["best", "worse"]
    assert comparison["runs"][-1]["difference"] == pytest.approx(values[-1] - values[0])
    assert comparison["shows_skill"]


def test_simplest_equivalent_configuration_is_reported(create_project, cli, tmp_path):
    frame = make_nonlinear_frame(80).assign(y=lambda table: table.a + np.random.default_rng(5).normal(size=80))
    directory = create_project(tmp_path, frame)
    cli(directory, "run", "recipe=bayes,linear,ensemble", "schemes=[kfold]")
    (comparison,) = get_rankings(cli, directory)
    assert next(run["name"] for run in comparison["runs"] if run["run_id"] == comparison["simplest"]).startswith(
        "linear"
    )


@pytest.mark.usefixtures("blank_figures")
def test_different_folds_or_data_are_not_paired_and_holdout_is_not_ranked(project, cli):
    cli(project, "run", "recipe=linear", "split_seed=1")
    cli(project, "run", "recipe=linear", "schemes=[holdout]")
    make_nonlinear_frame().assign(c=lambda table: table.c + 1).to_csv(project / "data" / "lab.csv", index=False)
    cli(project, "run", "recipe=linear")
    assert [len(comparison["runs"]) for comparison in get_rankings(cli, project)] == [1, 1, 1]
    assert "Not ranked" in cli(project, "compare")


@pytest.mark.usefixtures("blank_figures")
def test_best_of_twenty_on_noise_shows_no_skill_and_is_not_promoted(create_project, cli, tmp_path):
    directory = create_project(tmp_path, make_nonlinear_frame(50).assign(y=np.random.default_rng(3).normal(size=50)))
    output = cli(directory, "run", "model.hidden=[1],[2],[4],[8]", "seed=range(5)", "schemes=[repeated]")
    assert "picked from 20 set-ups" in output
    assert "shows no skill" in output
    best_id = get_rankings(cli, directory)[0]["runs"][0]["run_id"]
    with pytest.raises(UserError, match=r"not shown to beat the mean: MSE [\d.]+ against"):
        cli(directory, "promote", best_id)


def test_promotion_gate_force_and_rollback(project, cli):
    client = make_client(project)
    assert "version 1" in cli(project, "promote")
    assert "version 1" in cli(project, "promote")
    assert {"repeated_rmse", "heldout.data"} <= set(client.get_model_version("lab", "1").tags)

    worse_id = parse_best_run_id(cli(project, "run", "recipe=linear", "data.features=[a]"))
    with pytest.raises(UserError, match="champion, version 1, on the same folds: worse"):
        cli(project, "promote", worse_id)
    assert "version 2" in cli(project, "promote", worse_id, "--force")
    assert "worse" in client.get_model_version("lab", "2").tags["heldout.forced"]
    cli(project, "promote", "--version", "1")
    assert int(client.get_model_version_by_alias("lab", "champion").version) == 1

    make_nonlinear_frame(70, seed=1).to_csv(project / "data" / "lab.csv", index=False)
    retrained_id = parse_best_run_id(cli(project, "run", "recipe=bayes"))
    assert "refitted on the same folds" in cli(project, "promote", retrained_id)
    assert len(client.search_model_versions("name = 'lab'")) == 3


def test_gate_pairs_runs_that_share_only_holdout_rows(project, cli):
    def run_and_promote(*overrides):
        cli(project, "run", "schemes=[holdout]", "holdout.share=0.5", "recipe=linear", *overrides)
        experiment_id = make_client(project).get_experiment_by_name("lab").experiment_id
        return cli(project, "promote", make_client(project).search_runs([experiment_id])[0].info.run_id)

    run_and_promote()
    with pytest.raises(UserError, match="on the same folds: worse"):
        run_and_promote("data.features=[a]")


def test_predict_never_overwrites_the_training_data(project, cli):
    with pytest.raises(UserError, match="would overwrite"):
        cli(project, "predict", "new.csv", "-o", "data/lab.csv")


def test_experiment_rejects_different_target(project, cli):
    with pytest.raises(UserError, match=r"tracking\.experiment=lab-b"):
        cli(project, "run", "data.target=b")


def test_partially_logged_run_is_hidden_until_retry(project, cli):
    cli(project, "stage", "track")
    make_client(project).update_run(get_latest_run_id(project), status="RUNNING")
    for command, message in (("compare", "no runs yet"), ("promote", "partly logged")):
        with pytest.raises(UserError, match=message):
            cli(project, command)
    cli(project, "stage", "track")
    assert count_runs(project) == {("lab", "FINISHED"): 1, ("lab/folds", "FINISHED"): 16}


def test_champion_accepts_any_column_order_and_dtype(project, cli):
    cli(project, "promote")
    model = load_champion(project)
    integer_frame = make_nonlinear_frame(8, 1).round().astype({"a": int, "b": "Int64", "c": int})
    expected = model.predict(integer_frame.astype({"a": float, "b": float, "c": float}))
    assert list(expected) == ["y", "y_low", "y_high", "outside_range"]
    assert ((expected.y_low < expected.y) & (expected.y < expected.y_high)).all()
    for frame in (
        integer_frame,
        integer_frame.iloc[:, ::-1],
        integer_frame.astype(str),
        integer_frame.assign(kind=integer_frame.kind.str.upper()),
    ):
        pd.testing.assert_frame_equal(model.predict(frame), expected)
    assert model.predict(integer_frame.assign(a=np.nan, kind="unheard of")).y.isna().all()
    assert not list((project / "mlruns").rglob("*.pkl"))


def test_predict_preserves_row_order_and_labels_and_flags_extrapolation(project, cli):
    cli(project, "promote")
    new_rows = make_nonlinear_frame()[:4].drop(columns="y").assign(label=["007", "=1+1", "Ünï, code", ""])
    new_rows.loc[1, "a"], new_rows.loc[2, "kind"] = 99, "zz"
    new_rows.rename(columns=str.upper).to_csv(project / "new.csv", index=False, sep=";", decimal=",")
    predictions = pd.read_csv(
        io.StringIO(cli(project, "predict", "new.csv")), dtype={"LABEL": str}, keep_default_na=False
    )
    assert predictions.LABEL.tolist() == ["007", "'=1+1", "Ünï, code", ""]
    assert predictions.outside_range.tolist() == ["", "a", "kind", ""]
    np.testing.assert_allclose(pd.to_numeric(predictions.y), load_champion(project).predict(new_rows).y)

    cli(project, "predict", "new.csv", "-o", "out.xlsx")
    cell = openpyxl.load_workbook(project / "out.xlsx").active["E3"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    cli(project, "predict", "data/lab.csv", "-o", "out.parquet")
    assert {"y", "y_predicted"} <= set(pd.read_parquet(project / "out.parquet"))
    new_rows.drop(columns="b").to_csv(project / "short.csv", index=False)
    for arguments, message in ((["short.csv"], "lack: 'b'"), (["new.csv", "-o", "new.csv"], "would overwrite")):
        with pytest.raises(UserError, match=message):
            cli(project, "predict", *arguments)


@pytest.mark.parametrize("kind", ["matlab", "headerless"])
def test_predict_reads_files_without_target_column(kind, cli, tmp_path):
    x = np.random.default_rng(0).random((30, 3))
    y, name = x @ [1, 2, 3], "lab.mat" if kind == "matlab" else "lab.txt"
    if kind == "matlab":
        scipy.io.savemat(tmp_path / name, {"P": x.T, "T": y})
        scipy.io.savemat(tmp_path / f"new-{name}", {"P": x[:2].T})
    else:
        np.savetxt(tmp_path / name, np.column_stack([y, x]))
        np.savetxt(tmp_path / f"new-{name}", x[:2])
    cli(tmp_path, "init", "study", f"data.path={name}", f"data.target={'T' if kind == 'matlab' else 'column1'}")
    cli(
        tmp_path / "study",
        "promote",
        parse_best_run_id(cli(tmp_path / "study", "run", "recipe=linear", "schemes=[kfold]")),
    )
    predictions = pd.read_csv(io.StringIO(cli(tmp_path / "study", "predict", tmp_path / f"new-{name}")))
    np.testing.assert_allclose(predictions.iloc[:, 3], y[:2])


def test_html_and_formula_column_names_are_escaped(create_project, run_stages, cli, tmp_path):
    html_name, formula_name = "<script>alert(1)</script> $x$ 5%", "=cmd|'${oc.env:HOME}' [°C]; \"q\""
    frame = (
        make_nonlinear_frame()
        .rename(columns={"y": html_name, "c": formula_name, "a": "no"})
        .assign(who=[f"<b>{number}</b>" for number in range(60)])
    )
    frame[formula_name] += frame.b
    directory = create_project(tmp_path, frame, target=json.dumps([html_name, formula_name]))
    assert formula_name in run_stages(directory)
    page = (directory / "outputs" / "report.html").read_text()
    assert "<script" not in page
    assert "<b>" not in page
    assert (
        "&lt;script&gt;alert(1)&lt;/script&gt; $x$"
        in (directory / "outputs" / "figures" / "predicted-1.svg").read_text()
    )
    assert set(pd.read_csv(directory / "outputs/schemes/kfold/predictions.csv").target) == {
        html_name,
        f"'{formula_name}",
    }
    assert "<script" not in make_client(directory).get_run(get_latest_run_id(directory)).data.tags[
        "mlflow.note.content"
    ].replace("\\<", "")
    cli(directory, "promote")
    assert {html_name, f"{formula_name}_high"} <= set(load_champion(directory).predict(frame))


@pytest.mark.parametrize("name", ["moved", "50% é? #1 %20"])
def test_moved_project_works_without_writing_to_old_path(name, project, cli, tmp_path):
    cli(project, "promote")
    expected = cli(project, "predict", "data/lab.csv")
    archive = shutil.make_archive(tmp_path / "backup", "tar", project, "mlruns")
    moved_project = shutil.copytree(project, tmp_path / name, ignore=shutil.ignore_patterns("mlruns"))
    shutil.unpack_archive(archive, moved_project)
    shutil.rmtree(project)
    assert cli(moved_project, "predict", "data/lab.csv") == expected
    cli(moved_project, "run", "recipe=linear")
    assert len(get_rankings(cli, moved_project)[0]["runs"]) == 2
    assert {path.name for path in tmp_path.iterdir()} == {"backup.tar", name}
    if name == "moved":
        assert len(load_champion(moved_project).predict(make_nonlinear_frame())) == 60


def test_finished_results_are_logged_to_another_store_without_training(project, cli, tmp_path):
    replace_in_file(project / "params.yaml", "uri: null", f"uri: {tmp_path}/elsewhere/mlruns")
    cli(project, "stage", "configure")
    cli(project, "stage", "track")
    assert count_runs(tmp_path / "elsewhere") == {("lab", "FINISHED"): 1, ("lab/folds", "FINISHED"): 16}


def test_init_never_overwrites_and_cleans_up_on_error(project, cli, tmp_path):
    before = (project / "params.yaml").read_bytes()
    with pytest.raises(UserError, match="overwrites nothing"):
        cli(tmp_path, "init", project)
    assert (project / "params.yaml").read_bytes() == before
    with pytest.raises(UserError, match="Did you mean 'kind'"):
        cli(project, "init", tmp_path / "new", "data.path=data/lab.csv", "data.target=kimd")
    assert not (tmp_path / "new").exists()


def test_check_prints_column_roles_and_fit_counts(project, cli):
    output = cli(project, "check", "data.ignore=[c]")
    assert "in data.ignore" in output
    assert "4 (kfold) + 12 (repeated) + 6 (final)" in output
