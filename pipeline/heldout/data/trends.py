"""Detecting trending columns of a time series. They will leave the training range, so models use their differences."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ..runtime.parsing.lags import split_series
from ..runtime.records import Array, Dataset, Schema

MIN_TREND = 1.5  # the shift between a series' first and last thirds, in SDs within those thirds
# Seasonality can mask a smaller shift, which is a trend if the means of consecutive blocks lie on a line.
MIN_STEADY_TREND, BLOCK_COUNT, MIN_CORRELATION = 0.3, 6, 0.92  # the correlation has p = 0.01


def mark_trends(data: Dataset, train_mask: Array) -> Schema:
    """Return the schema with `is_differenced` set, using only the rows in `train_mask`."""
    schema = data.schema
    if data.series_ids is None:
        return schema
    inputs = data.inputs[train_mask]
    series_values = [inputs[rows] for rows in split_series(data.series_ids[train_mask])]
    lag_counts = Counter(column.name for column in schema.inputs)
    trending = set()
    for index in np.unique(schema.latest_lag_indices):
        column = schema.inputs[index]
        # An input's only lag would be differenced away. A target's remains as the start of the forecast.
        can_difference = column.name in schema.target_names or (lag_counts[column.name] > 1 and not column.levels)
        if can_difference and _has_trend([rows[:, index] for rows in series_values]):
            trending.add(column.name)
    if trending.isdisjoint(schema.target_names):
        trending = set()
    return replace(
        schema, inputs=tuple(replace(column, is_differenced=column.name in trending) for column in schema.inputs)
    )


def _has_trend(series_values: list[Array]) -> bool:
    """Return True if at least a third of `series_values` have a trend. Each series must be in time order."""
    series_values = [values[~np.isnan(values)] for values in series_values]
    shifts = [_has_level_shift(values) for values in series_values if len(values) >= BLOCK_COUNT]
    return bool(shifts) and 3 * sum(shifts) >= len(shifts)


def _has_level_shift(values: Array) -> bool:
    first, _, last = np.array_split(values, 3)
    shift, deviation = abs(last.mean() - first.mean()), np.sqrt((first.var() + last.var()) / 2)
    if shift <= MIN_STEADY_TREND * deviation:
        return False
    block_means = [block.mean() for block in np.array_split(values, BLOCK_COUNT)]
    correlation = np.corrcoef(block_means, np.arange(BLOCK_COUNT))[0, 1]
    return bool(shift > MIN_TREND * deviation or abs(correlation) > MIN_CORRELATION)
