"""The learner registry. Importing it is fast: each learner imports its libraries only when it fits."""

from collections.abc import Iterable

from ..core.settings import Settings
from ..resampling.inner import InnerConfig
from ..runtime.options import is_in_section
from ..runtime.records import Schema
from ..runtime.tasks import TASKS, Task
from .blend.learner import BlendLearner
from .boost import BoostingLearner
from .estimator import SklearnLearner
from .forest import ForestLearner
from .gp.learner import GaussianProcessLearner
from .learner import Learner, RegisteredLearner
from .linear import LinearLearner
from .network.learner import NetworkLearner
from .per_target import PerTargetLearner
from .pls import PlsLearner
from .preprocessed import PreprocessedLearner
from .search import Candidate, SearchLearner

# Keyed by the value of train.method.
LEARNERS: dict[str, type[RegisteredLearner]] = {
    "lm": NetworkLearner,
    "adam": NetworkLearner,
    "least_squares": LinearLearner,
    "ridge": LinearLearner,
    "pls": PlsLearner,
    "gp": GaussianProcessLearner,
    "forest": ForestLearner,
    "boost": BoostingLearner,
    "estimator": SklearnLearner,
    "blend": BlendLearner,
}


def build_learner(settings: Settings) -> Learner:
    """Return the learner that `settings` specify, independent of any dataset."""
    if not settings.search:
        return _build_single_learner(settings)
    candidates = {}
    for values in settings.get_candidates():
        learner = _build_single_learner(settings.apply_candidate(values))
        # Merge candidates that differ only in unused settings, such as PCA's component count without PCA.
        effective_values = {key: value for key, value in values.items() if uses_setting(learner, key, TASKS)}
        candidates[repr(effective_values)] = Candidate(effective_values, learner)
    return SearchLearner(settings.seed, tuple(candidates.values()), settings.get_section(InnerConfig))


def build_learner_for_schema(settings: Settings, schema: Schema) -> Learner:
    """Return the learner that `settings` specify, adapted to `schema` and ready to fit."""
    return PerTargetLearner.wrap_learner(build_learner(settings).adapt_to_schema(schema), schema)


def uses_setting(learner: Learner, key: str, tasks: Iterable[Task]) -> bool:
    """Return True if setting `key` takes effect in any of `tasks`. `preprocess` and `search` do even when empty."""
    used_keys = {"preprocess", "search", *(name for task in tasks for name in learner.get_used_settings(task))}
    return any(is_in_section(key, name) for name in used_keys)


def _build_single_learner(settings: Settings) -> Learner:
    return PreprocessedLearner.wrap_learner(
        LEARNERS[settings.train.method].from_settings(settings), settings.preprocess, settings
    )
