"""Data factories and helper functions shared by the tests."""

import json
import os
import re
import sqlite3
import subprocess
import venv
from contextlib import closing, contextmanager
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from packaging.requirements import Requirement

from heldout.config.compose import load_default_settings
from heldout.data.build import build_dataset
from heldout.data.load import load_dataset
from heldout.data.table import from_frame
from heldout.evaluation.cross_validation import evaluate_scheme
from heldout.execution.chunks import import_libraries
from heldout.execution.process_pool import open_worker_pool
from heldout.execution.runner import Runner
from heldout.resampling.holdout import mark_holdout_rows
from processes import build_environment

ROOT = Path(__file__).parents[1]
EXAMPLE_CSV = ROOT / "data" / "auto-mpg.csv"
PUBLIC_DATA = Path(os.environ.get("HELDOUT_PUBLIC_DATA", ROOT.parent / "shared" / "data"))
QUICK_OVERRIDES = ["schemes=[kfold,repeated]", "kfold.folds=4", "repeated.runs=12", "final.starts=3"]
QUICK_AUTO_OVERRIDES = [
    "kfold.folds=3",
    "inner.folds=2",
    "model.members=2",
    "train.epochs=15",
    "forest.trees=20",
    "boost.trees=60",
]


def get_public_data_path(name):
    if not (PUBLIC_DATA / name).exists():
        pytest.skip(f"the public file {name} is not in {PUBLIC_DATA}")
    return PUBLIC_DATA / name


def make_settings(**overrides):
    """Return the default settings with `overrides` applied. `data__target="y"` sets `data.target`."""
    return load_default_settings({key.replace("__", "."): value for key, value in overrides.items()})


def load_file(path, target, **overrides):
    settings = make_settings(data__path=str(path), data__target=target, **overrides)
    return mark_holdout_rows(load_dataset(Path(), settings), settings), settings


def write_and_load(directory, content, target="y", name="lab.csv", **overrides):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return load_file(directory / name, target, **overrides)[0]


def decode_dataset(data):
    """Return the inputs and targets of `data` as a DataFrame, with category codes replaced by their labels."""
    columns = zip((*data.schema.inputs, *data.schema.targets), (*data.inputs.T, *data.targets.T), strict=True)
    return pd.DataFrame(
        {
            column.label: [column.levels[int(code)] if code >= 0 else None for code in values]
            if column.levels
            else values
            for column, values in columns
        }
    )


def load_frame(frame, target="y", **overrides):
    settings = make_settings(data__target=target, **overrides)
    return mark_holdout_rows(build_dataset(from_frame(frame, "frame"), settings.data), settings), settings


def run_scheme(data, settings, scheme=None):
    return evaluate_scheme(data, settings, scheme or settings.schemes[0], Runner())


@contextmanager
def open_warm_pool():
    """Yield a worker pool with one worker already started, so that it receives tasks even from a small job."""
    with open_worker_pool() as pool:
        (worker,) = pool.get_executors(60, 1)
        worker.submit(import_libraries, ("heldout.learners", "lightgbm", "scipy.optimize")).result()
        yield pool


def make_nonlinear_frame(row_count=60, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=["a", "b", "c"])
    frame["kind"] = rng.choice(["p", "q", "r"], row_count)
    frame["y"] = np.sin(2 * frame.a) + 2 * frame.b + (frame.kind == "p") + noise * rng.normal(size=row_count)
    return frame


def make_spectra_frame(row_count=60, point_count=40, seed=0):
    """Return spectra with a peak of height y, a fixed band, per-sample scatter and a category that shifts y."""
    rng, axis = np.random.default_rng(seed), np.linspace(0, 1, point_count)
    height, kind = rng.uniform(1, 3, row_count), rng.choice(["p", "q", "r"], row_count)
    clean = height[:, None] * np.exp(-(((axis - 0.3) / 0.2) ** 2)) + 3 * np.exp(-(((axis - 0.8) / 0.2) ** 2))
    measured = (
        clean * rng.uniform(0.9, 1.1, (row_count, 1))
        + rng.normal(0, 0.1, (row_count, 1))
        + rng.normal(0, 0.01, clean.shape)
    )
    return pd.DataFrame(measured).add_prefix("nm").assign(kind=kind, y=height + 0.2 * (kind == "p"))


def run_command(directory, *command, status=0, **env_vars):
    """Run `command` in a subprocess and return stdout + stderr. Expect exit code `status`, or nonzero if None."""
    process = subprocess.run(
        [str(argument) for argument in command],
        cwd=directory,
        env=build_environment(**env_vars),
        capture_output=True,
        text=True,
    )
    output = process.stdout + process.stderr
    assert process.returncode == status if status is not None else process.returncode != 0, output
    assert "Traceback" not in output, output
    return output


def parse_stage_names(output):
    return [line.split("'")[1] for line in output.splitlines() if line.startswith("Running stage")]


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def make_client(directory):
    from mlflow import MlflowClient

    uri = f"sqlite:///{directory}/mlruns/mlflow.db"
    return MlflowClient(uri, uri)


def load_champion(directory, name="lab"):
    import mlflow

    mlflow.set_tracking_uri(make_client(directory).tracking_uri)
    try:
        return mlflow.pyfunc.load_model(f"models:/{name}@champion")
    finally:
        mlflow.set_tracking_uri(None)


def get_latest_run_id(directory):
    return json.loads((directory / "mlruns" / "receipt.json").read_text())["run_id"]


def parse_best_run_id(output):
    """Return the ID of the run that is ranked first in the `output` of `heldout run`."""
    prefix = re.search(r"(?m)^  ([0-9a-f]{8})  ", output)[1]
    return re.search(prefix + "[0-9a-f]{24}", output)[0]


def commit_all(directory):
    """Commit every change, and return the commit's hash."""
    run_command(directory, "git", "add", "--all")
    run_command(directory, "git", "commit", "--allow-empty", "--message", "Results")
    return run_command(directory, "git", "rev-parse", "HEAD").strip()


def count_runs(directory):
    """Check the database's integrity, and return the run count for each (experiment, status)."""
    with closing(sqlite3.connect(directory / "mlruns" / "mlflow.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert database.execute("PRAGMA foreign_key_check").fetchall() == []
        query = "SELECT e.name, status, count(*) FROM runs JOIN experiments e USING (experiment_id) GROUP BY 1, 2"
        return {(name, status): count for name, status, count in database.execute(query)}


def create_minimal_venv(requirements, directory):
    """Create a venv in `directory` with symlinks to the installed `requirements` and their dependencies only."""
    venv.create(directory, symlinks=True)
    site_packages = next(directory.glob("lib/python*/site-packages"))
    pending = [*map(Requirement, requirements)]
    visited = set()
    while pending:
        requirement = pending.pop()
        package = distribution(requirement.name)
        if (key := (package.name, frozenset(requirement.extras))) in visited:
            continue
        visited.add(key)
        for top_level in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site_packages / top_level).exists():
                (site_packages / top_level).symlink_to(package.locate_file(top_level))
        dependencies = map(Requirement, package.requires or [])
        pending += [
            dependency
            for dependency in dependencies
            if not dependency.marker
            or any(dependency.marker.evaluate({"extra": extra}) for extra in ("", *requirement.extras))
        ]
    for program in ("mlflow", "uvicorn", "dvc"):
        (directory / "bin" / program).write_text(f'#!/bin/sh\nexec "{directory}/bin/python" -m {program} "$@"\n')
        (directory / "bin" / program).chmod(0o755)


def predict_in_minimal_venv(project, directory, absent_modules):
    """Return the champion's predictions from a venv that has only the model's requirements."""
    model_path = Path(make_client(project).get_model_version_by_alias("lab", "champion").source.removeprefix("file://"))
    create_minimal_venv((model_path / "requirements.txt").read_text().split(), directory)
    for module in absent_modules:
        assert subprocess.run(
            [directory / "bin/python", "-I", "-c", f"import {module}"], capture_output=True
        ).returncode
    script = (
        "import sys, mlflow, pandas; model = mlflow.pyfunc.load_model(sys.argv[1]); "
        "print(model.predict(pandas.read_csv(sys.argv[2])).to_json(double_precision=15))"
    )
    output = run_command(
        directory,
        directory / "bin/python",
        "-I",
        "-c",
        script,
        model_path,
        project / "data/lab.csv",
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    return pd.DataFrame(json.loads(output.splitlines()[-1])).reset_index(drop=True)


def predict_via_cli(project, cli):
    cli(project, "predict", "data/lab.csv", "-o", "out.csv")
    return pd.read_csv(project / "out.csv")[["y_predicted", "y_low", "y_high"]]


def make_linear_frame(row_count, input_count, seed=0, noise=1.0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, input_count))).add_prefix("x")
    return frame.assign(y=frame.sum(axis=1) + noise * rng.normal(size=row_count))
