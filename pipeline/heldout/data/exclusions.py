"""Applying data.exclude. Excluded rows keep their row numbers, as rows without a target do."""

import re
from dataclasses import replace

import numpy as np

from ..core.settings import DataConfig
from ..runtime.errors import UserError, format_count, format_list, format_suggestion
from ..runtime.parsing.cells import clean_cell
from ..runtime.records import Array
from .roles import select_ignored_columns
from .table import Table
from .type_inference import ColumnKind, infer_column_profile


def apply_exclusions(table: Table, settings: DataConfig) -> tuple[Table, Array]:
    """Return `table` with the excluded rows' values cleared, so that they are never parsed, and those rows' mask."""
    if not settings.exclude:
        return table, np.zeros(len(table), bool)
    targets = table.select_columns(settings.target, "data.target")
    kinds = (ColumnKind.NAME, ColumnKind.ID, ColumnKind.DATE, ColumnKind.COUNTER)
    label_columns = [
        name for name in table.names if name not in targets and infer_column_profile(table, name, ()).kind in kinds
    ]
    if settings.row_names:
        label_columns.append(table.require_column(settings.row_names, "data.row_names"))
    is_excluded = _match_rows(settings.exclude, table, label_columns, select_ignored_columns(table, settings))
    retained = {*label_columns, *(table.find_column(name or "") for name in (settings.time, *(settings.group or ())))}
    columns = []
    for name, cells in zip(table.names, table.columns, strict=True):
        if name not in retained:
            cells = cells.astype(float if cells.dtype.kind == "f" else object)
            cells[is_excluded] = None
        columns.append(cells)
    return replace(table, columns=tuple(columns)), is_excluded


def describe_exclusions(labels: tuple[str, ...]) -> str:
    return f"Left out {format_count(len(labels), 'row')} by data.exclude: {format_list(labels)}."


def format_row_label(cell: object) -> str:
    return clean_cell(cell).removesuffix(" 00:00:00")[:80]


def _match_rows(entries: tuple[str, ...], table: Table, label_columns: list[str], ignored_columns: set[str]) -> Array:
    """Return a mask of the rows in `entries`. An entry is a row label, `row17`, or `17` if no label is numeric."""
    labels = np.array([[*map(format_row_label, table[column].tolist())] for column in label_columns], object).reshape(
        -1, len(table)
    )
    is_matched, has_numeric_labels = np.zeros(len(table), bool), any(text.isdecimal() for text in labels.flat)
    for entry in entries:
        number_match = re.fullmatch(r"row ?(\d+)" if has_numeric_labels else r"(?:row ?)?(\d+)", entry)
        matches = [rows for rows in labels == entry if rows.any()]
        if matches and any((rows != matches[0]).any() for rows in matches):
            raise UserError(f"data.exclude names '{entry}', which two columns give to different rows. Use rowNUMBER.")
        if matches:
            is_matched |= matches[0]
        elif number_match and 1 <= int(number_match[1]) <= len(table):
            is_matched[int(number_match[1]) - 1] = True
        else:
            printable_labels = labels[[column not in ignored_columns for column in label_columns]]
            hint = f" {format_suggestion(entry, printable_labels.flat)}" if printable_labels.size else ""
            raise UserError(
                f"data.exclude names '{entry}', which is no row of {table.source}. "
                f"Its rows are row1 to row{len(table)}.{hint}"
            )
    return is_matched
