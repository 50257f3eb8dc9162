"""The promotion gate: a candidate must beat the naive baseline, and must not be worse than the champion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from ..core.formatting import format_number
from ..core.settings import SelectionConfig
from ..evaluation.ranking import RunEntry
from ..metrics.comparison import Difference, Verdict, compute_difference
from ..metrics.definitions import METRICS, compute_mean_loss, get_primary_metric, select_target
from ..metrics.intervals import count_groups, estimate_mean, has_higher_loss_interval
from ..metrics.optimism import compare_with_naive, get_conservative
from ..resampling import SCHEMES
from ..runtime.records import Predictions, SchemeResult

BIAS_ALPHA = 0.01  # of the two-sided test
MIN_MATERIAL_BIAS = 0.5  # times the expected RMSE
MIN_GROUPS_FOR_BIAS = 5


@dataclass
class Gate:
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add_result(self, message: str, is_failure: bool) -> None:
        (self.failures if is_failure else self.notes).append(message)

    def check_beats_naive(self, candidate: RunEntry, config: SelectionConfig) -> None:
        predictions = candidate.conservative_predictions
        metric = get_primary_metric(predictions.schema, config.metric)
        beats_naive = compare_with_naive(predictions, metric, config.margin) == Verdict.BETTER
        baseline_name = (
            f"{predictions.naive_name} with {predictions.block_description} held out together"
            if predictions.block_description
            else predictions.naive_name
        )
        comparison = _format_comparison(
            predictions, metric, compute_difference(predictions, predictions.as_naive, metric, 0)
        )
        self.add_result(
            f"It {'beats' if beats_naive else 'is not shown to beat'} {baseline_name}: {comparison}.", not beats_naive
        )

    def check_not_worse(
        self, candidate: RunEntry, reference: RunEntry, reference_name: str, config: SelectionConfig
    ) -> None:
        metric = get_primary_metric(candidate.predictions.schema, config.metric)
        loss_diff = compute_difference(candidate.predictions, reference.predictions, metric, config.margin)
        message = (
            f"Against {reference_name}: {loss_diff.verdict}; "
            f"{_format_comparison(candidate.predictions, metric, loss_diff)}."
        )
        self.add_result(message, loss_diff.verdict == Verdict.WORSE)


def has_failed_holdout(results: Mapping[str, SchemeResult], primary_scheme: str) -> bool:
    """Return True if the confidence interval of the holdout error lies entirely above that of `primary_scheme`."""
    expected = get_conservative(results[primary_scheme].select_curve_point(-1))[1]
    holdouts = (result.predictions for name, result in results.items() if SCHEMES[name].scores_final_model)
    return any(has_higher_loss_interval(predictions, expected) for predictions in holdouts)


def describe_holdout_bias(results: Mapping[str, SchemeResult], primary_scheme: str) -> str | None:
    """Return a message if the final model has a significant and material holdout bias for some target, else None."""
    expected = get_conservative(results[primary_scheme].select_curve_point(-1))[1]
    for result in (result for name, result in results.items() if SCHEMES[name].scores_final_model):
        schema = result.predictions.schema
        for index, name in enumerate(() if schema.classes else schema.target_names):
            predictions, reference = (select_target(source, index) for source in (result.predictions, expected))
            errors = (predictions.predicted - predictions.observed)[:, 0]
            if count_groups(predictions) < MIN_GROUPS_FOR_BIAS:
                continue
            # The variance of the mean error is s^2 (1 / test groups + 1 / training groups).
            rows_per_block = len(errors) / len(np.unique(predictions.block))
            bias = estimate_mean(
                replace(predictions, test_train_ratio=rows_per_block / sum(result.split_sizes[:2])), errors
            )
            p_value = 2 * min(bias.compute_cdf(0.0), 1 - bias.compute_cdf(0.0))
            is_material = abs(bias.mean) > MIN_MATERIAL_BIAS * math.sqrt(compute_mean_loss(reference, "mse"))
            if is_material and p_value < BIAS_ALPHA / len(schema.targets):
                direction = "high" if bias.mean > 0 else "low"
                return (
                    f"On the holdout rows the final model is biased: it predicts {name} too {direction} by "
                    f"{format_number(abs(bias.mean))} on average, which chance does not explain."
                )
    return None


def _format_comparison(predictions: Predictions, metric: str, loss_diff: Difference) -> str:
    loss, spec = compute_mean_loss(predictions, metric), METRICS[metric]
    candidate, reference = (format_number(spec.from_loss(value), 4) for value in (loss, loss - loss_diff.estimate.mean))
    low, high = sorted(-bound if spec.is_proportion else bound for bound in loss_diff.estimate.interval)
    if loss_diff.has_disjoint_intervals and low <= 0 <= high:  # the verdict comes from the two separate intervals
        return f"{spec.label} {candidate} against {reference} (their 95% intervals do not overlap)"
    return (
        f"{spec.label} {candidate} against {reference} (difference {format_number(low)} to {format_number(high)}, 95%)"
    )
