"""Building a Dataset from a Table and the data settings."""

from dataclasses import replace

import numpy as np

from ..core.seeds import compute_fingerprint, get_package_version
from ..core.settings import DataConfig
from ..runtime.errors import format_count, format_list
from ..runtime.parsing.cells import clean_cell, read_levels
from ..runtime.records import Array, Column, ColumnRole, Dataset, DatasetMetadata, Schema
from . import checks
from .dependence.encoded_table import encode_table
from .dependence.groupings import detect_groupings
from .dependence.groups import drop_interpolated_rows, group_rows
from .dependence.order import assign_row_orders
from .exclusions import apply_exclusions, describe_exclusions, format_row_label
from .positive_class import assign_positive_class
from .roles import RoleAssignment, assign_roles
from .series import build_series_dataset
from .study_design_checks import validate_baseline_rows, validate_not_censored
from .table import Table


def build_dataset(table: Table, settings: DataConfig, test: Table | None = None) -> Dataset:
    """Build the Dataset of `table`. The rows of `test`, an independent test file, are appended as holdout rows."""
    table, is_excluded = apply_exclusions(_decode_one_hot_target(table, settings), settings)
    roles = assign_roles(table, settings)
    tables = (
        [table] if test is None else [table, _align_test_table(_decode_one_hot_target(test, settings), table, roles)]
    )
    encoded = encode_table(tables, roles, settings)
    tables = [replace(each_table, numeric_columns=roles.numeric_columns) for each_table in tables]
    values = {column.name: _parse_column(tables, column, settings) for column in (*roles.inputs, *roles.targets)}
    checks.validate_no_sentinels(table, roles, values, settings)
    explicit_inputs = {table.find_column(name) for name in settings.features or ()}
    if not settings.time:  # in a series, an earlier row's value is a lagged input
        validate_baseline_rows(roles, values, explicit_inputs)
        validate_not_censored(roles, values, explicit_inputs)
    rows = np.arange(sum(map(len, tables)))
    data = Dataset(
        Schema(roles.inputs, roles.targets, settings.global_missing_tokens),
        np.column_stack([values[column.name] for column in roles.inputs] or [np.empty((len(rows), 0))]),
        np.column_stack([values[column.name] for column in roles.targets]),
        rows + 1,
        rows,
        rows >= len(table),
        row_labels=_read_row_labels(tables, roles.label_column),
        metadata=DatasetMetadata(table.source, roles.uses, (*table.notes, *table.skip_notes, *roles.notes)),
    )
    data = _record_dropped_rows(data, np.flatnonzero(is_excluded))
    if settings.time:
        data = build_series_dataset(data, tables, roles, settings)
    else:
        data = assign_row_orders(data, tables[0], encoded) if settings.check_order else data
        data = drop_interpolated_rows(data, encoded) if settings.group_duplicates else data
        data = group_rows(data, tables, roles, encoded, settings)

    data = data.select_rows(data.has_target)
    data = _record_partial_targets(data)
    checks.validate_dataset(data, explicit_inputs)
    if not settings.time and settings.group_duplicates and settings.group != ():
        data = detect_groupings(data, tables, roles, encoded)
    data = assign_positive_class(data, settings.positive).add_notes(*checks.generate_notes(data, table, roles))
    data_fingerprint = compute_fingerprint(encoded.digests, data.targets, data.row_numbers)
    metadata = replace(
        data.metadata,
        fingerprint=data_fingerprint,
        complete_columns=tuple(
            name for name, parsed in values.items() if not np.isnan(parsed[: len(table)][~is_excluded]).any()
        ),
        decimal_comma_columns=tuple(
            name for name in roles.numeric_columns if tables[0].get_decimal_separator(name) == "comma"
        ),
        package_version=get_package_version(),
    )
    return replace(data, metadata=metadata)


def _record_dropped_rows(data: Dataset, excluded: Array) -> Dataset:
    labels = tuple(data.describe_row(row) for row in excluded)
    no_target_count = int((~data.has_target).sum()) - len(excluded)
    if labels:
        data = data.add_notes(describe_exclusions(labels))
    if no_target_count:
        data = data.add_notes(f"Left out {format_count(no_target_count, 'row')} without a target.")
    row_numbers = tuple(data.row_numbers[excluded].tolist())
    return replace(
        data,
        metadata=replace(
            data.metadata, exclusion_labels=labels, excluded_rows=row_numbers, missing_target_count=no_target_count
        ),
    )


def _record_partial_targets(data: Dataset) -> Dataset:
    counts = (~np.isnan(data.targets)).sum(axis=0)
    if (counts == len(data.row_numbers)).all():
        return data
    sizes = format_list(f"'{name}' ({size:,})" for name, size in zip(data.schema.target_names, counts, strict=True))
    data = replace(data, schema=replace(data.schema, has_partial_targets=True))
    return data.add_notes(f"Each target has its own model, from the rows that have it: {sizes}.")


def _parse_column(tables: list[Table], column: Column, settings: DataConfig) -> Array:
    missing_tokens = settings.global_missing_tokens
    if column.levels:
        return np.concatenate(
            [read_levels(table.decode(column.name, column), column, missing_tokens) for table in tables]
        )
    return np.concatenate([table.parse_numbers(column, missing_tokens) for table in tables])


def _align_test_table(test: Table, table: Table, roles: RoleAssignment) -> Table:
    """Return `test` with the column names and column order of `table`."""
    required_columns = {use.name for use in roles.uses if use.role != ColumnRole.EXCLUDED}
    test_names = [
        test.require_column(name, "The main file") if name in required_columns else test.find_column(name)
        for name in table.names
    ]
    columns = tuple(
        np.full(len(test), None) if test_name is None else _recode(test, test_name, table, name)
        for name, test_name in zip(table.names, test_names, strict=True)
    )
    return replace(test, names=table.names, columns=columns, value_labels=table.value_labels)


def _recode(test: Table, test_name: str, table: Table, name: str) -> Array:
    """Return a test file's column in the main file's codes, because each file numbers its own value labels."""
    codes = {label: code for code, label in table.value_labels.get(name, {}).items()}
    if not codes and test_name not in test.value_labels:
        return test[test_name]
    levels = tuple(codes or {clean_cell(cell) for cell in table[name].tolist()})
    labels = test.decode(test_name, Column(name, levels, codes=tuple(codes.values())))
    return np.array([codes.get(clean_cell(label), label) for label in labels.tolist()], object)


def _decode_one_hot_target(table: Table, settings: DataConfig) -> Table:
    """Replace a one-hot target matrix, as MATLAB's patternnet takes it, with one column of class numbers."""
    names = table.matrices.get(settings.target[0], ())
    if settings.task != "classification" or len(names) < 2:
        return table
    matrix = np.column_stack([table[name] for name in names])
    if not (np.isin(matrix, (0, 1)).all() and (matrix.sum(axis=1) == 1).all()):
        return table
    columns = {name: table[name] for name in table.names if name not in names} | {
        settings.target[0]: matrix.argmax(1) + 1
    }
    return replace(table, names=tuple(columns), columns=tuple(columns.values()))


def _read_row_labels(tables: list[Table], column: str | None) -> tuple[str, ...]:
    return tuple(format_row_label(cell) for table in tables for cell in table[column].tolist()) if column else ()
