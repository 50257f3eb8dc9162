"""Integration with real loopback services: MLflow on PostgreSQL, a Dask cluster and a model server."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack

import mlflow
import pandas as pd
import pytest
import requests
import sqlalchemy

from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.learners.network import stack
from heldout.resampling import build_folds
from heldout.runtime import serialization
from in_process import run_dvc
from processes import find_free_port, is_reachable, run_in_background, run_mlflow_server, wait_until
from support import (
    create_minimal_venv,
    get_latest_run_id,
    load_frame,
    make_nonlinear_frame,
    parse_best_run_id,
    parse_stage_names,
    replace_in_file,
    run_command,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

PASSWORD = "hunter2secret"


def test_tracking_server_workflow_recovers_and_hides_password(postgres, create_project, cli, tmp_path, monkeypatch):
    port, directory = find_free_port(), create_project(tmp_path, with_store=False)
    address, uri = f"http://127.0.0.1:{port}", f"http://team:{PASSWORD}@127.0.0.1:{port}"
    replace_in_file(directory / "params.yaml", "uri: null", f"uri: {uri}")

    output = run_dvc(directory, "repro", "report") + run_command(
        directory, "dvc", "repro", status=None, MLFLOW_HTTP_REQUEST_MAX_RETRIES="1"
    )
    assert "cannot be used" in output
    assert "The training is kept" in output

    with run_mlflow_server(tmp_path, postgres, port):
        wait_until(lambda: is_reachable(f"{address}/health"))
        output += (retry_output := run_command(directory, "dvc", "repro"))
        assert parse_stage_names(retry_output) == ["track"]

        # Simulate interrupted logging: the parent run and one fold run are RUNNING, and one fold run is missing.
        client = mlflow.MlflowClient(address, address)
        experiment_ids = [client.get_experiment_by_name("lab/folds").experiment_id]
        partial_run, deleted_run, *_ = client.search_runs(experiment_ids)
        for run_id in (get_latest_run_id(directory), partial_run.info.run_id):
            client.update_run(run_id, status="RUNNING")
        client.delete_run(deleted_run.info.run_id)
        output += cli(directory, "stage", "track")
        child_runs = client.search_runs(experiment_ids)
        assert sorted({run.info.run_name for run in child_runs}) == sorted(run.info.run_name for run in child_runs)
        assert [run.info.status for run in child_runs] == ["FINISHED"] * 16

        replace_in_file(directory / "params.yaml", f"uri: {uri}", "uri: null")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        for command in (["run", "recipe=linear"], ["promote"], ["replay", child_runs[0].info.run_id], ["ui"]):
            output += cli(directory, *command)
        assert len(json.loads(cli(directory, "compare", "--json"))["rankings"][0]["runs"]) == 2
        assert cli(directory, "predict", "data/lab.csv").count("\n") == 61
        assert len(mlflow.pyfunc.load_model("models:/lab@champion").predict(make_nonlinear_frame())) == 60
        output += repr(client.get_run(get_latest_run_id(directory)))

    files = [path for root in (directory, tmp_path / "served") for path in root.rglob("*") if path.is_file()]
    assert [path for path in files if PASSWORD.encode() in path.read_bytes()] == []
    assert PASSWORD not in output
    assert not (directory / "mlruns" / "mlflow.db").exists()


def test_dask_result_is_identical_after_worker_is_killed(tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(stack, "compute_chunk_size", lambda *_: 10)
    data, settings = load_frame(make_nonlinear_frame(200), repeated__runs=300)
    folds, learner, port = build_folds(data, "repeated", settings), build_learner(settings), find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    loopback_options = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with ExitStack() as cleanup:
        cleanup.enter_context(run_in_background(tmp_path, "dask", "scheduler", "--port", port, *loopback_options))
        worker_command = ["dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback_options]
        workers = [cleanup.enter_context(run_in_background(tmp_path, *worker_command)) for _ in range(2)]
        with distributed.Client(address, timeout=90) as client:
            client.wait_for_workers(2, timeout=90)

        def kill_worker(title, done, total):
            if done == 80:
                os.kill(workers[0].pid, signal.SIGKILL)

        remote_result = learner.fit(data, folds, Runner(scheduler=address, on_progress=kill_worker))
        assert workers[0].wait(10) == -signal.SIGKILL
    assert serialization.to_bytes(remote_result) == serialization.to_bytes(learner.fit(data, folds, Runner()))


def test_champion_is_served_with_only_its_requirements(project, cli, tmp_path):
    cli(project, "promote")
    (requirements_path,) = (project / "mlruns").rglob("model/requirements.txt")
    create_minimal_venv(requirements_path.read_text().split(), tmp_path / "env")
    for package in ("heldout", "torch"):
        assert subprocess.run([tmp_path / "env/bin/python", "-c", f"import {package}"], capture_output=True).returncode
    port, rows = find_free_port(), make_nonlinear_frame()[:3].drop(columns="y")
    variables = {
        "PATH": f"{tmp_path}/env/bin:/usr/bin:/bin",
        "MLFLOW_TRACKING_URI": f"sqlite:///{project}/mlruns/mlflow.db",
        "MLFLOW_DISABLE_TELEMETRY": "true",
    }
    serve_command = [
        tmp_path / "env/bin/mlflow",
        "models",
        "serve",
        "-m",
        "models:/lab@champion",
        "--env-manager",
        "local",
    ]
    with run_in_background(tmp_path, *serve_command, "--port", port, **variables):
        wait_until(lambda: is_reachable(f"http://127.0.0.1:{port}/ping"))

        def request_predictions(frame):
            records = json.loads(frame.to_json(orient="records", double_precision=15))
            response = requests.post(
                f"http://127.0.0.1:{port}/invocations", json={"dataframe_records": records}, timeout=60
            )
            return response.status_code, json.loads(
                response.text, parse_constant=lambda name: pytest.fail(f"{name} in JSON")
            )

        cli(project, "predict", "data/lab.csv", "-o", "out.csv")
        expected = pd.read_csv(project / "out.csv").y_predicted[:3].tolist()
        assert [record["y"] for record in request_predictions(rows)[1]["predictions"]] == pytest.approx(expected)
        assert request_predictions(rows.assign(a=None, b=2))[0] == 200
        for frame, message in (
            (rows.drop(columns="b"), "these rows lack: 'b'"),
            (rows.assign(a="tall"), "'tall' is not a number"),
        ):
            status, response = request_predictions(frame)
            assert status == 400
            assert message in response["message"]


def test_custom_module_is_served_from_bundled_source(project, cli, tmp_path):
    cli(
        project,
        "promote",
        "--force",
        parse_best_run_id(cli(project, "run", "recipe=custom", "train.epochs=5", "schemes=[kfold]")),
    )
    shutil.rmtree(project / "modules")
    cli(project, "predict", "data/lab.csv", "-o", "out.csv")
    script = (
        "import sys; sys.modules['heldout'] = None; import mlflow, pandas; rows = pandas.read_csv('out.csv'); "
        "model = mlflow.pyfunc.load_model('models:/lab@champion'); "
        "print('gap', (model.predict(rows).y - rows.y_predicted).abs().max())"
    )
    variables = {"MLFLOW_TRACKING_URI": "sqlite:///mlruns/mlflow.db", "MLFLOW_DISABLE_TELEMETRY": "true"}
    assert float(run_command(project, sys.executable, "-c", script, **variables).split("gap ")[1].split()[0]) < 1e-9


def test_postgresql_store_works_without_tracking_server(postgres, create_project, cli, tmp_path, monkeypatch):
    directory = create_project(tmp_path, None, "schemes=[kfold]", "recipe=linear")
    run_dvc(directory, "exp", "run", "--temp", MLFLOW_TRACKING_URI=postgres)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", postgres)
    cli(directory, "promote", "linear")
    assert cli(directory, "predict", "data/lab.csv").count("\n") == 61

    with sqlalchemy.create_engine(postgres, poolclass=sqlalchemy.NullPool).begin() as connection:
        connection.exec_driver_sql("CREATE ROLE guest LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO guest")
    output = run_dvc(
        directory, "repro", "--force", status=None, MLFLOW_TRACKING_URI=postgres.replace("team@", "guest@")
    )
    assert "needs the right to read and write" in output
    assert not (directory / "outputs" / "final.safetensors").exists()
