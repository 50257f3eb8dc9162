"""Estimating the model count, time and disk usage of a run before it starts."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.formatting import format_duration
from ..core.settings import Settings
from ..execution.chunks import count_usable_cores
from ..learners import build_learner, build_learner_for_schema
from ..learners.learner import Cost
from ..learners.linear import LinearLearner
from ..metrics.autocorrelation import find_autocorrelated_order
from ..metrics.definitions import get_primary_metric
from ..resampling import SCHEMES, compute_test_fraction, count_folds
from ..resampling.blocked_cv import BLOCK_COUNT, BUFFER_FRACTION
from ..resampling.inner import InnerConfig
from ..runtime.errors import UserError
from ..runtime.records import Dataset
from .study import FINAL
from .thresholds import validate_threshold

MAX_CORE_SECONDS = 1000 * 3600
MAX_STORED_BYTES = 4e9
MAX_PREDICTIONS = 50_000_000
SLOW_STEP_SECONDS = 120
EXTRA_CORE_EFFICIENCY = 0.75  # relative to the first core, due to load imbalance and hyperthreading
FOLD_RUN_BYTES = 15_000  # a directory, two small files and some database rows


@dataclass(frozen=True)
class StepEstimate:
    name: str
    model_count: int
    seconds: float
    disk_bytes: float

    @property
    def warning(self) -> str | None:
        if self.seconds < SLOW_STEP_SECONDS:
            return None
        message = (
            f"{self.name} trains {self.model_count:,} models, which will take about {format_duration(self.seconds)}."
        )
        if self.name in SCHEMES and SCHEMES[self.name].has_many_folds:
            message += ' "schemes=[kfold]" is far quicker.'
        return message


def build_plan(data: Dataset, settings: Settings) -> list[StepEstimate]:
    """Return an estimate for each scheme and the final model. Raise UserError if one exceeds a resource limit."""
    get_primary_metric(data.schema, settings.decide.metric)
    validate_threshold(data.schema, settings.threshold)
    validate_log_data(settings)
    return [estimate_step(data, settings, name) for name in (*settings.schemes, FINAL)]


def validate_log_data(settings: Settings) -> None:
    """Raise if logging the fitted models would put input values in the store despite tracking.log_data=false."""
    if not settings.tracking.log_data and build_learner(settings).may_store_training_data:
        raise UserError(
            f"tracking.log_data is false, but a model of recipe={settings.recipe} can contain its training inputs, and "
            "every model is logged. Use a network, a linear model, trees, or recipe=auto "
            "blend.allow_training_data=false."
        )


def estimate_fold_cost(data: Dataset, settings: Settings, test_fraction: float | None) -> Cost:
    """Return the cost of one fold with its baseline and threshold. `test_fraction` is None for the final model."""
    schema, row_count = data.schema, int(np.count_nonzero(~data.is_holdout))
    learner = build_learner_for_schema(settings, schema)
    if test_fraction is None:
        cost = learner.estimate_final_cost(schema, row_count, settings.final.starts)
    else:
        cost = learner.estimate_cost(schema, row_count * (1 - test_fraction))
    seconds = (
        cost.seconds
        + LinearLearner.build_baseline(settings, schema, row_count).estimate_cost(schema, row_count).seconds
    )
    if settings.threshold.is_learned:
        seconds *= 1 + settings.get_section(InnerConfig).folds
    return replace(cost, seconds=seconds)


def estimate_step(data: Dataset, settings: Settings, name: str) -> StepEstimate:
    schema, row_count = data.schema, int(np.count_nonzero(~data.is_holdout))
    learner = build_learner_for_schema(settings, schema)
    if name == FINAL or SCHEMES[name].scores_final_model:
        fold_count, test_fraction, fold_cost = 1, 0.0, estimate_fold_cost(data, settings, None)
    else:
        fold_count, test_fraction = count_folds(data, name, settings), compute_test_fraction(data, name, settings)
        fold_cost = estimate_fold_cost(data, settings, test_fraction)
    cost = fold_cost.multiply_by(fold_count)
    core_seconds = cost.seconds
    if fold_count > 1 and find_autocorrelated_order(data) is not None:
        core_seconds += BLOCK_COUNT * estimate_fold_cost(data, settings, 1 / BLOCK_COUNT + 2 * BUFFER_FRACTION).seconds
    if fold_count > 1:
        core_seconds += (
            len(data.grouping_columns) * BLOCK_COUNT * estimate_fold_cost(data, settings, 1 / BLOCK_COUNT).seconds
        )
    stored_bytes = learner.estimate_stored_bytes(fold_cost, fold_count)
    prediction_count = fold_count * row_count * test_fraction * schema.output_count
    limit_checks = {
        f"take about {format_duration(core_seconds)} on one core, and the limit is 1,000 hours": core_seconds
        > MAX_CORE_SECONDS,
        f"store {stored_bytes / 1e9:,.0f} GB of models, and the limit is 4 GB": stored_bytes > MAX_STORED_BYTES,
        f"make {prediction_count:,.0f} predictions, and the limit is {MAX_PREDICTIONS:,}": prediction_count
        > MAX_PREDICTIONS,
    }
    for message, is_exceeded in limit_checks.items():
        if is_exceeded:
            raise UserError(f'{name} would {message}. Use "schemes=[kfold]", fewer runs or a smaller model.')
    core_count = min(settings.compute.workers or count_usable_cores(), count_usable_cores(), cost.model_count)
    disk_bytes = 3 * stored_bytes + 400 * prediction_count
    if settings.tracking.fold_runs:
        disk_bytes += fold_count * FOLD_RUN_BYTES
    return StepEstimate(
        name, cost.model_count, core_seconds / (1 + EXTRA_CORE_EFFICIENCY * (core_count - 1)), disk_bytes
    )
