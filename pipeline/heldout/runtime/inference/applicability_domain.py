"""The applicability domain, which detects a row that is far from all training rows although each input is in range.

It stores only the centroids of small clusters of rows, so that a shared model does not contain the training data.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..models.encoding import to_input_scale
from ..records import Array, Schema
from ..serialization import Record
from ..transforms.transform import get_numeric_indices

ROWS_PER_BATCH = 2000


@dataclass(frozen=True)
class ApplicabilityDomain(Record):
    mean: Array  # [N] of the numeric inputs
    inverse_scale: Array  # [N] 1 / std, or 0 for a constant input
    axes: Array  # [R, N] principal axes
    axis_std: Array  # [R]
    centres: Array  # [G, R] cluster centroids, in units of axis_std
    radii: Array  # [G] maximum distance from each centroid
    max_residual: float  # maximum distance from the subspace that the axes span

    storage_keys: ClassVar = {
        "inverse_scale": "gain",
        "axis_std": "spread",
        "radii": "reach",
        "max_residual": "most_left_over",
    }


def get_numeric_inputs(schema: Schema, inputs: Array) -> Array:
    """Return the `[n, N]` numeric inputs, log-transformed and differenced as for the model."""
    return to_input_scale(schema, inputs)[:, get_numeric_indices(schema)]


def project_rows(domain: ApplicabilityDomain, numeric_inputs: Array) -> tuple[Array, Array]:
    """Return each row's standardized principal component scores `[n, R]` and its residual distance `[n]`."""
    standardized = np.nan_to_num((numeric_inputs - domain.mean) * domain.inverse_scale)
    projection = standardized @ domain.axes.T
    return projection / domain.axis_std, np.linalg.norm(standardized - projection @ domain.axes, axis=1)


def compute_distances(scores: Array, centres: Array) -> Array:
    """Return the `[n, G]` Euclidean distances between `scores` and `centres`."""
    squared_distances = np.square(scores).sum(axis=1)[:, None] + np.square(centres).sum(axis=1) - 2 * scores @ centres.T
    return np.sqrt(squared_distances.clip(min=0))


def is_out_of_domain(domain: ApplicabilityDomain, numeric_inputs: Array) -> Array:
    is_outside = np.zeros(len(numeric_inputs), bool)
    for start in range(0, len(numeric_inputs), ROWS_PER_BATCH):
        rows = slice(start, start + ROWS_PER_BATCH)
        scores, residuals = project_rows(domain, numeric_inputs[rows])
        exceeds_radii = (compute_distances(scores, domain.centres) > domain.radii).all(axis=1)
        is_outside[rows] = exceeds_radii | (residuals > domain.max_residual)
    return is_outside
