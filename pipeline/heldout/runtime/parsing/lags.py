"""Building lagged inputs, for training and inference."""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np

from ..errors import UserError
from ..records import Array, Schema, TimeGrid
from .time_grid import compute_steps


class Timeline(NamedTuple):
    rows: Array  # row indices of one series
    steps: Array  # each row's time step, from 0; a step may have several rows, or none


def split_series(series_ids: Array) -> list[Array]:
    """Return the row indices of each series."""
    order = np.argsort(series_ids, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(series_ids[order])) + 1)


def build_timelines(series_ids: Array, times: Array, grid: TimeGrid | None = None) -> list[Timeline]:
    timelines = []
    for rows in split_series(series_ids):
        if (steps := compute_steps(grid, times[rows])) is None:
            rows = rows[np.argsort(times[rows], kind="stable")]
            first = bisect_left(
                range(len(rows)), True, key=lambda last: compute_steps(grid, times[rows[: last + 1]]) is None
            )
            raise UserError(
                f"The time of data row {rows[first] + 1} is off the regular grid that the model was trained on, so its "
                "lags are undefined. Remove the rows between the grid's steps, or on weekdays and at hours that the "
                "training data never had."
            )
        timelines.append(Timeline(rows, steps))
    return timelines


def build_lagged_inputs(
    schema: Schema, sources: dict[str, Array], timelines: list[Timeline], steps_ahead: int = 0
) -> Array:
    """Return `[n, C]` inputs for a target `steps_ahead` steps after each row, taken from the row's own series."""
    inputs = np.column_stack([sources[column.name] for column in schema.inputs])
    for rows, steps in timelines:
        for index, column in enumerate(schema.inputs):
            if column.lag:
                # Lags before the first row take its value, so that the number of lags does not change the row count.
                lag_steps = np.maximum(steps - (column.lag - steps_ahead), 0)
                inputs[rows, index] = forward_fill(sources[column.name][rows], steps)[lag_steps]
    return inputs


def forward_fill(values: Array, steps: Array) -> Array:
    """Return the latest non-missing value at each time step."""
    order = np.argsort(steps, kind="stable")
    latest = np.maximum.accumulate(np.where(np.isnan(values[order]), 0, np.arange(len(order))))
    ends = np.searchsorted(steps[order], np.arange(steps.max() + 1), side="right") - 1
    return values[order][latest[ends]]
