"""Detecting whether outputs/ is stale for the current data, settings and heldout version, as after a git checkout."""

import json
import math
from typing import Any

from ..config.keys import flatten_keys
from ..core.scopes import Scope, select_values
from ..core.seeds import get_package_version
from ..core.settings import Settings
from ..evaluation.scores import Scores, score_study
from ..evaluation.study import Study
from ..runtime import serialization
from ..runtime.errors import UserError, format_list
from .prepare import prepare_dataset
from .project import Project, require_file


def load_current_study(project: Project, settings: Settings) -> Study:
    """Return the study in outputs/. Raise UserError if it is stale."""
    if notice := describe_version_mismatch(project):
        raise UserError(notice)
    study = project.load_study()
    if changed := find_changed_settings(study.settings, settings):
        raise _create_stale_error(f"The settings have changed since they were made ({format_list(changed, 4)})")
    if serialization.to_bytes(prepare_dataset(project.root, settings)) != serialization.to_bytes(study.data):
        raise _create_stale_error(f"{study.data.metadata.source} has changed since they were made")
    load_verified_scores(project, study)
    return study


def find_changed_settings(previous: Settings, current: Settings) -> dict[str, Any]:
    """Return the values in `previous`, by dotted key, whose change makes its outputs stale."""
    scope = Scope.DATA | Scope.FOLDS | Scope.FIT | Scope.LEARNER | Scope.REPORT | Scope.TRACKING
    current_values = select_values(current, scope)
    return {key: value for key, value in select_values(previous, scope).items() if value != current_values[key]}


def load_verified_scores(project: Project, study: Study) -> dict[str, Scores]:
    """Return the scores in metrics.json. Raise UserError if they differ from those of `study`."""
    scores = json.loads(require_file(project.outputs / "metrics.json").read_bytes())
    stored, computed = flatten_keys(scores), flatten_keys(score_study(study))
    if stored.keys() != computed.keys() or not all(_is_close(stored[key], computed[key]) for key in stored):
        raise _create_stale_error("The report is of other results")
    return scores


def describe_version_mismatch(project: Project) -> str | None:
    """Return a notice if another heldout version produced outputs/. DVC cannot detect an upgrade by itself."""
    other_versions = project.read_heldout_versions() - {get_package_version()}
    if not other_versions:
        return None
    return (
        f"The results in outputs/ come from another version of heldout ({format_list(sorted(other_versions))}, and "
        f"this is {get_package_version()}). Renew them with: dvc repro --force"
    )


def _is_close(first: Any, second: Any) -> bool:
    """Compare floats with a tolerance, because rounding differs between processors, and other values exactly."""
    return math.isclose(first, second, rel_tol=1e-9, abs_tol=1e-300) if isinstance(first, float) else first == second


def _create_stale_error(cause: str) -> UserError:
    return UserError(f"The results in outputs/ are stale. {cause}. Run `dvc repro`.")
