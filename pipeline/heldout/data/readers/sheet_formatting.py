"""Reading a sheet's hidden rows and merged cells."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from python_calamine import CalamineSheet, CalamineWorkbook

from ...runtime.errors import UserError
from ..table import validate_size

MergedRange = tuple[tuple[int, int], tuple[int, int]]  # the first and last cell's row and column, from 0

MAX_UNPACKED_BYTES = 1_000_000_000  # about the XML size of a workbook with MAX_CELLS cells
_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class SheetFormatting(NamedTuple):
    hidden_rows: Collection[int] | None  # from 1; None if they cannot be read from this format
    merged_ranges: list[MergedRange]


def validate_unpacked_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > MAX_UNPACKED_BYTES:
            raise UserError(
                f"{path.name} unpacks to {size / 1e6:,.0f} MB, and the limit is {MAX_UNPACKED_BYTES / 1e6:,.0f} MB. "
                "Save a sample of the rows, or only the sheet and columns that you need."
            )


def open_sheet(book: CalamineWorkbook, path: Path, name: str) -> tuple[CalamineSheet, SheetFormatting]:
    # Detect the format from the content, because a workbook's extension is often wrong.
    if not zipfile.is_zipfile(path):
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        return sheet, SheetFormatting(_find_hidden_xls_rows(path, name), sheet.merged_cell_ranges)
    with zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        sheet = book.get_sheet_by_name(name, load_merged_cells="content.xml" not in members)
        validate_size(path.name, sheet.height - 1, sheet.width)
        if "content.xml" in members:
            return sheet, _read_ods_formatting(archive.read("content.xml"), sheet)
        if "xl/workbook.bin" in members:
            return sheet, SheetFormatting(None, sheet.merged_cell_ranges)
        sheets = (archive.read(member) for member in members if "worksheets/" in member)
        has_hidden_rows = any(re.search(rb"""row [^>]*hidden=["'](1|true)""", content) for content in sheets)
    return sheet, SheetFormatting(
        _find_hidden_xlsx_rows(path, name) if has_hidden_rows else (), sheet.merged_cell_ranges
    )


def _find_hidden_xlsx_rows(path: Path, name: str) -> set[int]:
    import openpyxl  # far slower than reading the values, so only for a workbook that hides rows

    with warnings.catch_warnings(action="ignore"):
        sheet = openpyxl.load_workbook(io.BytesIO(path.read_bytes()))[name]
    return {number for number, row in sheet.row_dimensions.items() if row.hidden}


def _find_hidden_xls_rows(path: Path, name: str) -> set[int] | None:
    import xlrd

    try:
        with xlrd.open_workbook(str(path), io.StringIO(), formatting_info=True, on_demand=True) as book:
            return {index + 1 for index, row in book.sheet_by_name(name).rowinfo_map.items() if row.hidden}
    except Exception:  # xlrd is stricter than calamine, and raises many exception types
        return None


def _read_ods_formatting(content: bytes, sheet: CalamineSheet) -> SheetFormatting:
    def get_count(element: ElementTree.Element, attribute: str) -> int:
        return int(element.get(f"{_TABLE_NAMESPACE}number-{attribute}", 1))

    tables = ElementTree.fromstring(content).iter(f"{_TABLE_NAMESPACE}table")
    table = next(table for table in tables if table.get(f"{_TABLE_NAMESPACE}name") == sheet.name)
    hidden: set[int] = set()
    merged_ranges, row, last_row = [], 0, (sheet.end or (0, 0))[0]
    for line in table.iter(f"{_TABLE_NAMESPACE}table-row"):
        next_row, column = row + get_count(line, "rows-repeated"), 0
        if line.get(f"{_TABLE_NAMESPACE}visibility") in ("collapse", "filter"):
            hidden.update(range(row + 1, min(next_row, last_row + 1) + 1))
        for cell in line:
            row_span, column_span = get_count(cell, "rows-spanned"), get_count(cell, "columns-spanned")
            if row_span * column_span > 1:
                merged_ranges.append(((row, column), (row + row_span - 1, column + column_span - 1)))
            column += get_count(cell, "columns-repeated")
        row = next_row
    return SheetFormatting(hidden, merged_ranges)
