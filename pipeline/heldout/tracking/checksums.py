"""The list of checksums that is stored with a run's artifacts and with a registered version's files."""

import json
from pathlib import Path

from pydantic import TypeAdapter

from ..core.seeds import compute_md5
from ..runtime.serialization import DamagedFileError, write_atomic

CHECKSUMS_FILE = "checksums.json"

Checksums = dict[str, str]  # MD5 by relative path


def write_checksums(directory: Path) -> None:
    files = sorted(path for path in directory.rglob("*") if path.is_file() and path.name != CHECKSUMS_FILE)
    checksums = {path.relative_to(directory).as_posix(): compute_md5(path) for path in files}
    write_atomic(directory / CHECKSUMS_FILE, json.dumps(checksums, indent=1))


def read_checksums(file: Path | None) -> Checksums:
    """Return an empty mapping if there is no file, as for fold runs and for everything logged before 0.3.0."""
    if file is None or not file.exists():
        return {}
    try:
        return TypeAdapter(Checksums).validate_json(file.read_bytes())
    except ValueError:
        raise DamagedFileError(CHECKSUMS_FILE) from None


def verify_checksum(file: Path | None, name: str, checksums: Checksums) -> Path:
    """Return `file`, the local copy of the artifact `name`. Raise if it is missing or its checksum differs."""
    if file is None or not file.is_file() or (name in checksums and compute_md5(file) != checksums[name]):
        raise DamagedFileError(name)
    return file
