"""In-process DVC and MLflow commands. In a subprocess, imports take most of a short command's time."""

import io
import logging
import os
import shlex
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest.mock import patch

import mlflow

import heldout.cli
from processes import build_environment


def run_dvc(directory, *arguments, status=0, **env_vars):
    """Like `run_command(directory, "dvc", ...)`, but with this process's environment and without Python's warnings."""
    from dvc.cli import main

    output = io.StringIO()
    with (
        chdir(directory),
        patch.dict(os.environ, build_environment(**env_vars)),
        patch.object(sys, "argv", ["dvc"]),  # DVC also reads sys.argv
        patch("dvc.stage.run._run", _run_stage),
        patch.object(logging.getLogger("dvc"), "handlers", [logging.StreamHandler(output)]),
        redirect_stdout(output),
        redirect_stderr(output),
    ):
        exit_status = main([str(argument) for argument in arguments])
    assert exit_status == status if status is not None else exit_status != 0, output.getvalue()
    assert "unexpected error" not in output.getvalue(), output.getvalue()
    return output.getvalue()


def _run_stage(_shell, command, cwd, env, **_):
    from dvc.stage.exceptions import StageCmdFailedError

    with chdir(cwd), patch.dict(os.environ, env, clear=True), patch.object(sys, "argv", shlex.split(command)):
        if status := heldout.cli._run_app():
            raise StageCmdFailedError(command, status)


def run_mlflow_gc(directory, tracking_uri=None):
    """Run `mlflow gc` on the store in `directory`. Pass `tracking_uri` if a server is serving that store."""
    from mlflow.cli import gc

    uri = f"sqlite:///{directory}/mlruns/mlflow.db"
    try:
        gc.main(["--backend-store-uri", uri, "--tracking-uri", tracking_uri or uri], standalone_mode=False)
    finally:
        mlflow.set_tracking_uri(None)
