import gc
import os
import shutil
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import dvc  # noqa: F401  (binds its log handlers to stdout on import, which must not be one command's capture)
import pytest
from typer.testing import CliRunner

import heldout.tracking  # noqa: F401  (turns MLflow's telemetry off before any test imports MLflow)
from heldout.cli.commands import app
from heldout.tracking.store import open_store
from processes import find_free_port, is_reachable, run_mlflow_server, wait_until
from support import QUICK_OVERRIDES, ROOT, make_nonlinear_frame, make_settings, run_command

# `make quick` runs the tests in these files that do not use the `cli` fixture.
QUICK_FILES = (
    "intervals_and_comparison load networks prediction_intervals search secrets series settings times trainers "
    "transforms"
)
# Tests that use the same one of these fixtures run on the same xdist worker.
EXPENSIVE_FIXTURES = {"example_repository", "example_project", "_reproduced_template", "tracking_server"}

gc.set_threshold(200_000, 20, 100)  # same thresholds as the CLI


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for name in EXPENSIVE_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(name))
        if item.path.stem.removeprefix("test_") in QUICK_FILES.split() and "cli" not in item.fixturenames:
            item.add_marker(pytest.mark.quick)


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.delenv("DVC_ROOT", raising=False)


@pytest.fixture(scope="session", autouse=True)
def _default_to_one_worker():
    """Default to 1 worker, since the other core runs another test. Subprocesses still use every core."""
    with patch("heldout.execution.runner.count_usable_cores", lambda: 1):
        yield


@pytest.fixture
def blank_figures(monkeypatch):
    """Stub `savefig` for tests that inspect no figure: SVG rendering takes half the time of a small run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="session")
def cli():
    """Return a function that runs a command in-process, which saves seconds of imports. `UserError` propagates."""

    def run_cli(directory, *arguments, status=0):
        with chdir(directory):
            result = CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return run_cli


@pytest.fixture(scope="session")
def run_stages(cli):
    """Return a function that runs the stages of `dvc repro` in-process."""

    def run_all(directory, schemes=("kfold", "repeated"), track=True):
        steps = [["configure"], ["prepare"], *(["evaluate", scheme] for scheme in schemes), ["final"], ["report"]]
        return "".join(cli(directory, "stage", *step) for step in steps + [["track"]] * track)

    return run_all


@pytest.fixture(scope="session")
def copy_empty_store(tmp_path_factory):
    """Return a function that copies an empty MLflow database: creating one takes longer than most tests."""
    template_directory = tmp_path_factory.mktemp("empty")
    with open_store(template_directory, make_settings()):  # creates the database
        return lambda directory: shutil.copy(template_directory / "mlruns" / "mlflow.db", directory / "mlruns")


@pytest.fixture(scope="session")
def create_project(cli, copy_empty_store):
    def create(directory, frame=None, *settings, target="y", with_store=True):
        directory.mkdir(exist_ok=True)
        (make_nonlinear_frame() if frame is None else frame).to_csv(directory / "lab.csv", index=False)
        cli(directory, "init", "study", "data.path=lab.csv", f"data.target={target}", *QUICK_OVERRIDES, *settings)
        if with_store:
            copy_empty_store(directory / "study")
        return directory / "study"

    return create


@pytest.fixture(scope="session")
def _project_template(tmp_path_factory, create_project, run_stages):
    directory = create_project(tmp_path_factory.mktemp("finished"), with_store=False)
    run_stages(directory)
    return directory


@pytest.fixture
def project(_project_template, tmp_path):
    """Return a private copy of a small project with one logged run."""
    return shutil.copytree(_project_template, tmp_path / "study")


@pytest.fixture(scope="session")
def example_repository(tmp_path_factory):
    """Return a copy of this repository after a real `dvc repro` with the defaults, and the command's output."""
    directory = tmp_path_factory.mktemp("example")
    for name in ("conf", "data", "modules", "pipeline", ".dvc"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__", "cache", "tmp"))
    for name in ("dvc.yaml", "params.yaml", ".gitignore", ".dvcignore"):
        shutil.copy(ROOT / name, directory)
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        run_command(directory, "git", *command)
    return directory, run_command(directory, "dvc", "repro", PYTHONPATH=str(directory / "pipeline"))


@pytest.fixture(scope="session")
def tracking_server(tmp_path_factory, copy_empty_store):
    """Start a real MLflow server for the whole session. Each test must use its own experiment."""
    from mlflow import MlflowClient

    directory, port = tmp_path_factory.mktemp("server"), find_free_port()
    (directory / "mlruns").mkdir()
    copy_empty_store(directory)
    database_uri, uri = f"sqlite:///{directory}/mlruns/mlflow.db", f"http://127.0.0.1:{port}"
    with run_mlflow_server(directory, database_uri, port):
        wait_until(lambda: is_reachable(f"{uri}/health"))
        yield SimpleNamespace(uri=uri, directory=directory, client=MlflowClient(uri, uri))


@pytest.fixture
def postgres():
    initdb_paths = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        *map(Path, filter(None, [shutil.which("initdb")])),
    ]
    if not initdb_paths:
        pytest.skip("PostgreSQL is not installed")
    user, port = "postgres" if os.geteuid() == 0 else None, find_free_port()  # PostgreSQL cannot run as root
    with tempfile.TemporaryDirectory() as directory:
        if user:
            shutil.chown(directory, user)

        def run_program(program, *arguments):
            command = [initdb_paths[0].resolve().with_name(program), "-D", f"{directory}/data", *arguments]
            subprocess.run(command, user=user, cwd=directory, check=True, stdout=subprocess.DEVNULL)

        run_program("initdb", "--auth=trust", "--username=team", "--no-sync")
        run_program(
            "pg_ctl", "-w", "-l", f"{directory}/log", "-o", f"-h 127.0.0.1 -p {port} -k {directory} -F", "start"
        )
        try:
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}/postgres"
        finally:
            run_program("pg_ctl", "-m", "immediate", "stop")
