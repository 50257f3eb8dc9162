"""The effective settings. Each learner declares the settings that it uses, and the others are not logged."""

from collections.abc import Iterable, Sequence
from typing import Any

from ..core.scopes import Scope, select_values
from ..core.settings import FinalConfig, Settings
from ..evaluation.thresholds import get_threshold_settings
from ..learners import build_learner, uses_setting
from ..resampling import SCHEMES
from ..runtime.tasks import Task
from .keys import flatten_keys, has_scope


def get_effective_settings(settings: Settings, task: Task) -> dict[str, Any]:
    """Return the settings that affect the results or the report, by dotted key."""
    learner = build_learner(settings)
    unused_sections = {FinalConfig.key, *SCHEMES} - set(settings.schemes)  # the learner declares its `final` keys
    values = {
        key: value
        for key, value in select_values(settings, Scope.DATA | Scope.FOLDS | Scope.REPORT).items()
        if key.partition(".")[0] not in unused_sections
    }
    values |= {"seed": settings.seed} | get_threshold_settings(settings)
    return values | flatten_keys(learner.get_used_settings(task) | learner.get_final_settings(settings.final))


def find_unused_keys(settings: Settings, tasks: Sequence[Task], keys: Iterable[str]) -> list[str]:
    """Return the learner settings in `keys` that the configured learner does not use."""
    learner, used = build_learner(settings), get_threshold_settings(settings)
    learner_keys = (key for key in keys if has_scope(key, Scope.LEARNER))
    return [key for key in learner_keys if key not in used and not uses_setting(learner, key, tasks)]
