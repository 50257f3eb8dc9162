"""End-to-end tests of the DVC pipeline."""

import csv
import json
import shutil

import numpy as np
import pandas as pd
import pytest

from heldout import UserError
from heldout.config.keys import flatten_keys
from heldout.config.yaml_io import read_yaml
from heldout.runtime import serialization
from heldout.runtime.models.networks import StackedNetworks
from heldout.runtime.models.predict import predict
from in_process import run_dvc
from support import (
    EXAMPLE_CSV,
    ROOT,
    count_runs,
    load_file,
    make_client,
    parse_stage_names,
    replace_in_file,
    run_command,
)


def search_fold_runs(directory, query=""):
    client = make_client(directory)
    return client.search_runs([client.get_experiment_by_name("auto-mpg/folds").experiment_id], query, max_results=5000)


def test_the_example_trains_and_logs_every_fold(example_repository):
    directory, output = example_repository
    scores = json.loads((directory / "outputs" / "metrics.json").read_text())
    assert (scores["loocv"]["folds"], scores["repeated"]["folds"], len(search_fold_runs(directory))) == (
        392,
        1000,
        1392,
    )
    assert scores["loocv"]["rmse"] < 2.95
    assert scores["loocv"]["linear_rmse"] == pytest.approx(3.4, abs=0.1)
    assert "beats a linear model" in output
    table = pd.read_csv(directory / "outputs" / "schemes" / "loocv" / "predictions.csv")
    assert list(table) == ["fold", "seed", "row", "target", "observed", "predicted"]
    assert table.observed.tolist() == pd.read_csv(EXAMPLE_CSV).mpg.tolist()
    assert np.mean((table.observed - table.predicted) ** 2) == pytest.approx(scores["loocv"]["mse"])


def test_logged_fold_models_reproduce_their_predictions_and_replay(example_repository, cli, tmp_path):
    directory, data = example_repository[0], load_file(EXAMPLE_CSV, "mpg")[0]
    runs = search_fold_runs(directory)
    for run in runs[::97]:
        artifact_path = make_client(directory).download_artifacts(run.info.run_id, "", str(tmp_path))
        with open(f"{artifact_path}/predictions.csv") as file:  # noqa: PTH123
            logged = list(csv.DictReader(file))
        network = serialization.load_record(StackedNetworks, f"{artifact_path}/network.safetensors")
        predicted = predict(network, data.inputs[[int(record["row"]) - 1 for record in logged]]).ravel()
        assert predicted == pytest.approx([float(record["predicted"]) for record in logged], abs=1e-10)
        assert logged[0]["seed"] == run.data.params["seed"]
        if run.data.params["scheme"] == "loocv":
            assert run.data.metrics["predicted"] == float(logged[0]["predicted"])
        assert "bit for bit" in cli(directory, "replay", run.info.run_id)
    assert "bit for bit" in run_command(directory, "heldout", "replay", runs[-1].info.run_id)


def test_a_second_repro_runs_nothing_and_dvc_shows_metrics_and_plots(example_repository):
    directory = example_repository[0]
    assert parse_stage_names(run_command(directory, "dvc", "repro")) == []
    assert "up to date" in run_command(directory, "dvc", "status")
    assert "loocv.rmse" in run_command(directory, "dvc", "metrics", "show")
    run_command(directory, "dvc", "plots", "show")
    assert '"observed"' in (directory / "dvc_plots" / "index.html").read_text()
    assert run_command(directory, "git", "status", "--porcelain").split() == ["??", "dvc.lock"]


def test_telemetry_is_disabled(example_repository):
    assert run_command(example_repository[0], "dvc", "config", "core.analytics").strip() == "false"
    assert run_command(example_repository[0], "dvc", "config", "core.check_update").strip() == "false"
    for module in ("cli.compare", "tracking.registry", "cli.run", "cli.runs", "workflows.track"):
        # MLFLOW_DISABLE_TELEMETRY must already be set when MLflow is first imported.
        probe = (
            "import os, sys\n"
            "def watch(event, details):\n"
            "    if event == 'import' and details[0].partition('.')[0] == 'mlflow':\n"
            "        print(os.environ.get('MLFLOW_DISABLE_TELEMETRY'), flush=True); os._exit(0)\n"
            f"sys.addaudithook(watch); import heldout.{module}"
        )
        assert run_command(example_repository[0], "python", "-c", probe).strip() == "true"


@pytest.mark.usefixtures("blank_figures")
def test_each_edit_reruns_only_dependent_stages(create_project, tmp_path):
    directory = create_project(tmp_path)
    params_path = directory / "params.yaml"

    def rerun_stages(*command):
        return set(parse_stage_names(run_dvc(directory, *(command or ["repro"])))) - {"configure"}

    def read_scores():
        return json.loads((directory / "outputs" / "metrics.json").read_text())

    rerun_stages()
    replace_in_file(directory / "conf" / "config.yaml", "test: 0.2", "test: 0.3")
    assert rerun_stages() == {"evaluate@repeated", "report", "track"}
    replace_in_file(params_path, "workers: null", "workers: 1")
    assert rerun_stages() == set()
    assert rerun_stages("exp", "run", "-S", "kfold.folds=3") == {"evaluate@kfold", "report", "track"}
    assert read_scores()["kfold"]["folds"] == 3
    assert "folds: 3" in params_path.read_text()

    replace_in_file(params_path, "- repeated\n", "")
    replace_in_file(params_path, "recipe: null", "recipe: custom")
    replace_in_file(params_path, "refit: null", "epochs: 3")
    assert "evaluate@repeated" not in rerun_stages()
    before = read_scores()
    assert set(before) == {"kfold", "final"}
    replace_in_file(directory / "modules" / "residual.py", "nn.Tanh()", "nn.ReLU()")
    assert rerun_stages() == {"evaluate@kfold", "final", "report", "track"}
    assert read_scores() != before

    shutil.rmtree(directory / "mlruns")
    # MLflow in this process holds the old file open.
    assert parse_stage_names(run_command(directory, "dvc", "repro")) == ["track"]
    assert count_runs(directory) == {("lab", "FINISHED"): 1, ("lab/folds", "FINISHED"): 3}


def test_outputs_are_identical_with_one_and_two_workers(project, run_stages):
    def read_outputs():
        return {path: path.read_bytes() for path in (project / "outputs").rglob("*.*") if path.stem != "config"}

    before = read_outputs()
    shutil.rmtree(project / "outputs")
    replace_in_file(project / "params.yaml", "workers: null", "workers: 2")
    run_stages(project, track=False)
    assert read_outputs() == before


def test_new_project_inherits_no_overrides_from_template(project, cli, tmp_path, monkeypatch):
    shutil.copy(ROOT / "dvc.yaml", project)
    replace_in_file(project / "params.yaml", "recipe: null", "recipe: linear")
    replace_in_file(project / "params.yaml", "features: null", "features: [a]")
    monkeypatch.setattr("heldout.cli.init.get_template_directory", lambda: project)
    cli(tmp_path, "init", "next", f"data.path={project}/data/lab.csv", "data.target=b")
    overrides = {
        key: value
        for key, value in flatten_keys(read_yaml(tmp_path / "next" / "params.yaml")).items()
        if value is not None
    }
    assert overrides == {"data.path": "data/lab.csv", "data.target": "b", "schemes": ["loocv", "repeated"]}


def test_stale_results_are_never_reported(project, cli):
    replace_in_file(project / "params.yaml", "\nseed: null", "\nseed: 5")
    cli(project, "stage", "configure")
    with pytest.raises(UserError, match="other data or settings"):
        cli(project, "stage", "report")


def test_file_outside_data_directory_is_rejected(project, cli):
    replace_in_file(project / "params.yaml", "\nseed: null", "\nholdout: {path: ../test.csv}")
    replace_in_file(project / "params.yaml", "- repeated", "- holdout")
    with pytest.raises(UserError, match="into data/"):
        cli(project, "stage", "configure")
