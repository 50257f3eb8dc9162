"""Reading Excel and OpenDocument workbooks. Hidden sheets and rows are skipped, and merged cells are filled in."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from ...core.settings import DataConfig
from ...runtime.errors import UserError, format_count, format_list, format_suggestion
from ...runtime.parsing.cells import casefold_cell
from ..table import Table
from .layout import find_table
from .lines import Line
from .sheet_formatting import MergedRange, open_sheet, validate_unpacked_size


def read_workbook(path: Path, options: DataConfig, required_columns: Sequence[str]) -> Table:
    validate_unpacked_size(path)
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        selected = [_resolve_sheet_name(options.sheet, names, visible, path)] if options.sheet else visible
        sheet_contents = {name: _read_visible_lines(book, name, path, options) for name in selected}
    except CalamineError as error:
        raise UserError(f"{path.name} cannot be read as a workbook: {error}. Open it and save it again.") from None
    name, table = _select_data_sheet(
        {name: lines for name, (lines, _) in sheet_contents.items() if lines}, options, required_columns, path
    )
    notes = [f"Read sheet '{name}'."] if len(names) > 1 else []
    return replace(table, notes=(*notes, *sheet_contents[name][1], *table.notes))


def _read_visible_lines(
    book: CalamineWorkbook, name: str, path: Path, options: DataConfig
) -> tuple[list[Line], list[str]]:
    """Return the visible lines of the sheet `name`, and notes for the user."""
    sheet, formatting = open_sheet(book, path, name)
    if not sheet.start:
        return [], []
    grid, (top, left) = sheet.to_python(), sheet.start
    for merge in formatting.merged_ranges:
        _fill_merged_cells(grid, merge, top, left)
    lines = [Line(top + number, cells) for number, cells in enumerate(grid, 1)]
    if formatting.hidden_rows is None:
        return lines, ["Hidden rows cannot be told from others in this format, so all were read. In .xlsx they can."]
    hidden = [line.number for line in lines if line.number in formatting.hidden_rows and line.non_empty]
    if options.all_rows or options.keeps_all_rows or not hidden:
        return lines, []
    note = (
        f"Skipped {format_count(len(hidden), 'hidden row')} ({format_list(hidden, 4)}). To read them, set "
        "data.all_rows=true."
    )
    return [line for line in lines if line.number not in formatting.hidden_rows], [note]


def _fill_merged_cells(grid: list[list[Any]], merge: MergedRange, top: int, left: int) -> None:
    (first_row, first_column), (last_row, last_column) = ((row - top, column - left) for row, column in merge)
    if not (0 <= first_row < len(grid) and 0 <= first_column < len(grid[0])):
        return
    value = grid[first_row][first_column]
    # Text merged across columns is their title or header, not a value of each.
    end = first_column + 1 if isinstance(value, str) else min(last_column + 1, len(grid[0]))
    for cells in grid[first_row : last_row + 1]:
        cells[first_column:end] = [value] * (end - first_column)


def _resolve_sheet_name(selector: str, names: list[str], visible: list[str], path: Path) -> str:
    names_by_key = {str(number): name for number, name in enumerate(visible, 1)} | {
        casefold_cell(name): name for name in names
    }
    if casefold_cell(selector) not in names_by_key:
        raise UserError(
            f"data.sheet names '{selector}', but {path.name} has no such sheet. {format_suggestion(selector, names)}"
        )
    return names_by_key[casefold_cell(selector)]


def _select_data_sheet(
    sheets: dict[str, list[Line]], options: DataConfig, required_columns: Sequence[str], path: Path
) -> tuple[str, Table]:
    if not sheets:
        location = f"on sheet {options.sheet}" if options.sheet else "on its visible sheets"
        raise UserError(f"{path.name} has no data {location}.")
    longest = max(sheets, key=lambda name: len(sheets[name]))
    matches = [
        name
        for name in sheets
        if len(sheets) > 1 and _may_contain_columns(sheets[name], sheets[longest], options, required_columns)
    ]
    if len(matches) > 1:
        raise UserError(
            f"{path.name} has the columns on several sheets: {format_list(matches)}. Choose with data.sheet."
        )
    # If no sheet matches, report the error for the longest one.
    name = matches[0] if matches else longest
    return name, find_table(path.name, sheets[name], options, required_columns)


def _may_contain_columns(
    lines: list[Line], longest: list[Line], options: DataConfig, required_columns: Sequence[str]
) -> bool:
    try:
        table = find_table("", lines, options, required_columns)
    except UserError:  # a parse error in the correct sheet must not select another sheet
        return 2 * len(lines) >= len(longest) and any(line.count_names(required_columns) for line in lines[:200])
    with suppress(UserError):
        return bool(table.select_columns(tuple(required_columns), ""))
    return False
