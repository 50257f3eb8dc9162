"""Subprocess and loopback server utilities for the benchmarks and the tests."""

import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path


def build_environment(**extra):
    """Return the environment variables of a user's shell with this virtual environment activated, plus `extra`."""
    excluded_prefixes = ("MLFLOW_", "_MLFLOW_", "DVC_", "PYTEST_", "PYTHONDONTWRITEBYTECODE", "MKL_CBWR")
    variables = {name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)}
    identity = {f"GIT_{role}_{part}": "tests" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    variables["OPENBLAS_NUM_THREADS"] = "1"  # idle threads would busy-wait on another test worker's core
    return variables | identity | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"} | extra


def start_process(directory, *command, **variables):
    """Start `command` in a new process group, so that the caller can kill it together with its children."""
    return subprocess.Popen(
        [str(argument) for argument in command],
        cwd=directory,
        env=build_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


@contextmanager
def run_in_background(directory, *command, **variables):
    process = start_process(directory, *command, **variables)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def is_reachable(url):
    try:
        with urllib.request.urlopen(url, timeout=5):
            return True
    except OSError:
        return False


def run_mlflow_server(directory, database_uri, port):
    command = ["mlflow", "server", "--backend-store-uri", database_uri, "--artifacts-destination", directory / "served"]
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return run_in_background(
        directory, *command, "--port", port, "--workers", 1, "--uvicorn-opts", "--log-level critical", **variables
    )
