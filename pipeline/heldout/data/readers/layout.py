"""Finding the table among a sheet's or a text file's lines: titles, header, units and empty space."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ...core.settings import DataConfig
from ...runtime.errors import UserError, format_list
from ...runtime.parsing.cells import casefold_cell, clean_cell, is_censored, is_numeric_cell
from ..name_hints import NameHint, get_name_hint
from ..table import Table, validate_size
from .lines import Line, RowShape, transpose
from .summaries import find_summary_lines, validate_single_header

_MISTYPED_NUMBER = re.compile(r"[-+.<>~]?\s?\d|[a-z]+\.? -?\d+[.,]\d+$")  # such as 1.2a or "about 1.2"

MAX_PREAMBLE_LINES = 200


def find_table(source: str, lines: list[Line], options: DataConfig, required_columns: Sequence[str]) -> Table:
    non_empty = [line for line in lines if any(map(clean_cell, line.cells))]
    blank_numbers = {line.number for line in lines if line.cells} - {line.number for line in non_empty}
    if not non_empty:
        raise UserError(f"{source} is empty. Save or export it again.")
    is_transposed = options.samples == "columns"
    lines = transpose(non_empty) if is_transposed else non_empty
    if unknown_numbers := set(options.skip_lines) - {line.number for line in lines}:
        raise UserError(f"data.skip_lines names line {min(unknown_numbers)}, which {source} lacks or leaves empty.")
    lines = [line for line in lines if line.number not in options.skip_lines]
    table = _find_table(f"{source} (transposed)" if is_transposed else source, lines, options, required_columns)
    if options.keeps_all_rows and not is_transposed:
        table = _restore_blank_rows(table, blank_numbers)
    return replace(table, source=source, is_transposed=is_transposed)


def _restore_blank_rows(table: Table, blank_numbers: set[int]) -> Table:
    """Reinsert the blank rows, so that the predictions stay aligned with the rows of the user's file."""
    numbers = sorted(
        {
            *table.line_numbers,
            *(number for number in blank_numbers if table.line_numbers[0] < number < table.line_numbers[-1]),
        }
    )
    rows, grid = np.searchsorted(numbers, table.line_numbers), np.full((len(table.names), len(numbers)), "", object)
    grid[:, rows] = table.columns
    sample_rows = np.delete(rows, table.summary_rows)
    summary_rows = tuple(np.delete(np.arange(len(numbers)), sample_rows).tolist())
    return replace(table, columns=tuple(grid), line_numbers=tuple(numbers), summary_rows=summary_rows)


def _find_table(source: str, lines: list[Line], options: DataConfig, required_columns: Sequence[str]) -> Table:
    if not lines:
        raise UserError(f"data.skip_lines leaves no line of {source}.")
    sample_lines = [line for line in lines if not _is_comment(line)]
    sample_lines = sample_lines[len(sample_lines) // 2 :][:21] or lines[:21]
    validate_size(source, len(lines) - 1, max(len(line.cells) for line in sample_lines))
    shape = RowShape.from_lines(sample_lines)
    table_lines = (
        line
        for line in lines
        if not _is_comment(line) or _matches_row_shape(line, shape, options) or line.count_names(required_columns)
    )
    lines = [*table_lines] or lines

    header, start = _find_header(source, lines, options.header, required_columns, shape)
    notes = [f"Skipped line {line.number}, above the table." for line in lines[:start] if line is not header]
    if len(notes) > 3:
        notes = [f"Skipped {len(notes)} lines above the table."]
    body, summaries = lines[start:], set[int]()
    if not options.all_rows:
        units, footnotes, summaries = _find_non_sample_lines(source, body, header is not None, shape, options)
        hint = "" if options.keeps_all_rows else " If that is data, set data.all_rows=true."
        for numbers, description in ((units, "units"), (footnotes, "a summary or a footnote")):
            if numbers:
                notes.append(f"Skipped line {format_list(sorted(numbers))}, taken for {description}.{hint}")
        body = [line for line in body if line.number not in units and line.number not in footnotes]
        if not options.keeps_all_rows:
            validate_single_header(source, body, shape)
    if not body:
        raise UserError(f"{source} has a header but no data rows.")
    summary_rows = tuple(row for row, line in enumerate(body) if line.number in summaries)
    width = max(len(line.cells) for line in body)
    for row in summary_rows:
        body[row] = Line(body[row].number, [body[row].get_cell(index) for index in range(width)])
    return replace(_build_table(source, header, body), skip_notes=tuple(notes), summary_rows=summary_rows)


def _find_non_sample_lines(
    source: str, body: list[Line], has_header: bool, shape: RowShape, options: DataConfig
) -> tuple[set[int], set[int], set[int]]:
    """Return three sets of line numbers: unit lines to skip, footer lines to skip, and non-sample lines to retain."""
    data_start = 0
    while (
        has_header
        and data_start < min(3, len(body))
        and _is_units_line(body[data_start], body[data_start + 1 :], shape)
    ):
        data_start += 1
    units = {line.number for line in body[:data_start]}
    summaries = find_summary_lines(source, body[data_start:], shape, options)
    if not options.keeps_all_rows:
        return units, summaries, set()
    # In prediction input, retain every line that might be a sample.
    labelled = {
        line.number
        for line in body[:data_start]
        if len(line.non_empty) > len(shape.numeric_indices) or shape.width == 1
    }
    sentences = {line.number for line in body if len(line.cells) == 1 and " " in line.non_empty[0]} & summaries
    return units - labelled, sentences, (summaries - sentences) | labelled


def _is_comment(line: Line) -> bool:
    return isinstance(line.cells[0], str) and line.cells[0].startswith(("# ", "```"))


def _matches_row_shape(line: Line, shape: RowShape, options: DataConfig) -> bool:
    """Return True if `line` has the shape of a table row, because a row or a header may also start with #."""
    if options.keeps_all_rows and len(line.cells) >= shape.width > 2:
        return True
    return len(line.non_empty) == shape.width > 1 or (
        len(line.cells) >= shape.width > shape.scan_numeric_columns(line)[1] > 0
    )


def _find_header(
    source: str, lines: list[Line], header_line: int | None, required_columns: Sequence[str], shape: RowShape
) -> tuple[Line | None, int]:
    """Return the header line or None, and the index of the first line after it."""
    if header_line == 0:
        return None, 0
    if header_line:
        for line_index, line in enumerate(lines):
            if line.number == header_line:
                return line, line_index + 1
        raise UserError(f"data.header is {header_line}, but that line of {source} is empty.")
    preamble: list[tuple[int, bool]] = []
    width = shape.width
    for line_index, line in enumerate(lines[:MAX_PREAMBLE_LINES]):
        words, number_count = shape.scan_numeric_columns(line)
        is_wide = len(line.non_empty) >= max(min(2, width), 0.6 * width)
        starts_data = (
            number_count
            and not words
            and (is_wide or (len(line.cells) >= width and number_count == len(line.non_empty)))
        )
        # A spectrum's header is mostly numbers, so a required column name overrides the line's shape.
        is_full_width = len(line.non_empty) >= width or line.count_names(required_columns) > max(1, width / 2)
        if (
            is_full_width
            and line.count_names(required_columns)
            and not _is_preamble_line(line, lines[line_index + 1 :], required_columns)
        ):
            return line, line_index + 1
        if starts_data or (is_wide and number_count > len(words) and preamble and preamble[-1][1]):
            break
        preamble.append((line_index, is_wide))
    else:
        return lines[0], 1
    candidates = [index for index, is_wide in preamble if is_wide]
    if not candidates:
        return None, len(preamble)
    # Group names above the header and units below it repeat, or leave gaps; column names do neither.
    best = max(
        candidates,
        key=lambda candidate: (
            lines[candidate].count_names(required_columns),
            len(set(lines[candidate].non_empty)),
            candidate >= len(preamble) - 2,
            -candidate,
        ),
    )
    return lines[best], best + 1


def _is_preamble_line(line: Line, later_lines: list[Line], required_columns: Sequence[str]) -> bool:
    """Return True if a wider line after `line` also has a required column name, so that `line` is not the header."""
    return any(
        len(other.non_empty) > len(line.non_empty) and other.count_names(required_columns) for other in later_lines[:20]
    )


def _is_units_line(line: Line, later_lines: list[Line], shape: RowShape) -> bool:
    words, number_count = shape.scan_numeric_columns(line)
    # Text that later rows also use is a token such as ND, not a unit.
    units = [word for word in words if word.startswith("1/") or not _MISTYPED_NUMBER.match(word)]
    if not units or number_count or any(map(is_censored, units)):
        return False
    return set(units).isdisjoint(
        casefold_cell(row.get_cell(index)) for row in later_lines[2:500] for index in shape.numeric_indices[:30]
    )


def _build_table(source: str, header: Line | None, body: list[Line]) -> Table:
    width = Counter(len(line.cells) for line in body).most_common(1)[0][0]
    names = _parse_header_names(header, body, width) if header else []
    min_width = max((index + 1 for index, name in enumerate(names) if name), default=width)
    while min_width > 1 and _is_optional_column(body, min_width - 1):
        min_width -= 1
    for line in body:
        if len(line.cells) < min_width or any(map(clean_cell, line.cells[len(names) or width :])):
            raise UserError(
                f"{source}, line {line.number}, has {len(line.cells)} values where {len(names) or width} are expected. "
                "Look for a stray or missing separator or an unquoted decimal comma, or set data.separator."
            )
        if header and line.cells[:3] == header.cells[:3] and line.non_empty == header.non_empty:
            raise UserError(f"{source} repeats its header on line {line.number}. Delete that line.")
    width = len(names) or width
    grid = np.array(
        [(line.cells + [""] * width)[:width] if len(line.cells) != width else line.cells for line in body], object
    )
    names = names or [""] * width
    retained = [index for index in range(width) if names[index] or any(map(clean_cell, grid[:, index]))]
    # An empty column between two others keeps its number, so that the rest are called the same in every file.
    generated_names = {index: f"column{index - retained[0] + 1}" for index in retained if not names[index]}
    return Table(
        source,
        tuple(names[index] or generated_names[index] for index in retained),
        tuple(grid[:, index] for index in retained),
        tuple(line.number for line in body),
        () if header else ("No header was found, so the columns are column1, column2, ...",),
        frozenset(generated_names.values()),
    )


def _is_optional_column(body: list[Line], index: int) -> bool:
    """Return True if the column at `index` is a trailing text column that some rows omit."""
    cells = [line.cells[index] for line in body if index < len(line.cells)]
    return 0 < len(cells) < len(body) - 1 and all(clean_cell(cell) and not is_numeric_cell(cell) for cell in cells)


def _parse_header_names(header: Line, body: list[Line], width: int) -> list[str]:
    names = [clean_cell(cell) for cell in header.cells]
    if names[0] in ("#", "%") and len(names) == width + 1:  # as NumPy and Octave write a header
        return names[1:]
    names[0] = names[0].removeprefix("# ")
    if (
        len(names) == width - 1
        and all(clean_cell(line.cells[-1]) for line in body[:20])
        and _has_row_names(names, body)
    ):
        return ["", *names]
    return names


def _has_row_names(names: list[str], body: list[Line]) -> bool:
    """Return True if the first column holds row names, whose header cell R's write.table omits.

    A header that lacks its last name is also one cell short, and must give False.
    """
    first_cells = [clean_cell(line.cells[0]) for line in body]
    if len(set(first_cells)) < len(first_cells):
        return False
    has_label_name = get_name_hint(names[0]) not in (None, NameHint.INPUT, NameHint.TIME, NameHint.CALENDAR)
    if has_label_name and any(
        is_numeric_cell(line.get_cell(1)) and not clean_cell(line.get_cell(1)).isdecimal() for line in body[:20]
    ):
        return False  # shifting the header would put a label column's name on measurements
    if not all(map(str.isdecimal, first_cells)):
        return not any(map(is_numeric_cell, first_cells))
    # Rows that were filtered or sorted keep their numbers, which then stay near their count.
    return max(map(int, first_cells)) <= 5 * len(first_cells) or sorted(first_cells, key=int) == first_cells
