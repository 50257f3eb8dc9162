"""The files of a registered version. Each has its own copy, so that it outlives its run."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.utils.mlflow_tags import MLFLOW_GIT_COMMIT, MLFLOW_GIT_DIRTY

from ..core.settings import Settings
from ..runtime import serialization
from ..runtime.errors import UserError
from ..runtime.inference.model import ServingModel
from . import local
from .artifacts import CONFIG_FILE, Artifacts, DamagedArtifactError, get_run_artifacts
from .bundle import check_pyfunc_predicts
from .checksums import write_checksums
from .lineage import DATA_HASH_TAG
from .local import MODEL_DIRECTORY, MODEL_FILE, RUN_MODEL_PATTERN
from .run_labels import PrimaryMetric
from .store import DATA_TAG, FORMAT_TAG, KEY_TAG, Store


def load_version_model(store: Store, version: ModelVersion) -> ServingModel:
    artifacts, model_directory = _get_artifacts(store, version)
    return artifacts.load(ServingModel, Path(model_directory, MODEL_FILE).as_posix())


def load_version_settings(store: Store, version: ModelVersion) -> Settings:
    return _get_artifacts(store, version)[0].load_settings()


def find_source_run(store: Store, version: ModelVersion) -> Run | None:
    """Return the parent run from which `version` was registered, or None if `mlflow gc` has removed it."""
    return _find_parent_run(store, version.run_id or _parse_run_id(_get_storage_uri(store, version)))


def require_source_run(store: Store, version: ModelVersion) -> Run:
    if (run := find_source_run(store, version)) is None:
        raise UserError(
            f"The run of version {version.version} has been deleted, and with it the training rows and held-out "
            "errors, which a registered model does not contain. Promote another run."
        )
    return run


def has_own_copy(store: Store, version: ModelVersion) -> bool:
    """Return False if the version points at its run's artifacts, as one that is registered in MLflow's UI does."""
    return _parse_run_id(_get_storage_uri(store, version)) is None


def create_version_tags(run: Run) -> dict[str, str]:
    """Return what a version must record about its run, to be traceable after the run is deleted."""
    metric = PrimaryMetric.from_run(run)
    tags = {"set-up": str(run.info.run_name), f"{metric.scheme}_{metric.name}": metric.text}
    inherited = (DATA_TAG, FORMAT_TAG, MLFLOW_GIT_COMMIT, MLFLOW_GIT_DIRTY)
    return tags | {
        key: value for key, value in run.data.tags.items() if key in inherited or key.startswith(DATA_HASH_TAG)
    }


def copy_run_model(store: Store, run: Run) -> Path:
    """Return a temporary directory with the files of a version: the run's validated model and its settings."""
    artifacts = get_run_artifacts(store, run)
    directory = artifacts.copy_directory(MODEL_DIRECTORY)
    shutil.copyfile(artifacts.fetch(CONFIG_FILE), directory / CONFIG_FILE)
    write_checksums(directory)
    _validate_model(artifacts, directory)
    return directory


def log_model_copy(store: Store, run: Run) -> tuple[str, str]:
    """Store a copy as a logged model, which `mlflow gc` keeps while a version points at it. Return its ID and URI."""
    directory = copy_run_model(store, run)
    model = store.client.create_logged_model(run.info.experiment_id, "registered", run.info.run_id)
    store.client.log_model_artifacts(model.model_id, str(directory))
    store.client.finalize_logged_model(model.model_id, "READY")
    return model.model_id, model.artifact_location


def validate_or_repair_version(store: Store, version: ModelVersion) -> None:
    """Load the version's own copy and predict with it. If that fails, copy the files again from its run."""
    artifacts = _get_artifacts(store, version)[0]
    try:
        _validate_model(artifacts, artifacts.copy_directory())
    except DamagedArtifactError:
        if (run := find_source_run(store, version)) is None:
            raise
        artifacts.upload(copy_run_model(store, run))


def repair_versions_of_run(store: Store, run: Run) -> int:
    """Copy the run's model again for each of its versions whose files are damaged. Return how many there were."""
    versions = store.client.search_model_versions(f"run_id = '{run.info.run_id}'")
    copies = [_get_artifacts(store, version)[0] for version in versions if has_own_copy(store, version)]
    damaged_copies = [artifacts for artifacts in copies if not artifacts.is_intact()]
    for artifacts in damaged_copies:
        artifacts.upload(copy_run_model(store, run))
    return len(damaged_copies)


def migrate_versions_to_copies(store: Store) -> None:
    """Repoint each version that uses its run's artifacts at a new copy. SQLite only, as MLflow has no API for this."""
    file = store.location.file
    if file is None or not os.access(file, os.W_OK) or not _find_versions_without_copy(file):
        return
    with store.lock:
        for name, number, uri in _find_versions_without_copy(file):
            if run := _find_parent_run(store, _parse_run_id(uri)):
                with suppress(DamagedArtifactError):  # the commands that need the model report it
                    _repoint_version(store, file, store.client.get_model_version(name, number), uri, run)


def _repoint_version(store: Store, file: Path, version: ModelVersion, old_uri: str, run: Run) -> None:
    new_uri = log_model_copy(store, run)[1]
    for key, value in create_version_tags(run).items():
        if key not in version.tags:
            store.client.set_model_version_tag(version.name, str(version.version), key, value)
    with local.open_transaction(file) as database:
        database.execute(
            "UPDATE model_versions SET source = :new, storage_location = :new, run_id = :run_id "
            "WHERE name = :name AND version = :version AND storage_location = :old",
            {
                "new": new_uri,
                "old": old_uri,
                "run_id": run.info.run_id,
                "name": version.name,
                "version": version.version,
            },
        )


def _find_versions_without_copy(file: Path) -> list[tuple[str, str, str]]:
    """Return the name, number and storage URI of each version that points at its run's artifacts."""
    with local.open_transaction(file) as database:
        versions = database.execute(
            "SELECT name, CAST(version AS TEXT), storage_location FROM model_versions "
            "WHERE current_stage != 'Deleted_Internal' AND storage_location IS NOT NULL"
        ).fetchall()
    return [version for version in versions if _parse_run_id(version[2])]


def _validate_model(artifacts: Artifacts, directory: Path) -> None:
    """Load a model as MLflow's server would and as heldout does, and predict one row."""
    try:
        model = serialization.load_record(ServingModel, directory / MODEL_FILE)
        model.predict(model.input_min[None], np.isnan(model.input_min[None]))
        minima = zip(model.schema.inputs, model.input_min, strict=True)
        row = {column.name: column.levels[0] if column.levels else minimum for column, minimum in minima}
        check_pyfunc_predicts(directory, row, model.schema.target_names[0])
    except Exception as error:  # a damaged file of code or YAML can raise anything
        raise artifacts.create_error(
            f"the model does not load and predict ({type(error).__name__}: {error})."
        ) from None


def _get_artifacts(store: Store, version: ModelVersion) -> tuple[Artifacts, str]:
    """Return the files that hold the version's model and settings, and the model's directory among them."""
    uri, owner = _get_storage_uri(store, version), f"version {version.version} of {version.name}"
    if (run_id := _parse_run_id(uri)) is None:
        remedy = (
            f"`heldout promote --version {version.version}` copies them again from its run. If the run is deleted, "
            "or heldout did not make this version, promote another run with --force."
        )
        return Artifacts(store, uri, owner, remedy), ""
    if run := _find_parent_run(store, run_id):
        return get_run_artifacts(store, run), MODEL_DIRECTORY
    raise UserError(
        f"Version {version.version} of {version.name} has no files that heldout can read: they were deleted, or "
        "heldout did not make it. Promote another run with --force."
    )


def _get_storage_uri(store: Store, version: ModelVersion) -> str:
    """Return the download URI. MLflow would resolve a models:/ `version.source` in its global registry, not `store`."""
    return store.client.get_model_version_download_uri(version.name, str(version.version))


def _parse_run_id(uri: str) -> str | None:
    match = re.search(RUN_MODEL_PATTERN, uri)
    return match[1] if match else None


def _find_parent_run(store: Store, run_id: str | None) -> Run | None:
    return next((run for run in store.find_runs_by_id(run_id) if KEY_TAG in run.data.tags), None)
