"""Preparing new labeled rows for scoring a trained model without leakage."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import bdtrc

from ..runtime.inference.input_parsing import ParsedRows
from ..runtime.parsing.lags import forward_fill
from ..runtime.records import Array, Dataset, Schema

MATCH_ALPHA = 0.001
MISSING_SENTINEL = -1e100  # replaces NaN, so that missing values compare equal
MAX_DECIMALS, MAX_ROUNDING_ERROR = 15, 0.02  # the error is in SDs


@dataclass(frozen=True)
class LabeledSamples:
    inputs: Array  # [n, C]
    missing_mask: Array
    targets: Array  # [n, T]
    row_numbers: Array  # [n] in the new file, from 1
    group_ids: Array  # [n]
    last_values: Array  # [n, T] in a time series, the latest target values known at the forecast origin

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, index: Array) -> "LabeledSamples":
        arrays: dict[str, Any] = {name: value[index] for name, value in vars(self).items()}
        return replace(self, **arrays)


def build_samples(
    schema: Schema, new_rows: ParsedRows, targets: Array, row_numbers: Array, group_ids: Array
) -> LabeledSamples:
    """Build the samples. In a time series, pair each target with the inputs at its forecast origin, if present."""
    if schema.horizon is None:
        return LabeledSamples(new_rows.inputs, new_rows.missing_mask, targets, row_numbers, group_ids, targets)
    origin = np.full(len(row_numbers), -1)
    step = np.zeros(len(row_numbers), int)
    last_values = np.full_like(targets, np.nan)
    offset = max(schema.horizon, 1)
    for indices, steps in new_rows.timelines:
        has_history = steps >= max(offset, *(column.lag or 0 for column in schema.inputs))
        has_history &= np.isin(steps - schema.horizon, steps)  # the origin must have a row
        origin_indices = (
            forward_fill(1.0 * indices, steps)[steps[has_history] - schema.horizon]
            if schema.horizon
            else indices[has_history]
        )
        origin[indices[has_history]], step[indices] = origin_indices, steps - steps.max()
        history = np.column_stack([forward_fill(values, steps) for values in targets[indices].T])
        last_values[indices[has_history]] = history[steps[has_history] - offset]
    samples = LabeledSamples(
        new_rows.inputs[origin], new_rows.missing_mask[origin], targets, row_numbers, step - step.min(), last_values
    )
    return samples[np.argsort(samples.group_ids, kind="stable")]


def find_duplicate_rows(samples: LabeledSamples, data: Dataset) -> Array:
    """Return each sample's row index in `data`, or -1, as `[n]`. Ignore matches that coarse values give by chance."""
    old_values = _stack_comparable(data.inputs, data.targets)
    first_indices, value_ids = np.unique(old_values, axis=0, return_index=True, return_inverse=True)[1:]
    matches = _match_rounded_rows(_stack_comparable(samples.inputs, samples.targets), old_values[first_indices])
    duplicate_rate = _compute_duplicate_rate(value_ids, data.group_ids)
    if duplicate_rate == 0:
        return np.where(matches < 0, -1, first_indices[matches])
    unmatched = [list(np.flatnonzero(value_ids == value_id)[::-1]) for value_id in range(len(first_indices))]
    indices = np.full(len(samples), -1)
    for index, value_id in enumerate(matches):
        if value_id >= 0 and unmatched[value_id]:
            indices[index] = unmatched[value_id].pop()
    match_count = int((indices >= 0).sum())
    is_significant = (
        match_count == len(old_values) or bdtrc(match_count - 1, len(samples), duplicate_rate) < MATCH_ALPHA
    )
    return indices if is_significant else np.full(len(samples), -1)


def group_replicates(samples: LabeledSamples, data: Dataset) -> LabeledSamples:
    """Group samples with equal inputs, unless they are grouped already or `data` has duplicates across groups."""
    old_ids, new_ids = (
        np.unique(_stack_comparable(inputs), axis=0, return_inverse=True)[1] for inputs in (data.inputs, samples.inputs)
    )
    if (
        data.schema.horizon is not None
        or len(set(samples.group_ids)) < len(samples)
        or _compute_duplicate_rate(old_ids, data.group_ids)
    ):
        return samples
    return replace(samples, group_ids=new_ids)


def _stack_comparable(*arrays: Array) -> Array:
    return np.nan_to_num(np.column_stack(arrays), nan=MISSING_SENTINEL) + 0.0


def _compute_duplicate_rate(value_ids: Array, group_ids: Array) -> float:
    """Return the fraction of rows whose value ID also occurs in another group."""
    return float(np.mean(np.bincount(np.unique([value_ids, group_ids], axis=1)[0])[value_ids] > 1))


def _match_rounded_rows(new: Array, old: Array) -> Array:
    """Return the index in `old` that matches each row of `new` up to rounding, or -1. Saving often drops digits."""
    rounding_error = np.zeros_like(new)
    for decimals in range(MAX_DECIMALS, -1, -1):
        rounding_error[np.round(new, decimals) == new] = 0.51 * 10.0**-decimals
    std = np.ma.masked_equal(old, MISSING_SENTINEL).std(axis=0).filled(0.0)
    tolerance = np.minimum(rounding_error, MAX_ROUNDING_ERROR * std) + 1e-7 * np.abs(new)
    order, matches = np.argsort(old[:, -1]), np.full(len(new), -1)
    starts = np.searchsorted(old[order, -1], new[:, -1] - tolerance[:, -1], "left")
    ends = np.searchsorted(old[order, -1], new[:, -1] + tolerance[:, -1], "right")
    for row, candidates in enumerate(order[start:end] for start, end in zip(starts, ends, strict=True)):
        differences = np.abs(old[candidates] - new[row])
        if len(close := np.flatnonzero((differences <= tolerance[row]).all(axis=1))):
            matches[row] = candidates[close[differences[close].sum(axis=1).argmin()]]
    return matches
