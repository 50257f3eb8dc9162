"""Validating a dataset, and generating notes on how its values were read."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from ..core.settings import DataConfig
from ..runtime.errors import UserError, format_count, format_list, format_override
from ..runtime.parsing.cells import clean_cell, get_level_key, is_missing_level, parse_number
from ..runtime.records import Array, Column, Dataset
from .roles import RoleAssignment
from .table import MIN_GROUPS, MIN_ROWS, Table

MAX_TRAIN_ROWS = 200_000
_SENTINEL = re.compile(
    r"-9+(\.9+)?|9{2,}(\.9+)?|9{2,}[78]|-\d9{3,}|-?(88|77|66)[678]+|-(1|200|1000|1111|999\.25)|-?3276[78]|65535"
    r"|-?(1|9\.9+|3\.4\d*)e\+[23]\d"  # fill values of instruments and simulations
)


def validate_no_sentinels(table: Table, roles: RoleAssignment, values: dict[str, Array], settings: DataConfig) -> None:
    """Raise if a numeric column has an outlying sentinel such as -999, which would be treated as a measurement."""
    tokens = settings.column_missing_tokens or {"*": settings.global_missing_tokens}
    exempt_selectors = tuple(name for name, configured in settings.column_missing_tokens.items() if not configured)
    exempt_columns, columns_by_sentinel = set(table.select_columns(exempt_selectors, "data.missing")), defaultdict(list)
    for name in (name for name in roles.numeric_columns if name not in exempt_columns):
        labelled_codes = _find_out_of_range_codes(values[name], table.value_labels.get(name, {}))
        for sentinel in dict.fromkeys([*labelled_codes, *_find_sentinels(values[name])]):
            columns_by_sentinel[sentinel].append(name)
    for sentinel, names in columns_by_sentinel.items():
        # Each suggested setting retains the tokens that are already configured.
        existing = {name: configured for name, configured in tokens.items() if configured or name in exempt_selectors}
        global_fix = existing | {"*": (*existing.get("*", ()), sentinel)}
        column_fix = existing | {names[0]: (*existing.get(names[0], ()), sentinel)}
        exempt_fix = existing | {f"{names[0]}*" if names[0] in existing else names[0]: ()}
        fixes = [format_override("data.missing", fix) for fix in (global_fix, column_fix, exempt_fix)]
        if set(global_fix) == {"*"}:
            fixes[0] = format_override("data.missing", global_fix["*"])
        label = table.value_labels.get(names[0], {}).get(sentinel)
        label_clause = f", and is labelled '{label}'" if label else ""
        raise UserError(
            f"{sentinel} stands apart from the other values of {format_list(map(repr, names), 4)}{label_clause}, so "
            f"it may mark a missing value. If it does, set {fixes[0]} for all columns, or {fixes[1]} for one. If it "
            f"is a real value, set {fixes[2]}."
        )


def validate_dataset(data: Dataset, explicit_inputs: Collection[str | None]) -> None:
    train_data, source = data.select_rows(~data.is_holdout), data.metadata.source
    row_count, group_count = len(train_data.row_numbers), len(np.unique(train_data.group_ids))
    group_names = "" if data.schema.series_columns else format_list(data.metadata.group_columns)
    if row_count < MIN_ROWS:
        raise UserError(f"{source} has {format_count(row_count, 'usable row')}, and at least {MIN_ROWS} are needed.")
    if row_count > MAX_TRAIN_ROWS:
        raise UserError(
            f"{source} has {row_count:,} rows, and training takes at most {MAX_TRAIN_ROWS:,}. Save a sample of them."
        )
    for index, column in enumerate(data.schema.targets):
        measured = train_data.select_rows(~np.isnan(train_data.targets[:, index]))
        values = measured.targets[:, index]
        if len(values) < MIN_ROWS:
            raise UserError(
                f"The target '{column.name}' has {format_count(len(values), 'value')}, and at least {MIN_ROWS} are "
                "needed."
            )
        if values.min() == values.max():
            value = column.levels[int(values[0])] if column.levels else clean_cell(float(values[0]))
            raise UserError(f"The target '{column.name}' is {value} in every row, so there is nothing to predict.")
        _validate_no_target_copy(measured, column, values, explicit_inputs)
    if group_count < MIN_GROUPS:
        description = f"values of '{group_names}'" if group_names else "distinct rows or times"
        raise UserError(f"{source} has only {group_count} {description}, and at least {MIN_GROUPS} are needed.")
    if data.schema.classes:
        _validate_class_sizes(data, train_data, group_names)


def generate_notes(data: Dataset, table: Table, roles: RoleAssignment) -> Iterator[str]:
    missing_counts = np.isnan(data.inputs).sum(axis=0)
    if missing_counts.any():
        column_counts = zip(data.schema.inputs, missing_counts, strict=True)
        columns = format_list(
            (f"'{column.label}' ({missing_count})" for column, missing_count in column_counts if missing_count), 6
        )
        yield f"Missing inputs are filled in inside each fold: {columns}."
    for column in (*roles.inputs, *roles.targets):
        if column.levels and (merged := _describe_merged_spellings(column, table)):
            yield f"In '{column.name}', {format_list(merged, 4)}. To keep them apart, list it in data.categories."


def _find_out_of_range_codes(values: Array, labels: dict[str, str]) -> list[str]:
    """Return the labelled codes in `values` that lie beyond the unlabelled values, other than a scale's two ends."""
    codes = {number: code for code in labels if (number := parse_number(code, "point")) is not None}
    unlabelled = values[~np.isnan(values) & ~np.isin(values, [*codes])]
    if not codes or not len(unlabelled):
        return []
    low, high = unlabelled.min(), unlabelled.max()
    below = [number for number in codes if low - 2 <= number < low]
    above = [number for number in codes if high < number <= high + 2]
    if below and above:
        low, high = max(below), min(above)
    return [code for number, code in codes.items() if not low <= number <= high and number in values]


def _find_sentinels(values: Array) -> Iterator[str]:
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) < 3:
        return
    for ordered in (distinct, distinct[::-1]):
        token = f"{ordered[0]:.7g}"
        if not _SENTINEL.fullmatch(token):
            continue
        # A column may have two sentinels, such as 999 and 998, or -999 and 999.
        others = np.array(
            [value for value in ordered[1:] if abs(value) < 900 or not _SENTINEL.fullmatch(f"{value:.7g}")]
        )
        if len(others) < 2:
            continue
        distance, value_range, occurrences = abs(others[0] - ordered[0]), np.ptp(others), (values == ordered[0]).sum()
        is_only_negative = ordered[0] < 0 <= others.min()
        if abs(ordered[0]) < 90:  # -1 and -9 are ordinary values too
            is_outlier = (
                is_only_negative
                and distance > 4 * np.median(np.abs(np.diff(others)))
                and (occurrences > 1 or distance > value_range)
            )
        else:
            # 99.9 is also a purity, and -1000 also the lowest level of a design.
            range_factor = 0.5 if occurrences > 1 else 1.0
            if 0 < ordered[0] < 100 or len(others) < 5:
                range_factor = 2.0
            is_outlier = distance > range_factor * value_range or (is_only_negative and len(others) >= 5)
        if is_outlier:
            yield token


def _validate_no_target_copy(
    data: Dataset, target: Column, values: Array, explicit_inputs: Collection[str | None]
) -> None:
    for column, cells in zip(data.schema.inputs, data.inputs.T, strict=True):
        x, y = cells[~np.isnan(cells)], values[~np.isnan(cells)]
        if column.name in data.schema.target_names:  # a lag of the target
            continue
        if len(x) < max(MIN_ROWS, len(values) / 2) or x.min() == x.max() or y.min() == y.max():
            continue
        if target.levels:
            is_copy = len(set(zip(x, y, strict=True))) == len(set(x)) == len(set(y))
        else:
            is_copy = not column.levels and abs(np.corrcoef(x, y)[0, 1]) > 1 - 1e-10
        if is_copy and (column.name not in explicit_inputs or np.array_equal(x, y)):
            raise UserError(
                f"The input '{column.name}' is a copy of the target '{target.name}', perhaps in other units, so any "
                "model would look perfect. Add it to data.ignore."
            )


def _validate_class_sizes(data: Dataset, train_data: Dataset, group_names: str) -> None:
    name = data.schema.targets[0].name
    if (data.targets < 0).any():
        raise UserError(f"The test file has a class of '{name}' that the main file lacks, so it cannot be learned.")
    for index, level in enumerate(data.schema.classes):
        is_member = train_data.targets[:, 0] == index
        if len(np.unique(train_data.group_ids[is_member])) > 1:
            continue
        description = f"one member (data row {train_data.row_numbers[is_member.argmax()]})"
        if is_member.sum() > 1:
            description = (
                f"one group of '{group_names}'"
                if group_names
                else f"{description} and its copies (see data.group_duplicates)"
            )
        raise UserError(
            f"The class '{level}' of '{name}' has only {description}, so it cannot be both learned and tested. "
            "Correct it if it is a typo, or else merge the class with another or remove it."
        )


def _describe_merged_spellings(column: Column, table: Table) -> list[str]:
    levels = {} if column.codes else {get_level_key(level): level for level in column.levels}
    variants = sorted(
        {clean_cell(cell) for cell in set(table[column.name].tolist()) if not is_missing_level(cell, ())}
        - {*column.levels}
    )
    return [
        f"'{cell}' was read as '{levels[get_level_key(cell)]}'" for cell in variants if get_level_key(cell) in levels
    ]
