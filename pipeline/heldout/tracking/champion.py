"""Loading the champion model, without the slow import of MLflow if the store is a local SQLite file."""

from contextlib import suppress
from pathlib import Path

from ..core.settings import Settings
from ..runtime import serialization
from ..runtime.inference.model import ServingModel
from .checksums import CHECKSUMS_FILE, read_checksums, verify_checksum
from .local import MODEL_FILE, find_champion_directory
from .location import get_experiment_name, locate_store


def load_champion(root: Path, settings: Settings) -> ServingModel:
    name, database = get_experiment_name(settings), locate_store(root, settings).file
    if database and (directory := find_champion_directory(database, name)):
        with suppress(serialization.DamagedFileError):  # the fallback below reports it, with the version and the remedy
            checksums = read_checksums(directory / CHECKSUMS_FILE)
            return serialization.load_record(
                ServingModel, verify_checksum(directory / MODEL_FILE, MODEL_FILE, checksums)
            )
    from .registry import require_champion
    from .store import open_store
    from .versions import load_version_model

    with open_store(root, settings) as store:
        return load_version_model(store, require_champion(store, name))
