"""Resolving the location of the MLflow store without importing MLflow."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

from ..core.settings import Settings, sanitize_model_name
from ..runtime.errors import UserError

DATABASE_FILE, ARTIFACTS_DIRECTORY = "mlflow.db", "artifacts"
_DIALECTS = ("postgresql", "mysql", "mssql")


@dataclass(frozen=True)
class StoreLocation:
    uri: str  # as the user gave it
    file: Path | None  # the SQLite database, else None
    artifact_root: str | None  # base URI of new experiments' artifacts; None if a server chooses it
    directory: Path  # contains the lock file
    root: Path  # of the project

    @property
    def is_database(self) -> bool:
        return self.artifact_root is not None

    @property
    def is_in_project(self) -> bool:
        """Whether both the database and the new experiments' artifacts are inside the project's directory."""
        return self.file is not None and self.contains(str(self.file)) and self.contains(str(self.artifact_root))

    def contains(self, uri: str) -> bool:
        """Return True if `uri` is a local path inside the project's directory."""
        path = to_local_path(uri)
        return path is not None and path.resolve().is_relative_to(self.root)


def locate_store(root: Path, settings: Settings) -> StoreLocation:
    # `dvc exp run --temp` deletes its working directory, so the store must be under the real project root.
    root = Path(os.environ.get("DVC_ROOT", root)).resolve()
    default_directory, configured_root = root / "mlruns", settings.tracking.artifacts
    uri = settings.tracking.uri or os.environ.get("MLFLOW_TRACKING_URI") or str(default_directory)
    file = _get_sqlite_file(uri, root)
    directory = file.parent if file else default_directory
    if not file and uri.partition("://")[0].partition("+")[0] not in _DIALECTS:
        if configured_root:
            raise UserError("tracking.artifacts cannot apply, because a server chooses where its artifacts go.")
        return StoreLocation(uri, None, None, directory, root)
    artifact_root = configured_root or str(directory / ARTIFACTS_DIRECTORY)
    if "://" not in artifact_root:
        artifact_root = (root / Path(artifact_root).expanduser()).resolve().as_uri()
    return StoreLocation(uri, file, artifact_root.rstrip("/"), directory, root)


def uses_workspaces() -> bool:
    """Return True if MLflow would partition a database into workspaces."""
    return os.environ.get("MLFLOW_ENABLE_WORKSPACES", "").lower() in ("true", "1")


def get_experiment_name(settings: Settings) -> str:
    """Return the experiment's name, which is also the registered model's name."""
    return settings.tracking.experiment or sanitize_model_name(Path(settings.data.path).stem)


def to_local_path(uri: str) -> Path | None:
    """Return the path of `uri` if it is on this machine, else None."""
    if uri.startswith("file:"):
        return Path(url2pathname(urlsplit(uri).path))
    return None if ":/" in uri[2:] else Path(uri)


def _get_sqlite_file(uri: str, root: Path) -> Path | None:
    if uri.startswith("sqlite:///"):
        return (root / unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()
    directory = None if uri == "databricks" else to_local_path(uri)
    return None if directory is None else (root / directory.expanduser() / DATABASE_FILE).resolve()
