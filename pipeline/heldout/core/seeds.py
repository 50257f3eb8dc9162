"""Seeds and fingerprints. Both are content hashes, so neither depends on the execution order."""

import hashlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np


def compute_fingerprint(*parts: object) -> str:
    """Return a truncated SHA-256 digest of `parts`, which are arrays, bytes or JSON values."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(f"{part.dtype}{part.shape}".encode())
            digest.update(np.ascontiguousarray(part).reshape(-1).view(np.uint8).data)
        else:
            digest.update(part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode())
        digest.update(b"\0")
    return digest.hexdigest()[:32]


def compute_md5(path: Path) -> str:
    """Return the MD5 digest of the file, which is also DVC's hash of it."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def derive_seed(root: int, *path: str | int) -> int:
    """Return a seed below 2**48, which JSON and spreadsheets represent exactly."""
    return int(compute_fingerprint([root, *path])[:12], 16)


def create_rng(root: int, *path: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(root, *path))


@cache
def get_code_fingerprint() -> str:
    return compute_code_fingerprint(Path(__file__).parents[1])


def compute_code_fingerprint(package: Path) -> str:
    """Hash the sources in `package`, except the project template, which only a wheel has inside the package."""
    files = [path for pattern in ("*.py", "*.html") for path in package.rglob(pattern)]
    files = [path for path in files if not path.is_relative_to(package / "template")]
    return compute_fingerprint(sorted(compute_fingerprint(path.read_text(encoding="utf-8")) for path in files))


@cache
def get_package_version() -> str:
    """Return the release number plus a code fingerprint, which distinguishes two checkouts of one release."""
    return f"{version('heldout')}+{get_code_fingerprint()[:8]}"


@cache
def get_library_versions() -> dict[str, str]:
    """Return the versions of the libraries that can affect a model's floating-point results."""
    return {name: version(name) for name in ("torch", "numpy", "scipy", "scikit-learn", "lightgbm")}
