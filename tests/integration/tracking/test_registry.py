"""Model versions created with MLflow's own tools, and MLflow workspaces."""

import mlflow
import pytest

from in_process import run_mlflow_gc
from support import (
    get_latest_run_id,
    load_champion,
    make_client,
    make_nonlinear_frame,
    parse_best_run_id,
    replace_in_file,
    run_command,
)

pytestmark = pytest.mark.usefixtures("blank_figures")


def register_version_like_ui(client, name, run_id, source="runs:/{run_id}/model"):
    client.create_registered_model(name)
    source = source.format(run_id=run_id, artifact_uri=client.get_run(run_id).info.artifact_uri)
    version = client.create_model_version(name, source, run_id)
    client.set_registered_model_alias(name, "champion", version.version)


@pytest.mark.parametrize("source", ["runs:/{run_id}/model", "{artifact_uri}/model"])
@pytest.mark.parametrize("command", [["promote"], ["predict", "data/lab.csv"]])
def test_ui_registered_version_survives_gc(source, command, project, cli):
    cli(project, "compare")  # updates the copied store's artifact paths
    client = make_client(project)
    register_version_like_ui(client, "lab", get_latest_run_id(project), source)
    cli(project, *command)
    expected = cli(project, "predict", "data/lab.csv")
    client.delete_run(get_latest_run_id(project))
    run_mlflow_gc(project)
    assert cli(project, "predict", "data/lab.csv") == expected
    assert len(load_champion(project).predict(make_nonlinear_frame())) == 60
    assert "version 1" in cli(project, "export", "-o", "model.m")
    assert "repeated_rmse" in (project / "model.m").read_text()


@pytest.mark.parametrize("arguments", [[], ["--version", "1"]])
def test_promote_copies_ui_registered_version_on_server(arguments, tracking_server, project, cli):
    name, client = f"from-ui-{len(arguments)}", tracking_server.client
    replace_in_file(project / "params.yaml", "uri: null", f"uri: {tracking_server.uri}")
    replace_in_file(project / "params.yaml", "experiment: null", f"experiment: {name}")
    cli(project, "stage", "configure")
    cli(project, "stage", "track")
    register_version_like_ui(client, name, get_latest_run_id(project))
    expected = cli(project, "predict", "data/lab.csv")
    for _ in range(2):
        assert "is version 2" in cli(project, "promote", *arguments)
    client.delete_run(get_latest_run_id(project))
    run_mlflow_gc(tracking_server.directory, tracking_server.uri)
    assert not list(tracking_server.directory.glob(f"served/*/{get_latest_run_id(project)}/artifacts/model"))
    assert cli(project, "predict", "data/lab.csv") == expected


def test_copied_version_predicts_without_creating_a_database(project, cli):
    cli(project, "promote")
    expected, client = cli(project, "predict", "data/lab.csv"), make_client(project)
    mlflow.set_tracking_uri(client.tracking_uri)
    try:
        copied_version = client.copy_model_version("models:/lab/1", "production")
    finally:
        mlflow.set_tracking_uri(None)
    client.set_registered_model_alias("production", "champion", copied_version.version)
    assert cli(project, "predict", "data/lab.csv", "tracking.experiment=production") == expected
    run_command(project, "heldout", "export", "tracking.experiment=production", "-o", "model.m")
    assert not (project / "mlflow.db").exists()


def test_each_workspace_has_its_own_champion(project, cli):
    cli(project, "promote")
    default_predictions = cli(project, "predict", "data/lab.csv")
    variables = {"MLFLOW_ENABLE_WORKSPACES": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
    script = f"import mlflow; mlflow.MlflowClient({make_client(project).tracking_uri!r}).create_workspace('clinic')"
    run_command(project, "python", "-c", script, **variables)

    def run_in_workspace(*command, status=0):
        return run_command(project / "data", "heldout", *command, status=status, MLFLOW_WORKSPACE="clinic", **variables)

    assert "no champion yet" in run_in_workspace("predict", "lab.csv", status=2)
    run_in_workspace("promote", parse_best_run_id(run_in_workspace("run", "recipe=linear", "schemes=[kfold]")))
    assert run_in_workspace("predict", "lab.csv").splitlines()[1] not in default_predictions
    assert len(list(project.glob("mlruns/artifacts/workspaces/clinic/**/report.html"))) == 1
