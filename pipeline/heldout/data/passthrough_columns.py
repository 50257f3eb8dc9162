"""Converting an input table's columns for output beside the predictions, without changing their values."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.errors import UserError
from ..runtime.parsing.cells import NUMERIC_MISSING_TOKENS, casefold_cell, clean_cell, parse_number
from ..runtime.records import Array
from .name_hints import NameHint, get_name_hint
from .table import Table

_PLAIN_NUMBER = re.compile(r"[-+\u2212]?[\d.,' \u2019]+([eE][-+]?\d+)?")
_CODE = re.compile(r"[-+]?0\d.*|\d{16,}|\d+[eE]\d+")  # 007, a long serial number and the well 1E3


def build_passthrough_columns(
    table: Table, decimal_separators: Mapping[str, str], categories: Collection[str], is_typed_format: bool
) -> dict[str, Array]:
    """Return the columns of `table` by name. `decimal_separators` are those that the model's inputs were parsed with.

    If `is_typed_format`, numeric text is converted to numbers. Otherwise it is unchanged, except for decimal commas,
    which would be misread beside the predictions' decimal points.
    """
    columns = dict(zip(table.names, table.columns, strict=True))
    table = replace(table, numeric_columns=tuple(decimal_separators))
    may_have_commas = (
        table.uses_semicolons or table.decimal_separator == "comma" or "comma" in decimal_separators.values()
    )
    for name, cells in columns.items():
        if cells.dtype == object and table.is_text and name not in categories:
            separator = decimal_separators.get(name) or _detect_decimal_separator(table, name, may_have_commas)
            if separator == "comma" or (separator and is_typed_format):
                parsed = {cell: _parse_if_number(cell, separator) for cell in set(cells.tolist())}
                columns[name] = np.array([parsed[cell] for cell in cells.tolist()], object)
    return columns


def _detect_decimal_separator(table: Table, name: str, may_have_commas: bool) -> str | None:
    """Return the decimal separator of the column `name`, or None unless it is unambiguously numeric."""
    cells = [clean_cell(cell) for cell in table[name].tolist() if casefold_cell(cell) not in NUMERIC_MISSING_TOKENS]
    texts = {text for text in set(cells) if _PLAIN_NUMBER.fullmatch(text)}
    if 2 * len(texts) <= len(set(cells)) or any(map(_CODE.fullmatch, texts)):
        return None
    with suppress(UserError):
        separator = table.get_decimal_separator(name)
        numbers = {parse_number(text, separator) for text in texts}
        is_label = get_name_hint(name) in (NameHint.ID, NameHint.SAMPLE, NameHint.SUBJECT) or 2 * len(texts) <= len(
            cells
        )
        is_code_column = is_label and len(numbers) < len(texts)  # such as 1.1 beside 1.10
        if None not in numbers and not is_code_column and (separator == "point" or may_have_commas):
            return separator
    return None


def _parse_if_number(cell: Any, separator: str) -> Any:
    number = parse_number(cell, separator) if _PLAIN_NUMBER.fullmatch(clean_cell(cell)) else None
    return cell if number is None else number
