"""Promotion registers the model whose metrics were reported, and registered versions persist."""

import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from heldout import UserError
from heldout.config.yaml_io import read_yaml, to_yaml
from heldout.deployment.promotion_policy import Gate
from heldout.evaluation.ranking import RunEntry
from heldout.runtime import serialization
from heldout.runtime.models.predict import predict
from heldout.runtime.records import Dataset, FinalResult
from in_process import run_dvc, run_mlflow_gc
from support import (
    ROOT,
    commit_all,
    count_runs,
    get_latest_run_id,
    load_champion,
    load_frame,
    make_client,
    make_nonlinear_frame,
    parse_best_run_id,
    parse_stage_names,
    replace_in_file,
    run_command,
    run_scheme,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def assert_champion_matches_outputs(directory, cli):
    data = serialization.load_record(Dataset, directory / "outputs" / "data.safetensors")
    final = serialization.load_record(FinalResult, directory / "outputs" / "final.safetensors")
    predicted = pd.read_csv(io.StringIO(cli(directory, "predict", "data/lab.csv"))).y_predicted
    np.testing.assert_allclose(predicted, predict(final.model, data.inputs)[0, :, 0])
    reported_rmse = json.loads((directory / "outputs" / "metrics.json").read_text())["kfold"]["rmse"]
    client = make_client(directory)
    assert (
        client.get_run(client.get_model_version_by_alias("lab", "champion").run_id).data.metrics["kfold_rmse"]
        == reported_rmse
    )


@pytest.fixture(scope="module")
def _reproduced_template(create_project, tmp_path_factory):
    directory = create_project(
        tmp_path_factory.mktemp("reproduced"), make_nonlinear_frame(), "schemes=[kfold]", "recipe=linear"
    )
    run_dvc(directory, "repro")
    return directory


@pytest.fixture
def reproduced_project(_reproduced_template, cli, tmp_path):
    directory = shutil.copytree(_reproduced_template, tmp_path / "study")
    cli(directory, "compare")  # updates the store's artifact paths after the copy
    return directory


def test_promote_follows_exp_apply_and_checkout(reproduced_project, cli):
    first = commit_all(reproduced_project)
    run_dvc(reproduced_project, "exp", "run", "--temp", "--name", "trial", "-S", "recipe=bayes")
    run_dvc(reproduced_project, "exp", "apply", "trial")
    assert "bayes" in cli(reproduced_project, "promote")
    assert_champion_matches_outputs(reproduced_project, cli)

    run_dvc(reproduced_project, "repro")
    commit_all(reproduced_project)
    run_command(reproduced_project, "git", "checkout", first)
    with pytest.raises(UserError, match=r"stale\. The settings have changed .*recipe"):
        cli(reproduced_project, "promote", "--force")
    run_dvc(reproduced_project, "checkout")
    assert "linear" in cli(reproduced_project, "promote", "--force")
    assert_champion_matches_outputs(reproduced_project, cli)


def test_deleting_truncated_lock_files_recovers_without_retraining(reproduced_project):
    for name in (".dvc/tmp/rwlock", "dvc.lock"):
        (reproduced_project / name).write_text("")
        assert name in run_dvc(reproduced_project, "repro", status=None)
        (reproduced_project / name).unlink()
    assert parse_stage_names(run_dvc(reproduced_project, "repro")) == ["track"]
    assert count_runs(reproduced_project)["lab", "FINISHED"] == 1


def test_stale_outputs_are_not_promoted(project, cli):
    original = (project / "data" / "lab.csv").read_bytes()
    make_nonlinear_frame(61).to_csv(project / "data" / "lab.csv", index=False)
    with pytest.raises(UserError, match=r"lab\.csv has changed.*dvc repro"):
        cli(project, "promote")
    (project / "data" / "lab.csv").write_bytes(original)
    replace_in_file(project / "params.yaml", "recipe: null", "recipe: linear")
    for stage in (["configure"], ["evaluate", "kfold"], ["evaluate", "repeated"], ["final"]):
        cli(project, "stage", *stage)
    for command in (["promote"], ["stage", "track"]):
        with pytest.raises(UserError, match="The report is of other results"):
            cli(project, *command)


def test_promote_fails_or_matches_outputs_after_random_operations(reproduced_project, cli):
    directory = reproduced_project
    rng = np.random.default_rng(0)
    commits = [commit_all(reproduced_project)]
    experiment_names = []

    def edit_data():
        make_nonlinear_frame(int(rng.integers(50, 70))).to_csv(directory / "data" / "lab.csv", index=False)

    def edit_settings():
        params = read_yaml(directory / "params.yaml") | {"recipe": str(rng.choice(["mlp", "ridge", "linear"]))}
        (directory / "params.yaml").write_text(to_yaml(params))

    def run_repro():
        run_dvc(directory, "repro")
        commits.append(commit_all(directory))

    def run_experiment():
        experiment_names.append(f"trial{len(experiment_names)}")
        run_dvc(
            directory,
            "exp",
            "run",
            "--temp",
            "--name",
            experiment_names[-1],
            "-S",
            f"seed={len(experiment_names)}",
            "-S",
            "recipe=mlp",
        )

    def apply_experiment():
        run_experiment()
        run_dvc(directory, "exp", "apply", experiment_names[-1])

    def checkout_commit():
        run_command(directory, "git", "checkout", "--force", rng.choice(commits))
        if rng.random() < 0.7:
            run_dvc(directory, "checkout", "--force")

    def delete_latest_run():
        client = make_client(directory)
        for run in client.search_runs([client.get_experiment_by_name("lab").experiment_id])[:1]:
            client.delete_run(run.info.run_id)

    operations = [
        edit_data,
        edit_settings,
        run_repro,
        run_repro,
        run_experiment,
        apply_experiment,
        checkout_commit,
        delete_latest_run,
        lambda: run_mlflow_gc(directory),
    ]
    outcomes = set()
    for operation in rng.permutation(operations):
        operation()
        try:
            cli(directory, "promote", "--force")
        except UserError as error:
            assert "dvc repro" in str(error) or "heldout stage track" in str(error)
            outcomes.add("refused")
        else:
            assert_champion_matches_outputs(directory, cli)
            outcomes.add("registered")
    assert outcomes == {"refused", "registered"}


def make_quadratic_frame(row_count):
    return make_nonlinear_frame(400)[:row_count].assign(y=lambda frame: frame.a**2 + frame.b * frame.c + 4 * frame.b)


@pytest.mark.parametrize("choices", [[], ["data.features=[a,b]"]])
def test_champion_is_refitted_and_compared_after_rows_are_added(choices, create_project, cli, tmp_path):
    def run_recipe(*choices):
        return parse_best_run_id(cli(directory, "run", "schemes=[repeated]", *choices))

    directory = create_project(tmp_path, make_quadratic_frame(200))
    cli(directory, "promote", run_recipe("recipe=bayes"))
    make_quadratic_frame(230).to_csv(directory / "data" / "lab.csv", index=False)
    with pytest.raises(UserError, match="version 1, refitted on the same folds: worse; MSE") as rejection:
        cli(directory, "promote", run_recipe("recipe=linear", *choices))
    rerun_id = run_recipe("recipe=bayes")
    mse = make_client(directory).get_run(rerun_id).data.metrics["repeated_mse"]
    assert float(str(rejection.value).split(" against ")[1].split()[0]) == pytest.approx(mse, rel=1e-3)
    assert "practically equal" in cli(directory, "promote", rerun_id)


def test_the_champion_is_refitted_on_its_own_columns(project, cli):
    cli(project, "promote")
    frame = make_nonlinear_frame(70)
    frame.assign(again=frame.y + make_nonlinear_frame(70, 1).a / 20).to_csv(project / "data" / "lab.csv", index=False)
    assert "practically equal" in cli(project, "promote", parse_best_run_id(cli(project, "run", "data.ignore=again")))


def test_renamed_data_file_warns_about_other_champion(project, cli):
    cli(project, "promote")
    shutil.copy(project / "data" / "lab.csv", project / "data" / "may.csv")
    candidate = parse_best_run_id(cli(project, "run", "data.path=data/may.csv"))
    assert "not compared with the champion of 'lab'" in cli(project, "promote", candidate)


def test_a_champion_that_cannot_be_refitted_stays_unless_forced(project, cli):
    cli(project, "promote")
    make_nonlinear_frame(70).drop(columns="c").to_csv(project / "data" / "lab.csv", index=False)
    candidate = parse_best_run_id(cli(project, "run"))
    with pytest.raises(UserError, match=r"cannot be refitted\..* no such column"):
        cli(project, "promote", candidate)
    assert "not compared" in cli(project, "promote", candidate, "--force")


def test_upgrade_marks_results_stale_and_suggested_command_rebuilds_them(reproduced_project, tmp_path):
    upgraded_root = tmp_path / "newer"
    for name in ("pipeline", "conf"):
        shutil.copytree(ROOT / name, upgraded_root / name, ignore=shutil.ignore_patterns("__pycache__"))
    replace_in_file(
        upgraded_root / "pipeline/heldout/runtime/inference/model.py", "\nimport numpy", "\n# mended\nimport numpy"
    )
    env_vars, old_run_id = {"PYTHONPATH": str(upgraded_root / "pipeline")}, get_latest_run_id(reproduced_project)
    assert parse_stage_names(run_command(reproduced_project, "dvc", "repro", **env_vars)) == []
    for command, status in (("check", 0), ("promote", 2)):
        output = run_command(reproduced_project, "heldout", command, status=status, **env_vars)
        assert "another version of heldout" in output
    run_command(reproduced_project, *output.split("with: ")[1].split(), **env_vars)
    assert get_latest_run_id(reproduced_project) != old_run_id
    run_command(reproduced_project, "heldout", "promote", **env_vars)
    source = make_client(reproduced_project).get_model_version("lab", "1").source.removeprefix("file://")
    assert "# mended" in next(Path(source).rglob("inference/model.py")).read_text()


def test_version_survives_deletion_of_its_run_and_experiment(project, cli):
    cli(project, "promote")
    expected, client = cli(project, "predict", "data/lab.csv"), make_client(project)
    client.delete_run(get_latest_run_id(project))
    client.delete_experiment("0")
    run_mlflow_gc(project)
    assert ("lab", "FINISHED") not in count_runs(project)
    assert cli(project, "predict", "data/lab.csv") == expected
    assert len(load_champion(project).predict(make_nonlinear_frame())) == 60
    candidate = parse_best_run_id(cli(project, "run", "recipe=bayes"))
    assert "version 1, refitted on the same folds" in cli(project, "promote", candidate)

    cli(project, "promote", "--version", "1")
    client.delete_experiment(client.get_experiment_by_name("lab").experiment_id)
    run_mlflow_gc(project)
    assert cli(project, "predict", "data/lab.csv") == expected


@pytest.mark.parametrize("opened_first", [True, False])
def test_first_release_version_is_copied_when_store_is_opened(opened_first, cli, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "project-0.1.0.tar.xz", tmp_path, filter="data")
    expected = cli(tmp_path, "predict", "data/lab.csv") if opened_first else None
    make_client(tmp_path).delete_run(get_latest_run_id(tmp_path))
    if opened_first:
        run_mlflow_gc(tmp_path)
        assert cli(tmp_path, "predict", "data/lab.csv") == expected
        assert len(load_champion(tmp_path).predict(pd.read_csv(tmp_path / "data" / "lab.csv"))) == 30
        return
    with closing(sqlite3.connect(tmp_path / "mlruns" / "mlflow.db")) as database, database:
        database.execute("DELETE FROM runs WHERE run_uuid = ?", [get_latest_run_id(tmp_path)])
    with pytest.raises(UserError, match="Version 1 of lab has no files"):
        cli(tmp_path, "predict", "data/lab.csv")
    assert "version 2" in cli(tmp_path, "promote", parse_best_run_id(cli(tmp_path, "run")), "--force")


def test_gate_omits_interval_that_appears_to_contradict_its_verdict():
    frame = make_nonlinear_frame(60).assign(y=lambda table: np.exp(3 * table.a))
    data, settings = load_frame(frame, recipe="linear", data__log=["y"], schemes=["kfold"], data__features=["a", "b"])
    gate = Gate()
    gate.check_beats_naive(RunEntry.from_result("run", run_scheme(data, settings)), settings.decide)
    assert gate.notes[0].endswith("(their 95% intervals do not overlap).")
