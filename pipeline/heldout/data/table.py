"""The raw table: a file's cells by column name, before type inference and role assignment."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any

import numpy as np

from ..runtime.errors import UserError, format_override, format_suggestion
from ..runtime.parsing.cells import (
    casefold_cell,
    clean_cell,
    get_name_key,
    is_missing_level,
    read_numbers,
    series_to_cells,
)
from ..runtime.parsing.decimals import count_separator_votes, resolve_separator
from ..runtime.records import Array, Column

MIN_ROWS, MIN_GROUPS = 10, 4
MAX_ROWS, MAX_COLUMNS, MAX_CELLS, MAX_BYTES = 1_000_000, 20_000, 20_000_000, 200_000_000


@dataclass(frozen=True)
class Table:
    source: str
    names: tuple[str, ...]
    columns: tuple[Array, ...]
    line_numbers: tuple[int, ...] = ()  # each row's line number in the file
    notes: tuple[str, ...] = ()
    unnamed_columns: frozenset[str] = frozenset()  # columns with generated names
    matrices: dict[str, tuple[str, ...]] = field(default_factory=dict)  # a MATLAB variable's columns
    unread_variables: frozenset[str] = frozenset()  # MATLAB variables that did not become columns
    decimal_separator: str | None = None  # from data.decimal
    uses_semicolons: bool = False  # suggests a locale in which 1.250 means 1250
    numeric_columns: tuple[str, ...] = ()  # used to resolve another column's ambiguous decimal separator
    categorical_columns: frozenset[str] = frozenset()  # declared in the file's metadata
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)  # by column, each code's label
    declared_missing: dict[str, tuple[str, ...]] = field(default_factory=dict)  # by column, the file's own tokens
    is_transposed: bool = False  # whether `line_numbers` are column numbers in the file
    is_text: bool = False  # whether the format has no types, so that numbers arrive as text
    skip_notes: tuple[str, ...] = ()  # notes on the lines that are not in the table
    summary_rows: tuple[int, ...] = ()  # in prediction input, the rows that are not samples

    def __post_init__(self) -> None:
        validate_size(self.source, len(self), len(self.names))
        for name, name_count in Counter(self.names).items():
            if name_count > 1:
                raise UserError(f"{self.source} has {name_count} columns called '{name}'. Give each its own name.")

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def __getitem__(self, name: str) -> Array:
        return self._columns_by_name[name]

    def locate_row(self, row: int) -> str:
        position = (
            f" ({'column' if self.is_transposed else 'line'} {self.line_numbers[row]})" if self.line_numbers else ""
        )
        return f"{self.source}, data row {row + 1}{position}"

    def get_decimal_separator(self, name: str) -> str:
        default = None if self.uses_semicolons else "point"
        return self.decimal_separator or resolve_separator(
            name, self[name], self.locate_row, lambda: self._separator_counts, default
        )

    def is_categorical(self, name: str, missing_tokens: Sequence[str]) -> bool:
        """Return True if the file declares the column `name` categorical, or labels each of its codes."""
        if name not in self.value_labels:
            return name in self.categorical_columns
        codes = {clean_cell(cell) for cell in set(self[name].tolist()) if not is_missing_level(cell, missing_tokens)}
        return codes <= set(self.value_labels[name])

    def decode(self, name: str, column: Column) -> Array:
        """Return the cells of `name`, as this file's own value labels if those are what `column` was trained on."""
        labels = self.value_labels.get(name, {})
        if not (
            labels and (column.codes or {*map(casefold_cell, labels.values())} & {*map(casefold_cell, column.levels)})
        ):
            return self[name]
        # Do not decode a missing-value code, because the missing tokens may not include its label.
        missing_codes = {code for code in labels if code in column.missing and labels[code] not in column.levels}
        return np.array(
            [
                cell if clean_cell(cell) in missing_codes else labels.get(clean_cell(cell), cell)
                for cell in self[name].tolist()
            ],
            object,
        )

    def parse_numbers(self, column: Column, missing_tokens: Sequence[str] = ()) -> Array:
        return read_numbers(
            self[column.name], column, self.locate_row, missing_tokens, self.get_decimal_separator(column.name)
        )

    @property
    def note_columns(self) -> list[str]:
        """The unnamed, mostly empty columns of a table that has a header."""
        unnamed = self.unnamed_columns if len(self.unnamed_columns) < len(self.names) else ()
        return [name for name in unnamed if 0 < sum(map(bool, map(clean_cell, self[name]))) < len(self) / 2]

    def find_column(self, name: str) -> str | None:
        """Return the column name `name`, or the only one that differs in case, spacing or as 900 from 900.0."""
        if name in self._columns_by_name:
            return name
        matches = self._names_by_key.get(get_name_key(name), [])
        return matches[0] if len(matches) == 1 else None

    def require_column(self, name: str, setting: str) -> str:
        if match := self.find_column(name):
            return match
        hint = format_suggestion(name, self.names)
        if len(self.unnamed_columns) == len(self.names):
            hint = f"It has no header, so they are column1 to column{len(self.names)}; data.header says otherwise."
        elif self.columns and casefold_cell(name) in map(casefold_cell, self.columns[0][:MAX_COLUMNS]):
            hint = "It has a row of that name. If each sample is a column, set data.samples=columns."
        elif "," in name and all(map(self.find_column, name.split(","))):
            hint = f"For several columns, write a list: {format_override(setting, name.split(','))}."
        raise UserError(f"{setting} names '{name}', but {self.source} has no such column. {hint}")

    def select_columns(self, selectors: tuple[str, ...], setting: str) -> list[str]:
        """Return the column names that match `selectors`: names, MATLAB variables, ranges (a..z) or globs (nm*)."""
        return list(dict.fromkeys(name for selector in selectors for name in self._resolve_selector(selector, setting)))

    def with_names(self, names: list[str]) -> "Table":
        return replace(self, names=tuple(names))

    def _resolve_selector(self, selector: str, setting: str) -> list[str]:
        if match := self.find_column(selector):
            return [match]
        for matrix, names in self.matrices.items():
            if casefold_cell(matrix) == casefold_cell(selector):
                return list(names)
        if re.fullmatch(r".+\.\..+", selector):
            first, last = sorted(self.names.index(self.require_column(end, setting)) for end in selector.split("..", 1))
            return list(self.names[first : last + 1])
        pattern = casefold_cell(selector).replace("[", "[[]")
        return [name for name in self.names if fnmatchcase(casefold_cell(name), pattern)] or [
            self.require_column(selector, setting)
        ]

    @cached_property
    def _names_by_key(self) -> dict[str, list[str]]:
        names_by_key: dict[str, list[str]] = {}
        for name in self.names:
            names_by_key.setdefault(get_name_key(name), []).append(name)
        return names_by_key

    @cached_property
    def _columns_by_name(self) -> dict[str, Array]:
        return dict(zip(self.names, self.columns, strict=True))

    @cached_property
    def _separator_counts(self) -> Counter[str]:
        return sum(
            (count_separator_votes(self[name]) for name in self.numeric_columns if self[name].dtype == object),
            Counter(),
        )


def from_frame(frame: Any, source: str, decimal_separator: str | None = None) -> Table:
    validate_size(source, *frame.shape)
    names = tuple(clean_cell(name) or f"column{index + 1}" for index, name in enumerate(frame.columns))
    columns = tuple(series_to_cells(frame.iloc[:, index]) for index in range(len(names)))
    categorical = frozenset(name for name, dtype in zip(names, frame.dtypes, strict=True) if dtype.name == "category")
    return Table(source, names, columns, decimal_separator=decimal_separator, categorical_columns=categorical)


def validate_size(source: str, row_count: int, column_count: int) -> None:
    sizes = {
        "rows": (row_count, MAX_ROWS),
        "columns": (column_count, MAX_COLUMNS),
        "cells": (row_count * column_count, MAX_CELLS),
    }
    for dimension, (size, limit) in sizes.items():
        if size > limit:
            raise UserError(
                f"{source} has {size:,} {dimension}, and the limit is {limit:,}. heldout is made for small tables: "
                "save a sample of the rows, or only the columns that you need."
            )
