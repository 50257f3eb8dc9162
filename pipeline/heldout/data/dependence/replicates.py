"""Detecting replicate scans of one sample: distinct rows that are far closer to each other than to any other row."""

from collections.abc import Iterator

import numpy as np

from ...runtime.records import Array
from .encoded_table import (
    EncodedTable,
    find_connected_components,
    has_enough_groups,
    is_significant_count,
    label_identical_rows,
    sample_indices,
)

PROBE_COUNT, MAX_COLUMNS, BATCH_SIZE = 300, 200, 200
MAX_REPLICATES = 30  # of one sample
MIN_SAMPLES = 8  # fewer clusters are structure in the data, such as its classes
MIN_RATIO, STRICT_RATIO = 1.5, 3.0  # of the distances to consecutive neighbours
SIGNIFICANCE = 0.01  # for the p-value of a row's distance jump
MIN_SPECTRUM_COLUMNS = 20


def find_near_duplicates(encoded: EncodedTable) -> Iterator[Array]:
    """Yield each row's cluster label, for each feature space that has significant clusters."""
    targets = label_identical_rows(encoded.values[:, encoded.is_target])
    for points in _generate_feature_spaces(encoded):
        unique_rows, inverse = np.unique(label_identical_rows(points), return_inverse=True)
        if (
            len(unique_rows) > MIN_SAMPLES
            and (labels := _find_clusters(points[unique_rows], targets[unique_rows])) is not None
        ):
            yield unique_rows[labels][inverse]


def find_same_target_replicates(encoded: EncodedTable) -> Array | None:
    """Label replicates too noisy to cluster: rows whose nearest neighbour has exactly the same target value."""
    if not (encoded.is_continuous & encoded.is_target).any():
        return None
    unique_rows, inverse = np.unique(
        label_identical_rows(encoded.values[:, encoded.is_continuous]), return_inverse=True
    )
    labels = _link_same_target_neighbours(encoded.subset(unique_rows))
    return None if labels is None else unique_rows[labels][inverse]


def _link_same_target_neighbours(encoded: EncodedTable) -> Array | None:
    is_continuous_target = encoded.is_continuous & encoded.is_target
    if not is_continuous_target.any():
        return None
    labels = label_identical_rows(encoded.values[:, encoded.is_target])
    sizes = np.bincount(labels)[labels]
    is_repeated = (
        (sizes > 1) & (sizes <= MAX_REPLICATES) & ~np.isnan(encoded.values[:, is_continuous_target]).any(axis=1)
    )
    if is_repeated.mean() < 0.1:
        return None
    probes = np.flatnonzero(is_repeated)[sample_indices(int(is_repeated.sum()), PROBE_COUNT)]
    ranks = np.unique(encoded.values[:, is_continuous_target.argmax()], return_inverse=True)[1]
    for points in (points for points in _generate_feature_spaces(encoded) if points.shape[1] >= 3):
        nearest = _find_nearest_neighbours(points, probes, 1)[0][:, 0]
        is_same = labels[nearest] == labels[probes]
        # Where the inputs merely predict a rounded target, the neighbour as often has the next value up or down.
        is_adjacent = np.isin(np.abs(ranks[nearest] - ranks[probes]), (1, 2))
        sample_count = len(np.unique(labels[probes][is_same]))
        if (
            is_same.mean() >= 0.4
            and sample_count >= MIN_SAMPLES
            and is_significant_count(int(is_same.sum()), is_adjacent.sum() / 2 + 1)
        ):
            rows = np.flatnonzero(is_repeated)
            nearest = _find_nearest_neighbours(points, rows, min(4 * sizes[rows].max(), len(points) - 1))[0]
            row, rank = np.nonzero(labels[nearest] == labels[rows, None])
            return find_connected_components(len(labels), rows[row], nearest[row, rank])
    return None


def _generate_feature_spaces(encoded: EncodedTable) -> Iterator[Array]:
    """Yield the standardised continuous inputs and, for spectra, their SNV, as scans differ in offset and scale."""
    values = encoded.values[:, encoded.is_continuous & ~encoded.is_target]
    if values.shape[1] < 2:
        return
    values = values[:, sample_indices(values.shape[1], MAX_COLUMNS)]
    values = np.where(np.isnan(values), np.nanmean(values, axis=0), values)
    yield _standardise(values, axis=0)
    if values.shape[1] >= MIN_SPECTRUM_COLUMNS:
        normalised = _standardise(values, axis=1)
        yield normalised - normalised.mean(axis=0)


def _standardise(values: Array, axis: int) -> Array:
    std = values.std(axis=axis, keepdims=True)
    return (values - values.mean(axis=axis, keepdims=True)) / np.where(std > 0, std, 1)


def _find_nearest_neighbours(points: Array, rows: Array, neighbour_count: int) -> tuple[Array, Array]:
    """Return the indices and distances of the points nearest to `rows`: `[rows, neighbour_count]`, nearest first."""
    squared_norms, nearest, distances = np.square(points).sum(axis=1), [], []
    for batch in np.split(rows, range(BATCH_SIZE, len(rows), BATCH_SIZE)):
        squared_distances = squared_norms[batch, None] + squared_norms - 2 * points[batch] @ points.T
        squared_distances[np.arange(len(batch)), batch] = np.inf
        indices = np.argpartition(squared_distances, neighbour_count - 1, axis=1)[:, :neighbour_count]
        indices = np.take_along_axis(indices, np.take_along_axis(squared_distances, indices, 1).argsort(axis=1), 1)
        nearest.append(indices)
        distances.append(np.sqrt(np.take_along_axis(squared_distances, indices, 1).clip(min=1e-12)))
    return np.concatenate(nearest), np.concatenate(distances)


def _find_clusters(points: Array, targets: Array) -> Array | None:
    """Return cluster labels, or None. Most rows must be clustered, or else a cluster's rows must share a target."""
    max_size, probes = min(MAX_REPLICATES, len(points) // 6 + 1), sample_indices(len(points), PROBE_COUNT)
    nearest, close_counts, ratio, p_value = _find_distance_jumps(points, probes, max_size)
    is_significant = (ratio >= MIN_RATIO) & (p_value < SIGNIFICANCE)
    is_widespread = is_significant.mean() >= 0.6
    if not is_widespread:
        is_significant &= (ratio >= STRICT_RATIO) & (targets[nearest[:, 0]] == targets[probes])
    # Count each cluster once, not once per row.
    counts = {
        level: round((1 / (close_counts[is_significant & (p_value < level)] + 1)).sum())
        for level in (SIGNIFICANCE, SIGNIFICANCE**3)
    }
    if not any(is_significant_count(cluster_count, level * len(probes) / 2) for level, cluster_count in counts.items()):
        return None
    nearest, close_counts, ratio, _ = _find_distance_jumps(points, np.arange(len(points)), max_size)
    row, rank = np.nonzero(
        np.arange(max_size)
        < np.where(ratio >= (MIN_RATIO if is_widespread else STRICT_RATIO), close_counts, 0)[:, None]
    )
    neighbour = nearest[row, rank]
    # Link only mutual neighbours, so that an outlier does not join its nearest cluster.
    is_linked = np.isin(row * len(points) + neighbour, neighbour * len(points) + row) & (
        is_widespread | (targets[row] == targets[neighbour])
    )
    labels = find_connected_components(len(points), row[is_linked], neighbour[is_linked])
    for target in np.flatnonzero(np.bincount(targets) > len(points) / 20):
        if len(np.unique(labels[targets == target])) == 1:  # a well separated class also forms a cluster
            labels = np.where(labels == labels[targets == target][0], np.arange(len(labels)), labels)
    return labels if has_enough_groups(labels) and len(np.unique(labels)) >= MIN_SAMPLES else None


def _find_distance_jumps(points: Array, rows: Array, max_size: int) -> tuple[Array, Array, Array, Array]:
    """Return each row's neighbours, their count before the largest distance jump, and the jump's ratio and p-value.

    For uniform points in m dimensions, the k-th neighbour is g times nearer than the next with probability g^(-k m).
    """
    nearest, distances = _find_nearest_neighbours(points, rows, min(3 * max_size + 6, len(points) - 1))
    log_distances = np.log(distances)
    log_ratios = np.diff(log_distances[:, : max_size + 1], axis=1)
    close_counts, log_ratio = log_ratios.argmax(axis=1) + 1, log_ratios.max(axis=1)
    # The dimension is Levina and Bickel's estimate, from the neighbours beyond the jump.
    is_beyond_jump = np.arange(log_distances.shape[1]) >= close_counts[:, None]
    dimension = is_beyond_jump.sum() / max(((log_distances[:, -1:] - log_distances) * is_beyond_jump).sum(), 1e-9)
    return (
        nearest,
        close_counts,
        np.exp(log_ratio),
        np.exp(-log_ratio * close_counts * np.clip(dimension, 1, points.shape[1])),
    )
