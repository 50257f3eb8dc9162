"""95% confidence intervals for an expected error.

Folds share training rows, so their errors are not independent. Over J blocks with SD s, the standard error is
s * sqrt(1/J + test rows / training rows) (Nadeau and Bengio, 2003), not s / sqrt(J). This is used for differences and
for ordered rows. For a single configuration's error it is too wide with k folds and too narrow with many splits, so
the inflated between-group variance is used instead.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy  # submodules load lazily

from ..runtime.records import Array, Predictions
from .definitions import METRICS, VarianceCorrection, compute_losses, compute_weights, linearize_subset_mean

UNSEEN_ERROR_COUNT, MIN_ERROR_PROBABILITY = 1.9, 1e-4
MIN_DOF = 5
MIN_GROUPS = 2  # for an interval


@dataclass(frozen=True)
class Estimate:
    mean: float
    std_error: float
    dof: int

    @property
    def critical_value(self) -> float:
        return float(scipy.special.stdtrit(self.dof, 0.975))

    @property
    def interval(self) -> tuple[float, float]:
        return self.mean - self.critical_value * self.std_error, self.mean + self.critical_value * self.std_error

    def compute_cdf(self, value: float) -> float:
        """Return P(true mean <= `value`), treating the estimate as a Student posterior (Benavoli et al., 2017)."""
        if self.std_error == 0:
            return float(self.mean <= value)
        return float(scipy.special.stdtr(self.dof, (value - self.mean) / self.std_error))


def estimate_block_mean(values: Array, block: Array, weight: Array, overlap: float, group_count: int) -> Estimate:
    """Return the weighted mean of `values` with its Nadeau-Bengio standard error.

    Blocks may differ in size. At most `group_count` of them count as independent.
    """
    sizes, sums = np.bincount(block, weight), np.bincount(block, weight * values)
    sizes, sums = sizes[sizes > 0], sums[sizes > 0]
    mean = sums.sum() / sizes.sum()
    if len(sizes) < MIN_GROUPS:  # all the rows that have a sparse target may lie in one block
        return Estimate(float(mean), abs(float(mean)), 1)
    std = ((sums - mean * sizes) / sizes.mean()).std(ddof=1)
    return Estimate(float(mean), float(std * np.sqrt(1 / len(sizes) + overlap)), min(len(sizes), group_count) - 1)


def estimate_mean(predictions: Predictions, values: Array) -> Estimate:
    return estimate_block_mean(
        values, predictions.block, compute_weights(predictions), predictions.test_train_ratio, count_groups(predictions)
    )


def count_groups(predictions: Predictions) -> int:
    return int(np.count_nonzero(np.bincount(predictions.group_id)))


def count_rows(predictions: Predictions) -> int:
    return int(np.count_nonzero(np.bincount(predictions.row)))


def estimate_effective_rows(predictions: Predictions, values: Array) -> float:
    """Return the effective sample size, from the group count (identical rows) to the row count (independent rows)."""
    row_count, group_count = count_rows(predictions), count_groups(predictions)
    if row_count == group_count or predictions.is_ordered:
        return row_count
    deviations = compute_weights(predictions) * (values - np.average(values, weights=compute_weights(predictions)))
    by_row, by_group = (
        np.square(np.bincount(index, deviations)).sum() for index in (predictions.row, predictions.group_id)
    )
    return float(np.clip(row_count * by_row / by_group, group_count, row_count)) if by_group else group_count


def estimate_group_mean(predictions: Predictions, values: Array, inflation: float) -> Estimate:
    """Return the mean of `values` with a standard error from the between-group variance times `inflation`.

    The between-fold standard error is a lower bound, because one bad model affects a whole fold.
    """
    if predictions.is_ordered:
        return estimate_mean(predictions, values)
    weight, group_count = compute_weights(predictions), count_groups(predictions)
    by_group, by_block = (
        estimate_block_mean(values, index, weight, 0.0, group_count)
        for index in (predictions.group_id, predictions.block)
    )
    return replace(by_group, std_error=max(by_group.std_error * np.sqrt(inflation), by_block.std_error))


def compute_metric_interval(predictions: Predictions, metric: str) -> tuple[float, float, float]:
    """Return `(value, low, high)` for `metric`. The bounds stay within the metric's range."""
    spec, correction, row_losses = METRICS[metric], METRICS[metric].correction, compute_losses(predictions, metric)
    group_count = count_groups(predictions) * (_compute_class_balance(predictions) if spec.is_class_balanced else 1.0)
    if spec.is_proportion:
        return _compute_proportion_interval(predictions, 1 - row_losses, group_count, correction)
    estimate = _estimate_corrected_mean(predictions, row_losses, group_count, correction)
    # As for a count, assume that the variance grows with the mean, so the bounds are multiplicative and non-negative.
    factor = (
        np.exp(2 * np.arcsinh(estimate.critical_value * estimate.std_error / estimate.mean / 2))
        if estimate.mean
        else 1.0
    )
    # A small sample that lacks the rare large errors underestimates both the mean and the variance.
    unseen_loss = (
        estimate_unseen_loss(predictions, metric)
        + correction.unseen_loss_ratio * estimate.mean / predictions.observed.shape[1]
    )
    upper_margin = np.hypot(
        estimate.mean * (factor - 1), unseen_loss / estimate_effective_rows(predictions, row_losses)
    )
    return estimate.mean, float(estimate.mean / factor), float(estimate.mean + upper_margin)


def has_higher_loss_interval(predictions: Predictions, expected: Predictions) -> bool:
    """Return True if the loss interval of `predictions` lies entirely above that of `expected`. Rows may differ."""
    loss = predictions.schema.task.loss
    return compute_metric_interval(predictions, loss)[1] > compute_metric_interval(expected, loss)[2]


def estimate_unseen_loss(predictions: Predictions, metric: str) -> float:
    """Return the total loss of rare errors that the sample may lack. Unbounded log loss grows with confidence."""
    default = METRICS[metric].correction.unseen_loss
    if metric != "log_loss":
        return default
    error_losses = -np.log((1 - predictions.predicted.max(axis=1)).clip(min=MIN_ERROR_PROBABILITY))
    return max(default, UNSEEN_ERROR_COUNT * float(np.median(error_losses)))


def estimate_proportion(predictions: Predictions, is_success: Array, mask: Array) -> tuple[float, float, float]:
    """Return `(proportion, low, high)` of `is_success` among the predictions in `mask`."""
    return _compute_proportion_interval(
        predictions,
        linearize_subset_mean(1.0 * is_success, mask),
        count_groups(predictions) * mask.mean(),
        VarianceCorrection(1.0),
    )


def _compute_proportion_interval(
    predictions: Predictions, values: Array, group_count: float, correction: VarianceCorrection
) -> tuple[float, float, float]:
    return _compute_wilson_interval(
        _estimate_corrected_mean(predictions, values, group_count, correction),
        group_count / _compute_inflation(predictions, group_count, correction),
    )


def _estimate_corrected_mean(
    predictions: Predictions, values: Array, group_count: float, correction: VarianceCorrection
) -> Estimate:
    estimate = estimate_group_mean(predictions, values, _compute_inflation(predictions, group_count, correction))
    squares = np.square(np.bincount(predictions.group_id, compute_weights(predictions) * (values - estimate.mean)))
    if not correction.is_heavy_tailed or estimate.std_error < 1e-12:
        return estimate
    # Satterthwaite's degrees of freedom, for a variance to which the groups contribute unequally.
    dof = max(MIN_DOF, round(3 * squares.sum() ** 2 / max(np.square(squares).sum(), 1e-300)))
    return replace(estimate, dof=min(estimate.dof, dof))


def _compute_inflation(predictions: Predictions, group_count: float, correction: VarianceCorrection) -> float:
    """Return the variance inflation factor. A single test set scores one model, so it has no between-fold term."""
    return correction.inflation + (correction.instability_rows / group_count if predictions.fold.any() else 0.0)


def _compute_class_balance(predictions: Predictions) -> float:
    """Return a row's effective weight when classes are weighted equally: 1 if they are balanced."""
    fractions = np.unique(predictions.observed, return_counts=True)[1] / len(predictions.observed)
    return float(len(fractions) ** 2 / (1 / fractions).sum())


def _compute_wilson_interval(estimate: Estimate, max_rows: float) -> tuple[float, float, float]:
    """Return Wilson's interval for the sample size that the standard error implies, at most `max_rows`."""
    proportion = min(max(estimate.mean, 0.0), 1.0)
    variance = proportion * (1 - proportion)
    row_count = (
        min(max_rows, variance / estimate.std_error**2) if min(estimate.std_error, variance) > 1e-12 else max_rows
    )
    shrinkage = estimate.critical_value**2 / row_count
    centre, half_width = proportion + shrinkage / 2, np.sqrt(shrinkage * variance + shrinkage**2 / 4)
    low, high = (float(bound / (1 + shrinkage)) for bound in (centre - half_width, centre + half_width))
    return proportion, min(max(0.0, low), proportion), max(min(1.0, high), proportion)
