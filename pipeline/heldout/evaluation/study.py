"""All results of one configuration, as consumed by the report, the tracker and the Python API."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ..core.scopes import Scope, select_values
from ..core.seeds import compute_fingerprint
from ..core.settings import FinalConfig, Settings
from ..learners import build_learner, build_learner_for_schema
from ..learners.learner import Learner
from ..metrics.definitions import get_primary_metric
from ..metrics.optimism import get_conservative
from ..resampling import SCHEMES, get_ranking_schemes
from ..runtime import serialization
from ..runtime.options import is_in_section
from ..runtime.records import Dataset, DatasetMetadata, FinalResult, Predictions, SchemeResult
from ..runtime.tasks import REGRESSION, TASKS
from .thresholds import get_threshold_settings

RESULT_FILE = "result.safetensors"  # in a scheme's output directory
FINAL = FinalConfig.key  # the only step that is not a scheme


@dataclass(frozen=True)
class Study:
    settings: Settings
    data: Dataset
    results: dict[str, SchemeResult]
    final: FinalResult
    cli_overrides: Mapping[str, Any] = field(default_factory=dict)  # repeated in suggested commands
    train_seconds: float = 0.0  # 0 if unknown

    @cached_property
    def full_size_results(self) -> dict[str, SchemeResult]:
        """`results`, with a learning curve reduced to its full-size folds."""
        return {name: result.select_curve_point(-1) for name, result in self.results.items()}

    @property
    def metric(self) -> str:
        """The primary metric, on which verdicts are based."""
        return get_primary_metric(self.data.schema, self.settings.decide.metric)

    @cached_property
    def learner(self) -> Learner:
        return build_learner_for_schema(self.settings, self.data.schema)

    @property
    def used_settings(self) -> dict[str, Any]:
        return build_learner(self.settings).get_used_settings(self.data.schema.task)

    @property
    def primary_scheme(self) -> str:
        """The scheme of the main reported score. A scheme that cannot rank runs is used only if there is no other."""
        return self.settings.decide.scheme or (get_ranking_schemes(self.settings.schemes) or self.settings.schemes)[0]

    @property
    def primary_predictions(self) -> Predictions:
        return self.full_size_results[self.primary_scheme].predictions

    @property
    def row_scheme(self) -> str:
        """The scheme whose per-row predictions are reported."""
        return next(name for name in SCHEMES if name in self.results)

    @property
    def row_result(self) -> SchemeResult:
        """The result of `row_scheme`, with the blocked-CV predictions if its own are optimistically biased."""
        fits, predictions = get_conservative(self.full_size_results[self.row_scheme])
        return replace(self.full_size_results[self.row_scheme], fit_result=fits, predictions=predictions)

    @property
    def random_split_result(self) -> SchemeResult | None:
        return next((result for name, result in self.results.items() if not SCHEMES[name].is_pooled), None)


def get_fit_settings(settings: Settings, step: str) -> dict[str, Any]:
    """Return every setting that the result of `step`, a scheme or FINAL, depends on, given the prepared dataset."""
    learner = build_learner(settings)
    own_section = FINAL if step == FINAL or SCHEMES[step].scores_final_model else step
    other_step_keys = {key for key in select_values(settings, Scope.OWN_STEP) if not is_in_section(key, own_section)}
    values = {
        key: value
        for key, value in select_values(settings, Scope.FOLDS | Scope.FIT).items()
        if key not in other_step_keys
    }
    regression_values = learner.get_used_settings(REGRESSION)
    # The task is not known until the data is read.
    for task in TASKS:
        values[task.name] = {
            key: value for key, value in learner.get_used_settings(task).items() if regression_values.get(key) != value
        }
    return values | get_threshold_settings(settings) | regression_values


def compute_result_key(data: Dataset, settings: Settings, step: str) -> str:
    """Return a digest of everything that the result of `step` depends on."""
    unlabelled = replace(data, row_labels=(), metadata=DatasetMetadata())
    return compute_fingerprint(serialization.to_bytes(unlabelled), get_fit_settings(settings, step))
