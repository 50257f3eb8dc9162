"""Finding the row orders in which the data may be autocorrelated: file order and time order."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

import numpy as np

from ...runtime.errors import UserError
from ...runtime.parsing.cells import parse_plain_numbers
from ...runtime.parsing.times import is_monotonic, read_times
from ...runtime.records import Array, ColumnRole, Dataset
from ..name_hints import NameHint, get_name_hint
from ..table import Table
from ..type_inference import ColumnKind
from .encoded_table import EncodedTable, sample_indices

MAX_COLUMNS, MIN_DISTINCT_TIMES = 50, 10
MIN_AUTOCORRELATION_GAIN = 0.25  # over the pooled lag-1 autocorrelation
MAX_RESTART_FRACTION = 0.1  # of a sorted column's steps; a secondary sort key restarts occasionally


def assign_row_orders(data: Dataset, table: Table, encoded: EncodedTable) -> Dataset:
    orders = {}
    for name in [use.name for use in data.metadata.columns if use.kind == ColumnKind.DATE][:2]:
        with suppress(UserError):  # an unused date column may be unparsable
            dated_rows = np.flatnonzero([bool(str(cell or "").strip()) for cell in table[name].tolist()])
            times = np.full(len(table), np.inf)
            times[dated_rows] = read_times(table[name][dated_rows], name, table.locate_row, "point").values
            orders[f"the order of '{name}'"] = np.argsort(np.argsort(times, kind="stable"))
    for name, times in islice(_find_numeric_times(data, table), 2):
        orders[f"the order of '{name}'"] = np.argsort(np.argsort(times, kind="stable"))
    encoded = encoded.subset(np.arange(len(table)))
    if not _is_explained_by_sorting(encoded):
        orders["the file's order"] = np.arange(len(table))
    if not orders:
        return data
    ranks = np.full((len(data.row_numbers), len(orders)), -1)
    ranks[: len(table)] = np.column_stack([*orders.values()])
    stream_ids = np.zeros(len(data.row_numbers), int)
    stream_ids[: len(table)] = _detect_stream_ids(encoded, ranks[: len(table), 0])
    return replace(
        data, order_ranks=ranks, order_names=tuple(orders), stream_ids=stream_ids if stream_ids.any() else None
    )


def _find_numeric_times(data: Dataset, table: Table) -> Iterator[tuple[str, Array]]:
    """Yield the name and values of each year, day or run-number column that the file is not already sorted by."""
    for use in data.metadata.columns:
        if use.role != ColumnRole.TARGET and (
            use.kind == ColumnKind.COUNTER or get_name_hint(use.name) == NameHint.CALENDAR
        ):
            times = parse_plain_numbers(table[use.name])
            if times is not None and len(np.unique(times)) >= MIN_DISTINCT_TIMES and not is_monotonic(times):
                yield use.name, times


def _detect_stream_ids(encoded: EncodedTable, ranks: Array) -> Array:
    """Return each row's level in the column, such as a station, within which the target is most autocorrelated."""
    target = np.nan_to_num(encoded.values[:, encoded.is_target.argmax()])
    candidates = [np.zeros(len(target), int)]
    for column in np.flatnonzero(~encoded.is_target & ~encoded.is_continuous)[:MAX_COLUMNS]:
        levels = np.unique(encoded.values[:, column], return_inverse=True)[1]
        if levels.max() < len(target) / 10:
            candidates.append(levels)
    autocorrelations = []
    for levels in candidates:
        residuals = (target - (np.bincount(levels, target) / np.bincount(levels))[levels])[np.lexsort((ranks, levels))]
        autocorrelations.append(residuals[1:] @ residuals[:-1] / max(residuals @ residuals, 1e-300))
    best = int(np.argmax(autocorrelations))
    return candidates[best if autocorrelations[best] > max(autocorrelations[0], 0) + MIN_AUTOCORRELATION_GAIN else 0]


def _is_explained_by_sorting(encoded: EncodedTable) -> bool:
    """Return True if the file is sorted by a non-calendar column, and its order has no other autocorrelation."""
    values = np.nan_to_num(encoded.values)
    steps = np.diff(values, axis=0)
    increase_counts, decrease_counts = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    # A column that seldom changes is sorted only if each value is contiguous; otherwise it has long runs.
    distinct_counts = (np.diff(np.sort(values, axis=0), axis=0) > 0).sum(axis=0) + 1
    is_contiguous = (increase_counts + decrease_counts == distinct_counts - 1) & (distinct_counts <= len(values) / 2)
    is_sorted = np.where(
        encoded.is_number,
        np.minimum(increase_counts, decrease_counts) <= MAX_RESTART_FRACTION * (increase_counts + decrease_counts),
        is_contiguous,
    )
    keys = np.flatnonzero(is_sorted & (distinct_counts > 1))
    if len(keys) == 0 or any(get_name_hint(encoded.names[key]) in (NameHint.CALENDAR, NameHint.DATE) for key in keys):
        return False
    others = values[:, encoded.is_continuous & ~encoded.is_target & ~is_sorted]
    if others.shape[1] == 0:
        return True
    others = others[:, sample_indices(others.shape[1], MAX_COLUMNS)]
    design = np.column_stack([_build_basis(values[:, key], distinct_counts[key]) for key in keys[:3]])
    residuals = others - design @ np.linalg.lstsq(design, others)[0]
    autocorrelations = (residuals[1:] * residuals[:-1]).sum(axis=0) / np.square(residuals).sum(axis=0).clip(min=1e-300)
    return bool(autocorrelations.mean() < 0.3)


def _build_basis(key: Array, distinct_count: int) -> Array:
    """Return a regression basis for the sort column `key`: one-hot for up to 8 values, else polynomial terms."""
    ranks = np.unique(key, return_inverse=True)[1]
    if distinct_count <= 8:
        return np.eye(distinct_count)[ranks]
    return np.column_stack([np.vander(ranks / ranks.max() - 0.5, 4), (key - key.mean()) / key.std()])
