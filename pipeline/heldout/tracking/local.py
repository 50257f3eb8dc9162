"""A SQLite store with its artifacts in a sibling directory. The two may be moved or copied together."""

import posixpath
import re
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from .location import ARTIFACTS_DIRECTORY, to_local_path, uses_workspaces

TARGETS_TAG = "heldout.targets"  # every experiment that heldout logs to has it
CHAMPION_ALIAS = "champion"
MODEL_DIRECTORY, MODEL_FILE = "model", "data/model.safetensors"  # in a run's artifacts; in that directory
RUN_MODEL_PATTERN = rf"\b([0-9a-f]{{32}})(?:/artifacts)?/{MODEL_DIRECTORY}/?$"  # group 1 is the run ID
TESTED_REVISIONS = {"a8f7c2d654e9"}  # MLflow schema revisions whose tables may be accessed directly

# Every (table, column) in which MLflow stores an absolute path.
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def format_database_uri(file: Path) -> str:
    from sqlalchemy import URL

    # SQLAlchemy escapes the path itself, because the characters that need escaping depend on its version.
    return URL.create("sqlite", database=str(file)).render_as_string()


def is_initialized(file: Path) -> bool:
    return file.exists() and file.stat().st_size > 0 and not _find_moved_locations(file)


def has_tested_revision(file: Path) -> bool:
    with open_transaction(file) as database:
        return any(
            revision in TESTED_REVISIONS for (revision,) in database.execute("SELECT version_num FROM alembic_version")
        )


def find_champion_directory(file: Path, name: str) -> Path | None:
    """Return the directory of the champion's model copy, if it can be found without the slow import of MLflow."""
    if uses_workspaces():
        return None
    with suppress(sqlite3.Error, OSError):
        if is_initialized(file) and has_tested_revision(file):
            with open_transaction(file) as database:
                row = database.execute(
                    "SELECT storage_location FROM registered_model_aliases "
                    "JOIN model_versions USING (workspace, name, version) "
                    "WHERE workspace = 'default' AND name = ? AND alias = ?",
                    [name, CHAMPION_ALIAS],
                ).fetchone()
            if row and row[0] and not re.search(RUN_MODEL_PATTERN, row[0]):
                return to_local_path(row[0])
    return None


def initialize_store(file: Path, artifact_root: str) -> None:
    """Create the store, or update the artifact paths of a moved one. The caller must hold the store's lock."""
    if not file.exists() or file.stat().st_size == 0:
        _create_database(file, artifact_root)
    moved_locations = _find_moved_locations(file)
    with open_transaction(file) as database:
        for old_uri, new_uri in moved_locations.items():
            for table, column in _PATH_COLUMNS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old_uri, "new": new_uri},
                )


@contextmanager
def open_transaction(file: Path) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(file, timeout=600, isolation_level="IMMEDIATE")) as database, database:
        yield database


def _find_moved_locations(file: Path) -> dict[str, str]:
    """Map each artifact location that has moved along with the database `file` to its new URI.

    Only experiments that heldout created count as evidence of a move, so another program's store is never modified.
    """
    current_root = file.parent / ARTIFACTS_DIRECTORY
    with open_transaction(file) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'experiment_tags'").fetchone():
            return {}
        experiments = database.execute(
            "SELECT artifact_location, experiment_id IN (SELECT experiment_id FROM experiment_tags WHERE key = ?) "
            "FROM experiments",
            [TARGETS_TAG],
        ).fetchall()
    locations = [(*posixpath.split(location), is_tagged) for location, is_tagged in experiments if location]
    managed = [(root, name) for root, name, is_tagged in locations if is_tagged and re.fullmatch("[0-9a-f]{8}", name)]
    old_roots = {root for root, name in managed if root.startswith("file:") and (current_root / name).is_dir()} - {
        current_root.as_uri()
    }
    return {f"{root}/{name}": f"{current_root.as_uri()}/{name}" for root, name, _ in locations if root in old_roots}


def _create_database(file: Path, artifact_root: str) -> None:
    """Build the database in memory and write it atomically, because a crash in MLflow's migrations corrupts a file."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    store = SqlAlchemyStore(f"sqlite:///:memory:?{uuid.uuid4().hex}", artifact_root)
    temp_file = file.with_name(f"{file.name}.part")
    for stale_file in (temp_file, Path(f"{temp_file}-journal"), Path(f"{file}-journal")):
        stale_file.unlink(missing_ok=True)
    with closing(sqlite3.connect(temp_file)) as destination, closing(store.engine.raw_connection()) as source:
        source.backup(destination)
    store.engine.dispose()
    temp_file.replace(file)
