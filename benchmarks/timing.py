"""Timing of function calls and commands in temporary projects."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tables import arrays_to_frame, load_arrays

os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def time_call(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def time_command(directory, *arguments):
    """Run a command and return its duration in seconds and its stdout."""
    return time_call(lambda: subprocess.check_output([*map(str, arguments)], cwd=directory, text=True))


def profile_command(directory, *arguments):
    """Run a command and return its duration in seconds and the peak total RSS of its process tree in GB."""
    start, peak_bytes = time.perf_counter(), 0
    with psutil.Popen(arguments, cwd=directory, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
            time.sleep(0.05)
    assert process.returncode == 0
    return time.perf_counter() - start, peak_bytes / 1e9


@contextmanager
def create_temp_project(*settings, data=None, prefix=()):
    with tempfile.TemporaryDirectory() as directory:
        if data:
            arrays_to_frame(*load_arrays(data)).to_csv(Path(directory) / "table.csv", index=False)
            settings = ("data.path=table.csv", "data.target=y", *settings)
        time_command(directory, *prefix, "heldout", "init", "study", *settings)
        yield Path(directory) / "study"


def read_training_seconds(directory):
    return sum(float(file.read_text()) for file in (directory / "outputs" / "seconds").iterdir())
