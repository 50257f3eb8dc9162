"""Finding rows that lie on the straight line between two others, as oversampling by SMOTE makes them."""

import numpy as np

from ...runtime.records import Array
from .encoded_table import EncodedTable, is_significant_count, label_identical_rows, sample_indices

NEIGHBOUR_COUNT, PROBE_COUNT, MAX_COLUMNS, MAX_ROWS = 40, 150, 20, 10_000
MIN_DIMENSIONS = 3  # in fewer, rows are collinear by chance
MIN_DISTINCT_FRACTION = 0.3  # of a column's values; the discrete levels of a design are collinear too
MIN_DISTINCT_VALUES = 20  # of a rounded column, which is used only if too few columns are continuous
MIN_INTERPOLATED = 5
NEAR_MISS_FACTOR = 3.0  # times the rounding error; rows on a smooth curve are as often this far off a line as on it
# The hit probability is (tolerance / distance to the tenth neighbour) ** (dimension_count - 1).
MAX_HIT_PROBABILITY, MAX_RELATIVE_TOLERANCE = 0.001, 0.15
MIN_DIFFERING_FRACTION = 0.7  # of the columns; rows that differ in one or two are a series of conditions
MAX_DECIMALS = 6


def find_interpolated_rows(encoded: EncodedTable, classes: Array) -> Array:
    """Return a mask of the rows that lie between two others of their class, to within rounding and beyond chance."""
    is_interpolated = np.zeros(len(classes), bool)
    for label in np.unique(classes):
        rows = np.flatnonzero(classes == label)
        if 2 * MIN_INTERPOLATED <= len(rows) <= MAX_ROWS:
            is_interpolated[rows] = _find_in_class(encoded.values[rows][:, encoded.is_number])
    return is_interpolated


def _find_in_class(values: Array) -> Array:
    empty_mask = np.zeros(len(values), bool)
    values = values[:, sample_indices(values.shape[1], 5 * MAX_COLUMNS)] if values.shape[1] else values
    distinct_counts = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
    distinct_counts[np.isnan(values).any(axis=0)] = 0
    is_continuous = distinct_counts >= max(8, min(MIN_DISTINCT_FRACTION * len(values), 100))
    if is_continuous.sum() < MIN_DIMENSIONS:
        is_continuous |= distinct_counts >= MIN_DISTINCT_VALUES
    if is_continuous.sum() < MIN_DIMENSIONS:
        return empty_mask
    values = values[:, is_continuous][:, sample_indices(is_continuous.sum(), MAX_COLUMNS)]
    unique_rows, inverse = np.unique(label_identical_rows(values), return_inverse=True)
    scale = values.std(axis=0)
    points = (values[unique_rows] - values.mean(axis=0)) / scale
    tolerance = float(np.linalg.norm(np.maximum(_estimate_resolution(values) / scale, 1e-5))) / 2
    if len(points) < 2 * MIN_INTERPOLATED:
        return empty_mask
    dimension_count = int((np.linalg.svd(points, compute_uv=False) > 4 * tolerance * np.sqrt(len(points))).sum())
    if dimension_count < MIN_DIMENSIONS:
        return empty_mask  # the columns are collinear
    probes = sample_indices(len(points), PROBE_COUNT)
    tenth_distances = [np.sqrt(np.sort(np.square(points - points[probe]).sum(axis=1))[9]) for probe in probes[::5]]
    relative_tolerance = tolerance / np.median(tenth_distances)
    if relative_tolerance > min(MAX_RELATIVE_TOLERANCE, MAX_HIT_PROBABILITY ** (1 / (dimension_count - 1))):
        return empty_mask
    distances = _compute_line_distances(points, probes, tolerance)
    hit_count = int((distances <= tolerance).sum())
    near_miss_count = ((distances > tolerance) & (distances <= NEAR_MISS_FACTOR * tolerance)).sum()
    if hit_count < MIN_INTERPOLATED or not is_significant_count(
        hit_count, float(near_miss_count + 1) / (NEAR_MISS_FACTOR - 1)
    ):
        return empty_mask
    is_interpolated = np.zeros(len(points), bool)
    for _ in range(2):  # in the first pass, interpolated rows can crowd a line's ends out of the neighbours
        remaining = np.flatnonzero(~is_interpolated)
        distances = _compute_line_distances(points[remaining], np.arange(len(remaining)), tolerance)
        is_interpolated[remaining] = distances <= 1.5 * tolerance
    return is_interpolated[inverse]


def _estimate_resolution(values: Array) -> Array:
    """Return each column's last decimal place."""
    resolution = np.zeros(values.shape[1])
    for decimals in range(MAX_DECIMALS, -1, -1):
        resolution[(np.abs(values.round(decimals) - values) < 1e-9).all(axis=0)] = 10.0**-decimals
    return resolution


def _compute_line_distances(points: Array, probes: Array, tolerance: float) -> Array:
    """Return each probe's distance from the nearest line between two of its neighbours on opposite sides of it."""
    distances = np.full(len(probes), np.inf)
    for index, probe in enumerate(probes):
        offsets = points - points[probe]
        squared_distances = np.einsum("ij,ij->i", offsets, offsets)
        squared_distances[squared_distances < tolerance**2] = np.inf  # the probe itself, and its copies
        nearest = np.argsort(squared_distances, kind="stable")[:NEIGHBOUR_COUNT]
        offsets = offsets[nearest[np.isfinite(squared_distances[nearest])]]
        products = offsets @ offsets.T
        squared_norms = products.diagonal()
        differs_widely = (offsets != 0).mean(axis=1) >= MIN_DIFFERING_FRACTION
        first, second = np.nonzero((products < 0) & (differs_widely[:, None] | differs_widely))
        product, a, b = products[first, second], squared_norms[first], squared_norms[second]
        # Twice the triangle's area, over its base.
        distances[index] = np.sqrt(((a * b - product**2) / (a + b - 2 * product)).min(initial=np.inf).clip(min=0))
    return distances
