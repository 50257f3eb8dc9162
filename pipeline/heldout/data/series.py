"""Building a forecasting dataset: each row pairs a target with the lagged values known at the forecast origin."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from ..core.settings import DataConfig
from ..runtime.errors import UserError, format_count, format_list, format_override
from ..runtime.parsing.lags import Timeline, build_lagged_inputs, build_timelines, forward_fill, split_series
from ..runtime.parsing.time_grid import find_time_grid
from ..runtime.parsing.times import is_monotonic, read_times
from ..runtime.records import Array, Dataset, TimeGrid
from .baseline_forecasts import compute_baseline_forecasts
from .dependence.encoded_table import label_identical_rows
from .dependence.groups import get_configured_group_ids
from .name_hints import NameHint, get_name_hint
from .roles import RoleAssignment
from .table import Table, validate_size
from .trends import mark_trends
from .type_inference import ColumnKind, encode_levels

_SERIES_KEY_HINTS = (NameHint.SUBJECT, NameHint.SAMPLE, NameHint.ID, NameHint.ENTITY)


def build_series_dataset(data: Dataset, tables: list[Table], roles: RoleAssignment, settings: DataConfig) -> Dataset:
    series_ids = (
        get_configured_group_ids(data, tables, roles, settings)
        if roles.groups
        else np.zeros(len(data.row_numbers), int)
    )
    times, date_format, notes = _parse_times(tables, roles.time, series_ids)
    if settings.group != ():
        main_rows = slice(len(tables[0]))
        _validate_series_keys(tables[0], roles, series_ids[main_rows], times[main_rows], data.targets[main_rows, 0])
    if data.is_holdout.any() and times[data.is_holdout].min() <= times[~data.is_holdout].max():
        raise UserError("With data.time set, every row of holdout.path must be later than those of data.path.")

    horizon, schema = settings.horizon, data.schema
    target_lag = max(horizon, 1)  # the target's own value is never known
    inputs = [replace(column, lag=target_lag + lag) for column in schema.targets for lag in range(settings.lags)]
    inputs += [replace(column, lag=horizon + lag) for column in schema.inputs for lag in range(settings.input_lags)]
    validate_size("With its lags, the table", len(times), len(inputs))
    names = [column.name for column in (*schema.inputs, *schema.targets)]
    sources = dict(zip(names, (*data.inputs.T, *data.targets.T), strict=True))
    keys = tuple(column.name for column in roles.groups)
    grid = (
        find_time_grid([times[rows] for rows in split_series(series_ids)], date_format is not None)
        if roles.time
        else None
    )

    time_ranks = np.unique(times, return_inverse=True)[1]
    timelines = build_timelines(series_ids, times, grid)
    if roles.time:
        notes += _describe_steps(timelines, roles.time, grid)
    schema = replace(
        schema,
        inputs=tuple(inputs),
        horizon=horizon,
        time=roles.time,
        date_layout=date_format,
        series_columns=keys,
        time_grid=grid,
    )
    forecasts, baselines = compute_baseline_forecasts(data.targets, timelines, target_lag, settings.season)
    usable_after = np.empty_like(time_ranks)
    for rows, steps in timelines:
        last_steps = np.minimum(steps + target_lag - 1, steps.max())
        usable_after[rows] = forward_fill(1.0 * time_ranks[rows], steps)[last_steps]
    usable_rows = np.flatnonzero(~np.isnan(forecasts[:, 0]).any(axis=1))
    if keys:
        notes.append(f"Each of the {len(timelines):,} series of {' and '.join(map(repr, keys))} has its own lags.")
    notes.append(
        f"Each target is forecast {format_count(horizon, 'step')} ahead from "
        f"{format_count(settings.lags, 'past value')} of itself"
        + (f" and {settings.input_lags} of each input" if data.schema.inputs else "")
        + f". That leaves {format_count(len(times) - len(usable_rows), 'row')} at the start with only lags to give."
    )
    data = replace(
        data,
        schema=schema,
        inputs=build_lagged_inputs(schema, sources, timelines),
        group_ids=time_ranks,
        baseline_forecasts=forecasts,
        baseline_names=baselines,
        usable_after=usable_after,
        series_ids=series_ids,
    )
    data = data.select_rows(usable_rows[np.argsort(time_ranks[usable_rows], kind="stable")])
    schema = mark_trends(data, ~data.is_holdout)
    if trending := dict.fromkeys(column.name for column in schema.inputs if column.is_differenced):
        notes.append(
            f"The model sees the changes of {format_list(map(repr, trending), 4)} and not the level, which trends."
        )
    return replace(data, schema=schema).add_notes(*notes)


def _parse_times(tables: list[Table], name: str | None, series_ids: Array) -> tuple[Array, str | None, list[str]]:
    """Return each row's time, the date format, and notes for the user."""
    if name is None:
        times = np.empty(len(series_ids))
        for rows, steps in build_timelines(series_ids, np.arange(len(series_ids))):
            times[rows] = steps
        times[len(tables[0]) :] += len(series_ids)  # a test file follows all of the main one
        return times, None, []
    times, date_format = read_times(tables[0][name], name, tables[0].locate_row, tables[0].get_decimal_separator(name))
    notes = []
    if not all(is_monotonic(times[rows]) for rows, _ in build_timelines(series_ids[: len(times)], times)):
        notes.append(f"The file is not in time order, so its rows were sorted by '{name}'.")
    for test in tables[1:]:
        times = np.append(
            times, read_times(test[name], name, test.locate_row, test.get_decimal_separator(name), date_format).values
        )
    return times, date_format, notes


def _describe_steps(timelines: list[Timeline], name: str, grid: TimeGrid | None) -> list[str]:
    notes = []
    if duplicate_count := sum(len(steps) - len(np.unique(steps)) for _, steps in timelines):
        notes.append(
            f"'{name}' repeats an earlier time in {format_count(duplicate_count, 'row')}. Rows with one time are one "
            "step: they stay together, and the last of them supplies the lags."
        )
    if grid is None:
        notes.append(f"The times in '{name}' lie on no regular grid, so lags and the horizon count rows.")
    elif missing_count := sum(int(steps.max()) + 1 - len(np.unique(steps)) for _, steps in timelines):
        notes.append(
            f"'{name}' has no row for {format_count(missing_count, 'time step')}. Lags and the horizon count time "
            "steps, and a lag that falls in a gap takes the last known value."
        )
    if grid and grid.weekmask:
        notes.append(f"Weekdays and hours that never occur in '{name}' are not time steps.")
    return notes


def _validate_series_keys(table: Table, roles: RoleAssignment, series_ids: Array, times: Array, target: Array) -> None:
    """Raise if `table` seems to hold series that data.group does not separate, because their lags would be mixed."""
    group_names = [column.name for column in roles.groups]
    reserved, codes = {roles.time, *group_names, *(column.name for column in roles.targets)}, {}
    for name, profile in roles.profiles.items():
        is_candidate = name not in reserved and profile.kind in (ColumnKind.CATEGORY, ColumnKind.ID, ColumnKind.NUMBER)
        if is_candidate and 2 <= len(set(table[name].tolist())) <= len(table) / 3:
            codes[name] = encode_levels(table[name])
    candidates = sorted(codes, key=lambda name: get_name_hint(name) not in _SERIES_KEY_HINTS)[:8]
    key_sets = [names for size in (1, 2, 3) for names in combinations(candidates, size)]

    def split_by(names: tuple[str, ...]) -> Array:
        return label_identical_rows(np.column_stack([series_ids, *(codes[name] for name in names)]))

    duplicate_count = _count_duplicate_times(series_ids, times)
    if duplicate_count > len(times) / 5:
        matches = (names for names in key_sets if _separates_series(split_by(names), times, duplicate_count))
    else:
        key_names = [name for name in candidates if _may_be_series_key(name, roles) and not group_names]
        matches = ((name,) for name in key_names if _is_smoother_per_series(name, split_by((name,)), times, target))
    for names in matches:
        alternative = "" if group_names else ' If it is one series, set "data.group=[]".'
        raise UserError(
            f"{table.source} seems to hold a series for each {' and '.join(map(repr, [*group_names, *names]))}. To "
            "forecast each from its own past, set "
            f"{format_override('data.group', [*group_names, *names])}.{alternative}"
        )


def _may_be_series_key(name: str, roles: RoleAssignment) -> bool:
    """Return True if the column `name` may identify series. A weekday or a treatment varies within one series."""
    hint = get_name_hint(name)
    return hint in _SERIES_KEY_HINTS or (hint in (None, NameHint.NAME) and not roles.profiles[name].is_numeric)


def _count_duplicate_times(series_ids: Array, times: Array) -> int:
    return len(times) - len(np.unique(label_identical_rows(np.column_stack([series_ids, times]))))


def _separates_series(series_ids: Array, times: Array, duplicate_count: int) -> bool:
    return (
        _count_duplicate_times(series_ids, times) <= duplicate_count / 20
        and len(np.unique(series_ids)) <= len(times) / 3
    )


def _is_smoother_per_series(name: str, series_ids: Array, times: Array, target: Array) -> bool:
    """Return True if `target` changes far less between steps of one series than between rows in pooled time order."""
    is_known = ~np.isnan(target)
    series_ids = np.unique(series_ids[is_known], return_inverse=True)[1]
    times = times[is_known]
    target = target[is_known]
    time_order, series_order = np.argsort(times, kind="stable"), np.lexsort((times, series_ids))
    changes = np.diff(target[series_order])[np.diff(series_ids[series_order]) == 0]
    if len(changes) == 0 or np.mean(changes**2) >= np.mean(np.diff(target[time_order]) ** 2) / 3:
        return False
    # Any strong input passes that test. Without a name hint, the target must also be autocorrelated within levels.
    within_variance = np.mean((target - (np.bincount(series_ids, target) / np.bincount(series_ids))[series_ids]) ** 2)
    return get_name_hint(name) in _SERIES_KEY_HINTS or bool(np.mean(changes**2) < within_variance)
