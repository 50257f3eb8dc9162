"""Data files under DVC's control. DVC is imported on demand, because that takes half a second."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ..runtime.errors import UserError, quote_argument
from .git import run_git

POINTER_SUFFIX = ".dvc"


def add_data_files(root: Path, paths: Iterable[str]) -> None:
    """Do what `dvc add` does: copy the files into DVC's cache, and write a pointer file beside each."""
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo(str(root)) as repository:
            repository.scm_context.quiet = True
            repository.add([str((root / path).absolute()) for path in paths])
    except DvcException as error:
        raise UserError(f"DVC cannot track the data: {str(error).strip()}") from None


def update_pointers(root: Path, hashes: Mapping[str, str]) -> None:
    """Cache the tracked files that were edited, as `dvc repro` does. `hashes` has each file's current MD5 by path."""
    for path, md5 in hashes.items():
        pointer = root / f"{path}{POINTER_SUFFIX}"
        if pointer.is_file() and md5 not in pointer.read_text(encoding="utf-8"):
            with suppress(UserError):  # a running `dvc repro` has locked the file, and has cached it itself
                add_data_files(root, [path])


def describe_untracked_files(root: Path, paths: Iterable[str]) -> Iterator[str]:
    """Yield a sentence for each data file in the project that DVC does not track, or that git could commit."""
    for path in paths:
        file = Path(os.path.normpath(root / path))
        if not file.is_relative_to(root):
            continue
        tracked_paths = [file, *(parent for parent in file.parents if root in parent.parents)]
        if any(Path(f"{tracked_path}{POINTER_SUFFIX}").exists() for tracked_path in tracked_paths):
            continue
        add_command = f"dvc add {quote_argument(path)}"
        if run_git(root, "--literal-pathspecs", "ls-files", "--", path):
            yield (
                f"git tracks {path}, so its rows are in git's history. To keep later versions out, run "
                f"`git rm --cached {quote_argument(path)}` and `{add_command}`."
            )
        else:
            yield f"DVC does not track {path}, so a colleague or a queued experiment will lack it. Run `{add_command}`."
    is_repository = run_git(root, "rev-parse", "--git-dir") is not None
    if is_repository and run_git(root, "check-ignore", "--no-index", "data/any-file") is None:
        yield (
            "git does not ignore new files in data/, so `dvc exp run` would commit them. Add the lines /data/** and "
            "!/data/*.dvc to .gitignore."
        )


def find_cached_file(root: Path, md5: str) -> Path | None:
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    with suppress(DvcException), Repo(str(root)) as repository:
        file = Path(repository.cache.local.oid_to_path(md5))
        return file if file.is_file() else None
    return None
