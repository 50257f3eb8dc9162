"""Bulk insertion of fold runs into the project's SQLite store, because MLflow has no bulk API.

This depends on MLflow's table layout, so it is used only at schema revisions that are tested against the client.
"""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from mlflow.entities import Experiment
from mlflow.utils.mlflow_tags import MLFLOW_USER

from .folds import FoldRun
from .local import has_tested_revision, open_transaction
from .location import StoreLocation, to_local_path

_INSERT_CLAUSES = {
    "runs": "(run_uuid, name, artifact_uri, experiment_id, start_time, end_time, user_id, status, lifecycle_stage, "
    "source_type, source_name, entry_point_name, source_version) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, 'FINISHED', 'active', 'UNKNOWN', '', '', '')",
    "params": "(key, value, run_uuid) VALUES (?, ?, ?)",
    "tags": "(key, value, run_uuid) VALUES (?, ?, ?)",
    "metrics": "(key, value, run_uuid, timestamp, step, is_nan) VALUES (?, ?, ?, ?, 0, 0)",
    "latest_metrics": "(key, value, run_uuid, timestamp, step, is_nan) VALUES (?, ?, ?, ?, 0, 0)",
}


def is_bulk_supported(location: StoreLocation, experiment: Experiment) -> bool:
    """Return True for a tested SQLite schema and an `experiment` whose local artifact location heldout created."""
    is_managed = experiment.artifact_location.startswith(f"{location.artifact_root}/")
    if location.file is None or not is_managed or to_local_path(experiment.artifact_location) is None:
        return False
    return has_tested_revision(location.file)


def write_fold_runs(file: Path, experiment: Experiment, parent_id: str, runs: Iterable[FoldRun]) -> None:
    """Write the files, then all rows in one transaction. Run IDs derive from `parent_id`, so a retry is idempotent."""
    timestamp, artifact_root = int(time.time() * 1000), str(to_local_path(experiment.artifact_location))
    os.makedirs(artifact_root, exist_ok=True)  # noqa: PTH103
    rows: dict[str, list[tuple[object, ...]]] = {table: [] for table in _INSERT_CLAUSES}
    for index, run in enumerate(runs):
        # Consecutive IDs also keep the inserts together in each index, and the folds in order in the UI.
        run_id = f"{parent_id[::-1][:24]}{index:08x}"
        _write_files(f"{artifact_root}/{run_id}", run.files)
        uri, user = f"{experiment.artifact_location}/{run_id}", run.tags[MLFLOW_USER]
        rows["runs"].append((run_id, run.name, uri, experiment.experiment_id, timestamp, timestamp, user))
        rows["params"] += [(*item, run_id) for item in run.params.items()]
        rows["tags"] += [(*item, run_id) for item in (*run.tags.items(), ("mlflow.runName", run.name))]
        rows["metrics"] += [(*item, run_id, timestamp) for item in run.metrics.items()]
    rows["latest_metrics"] = rows["metrics"]
    with open_transaction(file) as database:
        if not database.execute("SELECT 1 FROM runs WHERE run_uuid = ?", rows["runs"][0][:1]).fetchone():
            for table, clause in _INSERT_CLAUSES.items():
                database.executemany(f"INSERT INTO {table} {clause}", rows[table])


def _write_files(directory: str, files: dict[str, bytes]) -> None:
    # Plain strings, because at thousands of files pathlib takes as long as the writing.
    os.makedirs(directory, exist_ok=True)  # noqa: PTH103
    for name, content in files.items():
        with open(f"{directory}/{name}", "wb") as file:  # noqa: PTH123
            file.write(content)
