"""Run lineage: the user, code, data and environment that produced a run."""

import getpass
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow.utils import mlflow_tags
from mlflow.utils.credentials import read_mlflow_creds
from mlflow.utils.validation import MAX_TAG_VAL_LENGTH

from ..core.settings import Settings
from ..runtime.records import Dataset
from .environment import ENVIRONMENT_TAG, REQUIREMENTS_FILE, freeze_environment, get_environment
from .git import get_remote_url, run_git
from .uncommitted import describe_uncommitted_changes, format_setting

DATA_HASH_TAG = "dvc.md5."  # followed by the key of the file's setting, such as data.path
DVC_EXPERIMENT_TAG, OVERRIDES_TAG = "dvc.experiment", "heldout.overrides"
DIFF_FILE = "uncommitted.diff"  # the whole diff, which may be too long for its tag


@dataclass(frozen=True)
class Lineage:
    tags: dict[str, str]
    files: dict[str, str]  # text artifacts by name


def get_user_name() -> str:
    """Return the name that MLflow's own runs get: the server login if there is one, else the system's user name."""
    try:
        return read_mlflow_creds().username or getpass.getuser()
    except (KeyError, OSError):  # a container's user ID may have no name
        return "unknown"


def collect_lineage(
    root: Path, settings: Settings, data: Dataset, command: str, overrides: Mapping[str, Any]
) -> Lineage:
    """Return the run's lineage tags and files. `overrides` are the settings that differ from the project's files."""
    tags = {
        mlflow_tags.MLFLOW_USER: get_user_name(),
        mlflow_tags.MLFLOW_SOURCE_NAME: command,  # the run page shows the commit only beside this
        mlflow_tags.MLFLOW_SOURCE_TYPE: "LOCAL",
        DVC_EXPERIMENT_TAG: os.environ.get("DVC_EXP_NAME"),
        OVERRIDES_TAG: " ".join(format_setting(key, value) for key, value in overrides.items()),
        **{DATA_HASH_TAG + key: md5 for key, md5 in data.metadata.file_hashes},
        **{ENVIRONMENT_TAG + name: value for name, value in get_environment().items()},
    }
    files = {REQUIREMENTS_FILE: freeze_environment(), DIFF_FILE: ""}
    if commit := run_git(root, "rev-parse", "--verify", "HEAD"):
        diff = files[DIFF_FILE] = describe_uncommitted_changes(root.resolve(), settings, data)
        project_root = Path(os.environ.get("DVC_ROOT", root))  # a queued experiment runs in a copy without a remote
        tags |= {
            mlflow_tags.MLFLOW_GIT_COMMIT: commit,
            mlflow_tags.MLFLOW_GIT_BRANCH: run_git(root, "branch", "--show-current"),
            mlflow_tags.MLFLOW_GIT_REPO_URL: get_remote_url(project_root),
            mlflow_tags.MLFLOW_GIT_DIRTY: "true" if diff else "false",
            mlflow_tags.MLFLOW_GIT_DIFF: diff,
        }
    return Lineage(
        {key: value[:MAX_TAG_VAL_LENGTH] for key, value in tags.items() if value},
        {name: text for name, text in files.items() if text},
    )
