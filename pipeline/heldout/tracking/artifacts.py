"""Reading the files of a run or a registered version, verified against their checksums."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import TypeVar

from mlflow.entities import Run

from ..config.compose import restore_settings
from ..config.yaml_io import read_yaml
from ..core.settings import Settings
from ..runtime import serialization
from ..runtime.errors import UserError
from ..runtime.serialization import DamagedFileError
from .checksums import CHECKSUMS_FILE, Checksums, read_checksums, verify_checksum
from .store import Store

CONFIG_FILE = "config.yaml"  # in a parent run's artifacts, and in a version's copy of the model

Record = TypeVar("Record")


class DamagedArtifactError(UserError):
    pass


@dataclass(frozen=True)
class Artifacts:
    store: Store
    uri: str
    owner: str  # for messages, such as "run 3fa2c1d0"
    remedy: str  # the sentence that says how to repair the files

    def load(self, record_type: type[Record], name: str) -> Record:
        with self._wrap_damaged_file_error():
            return serialization.load_record(record_type, self._fetch_verified(name))

    def load_settings(self) -> Settings:
        with self._wrap_damaged_file_error():
            return restore_settings(read_yaml(self._fetch_verified(CONFIG_FILE)))

    def fetch(self, name: str) -> Path:
        """Return a local file with the artifact's contents, which is valid while the store is open."""
        with self._wrap_damaged_file_error():
            return self._fetch_verified(name)

    def copy_directory(self, name: str = "") -> Path:
        """Return a temporary copy of the subdirectory `name`, or by default of all the files."""
        destination = Path(mkdtemp(dir=self.store.temp_dir))
        with self._wrap_damaged_file_error():
            source = self.store.fetch(f"{self.uri}/{name}".rstrip("/"))
            if source is None:
                raise DamagedFileError(name or "every file")
            shutil.copytree(source, destination, ignore=shutil.ignore_patterns("__pycache__"), dirs_exist_ok=True)
            for path in map(Path, self._checksums):
                if path.is_relative_to(name):
                    verify_checksum(destination / path.relative_to(name), path.as_posix(), self._checksums)
        return destination

    def is_intact(self) -> bool:
        """Return True if checksums are stored and every file matches its checksum."""
        try:
            self.copy_directory()
        except DamagedArtifactError:
            return False
        return bool(self._checksums)

    def upload(self, directory: Path) -> None:
        self.store.open_repository(self.uri).log_artifacts(str(directory))

    def create_error(self, problem: str) -> DamagedArtifactError:
        return DamagedArtifactError(f"The store's files of {self.owner} cannot be used: {problem} {self.remedy}")

    @cached_property
    def _checksums(self) -> Checksums:
        return read_checksums(self.store.fetch(f"{self.uri}/{CHECKSUMS_FILE}"))

    def _fetch_verified(self, name: str) -> Path:
        return verify_checksum(self.store.fetch(f"{self.uri}/{name}"), name, self._checksums)

    @contextmanager
    def _wrap_damaged_file_error(self) -> Iterator[None]:
        try:
            yield
        except DamagedFileError as error:
            raise self.create_error(str(error)) from None


def get_run_artifacts(store: Store, run: Run) -> Artifacts:
    remedy = (
        "To repair them, log the run again with `heldout stage track`, or with the `heldout run` that made it. If "
        "another version of heldout made it, that logs a new run, which you can promote instead."
    )
    return Artifacts(store, run.info.artifact_uri, f"run {run.info.run_id[:8]}", remedy)
