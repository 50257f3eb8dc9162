"""Parsing new rows into model inputs, for files, DataFrames and server requests."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..errors import UserError, format_count, format_list, format_suggestion
from ..parsing.cells import (
    DECIMAL_SEPARATORS,
    RowLocator,
    casefold_cell,
    clean_cell,
    get_level_key,
    get_name_key,
    is_null,
    parse_number,
    read_levels,
    read_numbers,
)
from ..parsing.decimals import count_separator_votes, find_ambiguous_cells, resolve_separator
from ..parsing.lags import Timeline, build_lagged_inputs, build_timelines
from ..parsing.times import read_times
from ..records import Array, Column, Schema

PANDAS_NA_TOKENS = frozenset({"None", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan"})
_BOOLEAN_CODES = {"true": "1", "false": "0"}


@dataclass(frozen=True)
class TrainingProfile:
    """The properties of the training file that are needed to parse new rows."""

    schema: Schema
    input_min: Array  # [C]
    input_max: Array
    complete_columns: Sequence[str]  # columns without missing values
    decimal_comma_columns: Sequence[str]

    @cached_property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The training range by column name. A lagged column has the range of its latest lag."""
        bounds = [*zip(self.schema.inputs, self.input_min, self.input_max, strict=True)]
        return {column.name: (low, high) for column, low, high in reversed(bounds)}


class ParsedRows(NamedTuple):
    inputs: Array  # [n, C]
    missing_mask: Array  # [n, C] includes forward-filled values
    decimal_separators: dict[str, str]  # by numeric column name
    timelines: Sequence[Timeline] = ()  # forecasting only
    ambiguous_mask: Array | None = None  # [n, C] the nulls that were read as a level such as None


def find_columns(required_columns: Sequence[str], names: Sequence[str]) -> dict[str, int]:
    """Return each required column's index in `names`, ignoring spacing, case and number format (900 and 900.0)."""
    exact, keys = {name: index for index, name in enumerate(names)}, [get_name_key(name) for name in names]
    key_counts, key_indices = Counter(keys), {key: index for index, key in enumerate(keys)}
    if duplicates := [
        name for name, occurrences in Counter(names).items() if occurrences > 1 and name in required_columns
    ]:
        raise UserError(f"There are several columns called '{duplicates[0]}'. Give each its own name.")
    if missing := [name for name in required_columns if name not in exact and key_counts[get_name_key(name)] != 1]:
        unused = [name for name in names if name not in required_columns]
        hint = format_suggestion(missing[0], unused) if unused else ""
        raise UserError(
            f"The model needs {format_count(len(missing), 'column')} that these rows lack: "
            f"{format_list(map(repr, missing))}. "
            + (hint if hint.endswith("?") else f"Its columns are: {format_list(required_columns)}.")
        )
    return {name: exact[name] if name in exact else key_indices[get_name_key(name)] for name in required_columns}


def read_rows(
    profile: TrainingProfile, columns: Mapping[str, Array], locate_row: RowLocator, decimal: str | None
) -> ParsedRows:
    """Parse `columns`. `decimal` overrides separator detection. In forecasting, each row is a forecast origin."""
    schema, sources, separators = profile.schema, {}, {}
    inputs = {column.name: column for column in schema.inputs}
    text_columns = [
        columns[name] for name, column in inputs.items() if not column.levels and columns[name].dtype == object
    ]
    votes = sum(map(count_separator_votes, text_columns), Counter[str]())
    for name, column in inputs.items():
        if column.levels:
            sources[name] = _parse_levels(columns[name], column, profile)
        else:
            separators[name] = decimal or _infer_separator(columns[name], name, profile, votes, locate_row)
            sources[name] = _parse_numbers(columns[name], column, profile, votes, locate_row, separators[name])
    # In a single-level (checkbox) column, an empty cell means False and is not missing.
    missing_masks = {name: np.isnan(values) & (len(inputs[name].levels) != 1) for name, values in sources.items()}
    ambiguous = np.zeros((len(sources[name]), len(schema.inputs)), bool)
    for index, column in enumerate(schema.inputs):
        if PANDAS_NA_TOKENS.intersection(column.levels):
            ambiguous[:, index] = ~missing_masks[column.name] & np.array(
                [*map(is_null, columns[column.name].tolist())], bool
            )
    if schema.horizon is None or len(sources[name]) == 0:
        values, missing_mask = (
            np.column_stack([arrays[column.name] for column in schema.inputs]) for arrays in (sources, missing_masks)
        )
        return ParsedRows(values, missing_mask, separators, (), ambiguous)
    timelines = _prepare_timelines(schema, columns, sources, locate_row, decimal)
    missing_mask = (
        build_lagged_inputs(
            schema, {name: 1.0 * mask for name, mask in missing_masks.items()}, timelines, schema.horizon
        )
        > 0
    )
    lag_offsets = np.array([(column.lag or schema.horizon) - schema.horizon for column in schema.inputs])
    was_complete = np.isin([column.name for column in schema.inputs], profile.complete_columns)
    for rows, steps in timelines:
        lag_steps = steps[:, None] - lag_offsets
        missing_mask[rows] |= np.where(lag_steps < 0, was_complete, ~np.isin(lag_steps, steps))  # no row has that step
    return ParsedRows(
        build_lagged_inputs(schema, sources, timelines, schema.horizon), missing_mask, separators, timelines, ambiguous
    )


def _parse_levels(cells: Array, column: Column, profile: TrainingProfile) -> Array:
    keys = {get_level_key(level): index for index, level in enumerate(column.levels)}
    if set(keys) <= {*_BOOLEAN_CODES} or set(keys) <= {*_BOOLEAN_CODES.values()}:
        levels_by_code = {_BOOLEAN_CODES.get(key, key): column.levels[index] for key, index in keys.items()}
        resolved = {
            cell: levels_by_code.get(_BOOLEAN_CODES.get(casefold_cell(cell), get_level_key(cell)), cell)
            for cell in set(cells.tolist())
        }
        cells = np.array([resolved.get(cell) for cell in cells.tolist()], object)
    codes = read_levels(cells, column, profile.schema.missing)
    if cells.dtype != object and len(keys) < len(column.levels):
        # Codes such as 1.1 and 1.10 are indistinguishable once parsed as numbers, so treat them as unknown.
        key_counts = Counter(map(get_level_key, column.levels))
        codes[[key_counts[get_level_key(cell)] > 1 for cell in cells.tolist()]] = -1
    codes[(codes < 0) & np.array([cell == "None" for cell in cells.tolist()], bool)] = np.nan  # MLflow's null
    na_levels = [index for index, level in enumerate(column.levels) if level in PANDAS_NA_TOKENS]
    if len(na_levels) == 1 and column.name in profile.complete_columns:
        # pandas reads that level as NaN. A file's empty cell arrives as text, and stays missing.
        codes[[is_null(cell) for cell in cells.tolist()]] = na_levels[0]
    return codes


def _infer_separator(
    cells: Array, name: str, profile: TrainingProfile, votes: Counter[str], locate_row: RowLocator
) -> str:
    """Return the decimal separator. For ambiguous cells, prefer the one that gives values near the training range."""
    ambiguous = find_ambiguous_cells(cells)
    train_separator = "comma" if name in profile.decimal_comma_columns else "point"
    plausible = [
        separator
        for separator in DECIMAL_SEPARATORS
        if all(_is_plausible(parse_number(cell, separator), name, profile) for cell in ambiguous)
    ]
    if len(plausible) == 1 and set(count_separator_votes(cells)) <= set(plausible):
        is_decimal = all((parse_number(cell, plausible[0]) or 0) < 1000 for cell in ambiguous)
        if is_decimal or plausible[0] == train_separator or set(votes) == set(plausible):
            return plausible[0]
    return resolve_separator(name, cells, locate_row, lambda: votes, train_separator)


def _is_plausible(value: float | None, name: str, profile: TrainingProfile) -> bool:
    """Return True if `value` is within a factor of 10 of the training range. A wrong separator is off by 1000."""
    low, high = profile.ranges[name]
    smallest = 0.0 if low <= 0 <= high else min(abs(low), abs(high))
    return value is not None and smallest / 10 <= abs(value) <= 10 * max(abs(low), abs(high))


def _parse_numbers(
    cells: Array, column: Column, profile: TrainingProfile, votes: Counter[str], locate_row: RowLocator, separator: str
) -> Array:
    if cells.dtype == object and profile.ranges[column.name] == (0, 1):
        cells = np.array([_BOOLEAN_CODES.get(casefold_cell(cell), cell) for cell in cells.tolist()], object)
    values = read_numbers(cells, column, locate_row, profile.schema.missing, separator)
    if cells.dtype.kind == "f" and column.name in profile.decimal_comma_columns and not votes["point"]:
        # pandas parses 1.250 as 1.25, but with a decimal comma it means 1250.
        thousands = np.round(1000 * values, 6)
        for row in np.flatnonzero(thousands % 1 == 0):
            if _is_plausible(thousands[row], column.name, profile) and not _is_plausible(
                values[row], column.name, profile
            ):
                values[row] = thousands[row]
    return values


def _prepare_timelines(
    schema: Schema, columns: Mapping[str, Array], sources: dict[str, Array], locate_row: RowLocator, decimal: str | None
) -> list[Timeline]:
    """Return each series' timeline. Backfill the targets in `sources` before a series' first observed value."""
    times = np.arange(len(next(iter(sources.values()))))
    if schema.time:
        separator = decimal or resolve_separator(schema.time, columns[schema.time], locate_row, Counter, "point")
        times = read_times(columns[schema.time], schema.time, locate_row, separator, schema.date_layout).values
    keys = [", ".join(clean_cell(columns[name][row]) for name in schema.series_columns) for row in range(len(times))]
    timelines = build_timelines(
        np.unique([key.casefold() for key in keys], return_inverse=True)[1], times, schema.time_grid
    )
    required_steps = max(column.lag or 0 for column in schema.inputs) - (schema.horizon or 0) + 1
    for rows, steps in timelines:
        series_label = f" for '{keys[rows[0]]}'" if schema.series_columns else ""
        if (step_count := steps.max() + 1) < required_steps:
            raise UserError(
                f"A forecast needs the latest {required_steps} time steps, and there are only "
                f"{step_count}{series_label}."
            )
        for name in set(schema.target_names) & set(sources):
            observed = np.flatnonzero(~np.isnan(sources[name][rows]))
            if len(observed) == 0:
                raise UserError(f"A forecast starts from past values of '{name}', and there are none{series_label}.")
            # Rows before the first observed value have no history, and must not prevent forecasts for later rows.
            first = observed[steps[observed].argmin()]
            sources[name][rows[steps < steps[first]]] = sources[name][rows[first]]
    return timelines
