"""How the working tree differs from the git commit, as a diff that contains no data and no credentials.

Only settings, DVC's pointer files and the code that ran are compared by content. Any other changed file is only named.
"""

from difflib import unified_diff
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..config.keys import flatten_keys, has_scope
from ..core.formatting import format_argument
from ..core.scopes import Scope
from ..core.settings import Settings
from ..runtime.records import Dataset
from ..runtime.secrets import MASK, redact_credentials, redact_uri
from .dvc_files import POINTER_SUFFIX
from .git import run_git

SETTINGS_FILES = ("params.yaml", "conf/*.yaml")  # git pathspecs, in which * also matches a slash
PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def describe_uncommitted_changes(root: Path, settings: Settings, data: Dataset) -> str:
    """Return an empty string if the commit HEAD describes the run."""
    pointers = [path + POINTER_SUFFIX for path in settings.data_files.values()]
    pointers = [path for path in pointers if (root / path).resolve().is_relative_to(root)]  # git rejects any other
    sections = {}
    for path in _list_changed_files(root, SETTINGS_FILES):
        sections[path] = _format_diff(path, *map(format_settings_file, _read_versions(root, path)))
    for path in _list_changed_files(root, [*pointers, *_get_code_pathspecs(root, settings)]):
        sections[path] = redact_credentials(_format_diff(path, *_read_versions(root, path)))
    # `dvc repro` itself rewrites dvc.lock.
    named_files = [path for path in _list_modified_files(root) if path != "dvc.lock"]
    for key, md5 in data.metadata.file_hashes:  # the pointer in the working tree may be out of date
        path = settings.data_files[key]
        if (pointer := run_git(root, "show", f"HEAD:./{path}{POINTER_SUFFIX}")) and md5 not in pointer:
            named_files.append(path)
    for path in dict.fromkeys([*sections, *named_files]):
        sections[path] = sections.get(path) or f"Files a/{path} and b/{path} differ\n"
    return "".join(sections.values())


def format_setting(key: str, value: object) -> str:
    """Return KEY=VALUE, without credentials or row labels."""
    if value and has_scope(key, Scope.ROW_LABELS):
        return f"{key}={MASK}"
    text = format_argument(value)
    return f"{key}={redact_uri(text) if has_scope(key, Scope.SECRET) else redact_credentials(text)}"


def format_settings_file(text: str) -> str:
    """Return one line for each setting that is not null. Comments are dropped, because they may say anything."""
    try:
        values = YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        return ""
    settings = flatten_keys(values) if isinstance(values, dict) else {}
    return "\n".join(format_setting(key, value) for key, value in settings.items() if value is not None)


def _get_code_pathspecs(root: Path, settings: Settings) -> list[str]:
    """Return pathspecs for the run's user modules, whose source is logged anyway, and for heldout if under `root`."""
    classes = [code.target for code in (settings.model.module, settings.model.estimator) if code and code.source]
    pathspecs = [target.rpartition(".")[0].replace(".", "/") + ".py" for target in classes]
    if PACKAGE_DIRECTORY.is_relative_to(root):
        pathspecs.append(f"{PACKAGE_DIRECTORY.relative_to(root).as_posix()}/*.py")
    return pathspecs


def _list_modified_files(root: Path, *pathspecs: str) -> list[str]:
    output = run_git(root, "diff", "--name-only", "--no-renames", "--relative", "-z", "HEAD", "--", *pathspecs)
    return (output or "").split("\0")[:-1]


def _list_changed_files(root: Path, pathspecs: tuple[str, ...] | list[str]) -> list[str]:
    """Return the modified and the untracked files that match `pathspecs`."""
    untracked = run_git(root, "ls-files", "--others", "--exclude-standard", "-z", "--", *pathspecs)
    return _list_modified_files(root, *pathspecs) + (untracked or "").split("\0")[:-1]


def _read_versions(root: Path, path: str) -> tuple[str, str]:
    """Return the committed and the current text."""
    file = root / path
    current = file.read_text(encoding="utf-8", errors="replace") if file.is_file() else ""
    return run_git(root, "show", f"HEAD:./{path}") or "", current


def _format_diff(path: str, committed: str, current: str) -> str:
    lines = unified_diff(committed.splitlines(), current.splitlines(), f"a/{path}", f"b/{path}", n=1, lineterm="")
    return "".join(f"{line}\n" for line in lines)
