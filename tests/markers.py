"""Search for marker strings in files, including archives, embedded images and git objects."""

import base64
import io
import re
import subprocess
import zipfile

import numpy as np

from support import make_nonlinear_frame

NAME_MARKER, IGNORED_MARKER = "Zqname", "Zqignored"


def make_marked_frame(row_count=60, seed=0):
    """Return a table whose ID column and whose column `address` have a marker in every cell."""
    frame = make_nonlinear_frame(row_count, seed)
    frame.insert(0, "patient_name", [f"{NAME_MARKER} {seed}-{index}" for index in range(row_count)])
    return frame.assign(address=[f"{IGNORED_MARKER} {seed}-{index}" for index in range(row_count)])


def read_expanded(path):
    content = path.read_bytes()
    if content.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return b"".join(map(archive.read, archive.namelist()))
    return content + b"".join(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", content)))


def find_files_containing(directory, *markers):
    """Return the names of the files under `directory` that contain any marker, which is a string or bytes."""
    markers = [marker.encode() if isinstance(marker, str) else marker for marker in markers]
    pattern = re.compile(b"|".join(map(re.escape, markers)))
    paths = [path for path in directory.rglob("*") if path.is_file()]
    assert paths
    return sorted({path.name for path in paths if pattern.search(read_expanded(path))})


def read_git_objects(directory):
    """Return the contents of every object in the repository, reachable or not."""
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return subprocess.run(command, cwd=directory, check=True, capture_output=True).stdout.decode(errors="replace")


def encode_values(values):
    """Return the binary and decimal encodings of `values` that a store could contain."""
    return [encoding for value in values for encoding in (np.float64(value).tobytes(), f"{value:.12f}"[:-2])]
