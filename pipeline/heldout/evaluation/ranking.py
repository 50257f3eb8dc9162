"""Ranking configurations that were scored on the same data and folds."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.settings import SelectionConfig
from ..metrics.comparison import Difference, SelectionEstimate, Verdict, compute_difference, correct_for_selection
from ..metrics.definitions import METRICS, compute_losses, compute_mean_loss, get_primary_metric
from ..metrics.intervals import compute_metric_interval, estimate_mean
from ..metrics.optimism import compare_with_naive, is_optimistically_biased
from ..runtime.records import BlockedResult, Predictions, SchemeResult


@dataclass(frozen=True)
class RunEntry:
    run_id: str
    predictions: Predictions
    complexity: int  # of one fold's model
    diverged_count: int
    blocked: BlockedResult | None
    is_optimistically_biased: bool  # whether it is clearly worse in that blocked cross-validation
    all_blocked: tuple[BlockedResult, ...] = ()

    @classmethod
    def from_result(cls, run_id: str, result: SchemeResult) -> "RunEntry":
        result = result.select_curve_point(-1)
        fit_result = result.fit_result
        is_biased = is_optimistically_biased(result)
        return cls(
            run_id,
            result.predictions,
            fit_result.models.complexity,
            fit_result.diverged_count,
            result.blocked,
            is_biased,
            result.all_blocked,
        )

    @property
    def conservative_predictions(self) -> Predictions:
        return self.blocked.predictions if self.blocked and self.is_optimistically_biased else self.predictions


@dataclass(frozen=True)
class RankedRun:
    entry: RunEntry
    score: tuple[float, float, float]  # the metric and its confidence interval
    difference: Difference | None  # from the best run; None for the best run itself

    @property
    def verdict(self) -> str:
        verdict = str(self.difference.verdict) if self.difference else "best"
        return f"{verdict} ({self.entry.diverged_count} diverged)" if self.entry.diverged_count else verdict


@dataclass(frozen=True)
class Ranking:
    """Runs on the same data and folds, best first."""

    scheme: str
    metric: str
    ranked_runs: list[RankedRun]
    simplest: RunEntry
    selection: SelectionEstimate

    def get_metric_difference(self, ranked_run: RankedRun) -> tuple[float, float, float] | None:
        """Return the run's metric minus the best run's as `(mean, low, high)`, or None for the best run."""
        if ranked_run.difference is None:
            return None
        mean, (low, high) = ranked_run.difference.estimate.mean, ranked_run.difference.estimate.interval
        return (-mean, -high, -low) if METRICS[self.metric].is_proportion else (mean, low, high)


def use_blocked_if_biased(entries: list[RunEntry]) -> list[RunEntry]:
    """Switch all `entries` to a shared blocked CV if any is optimistically biased.

    Folds with leakage would favour the configuration that best memorizes adjacent rows.
    """
    for reference in (entry.conservative_predictions for entry in entries if entry.is_optimistically_biased):
        paired = [
            replace(entry, predictions=blocked.predictions)
            for entry in entries
            for blocked in [item for item in entry.all_blocked if has_same_folds(item.predictions, reference)][:1]
        ]
        if len(paired) == len(entries):
            return paired
    return entries


def has_same_folds(first: Predictions, second: Predictions) -> bool:
    return first.folds_fingerprint == second.folds_fingerprint and np.array_equal(
        first.observed, second.observed, equal_nan=True
    )


def _get_sort_key(entry: RunEntry, metric: str) -> tuple[float, int, float]:
    """Sort by loss, complexity, then balanced error, which separates runs that differ only in their threshold."""
    label_loss = compute_mean_loss(entry.predictions, "balanced_accuracy") if entry.predictions.schema.classes else 0.0
    return compute_mean_loss(entry.predictions, metric), entry.complexity, label_loss


def rank_entries(scheme: str, entries: list[RunEntry], config: SelectionConfig) -> Ranking:
    metric = get_primary_metric(entries[0].predictions.schema, config.metric)
    best, *others = sorted(entries, key=lambda entry: _get_sort_key(entry, metric))
    differences = [compute_difference(entry.predictions, best.predictions, metric, config.margin) for entry in others]
    ranked_runs = [
        RankedRun(entry, compute_metric_interval(entry.predictions, metric), loss_diff)
        for entry, loss_diff in zip([best, *others], [None, *differences], strict=True)
    ]
    std_error = estimate_mean(best.predictions, compute_losses(best.predictions, metric)).std_error
    equivalent = [
        entry
        for entry, loss_diff in zip(others, differences, strict=True)
        if loss_diff.verdict == Verdict.EQUAL
        or (loss_diff.verdict == Verdict.INCONCLUSIVE and loss_diff.estimate.mean <= std_error)
    ]
    simplest = min([best, *equivalent], key=lambda entry: entry.complexity)
    selection = correct_for_selection([entry.predictions for entry in entries], metric)
    if (
        best.conservative_predictions.block_description
        and compare_with_naive(best.conservative_predictions, metric, config.margin) != Verdict.BETTER
    ):
        selection = replace(selection, beats_naive=False)
    return Ranking(scheme, metric, ranked_runs, simplest, selection)
