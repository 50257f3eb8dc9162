"""Detecting rows that are identical, in all columns or in the continuous ones, more often than expected by chance.

Discrete values repeat by chance, and then near-duplicates are common too. So the expected count is estimated from each
row's distance to the nearest different row, measured as the number of value combinations between them.
"""

from collections.abc import Iterator

import numpy as np

from ...runtime.records import Array
from .encoded_table import EncodedTable, has_enough_groups, is_significant_count, label_identical_rows, sample_indices

PROBE_COUNT, MAX_COLUMNS, MAX_ROWS = 200, 30, 5000  # sample sizes for estimating expected counts
MAX_DUPLICATES = 4
REDUNDANT_CORRELATION = 0.99  # of ranks, as between wins and losses when a few games were not played
MIN_DISTINCT_ROWS = 9  # fewer combinations of inputs, each repeated, are the runs of a designed experiment


def find_duplicate_rows(encoded: EncodedTable) -> Array | None:
    """Return labels that are equal for rows with the same inputs and target, or None if that is not significant."""
    if (labels := _label_duplicates(encoded.values, encoded.is_number, 1)) is not None:
        return labels
    # A rare class is often copied many times over, which is detectable even with discrete inputs.
    inputs, targets = encoded.values[:, ~encoded.is_target], label_identical_rows(encoded.values[:, encoded.is_target])
    if (encoded.is_continuous & encoded.is_target).any() or inputs.shape[1] < 2:
        return None
    is_copied = any(_has_excess_duplicates(inputs[targets == target]) for target in np.unique(targets))
    return label_identical_rows(encoded.values) if is_copied else None


def find_duplicate_inputs(encoded: EncodedTable) -> Array | None:
    is_input = ~encoded.is_target
    # A single input is a calibration series.
    min_distinct = MIN_DISTINCT_ROWS if is_input.sum() > 1 else 2 * MIN_DISTINCT_ROWS
    return _label_duplicates(encoded.values[:, is_input], encoded.is_number[is_input], min_distinct)


def find_duplicate_measurements(encoded: EncodedTable) -> Array | None:
    """Label rows with equal continuous inputs: one sample under several conditions, or repeated for another target."""
    continuous = encoded.values[:, encoded.is_continuous & ~encoded.is_target]
    continuous = continuous[:, sample_indices(continuous.shape[1], 5 * MAX_COLUMNS)]
    if continuous.shape[1] < 2 or (is_shared := _find_matching_columns(continuous)).sum() < 2:
        return None
    is_known = ~np.isnan(continuous[:, is_shared]).all(axis=1)
    labels = _label_duplicates(continuous[is_known][:, is_shared], np.ones(is_shared.sum(), bool), MIN_DISTINCT_ROWS)
    if labels is None or not has_enough_groups(labels):
        return None
    rows = np.arange(len(continuous))
    rows[is_known] = rows[is_known][labels]
    return rows


def _label_duplicates(values: Array, is_number: Array, min_distinct: int) -> Array | None:
    if values.shape[1] == 0:
        return None
    labels = label_identical_rows(values)
    distinct, sizes = np.unique(labels, return_counts=True)
    repeated_count = int((sizes > 1).sum())
    if repeated_count == 0 or len(distinct) < max(min_distinct, 2):
        return None
    return (
        labels
        if is_significant_count(repeated_count, _estimate_random_duplicates(values[distinct], is_number))
        else None
    )


def _has_excess_duplicates(values: Array) -> bool:
    """Return True if duplicates far exceed the count expected from the rows that differ in exactly one column."""
    distinct, sizes = np.unique(label_identical_rows(values), return_counts=True)
    if (sizes > 1).sum() < 4:
        return False
    probes = sample_indices(len(distinct), PROBE_COUNT)
    differences, odds = np.zeros((len(probes), len(distinct)), np.int8), np.zeros(len(probes))
    for _, ranks in _rank_columns(values):
        differences += ranks[distinct[probes], None] != ranks[distinct]
        odds += len(ranks) / np.bincount(ranks)[ranks[distinct[probes]]] - 1  # of differing here
    expected_duplicates = ((differences == 1) @ sizes + 1) / odds.clip(min=1e-9)
    # Cap the counts, so that one very frequent row cannot dominate.
    observed, expected = (
        np.minimum(counts, MAX_DUPLICATES).sum() for counts in (sizes[probes] - 1, expected_duplicates)
    )
    return is_significant_count(int(observed), float(expected))


def _rank_columns(values: Array) -> Iterator[tuple[int, Array]]:
    """Yield the index and value ranks of sampled columns, skipping redundant ones such as a power of another."""
    earlier: list[tuple[Array, Array]] = []
    for column in sample_indices(values.shape[1], MAX_COLUMNS):
        ranks = np.unique(np.nan_to_num(values[:, column], nan=-np.inf), return_inverse=True)[1]
        if not any(_is_redundant(ranks[order], other) for order, other in earlier):
            order = np.argsort(ranks, kind="stable")
            earlier.append((order, ranks[order]))
            yield column, ranks


def _is_redundant(ranks: Array, other: Array) -> bool:
    """Return True if a column is a smooth function of another, or nearly a monotonic one. `other` must be sorted."""
    if _is_smooth_function(np.diff(ranks), np.diff(other) == 0):
        return True
    return bool(other[-1] > 0 and abs(np.corrcoef(ranks, other)[0, 1]) > REDUNDANT_CORRELATION)


def _is_smooth_function(steps: Array, is_tied: Array) -> bool:
    """Return True if `steps`, a column's differences sorted by another, are 0 where `is_tied` and rarely reverse."""
    sign_changes = np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    return not steps[is_tied].any() and int(sign_changes) <= min(4, int(np.count_nonzero(steps)) // 6)


def _estimate_random_duplicates(unique_rows: Array, is_number: Array) -> float:
    """Return how many of `unique_rows` are expected to have a duplicate, given the local density around each."""
    sampled = sample_indices(len(unique_rows), MAX_ROWS)
    probes = sampled[sample_indices(len(sampled), PROBE_COUNT)]
    combinations = np.ones((len(probes), len(sampled)))
    for column, ranks in _rank_columns(unique_rows):
        levels = np.unique(unique_rows[:, column])
        rank_distances = np.abs(ranks[probes, None] - ranks[sampled])
        if is_number[column]:
            sparsity = _estimate_sparsity(levels, len(unique_rows))
            combinations *= np.minimum(2 * sparsity * rank_distances + 1, sparsity * len(levels))
        else:
            combinations *= 1 + (rank_distances > 0)
    combinations[probes[:, None] == sampled] = np.inf
    return float((1 / combinations.min(axis=1)).mean() * len(unique_rows) ** 2 / len(sampled))


def _estimate_sparsity(levels: Array, row_count: int) -> float:
    """Return a column's possible values per observed value: the lower of the estimates from spacing and from ties."""
    steps = np.diff(levels[np.isfinite(levels)])
    if len(steps) == 0:
        return 1.0
    tie_count = row_count - len(levels)
    return float(max(1.0, min(np.median(steps) / steps.min(), row_count / (2 * tie_count + 1))))


def _find_matching_columns(values: Array) -> Array:
    """Return a mask `[M]` of the columns that nearly always agree in the row pairs that share the most rare values."""
    probes = sample_indices(len(values), PROBE_COUNT)
    match_scores = np.zeros((len(probes), len(values)), np.float32)
    for column in values.T:
        _, levels, counts = np.unique(column, return_inverse=True, return_counts=True)
        if counts.max() > 1:
            match_scores += (column[probes, None] == column) * np.log(len(column) / counts[levels], dtype=np.float32)
    match_scores[np.arange(len(probes)), probes] = 0
    best = np.argsort(-match_scores.max(axis=1), kind="stable")[: max(6, len(probes) // 8)]
    return (values[probes[best]] == values[match_scores[best].argmax(axis=1)]).mean(axis=0) >= 0.8
