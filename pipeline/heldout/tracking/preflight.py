"""Checks, before any training, for store errors that would prevent logging.

MLflow takes seconds to import, so only the check of a remote artifact location imports it.
"""

import os
import re
import sqlite3
import uuid
from contextlib import closing, suppress
from importlib.metadata import distribution, version
from pathlib import Path
from tempfile import TemporaryDirectory

from ..runtime.errors import UserError, quote_argument
from ..runtime.secrets import redact_credentials, redact_uri
from .location import StoreLocation, to_local_path

_REVISION_QUERY = "SELECT version_num FROM alembic_version"
_DRIVERS = {"psycopg2": "psycopg2-binary", "psycopg": "psycopg[binary]", "MySQLdb": "mysqlclient"}
_STORAGE_LIBRARIES = {
    **dict.fromkeys(("s3", "r2", "b2"), "boto3"),
    "gs": "google-cloud-storage",
    "wasbs": "azure-storage-blob azure-identity",
    "abfss": "azure-storage-file-datalake azure-identity",
    "sftp": "pysftp",
}


class StoreError(UserError):
    pass


def check_store(location: StoreLocation, needs_write: bool) -> None:
    """Raise StoreError if the store is unusable. An unreachable server passes, since results can be logged later."""
    if not location.is_database:
        return
    if needs_write:
        for path in filter(None, (location.file, location.directory, to_local_path(location.artifact_root or ""))):
            _check_write_permission(path, location)
        check_artifact_store(str(location.artifact_root), "Or change tracking.artifacts.")
    revision = _read_sqlite_revision(location) if location.file else _read_server_revision(location, needs_write)
    if revision is not None:
        _check_revision(revision, location)


def check_artifact_store(uri: str, remedy: str, tracking_uri: str | None = None) -> None:
    """Write and delete a probe file at a remote `uri`, because an experiment's artifact location cannot be changed."""
    if to_local_path(uri):
        return
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    try:
        repository = get_artifact_repository(uri, tracking_uri=tracking_uri)
        with TemporaryDirectory() as directory:
            probe = Path(directory, f"heldout-probe-{uuid.uuid4().hex}")
            probe.write_text("This file only tests write access, and can be deleted.")
            repository.log_artifact(str(probe))
    except ImportError as error:
        raise StoreError(f"The artifacts cannot be stored: {describe_missing_library(uri, error)} {remedy}") from None
    except Exception as error:  # each storage library has its own exception types
        reason = redact_credentials(str(error)).partition("\n")[0][:400].rstrip(".")
        raise StoreError(f"The artifacts cannot be stored at {redact_uri(uri)}: {reason}. {remedy}") from None
    with suppress(Exception):  # a bucket may allow writing but not deleting
        repository.delete_artifacts(probe.name)


def describe_missing_library(uri: str, error: ImportError) -> str:
    packages = _STORAGE_LIBRARIES.get(uri.partition(":")[0], error.name)
    return f"{redact_uri(uri)} needs a library that is missing. Install it with `pip install {packages}`."


def create_store_error(location: StoreLocation, reason: object) -> StoreError:
    return StoreError(f"The MLflow store at {redact_uri(location.uri)} cannot be used: {reason}")


def _check_write_permission(path: Path, location: StoreLocation) -> None:
    existing_path = next(ancestor for ancestor in (path, *path.parents) if os.path.exists(ancestor))  # noqa: PTH110  (it never raises)
    if not os.access(existing_path, os.W_OK) or not (existing_path.is_dir() or existing_path == location.file):
        raise create_store_error(
            location, f"{existing_path} cannot be written to. Get the right to, or set another tracking.uri."
        )


def _read_sqlite_revision(location: StoreLocation) -> str | None:
    assert location.file is not None
    if not os.path.exists(location.file):  # noqa: PTH110
        if any(location.directory.glob("*/meta.yaml")):
            raise create_store_error(location, "it is one of MLflow's old plain-file stores. Set another tracking.uri.")
        return None
    try:
        with closing(sqlite3.connect(location.file, timeout=600)) as database:
            tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
            return (database.execute(_REVISION_QUERY).fetchone() or [None])[0] if "alembic_version" in tables else None
    except sqlite3.Error as error:
        raise create_store_error(location, f"{error}.") from None


def _read_server_revision(location: StoreLocation, needs_write: bool) -> str | None:
    import sqlalchemy

    try:
        engine = sqlalchemy.create_engine(location.uri, poolclass=sqlalchemy.NullPool)
    except ImportError as error:
        driver = quote_argument(_DRIVERS.get(error.name or "", error.name or ""))
        raise create_store_error(
            location, f"its database driver is missing. Install it with: pip install {driver}"
        ) from None
    except (sqlalchemy.exc.ArgumentError, ValueError) as error:
        raise create_store_error(location, f"{error}.") from None
    try:
        connection = engine.connect()
    except sqlalchemy.exc.OperationalError as error:
        if re.search(r"authentication|denied|does not exist|Unknown database", str(error.orig)):
            raise create_store_error(location, str(error.orig).strip().partition("\n")[0]) from None
        return None
    with connection:  # closing it rolls back the probe statements
        try:
            is_new = not sqlalchemy.inspect(connection).has_table("alembic_version")
            probe_statements = ["CREATE TABLE heldout_trial (x INT)", "DROP TABLE heldout_trial"]
            if not is_new:
                probe_statements = ["UPDATE runs SET name = name WHERE 1 = 0"]
            for statement in probe_statements if needs_write else []:
                connection.exec_driver_sql(statement)
            return None if is_new else connection.exec_driver_sql(_REVISION_QUERY).scalar()
        except sqlalchemy.exc.DBAPIError as error:
            reason = str(error.orig).strip().partition("\n")[0]
            raise create_store_error(location, f"{reason}. This user needs the right to read and write it.") from None


def _check_revision(revision: str, location: StoreLocation) -> None:
    directory = Path(str(distribution("mlflow").locate_file("mlflow/store/db_migrations/versions")))
    scripts = "\n".join(path.read_text(encoding="utf-8") for path in directory.glob("*.py"))
    known, outdated = (set(re.findall(rf'(?m)^{name} = "(\w+)"', scripts)) for name in ("revision", "down_revision"))
    if revision in outdated:
        uri = f"sqlite:///{location.file.as_posix()}" if location.file else redact_uri(location.uri)
        raise create_store_error(
            location,
            f"its schema revision is that of an MLflow before {version('mlflow')}. Back it up, then upgrade it with: "
            f"mlflow db upgrade {quote_argument(uri)}",
        )
    if known and revision not in known:
        raise create_store_error(
            location, f"its schema revision is that of an MLflow after {version('mlflow')}. Upgrade MLflow."
        )
