"""Opening a local or remote MLflow store, and querying its experiments, runs and artifacts."""

import json
import logging
import os
import posixpath
import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Run
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from ..core.settings import Settings, sanitize_model_name
from ..runtime.errors import UserError, format_list, format_override
from ..runtime.secrets import redact_credentials, redact_uri
from ..runtime.serialization import validate_format_version
from . import local
from .local import TARGETS_TAG
from .location import StoreLocation, locate_store, to_local_path, uses_workspaces
from .preflight import check_artifact_store, check_store, create_store_error, describe_missing_library

logger = logging.getLogger(__name__)

KEY_TAG, FORMAT_TAG, DATA_TAG = "heldout.key", "heldout.format", "heldout.data"
PARENT_TAG = "mlflow.parentRunId"
# Artifacts of a parent run
DATA_FILE = "data.safetensors"
FINAL_FILE = "final.safetensors"
REPORT_FILE = "report.html"


@dataclass(frozen=True)
class Store:
    uri: str
    client: MlflowClient
    location: StoreLocation
    lock: FileLock  # serializes this machine's writers, to prevent duplicates
    temp_dir: Path

    @property
    def server_url(self) -> str | None:
        """The tracking server's URL without credentials, or None if the store is a database."""
        is_server = self.uri.startswith(("http://", "https://"))
        return re.sub(r"(?<=://).*@", "", self.uri).rstrip("/") if is_server else None

    def search_runs(self, experiment_id: str, query: str = "") -> list[Run]:
        """Return all runs that match `query`, newest first."""
        runs: list[Run] = []
        page_token = None
        while True:
            page = self.client.search_runs([experiment_id], query, max_results=5000, page_token=page_token)
            runs += page
            if not (page_token := page.token):
                return runs

    def list_parent_runs(self, experiment_name: str) -> list[Run]:
        """Return the experiment's completely logged parent runs, newest first."""
        experiment = self.client.get_experiment_by_name(experiment_name)
        runs = self.search_runs(experiment.experiment_id, "attributes.status = 'FINISHED'") if experiment else []
        return [run for run in runs if KEY_TAG in run.data.tags]

    def find_run(self, reference: str, experiment: str) -> Run:
        """Return the run whose ID is `reference`. A parent run also matches by its name or an ID prefix."""
        if re.fullmatch("[0-9a-f]{32}", reference):
            runs = self.find_runs_by_id(reference)
        else:
            parent_runs = self.list_parent_runs(experiment)
            runs = [run for run in parent_runs if run.info.run_name == reference]
            runs = runs or [run for run in parent_runs if len(reference) >= 4 and run.info.run_id.startswith(reference)]
        if len(runs) > 1:
            raise UserError(
                f"'{reference}' matches several runs: {format_list(run.info.run_id[:8] for run in runs)}. Give one ID."
            )
        if not runs or FORMAT_TAG not in runs[0].data.tags:
            raise UserError(f"There is no heldout run '{reference}' in {experiment}. `heldout compare` lists them.")
        run = runs[0]
        if run.info.status != "FINISHED" or run.info.lifecycle_stage != "active":
            raise UserError(
                f"The run {reference} is deleted or only partly logged. `heldout stage track` logs it anew."
            )
        validate_format_version(int(run.data.tags[FORMAT_TAG]), f"The run {reference}")
        return run

    def locate_experiment(self, experiment: Experiment) -> StoreLocation:
        """Return the store's location, with the experiment's artifact location if only that is outside the project."""
        if self.location.is_in_project:
            return replace(self.location, artifact_root=experiment.artifact_location)
        return self.location

    def open_repository(self, uri: str) -> ArtifactRepository:
        return get_artifact_repository(uri, tracking_uri=self.uri, registry_uri=self.uri)

    def fetch(self, uri: str) -> Path | None:
        """Return the file or directory at `uri` as a local one, valid while the store is open. None if it is absent."""
        if path := to_local_path(uri):
            return path if path.exists() else None
        parent, name = posixpath.split(uri)
        try:
            repository = self.open_repository(parent)
            # A failed download does not distinguish a missing file from an unreachable server.
            if name not in (entry.path for entry in repository.list_artifacts()):
                return None
            return Path(repository.download_artifacts(name, mkdtemp(dir=self.temp_dir)))
        except ImportError as error:
            raise create_store_error(self.location, describe_missing_library(uri, error)) from None

    def get_or_create_experiment(self, name: str, targets: list[str]) -> Experiment:
        """Return the experiment `name`, creating it if absent. Raise if it was created for other `targets`."""
        tags = {TARGETS_TAG: json.dumps(sorted(targets))[:4900], "mlflow.experimentKind": "custom_model_development"}
        if (experiment := self.client.get_experiment_by_name(name)) is None:
            # By default, MLflow would store a database's artifacts under the working directory.
            location = self.location.artifact_root and f"{self.location.artifact_root}/{os.urandom(4).hex()}"
            if uses_workspaces():  # MLflow then rejects a location, and derives one from the root that open_store sets
                location = None
            with suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
                self.client.create_experiment(name, location, tags)
            experiment = self.client.get_experiment_by_name(name)
        assert experiment is not None
        suggestion = format_override("tracking.experiment", sanitize_model_name(f"{name}-{'-'.join(targets)}"[:80]))
        if "/.dvc/tmp/" in experiment.artifact_location:
            raise UserError(f"The experiment '{name}' stores its files where DVC deletes them. Set {suggestion}.")
        if experiment.lifecycle_stage != "active":
            raise UserError(f"The experiment '{name}' was deleted. Restore it, or set {suggestion}.")
        if not experiment.artifact_location.startswith(("mlflow-artifacts:", f"{self.location.artifact_root}/")):
            remedy = f"An experiment keeps its first artifact location. For another one, set {suggestion}."
            check_artifact_store(experiment.artifact_location, remedy, self.uri)
        if TARGETS_TAG not in experiment.tags:
            self.client.set_experiment_tag(experiment.experiment_id, TARGETS_TAG, tags[TARGETS_TAG])
        elif experiment.tags[TARGETS_TAG].casefold() != tags[TARGETS_TAG].casefold():
            raise UserError(
                f"The experiment '{name}' and its registered model predict {experiment.tags[TARGETS_TAG]}, not "
                f"{format_list(targets)}. Set {suggestion}, or another new name."
            )
        return experiment

    def find_runs_by_id(self, run_id: str | None) -> list[Run]:
        with suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
            return [self.client.get_run(run_id)] if run_id else []
        return []


@contextmanager
def open_store(root: Path, settings: Settings) -> Iterator[Store]:
    from .versions import migrate_versions_to_copies  # avoids a circular import

    location = locate_store(root, settings)
    file = location.file
    logger.debug("Opening the MLflow store %s", redact_uri(location.uri))
    check_store(location, needs_write=file is not None and not os.path.exists(file))  # noqa: PTH110
    location.directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(location.directory / ".lock")
    try:
        if file and not local.is_initialized(file):
            with lock:
                local.initialize_store(file, str(location.artifact_root))
        if location.artifact_root and uses_workspaces():
            os.environ["_MLFLOW_SERVER_ARTIFACT_ROOT"] = location.artifact_root
        uri = local.format_database_uri(file) if file else location.uri
        with TemporaryDirectory() as temp_dir:
            store = Store(uri, MlflowClient(uri, uri), location, lock, Path(temp_dir))
            migrate_versions_to_copies(store)
            yield store
    except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
        raise create_store_error(location, redact_credentials(str(error)).partition("\n")[0][:400]) from None


def get_run_schemes(run: Run) -> list[str]:
    return run.data.params["schemes"].strip("[]").split(",")


@contextmanager
def suppress_mlflow_error(error_code: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != error_code:
            raise
