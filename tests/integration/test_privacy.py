"""Row labels, ignored columns, input values and credentials are written only where the user allows."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from heldout import UserError
from in_process import run_dvc
from markers import (
    IGNORED_MARKER,
    NAME_MARKER,
    encode_values,
    find_files_containing,
    make_marked_frame,
    read_git_objects,
)
from processes import find_free_port
from support import (
    QUICK_AUTO_OVERRIDES,
    commit_all,
    load_frame,
    make_nonlinear_frame,
    parse_best_run_id,
    replace_in_file,
    run_command,
)

PASSWORD = "Zqpassword"
SMALL_STUDY = ("schemes=[loocv]", "recipe=linear")


def test_no_marker_reaches_git_the_server_an_export_or_the_terminal(tracking_server, cli, tmp_path):
    from heldout.config.keys import has_scope, list_setting_keys
    from heldout.core.scopes import Scope

    port = find_free_port()
    secrets = {
        "tracking.uri": tracking_server.uri.replace("://", f"://team:{PASSWORD}@"),
        "tracking.artifacts": f"ftp://team:{PASSWORD}@127.0.0.1:{find_free_port()}/runs",
        "compute.scheduler": f"tcp://team:{PASSWORD}@127.0.0.1:{port}",
    }
    assert set(secrets) == {key for key in list_setting_keys() if has_scope(key, Scope.SECRET)}
    make_marked_frame(40).to_csv(tmp_path / "markers.csv", index=False)
    make_marked_frame(20, seed=1).to_csv(tmp_path / "new.csv", index=False)
    init_arguments = ["init", "study", "data.path=markers.csv", "data.target=y", "data.ignore=[address]", *SMALL_STUDY]
    output, project = "", tmp_path / "study"
    for key, value in secrets.items():
        output += run_command(tmp_path, "heldout", *init_arguments, f"{key}={value}", status=2)
    output += cli(tmp_path, *init_arguments)

    # The edits stay uncommitted, so that they are in the logged diff.
    replace_in_file(
        project / "params.yaml", "  log: null", f"  exclude: [{NAME_MARKER} 0-3]  # {IGNORED_MARKER} 0-3 withdrew"
    )
    replace_in_file(project / "params.yaml", "uri: null", f"uri: {secrets['tracking.uri']}")
    output += run_dvc(project, "repro")
    for command in (["check"], ["promote"], ["score", "../new.csv"], ["replay", "--version", "1"], ["compare"], ["ui"]):
        output += cli(project, *command)
    for name in ("model.xlsx", "model.m", "model.onnx"):
        output += cli(project, "export", "-o", tmp_path / "exports" / name)
    output += cli(project, "run", "seed=1", f"data.exclude=[{NAME_MARKER} 0-4]")
    with pytest.raises(UserError) as error:
        cli(project, "run", f"tracking.artifacts={secrets['tracking.artifacts']}")
    output += str(error.value)
    replace_in_file(project / "params.yaml", "workers: null", f"scheduler: {secrets['compute.scheduler']}")
    output += run_dvc(project, "repro", "configure") + cli(project, "stage", "track")

    (run, *_) = tracking_server.client.search_runs(
        [tracking_server.client.get_experiment_by_name("markers").experiment_id]
    )
    assert "data.exclude=***" in run.data.tags["mlflow.source.git.diff"]
    assert find_files_containing(tracking_server.directory, NAME_MARKER, IGNORED_MARKER, PASSWORD) == []
    assert find_files_containing(tmp_path / "exports", NAME_MARKER, IGNORED_MARKER, PASSWORD) == []
    assert [marker for marker in (NAME_MARKER, IGNORED_MARKER, PASSWORD) if marker in read_git_objects(project)] == []
    assert find_files_containing(project, PASSWORD) == ["params.yaml"]
    assert find_files_containing(project / "outputs", IGNORED_MARKER) == []
    assert PASSWORD not in output
    assert IGNORED_MARKER not in output
    assert "is outside this project" in output
    assert "tracking.uri in params.yaml contains a password" in output


def test_ignored_column_is_not_used_for_row_labels(create_project, run_stages, tmp_path):
    project = create_project(tmp_path, make_marked_frame(30), "data.ignore=[patient_name,address]", *SMALL_STUDY)
    assert NAME_MARKER not in run_stages(project, ["loocv"])
    for directory in ("outputs", "mlruns"):
        assert find_files_containing(project / directory, NAME_MARKER, IGNORED_MARKER) == []


def test_ignored_subject_column_still_defines_groups():
    frame = make_nonlinear_frame().assign(patient=[f"P{index // 3}" for index in range(60)])
    data = load_frame(frame, data__ignore=["patient"])[0]
    assert (len(np.unique(data.group_ids)), data.row_labels) == (20, ())


def test_unknown_exclusion_error_does_not_leak_ignored_values():
    with pytest.raises(UserError, match="which is no row") as error:
        load_frame(make_marked_frame(), data__ignore=["patient_name", "address"], data__exclude=["nobody"])
    assert "Zq" not in str(error.value)


@pytest.mark.parametrize("setting", ["tracking.uri={}", "tracking.artifacts={}"])
def test_row_labels_leave_the_project_only_if_row_names_is_set(
    setting, create_project, cli, copy_empty_store, tmp_path
):
    project, shared = create_project(tmp_path, make_marked_frame(30), *SMALL_STUDY), tmp_path / "shared" / "mlruns"
    shared.mkdir(parents=True)
    copy_empty_store(shared.parent)
    output = cli(project, "run", setting.format(shared))
    assert find_files_containing(shared, NAME_MARKER, IGNORED_MARKER) == []
    assert "Row labels are not sent" in output

    assert "row labels in 'address'" in cli(project, "run", setting.format(shared), "data.row_names=address")
    assert {"data.safetensors", "report.html"} <= set(find_files_containing(shared, IGNORED_MARKER))
    assert find_files_containing(shared, NAME_MARKER) == []


@pytest.mark.usefixtures("blank_figures")
def test_disclosure_covers_whole_sweep_and_existing_artifact_location(project, cli, tmp_path):
    settings = ["recipe=linear", "schemes=[kfold]", "tracking.experiment=shared"]
    output = cli(project, "run", *settings, f"tracking.artifacts={tmp_path}/disk", "tracking.log_data=false,true")
    assert "not the table of input values" in output
    assert "every row's input values" in output
    assert f"{tmp_path}/disk" in cli(project, "run", *settings).partition("is outside this project")[0].splitlines()[-1]


def test_local_store_receives_row_labels(create_project, cli, tmp_path):
    project = create_project(tmp_path, make_marked_frame(30), "data.ignore=[address]", *SMALL_STUDY)
    assert "outside this project" not in cli(project, "run")
    assert {"mlflow.db", "data.safetensors", "report.html"} <= set(
        find_files_containing(project / "mlruns", NAME_MARKER)
    )


def test_row_names_column_is_not_an_input_and_cannot_be_ignored():
    frame = make_nonlinear_frame().assign(vial=np.random.default_rng(0).random(60).round(4))
    data = load_frame(frame, data__row_names="vial", data__exclude=[str(frame.vial[2])])[0]
    assert ("vial" in data.schema.input_names, data.row_labels[0], data.metadata.excluded_rows) == (
        False,
        str(frame.vial[0]),
        (3,),
    )
    with pytest.raises(UserError, match=r"data\.ignore keeps out"):
        load_frame(frame, data__row_names="vial", data__ignore=["v*"])


@pytest.mark.parametrize("recipe", ["mlp", "boost"])
def test_log_data_false_stores_no_inputs_and_commands_still_work(recipe, create_project, cli, tmp_path):
    frame = make_nonlinear_frame(83).assign(
        y=lambda rows: rows.y + np.exp(rows.c) * np.random.default_rng(1).normal(size=83) / 3
    )
    frame.loc[5, "c"] = 98.7654321
    settings = ("schemes=[kfold]", f"recipe={recipe}", "boost.trees=100", "tracking.log_data=false")
    project = create_project(tmp_path, frame, *settings)
    values = encode_values(
        pd.read_csv(project / "data/lab.csv", float_precision="round_trip")[[*"abc"]].to_numpy().flat
    )
    run_dvc(project, "repro")
    cli(project, "promote", "--force")
    assert find_files_containing(project / "mlruns", *values, "c is 98.8") == []
    assert find_files_containing(project / "outputs", *values, "c is 98.8") != []

    # The run's version of the file now comes from DVC's cache.
    pd.concat([frame, make_nonlinear_frame(30, seed=3)]).to_csv(project / "data/lab.csv", index=False)
    scores = json.loads(cli(project, "score", "data/lab.csv", "--json"))
    assert scores["left_out"]["that the model was trained on"] == 83
    assert "bit for bit" in cli(project, "replay", "--version", "1")
    shutil.rmtree(project / ".dvc" / "cache")
    with pytest.raises(UserError, match="neither that file nor DVC's cache"):
        cli(project, "replay", "--version", "1")


@pytest.mark.parametrize("setting", ["recipe=gp", "recipe=auto", "recipe=estimator", "search.train.method=[ridge,gp]"])
def test_log_data_false_rejects_models_that_store_inputs(setting, project, cli):
    with pytest.raises(UserError, match="can contain its training inputs"):
        cli(project, "run", "tracking.log_data=false", setting)


@pytest.mark.usefixtures("blank_figures")
@pytest.mark.parametrize("settings", [["recipe=gp", "preprocess=[power]"], ["recipe=auto", *QUICK_AUTO_OVERRIDES]])
def test_export_of_training_inputs_needs_the_flag(settings, project, cli):
    run_id = parse_best_run_id(cli(project, "run", "schemes=[kfold]", *settings))
    with pytest.raises(UserError, match=r"--include-training-data.*blend\.allow_training_data=false"):
        cli(project, "export", run_id, "-o", "model.onnx")
    assert not (project / "model.onnx").exists()
    cli(project, "export", run_id, "-o", "model.onnx", "--include-training-data")
    assert b"contains the inputs of the training rows" in (project / "model.onnx").read_bytes()


@pytest.mark.usefixtures("blank_figures")
def test_blend_without_training_data_exports_no_per_row_array(create_project, cli, tmp_path):
    import onnx

    project = create_project(
        tmp_path, make_nonlinear_frame(67), "schemes=[kfold]", "recipe=auto", *QUICK_AUTO_OVERRIDES
    )
    shapes = {}
    for is_allowed, flags in (("true", ["--include-training-data"]), ("false", [])):
        run_id = parse_best_run_id(cli(project, "run", f"blend.allow_training_data={is_allowed}"))
        cli(project, "export", run_id, "-o", "model.onnx", *flags)
        shapes[is_allowed] = {
            size for tensor in onnx.load(project / "model.onnx").graph.initializer for size in tensor.dims
        }
    assert (67 in shapes["true"], 67 in shapes["false"]) == (True, False)


def test_a_password_in_tracking_artifacts_is_never_committed(cli, tmp_path):
    with pytest.raises(UserError, match=r"tracking\.artifacts contains a password") as error:
        cli(tmp_path, "init", "study", f"tracking.artifacts=ftp://team:{PASSWORD}@127.0.0.1:1/runs")
    assert PASSWORD not in str(error.value)
    assert not (tmp_path / "study").exists()


def test_a_password_in_an_odbc_query_is_not_printed(project):
    uri = f"mssql+pyodbc:///?odbc_connect=DRIVER%3Dx%3BSERVER%3D127.0.0.1%2C1%3BUID%3Dteam%3BPWD%3D{PASSWORD}"
    output = run_command(project, "heldout", "check", f"tracking.uri={uri}", status=2)
    assert "pip install pyodbc" in output
    assert PASSWORD not in output


def test_init_in_the_directory_of_the_data_keeps_every_copy_out_of_git(cli, tmp_path):
    make_marked_frame().to_csv(tmp_path / "lab [1].csv", index=False)
    cli(tmp_path, "init", ".", "data.path=lab [1].csv", "data.target=y")
    shutil.copy(tmp_path / "lab [1].csv", tmp_path / "data" / "later.csv")
    commit_all(tmp_path)
    assert NAME_MARKER not in read_git_objects(tmp_path)
    assert run_command(tmp_path, "git", "ls-files", "data") == "data/lab [1].csv.dvc\n"
