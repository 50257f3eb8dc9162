"""Bounds on how much a prediction could change if its missing inputs were known."""

import numpy as np

from ..records import Array, Column, FoldModels

GRID_SIZE = 9  # trial values across a numeric input's training range
CORNER_COUNT = 32  # random combinations of the bounds of several missing inputs
ROWS_PER_BATCH = 200


def get_trial_values(column: Column, low: Array, high: Array) -> Array:
    """Return the values at which a missing input is tried, along the last axis."""
    if column.levels:
        return np.broadcast_to(np.arange(len(column.levels)), (*np.shape(low), len(column.levels)))
    return (np.geomspace if column.log else np.linspace)(low, high, GRID_SIZE, axis=-1)


def compute_missing_value_bounds(
    model: FoldModels, inputs: Array, centre: Array, missing_mask: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """Return the largest decrease and increase from `centre`, `[n, K]` each.

    Each missing input is varied from `low` to `high [n, C]`, and the changes are summed.
    """
    down, up = np.zeros_like(centre), np.zeros_like(centre)
    missing_mask = missing_mask & ~np.isnan(low)
    for index in np.flatnonzero(missing_mask.any(axis=0)):
        column, missing_rows = model.schema.inputs[index], np.flatnonzero(missing_mask[:, index])
        trial_count = len(column.levels) or GRID_SIZE
        for rows in np.array_split(missing_rows, len(missing_rows) * trial_count // (GRID_SIZE * ROWS_PER_BATCH) + 1):
            trial_inputs = inputs[rows].repeat(trial_count, axis=0)
            trial_inputs[:, index] = get_trial_values(column, low[rows, index], high[rows, index]).ravel()
            outputs = model.compute_outputs(trial_inputs)[0].reshape(len(rows), trial_count, centre.shape[1])
            down[rows] += (centre[rows] - outputs.min(axis=1)).clip(min=0)
            up[rows] += (outputs.max(axis=1) - centre[rows]).clip(min=0)
    multi_missing = np.flatnonzero(missing_mask.sum(axis=1) > 1)
    for rows in (
        np.array_split(multi_missing, len(multi_missing) * CORNER_COUNT // (GRID_SIZE * ROWS_PER_BATCH) + 1)
        if len(multi_missing)
        else ()
    ):
        # Interacting inputs, as in a product, may change the output only when they are varied together.
        is_low = np.random.default_rng(0).random((CORNER_COUNT, inputs.shape[1])) < 0.5
        corners = np.where(is_low, low[rows, None], high[rows, None])
        trial_inputs = np.where(missing_mask[rows, None], corners, inputs[rows, None]).reshape(-1, inputs.shape[1])
        outputs = model.compute_outputs(trial_inputs)[0].reshape(len(rows), CORNER_COUNT, centre.shape[1])
        down[rows] = np.maximum(down[rows], centre[rows] - outputs.min(axis=1))
        up[rows] = np.maximum(up[rows], outputs.max(axis=1) - centre[rows])
    return down, up
