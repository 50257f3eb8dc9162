"""External and unusable MLflow tracking stores."""

import shutil
import sqlite3
from contextlib import closing

import alembic.command
import pytest
from mlflow import MlflowClient
from mlflow.store.db.utils import _get_alembic_config

from heldout import UserError
from in_process import run_dvc
from support import ROOT, replace_in_file, run_command

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_database_uri_keeps_artifacts_of_temporary_experiment(create_project, cli, tmp_path, monkeypatch):
    directory = create_project(tmp_path, None, "schemes=[kfold]", "recipe=linear")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := "sqlite:///../team.db")
    run_dvc(directory, "exp", "run", "--temp", MLFLOW_TRACKING_URI=uri)
    cli(directory, "promote", "linear")
    assert cli(directory, "predict", "data/lab.csv").count("\n") == 61
    assert len(list((tmp_path / "artifacts").rglob("report.html"))) == 1


def test_artifacts_setting_sets_artifact_location(project, cli, tmp_path):
    cli(project, "run", "tracking.uri=sqlite:///other.db", f"tracking.artifacts={tmp_path}/shared disk")
    assert len(list((tmp_path / "shared disk").rglob("report.html"))) == 1


def dump_database(database_path):
    with closing(sqlite3.connect(database_path)) as database:
        return list(database.iterdump())


def test_existing_external_store_is_not_rewritten(project, cli, tmp_path):
    (tmp_path / "theirs").mkdir()
    database_path = tmp_path / "theirs" / "mlflow.db"
    script = "import mlflow; mlflow.set_experiment('x'); mlflow.log_text('a', 'a.txt')"
    run_command(
        tmp_path,
        "python",
        "-c",
        script,
        MLFLOW_TRACKING_URI=f"sqlite:///{database_path}",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    before = dump_database(database_path)
    with pytest.raises(UserError, match="no runs yet"):
        cli(project, "compare", f"tracking.uri={database_path.parent}")
    assert dump_database(database_path) == before

    cli(project, "run", f"tracking.uri={database_path.parent}")
    moved = shutil.copytree(database_path.parent, tmp_path / "moved")
    shutil.rmtree(database_path.parent)
    assert "best" in cli(project, "compare", f"tracking.uri={moved}")
    assert set(before) <= set(dump_database(moved / "mlflow.db"))


def test_experiment_in_dvc_temporary_directory_is_rejected(project, cli):
    MlflowClient(f"sqlite:///{project}/mlruns/mlflow.db").create_experiment(
        "old", f"{project}/.dvc/tmp/exps/a/mlruns/1"
    )
    with pytest.raises(UserError, match="where DVC deletes them"):
        cli(project, "run", "tracking.experiment=old")


def assert_fails_before_training(project, message):
    replace_in_file(project / "params.yaml", "\nseed: null", "\nseed: 1")
    shutil.rmtree(project / "outputs")
    output = run_dvc(project, "repro", status=None)
    assert message in output
    assert not (project / "outputs" / "final.safetensors").exists()
    assert not list(project.glob("outputs/schemes/*/*"))
    return output


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("mysql+pymysql://team:secret@127.0.0.1:1/runs", "driver is missing. Install it with: pip install pymysql"),
        ("data/lab.csv/store", "lab.csv cannot be written to"),
    ],
)
def test_unusable_store_fails_before_training(uri, message, project):
    replace_in_file(project / "params.yaml", "uri: null", f"uri: {uri}")
    assert "secret" not in assert_fails_before_training(project, message)


def test_newer_database_schema_is_reported(project, cli):
    with closing(sqlite3.connect(project / "mlruns" / "mlflow.db")) as database, database:
        database.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    for command in ("check", "compare", "run"):
        with pytest.raises(UserError, match="Upgrade MLflow"):
            cli(project, command)


def test_suggested_command_upgrades_older_database_schema(cli, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "project-0.1.0.tar.xz", tmp_path, filter="data")
    run_command(tmp_path, "git", "init")
    expected = cli(tmp_path, "predict", "data/lab.csv")
    alembic.command.downgrade(_get_alembic_config(f"sqlite:///{tmp_path}/mlruns/mlflow.db"), "-1")
    output = assert_fails_before_training(tmp_path, "Back it up, then upgrade it with: mlflow db upgrade")
    run_command(
        tmp_path, "sh", "-c", output.split("upgrade it with: ")[1].splitlines()[0], MLFLOW_DISABLE_TELEMETRY="true"
    )
    assert run_command(tmp_path, "heldout", "predict", "data/lab.csv") == expected
    assert "Logged as run" in run_dvc(tmp_path, "repro")
