"""Paired comparisons of configurations on the same folds."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from ..core.seeds import create_rng
from ..runtime.records import Array, Predictions
from .definitions import METRICS, compute_losses, compute_mean, compute_mean_loss, compute_variances, compute_weights
from .intervals import (
    Estimate,
    compute_metric_interval,
    count_rows,
    estimate_group_mean,
    estimate_mean,
    estimate_unseen_loss,
)

BOOTSTRAP_COUNT = 1000
UNSHARED_LOSS_FRACTION = 1 / 6  # most unseen loss affects both configurations equally
EXTRAPOLATION_ROWS = 75  # with fewer rows, one of the two models alone may have large extrapolation errors
LOOCV_INFLATION = 2.0  # Nadeau-Bengio doubles the between-row variance in LOOCV; also the minimum for random splits


class Verdict(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    EQUAL = "practically equal"
    INCONCLUSIVE = "cannot tell"


@dataclass(frozen=True)
class Difference:
    """A candidate's loss minus a reference's. Negative values favour the candidate."""

    estimate: Estimate
    margin: float  # in the loss's units
    has_disjoint_intervals: bool = False  # of the two losses, estimated separately

    @property
    def probabilities(self) -> tuple[float, float, float]:
        """The probabilities of being better by more than `margin`, within it, and worse by more than it."""
        below, within = (self.estimate.compute_cdf(bound) for bound in (-self.margin, self.margin))
        return below, within - below, 1 - within

    @property
    def verdict(self) -> Verdict:
        low, high = self.estimate.interval
        if -self.margin <= low and high <= self.margin:
            return Verdict.EQUAL
        # A few huge losses can widen the interval of a difference until it hides a thousandfold ratio.
        if low > 0 or high < 0 or self.has_disjoint_intervals:
            return Verdict.WORSE if self.estimate.mean > 0 else Verdict.BETTER
        return Verdict.INCONCLUSIVE


def compute_difference(predictions: Predictions, reference: Predictions, metric: str, margin: float) -> Difference:
    """Return the paired loss difference from `reference`, which must have the same rows and folds."""
    reference_losses = compute_losses(reference, metric)
    # A linear recipe and the linear baseline on exact data differ only by rounding.
    tolerance = 1e-18 * compute_mean_loss(predictions.as_naive, metric)
    (_, *bounds), (_, *reference_bounds) = (
        compute_metric_interval(source, metric) for source in (predictions, reference)
    )
    is_disjoint = bounds[1] < reference_bounds[0] or reference_bounds[1] < bounds[0]
    differences = compute_losses(predictions, metric) - reference_losses
    mean_diff = estimate_mean(predictions, differences)
    std_error = (
        mean_diff.std_error
        if predictions.is_pooled
        else max(mean_diff.std_error, estimate_group_mean(predictions, differences, LOOCV_INFLATION).std_error)
    )
    if not np.allclose(predictions.predicted, reference.predicted):
        std_error = math.hypot(
            std_error,
            _estimate_unseen_difference(predictions, reference, metric)
            * UNSHARED_LOSS_FRACTION
            / count_rows(predictions),
        )
    return Difference(
        replace(mean_diff, std_error=std_error),
        max(margin * compute_mean(predictions, reference_losses), tolerance),
        is_disjoint,
    )


def _estimate_unseen_difference(predictions: Predictions, reference: Predictions, metric: str) -> float:
    """Return the loss difference that a small sample may lack: models that agree on it can diverge on new rows."""
    if predictions.schema.classes:
        return estimate_unseen_loss(predictions, metric)
    if reference.predicted is predictions.naive:  # it cannot extrapolate, and this term would mask real improvements
        return 0.0
    scale = np.sqrt(compute_variances(predictions.observed)) if predictions.observed.shape[1] > 1 else 1.0
    distances = np.abs(predictions.predicted - reference.predicted) / scale
    magnitude = compute_mean(predictions, (distances**2 if metric == "mse" else distances).mean(axis=1))
    magnitude = min(magnitude, compute_mean_loss(predictions, metric), compute_mean_loss(reference, metric))
    return EXTRAPOLATION_ROWS / count_rows(predictions) * METRICS[metric].correction.unseen_loss_ratio * magnitude


@dataclass(frozen=True)
class SelectionEstimate:
    """The expected loss of the best of several configurations, corrected for selection bias."""

    loss: float
    naive_loss: float
    beats_naive: bool


def correct_for_selection(candidates: list[Predictions], metric: str) -> SelectionEstimate:
    """Select the best candidate on each bootstrap sample and score it out of bag (Tsamardinos et al., 2018)."""
    predictions = candidates[0]
    weight = compute_weights(predictions)
    # Adjacent rows are not independent, so ordered rows use a block bootstrap.
    group_ids = np.unique(predictions.block if predictions.is_ordered else predictions.group_id, return_inverse=True)[1]
    columns = [
        *(compute_losses(candidate, metric) for candidate in candidates),
        compute_losses(predictions.as_naive, metric),
        np.ones(len(group_ids)),
    ]
    sums = np.column_stack([np.bincount(group_ids, weight * column) for column in columns])
    rng = create_rng(0, "selection")
    scores: list[Array] = []
    while len(scores) < BOOTSTRAP_COUNT:
        draw_counts = np.bincount(rng.integers(len(sums), size=len(sums)), minlength=len(sums))
        if (draw_counts == 0).any():
            out_of_bag = sums[draw_counts == 0].sum(axis=0)
            scores.append(out_of_bag[[(draw_counts @ sums[:, :-2]).argmin(), -2]] / out_of_bag[-1])
    winner_losses, naive_losses = np.array(scores).T
    # Selection bias is always optimistic, so a mean below the apparent best loss is bootstrap noise.
    best_loss = sums[:, :-2].sum(axis=0).min()
    return SelectionEstimate(
        float(max(best_loss, winner_losses.mean())),
        float(sums[:, -2].sum()),
        bool(np.mean(winner_losses < naive_losses) >= 0.975),
    )
