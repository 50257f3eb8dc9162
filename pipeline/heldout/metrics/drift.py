"""Detecting performance degradation and input drift on new rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import kolmogorov

from ..core.seeds import create_rng
from ..runtime.records import Array, Column, Predictions, Schema
from .definitions import compute_group_means, compute_losses, select_target
from .intervals import MIN_GROUPS, count_groups, has_higher_loss_interval

PERMUTATION_COUNT, DEGRADATION_ALPHA, MIN_ERROR_RATIO = 2000, 0.03, 1.1
BLOCK_LENGTH = 3  # consecutive time steps that are averaged into one observation
SHIFT_ALPHA, MIN_KS_STATISTIC = 0.01, 0.2


@dataclass(frozen=True)
class InputShift:
    input: str
    then: float  # the training mean, or the fraction of rows with `level`; field names are output keys
    now: float
    level: str | None = None


def has_degraded(expected: Predictions, actual: Predictions) -> bool:
    """Return True if any target's error is higher in `actual` than in `expected`.

    Use a permutation test, and also disjoint confidence intervals, because that test has no power with few groups.
    """
    target_count = len(actual.schema.targets)
    for target in range(target_count):
        old, new = (
            predictions if target_count == 1 else select_target(predictions, target)
            for predictions in (expected, actual)
        )
        if min(map(count_groups, (old, new))) < MIN_GROUPS:
            continue
        if has_higher_loss_interval(new, old) or _has_higher_mean(
            _compute_group_losses(new), _compute_group_losses(old), DEGRADATION_ALPHA / target_count
        ):
            return True
    return False


def _has_higher_mean(new: Array, old: Array, alpha: float) -> bool:
    pooled, rng = np.concatenate([new, old]), create_rng(0, "drift")
    null_means = np.array([rng.choice(pooled, len(new), replace=False).mean() for _ in range(PERMUTATION_COUNT)])
    return bool(np.mean(null_means >= new.mean()) < alpha and new.mean() > MIN_ERROR_RATIO * old.mean())


def _compute_group_losses(predictions: Predictions) -> Array:
    """Return each group's mean loss from one prediction per row, so that old and new losses have equal variance."""
    first_indices = np.unique(predictions.row, return_index=True)[1]
    row_losses = compute_losses(predictions, "brier" if predictions.schema.classes else "mae")
    order = predictions.group_id if predictions.order_rank is None else predictions.order_rank
    return compute_group_means(
        np.unique(order[first_indices], return_inverse=True)[1] // (BLOCK_LENGTH if predictions.is_ordered else 1),
        row_losses[first_indices],
    )


def detect_input_shifts(schema: Schema, old: Array, new: Array, group_counts: tuple[int, int]) -> list[InputShift]:
    """Return the shifted inputs of `[n, C]` arrays, largest first, by Bonferroni-corrected Kolmogorov-Smirnov tests."""
    scale = np.sqrt(group_counts[0] * group_counts[1] / sum(group_counts))
    shifts = dict[str, tuple[float, InputShift]]()
    for column, old_values, new_values in zip(schema.inputs, old.T, new.T, strict=True):
        statistic, shift = max(_iter_shifts(column, old_values, new_values), key=lambda pair: pair[0])
        if statistic >= MIN_KS_STATISTIC and kolmogorov(scale * statistic) < SHIFT_ALPHA / len(schema.input_names):
            shifts.setdefault(column.name, (statistic, shift))
    return [shift for _, shift in sorted(shifts.values(), key=lambda pair: -pair[0])]


def _iter_shifts(column: Column, old_values: Array, new_values: Array) -> Iterator[tuple[float, InputShift]]:
    """Yield each candidate shift of `column` with its distance between the old and new distributions."""
    fractions = {"missing": (np.isnan(old_values).mean(), np.isnan(new_values).mean())}
    for code, level in enumerate(("an unknown level", *column.levels) if column.levels else (), -1):
        fractions[level] = np.mean(old_values == code), np.mean(new_values == code)
    for level, (before, after) in fractions.items():
        yield abs(after - before), InputShift(column.name, float(before), float(after), level)
    old_values, new_values = (np.sort(values[~np.isnan(values)]) for values in (old_values, new_values))
    if not column.levels and len(old_values) and len(new_values):
        cdfs = [
            np.searchsorted(sample, np.append(old_values, new_values), "right") / len(sample)
            for sample in (old_values, new_values)
        ]
        yield (
            np.abs(cdfs[0] - cdfs[1]).max(),
            InputShift(column.name, float(old_values.mean()), float(new_values.mean())),
        )
