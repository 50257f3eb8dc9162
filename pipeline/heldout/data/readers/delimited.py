"""Reading delimited text files."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from bs4.dammit import UnicodeDammit

from ...core.settings import DataConfig
from ...runtime.errors import UserError
from ...runtime.parsing.cells import is_numeric_cell
from ..table import Table, validate_size
from .layout import find_table
from .lines import Line

EXCEL_ENCODINGS = ["utf-8", "windows-1252"]  # and UTF-16, which is detected from its byte-order mark
SAMPLE_SIZE = 2_000_000  # bytes or characters, to find the separator in
_SEVERAL_NUMBERS = re.compile(r"\s*[-+.,\deE]*\d[.]?(\s+[-+.,\deE?]+)+\s*")


def read_delimited(path: Path, options: DataConfig, required_columns: Sequence[str]) -> Table:
    content = path.read_bytes()
    separator = {"tab": "\t", "space": " "}.get(options.separator or "", options.separator)
    sample = _decode_text(content[:SAMPLE_SIZE], options.encoding)
    if "\0" * 2 in sample or sample.count("\0") > len(sample) / 20:
        raise UserError(
            f"{path.name} is not text in {options.encoding or 'UTF-8, UTF-16 or Windows-1252'}. If it is text, name "
            "its encoding in data.encoding. Other formats are known by their extensions."
        )
    hint = re.match(r'"?sep=(.)"?\n', sample)  # Excel's
    try:
        separator = separator or (hint[1] if hint else _find_separator(sample, required_columns))
        _validate_cell_count(path.name, content, sample, separator)
        lines = list(_parse_lines(_decode_text(content, options.encoding), separator))[1 if hint else 0 :]
    except csv.Error as error:
        raise UserError(f"{path.name} cannot be read as a table: {error}. Look for an unclosed quote.") from None
    if _is_r_write_table(sample, lines):
        lines[0].cells.insert(0, "")
    return replace(
        find_table(path.name, lines, options, required_columns), uses_semicolons=separator == ";", is_text=True
    )


def _decode_text(content: bytes, encoding: str | None) -> str:
    text = UnicodeDammit(content, [encoding] if encoding else [], user_encodings=EXCEL_ENCODINGS).unicode_markup
    return re.sub(r"\r\n?", "\n", text or "").removeprefix("\ufeff")


def _is_r_write_table(sample: str, lines: list[Line]) -> bool:
    """Return True for R's write.table output, which quotes row names but not numbers, and omits their header cell."""
    texts = sample.splitlines()[:20]
    if len(lines) < 2 or len(lines[0].cells) != len(lines[1].cells) - 1:
        return False
    return all(text.startswith('"') for text in texts if text) and texts[1].count('"') < 2 * len(lines[1].cells)


def _validate_cell_count(source: str, content: bytes, sample: str, separator: str) -> None:
    """Validate the table size from the raw bytes, because parsed cells take twenty times the memory."""
    line_count = max(content.count(b"\n"), content.count(b"\r"), 1)
    if separator == " ":  # a run of spaces is one separator
        width = len(sample.split()) // (sample.count("\n") + 1)
    else:
        width = content.count(separator.encode()) // line_count + 1
    validate_size(source, line_count - 1, width)


def _parse_lines(text: str, separator: str) -> Iterator[Line]:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text.replace("\t", " "))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    start = 1
    for cells in reader:
        if reader.line_num > start and _has_unclosed_quote(cells, separator):
            raise csv.Error(f"a quote that opens on line {start} runs over the rows after it")
        yield Line(start, cells)
        start = reader.line_num + 1


def _has_unclosed_quote(cells: list[str], separator: str) -> bool:
    pieces = [piece for cell in cells if "\n" in cell for piece in cell.split("\n", 1)[1].split(separator)]
    return separator != " " and len(pieces) > 1 and sum(map(is_numeric_cell, pieces)) > max(1, len(pieces) / 3)


def _find_separator(sample: str, required_columns: Sequence[str]) -> str:
    """Return the first separator that splits most lines into equally many cells, with one number per numeric cell."""
    scores = {}
    for separator in "\t;|, ":
        try:
            rows = [line.cells for line in islice(_parse_lines(sample, separator), 300) if any(line.cells)]
        except csv.Error:
            continue
        width = Counter(map(len, rows[len(rows) // 2 :])).most_common(1)[0][0] if rows else 0
        if width > 1:
            cells = [cell for row in [row for row in rows if len(row) == width][-10:] for cell in row[:200]]
            unsplit_count = sum(bool(_SEVERAL_NUMBERS.fullmatch(cell)) and not is_numeric_cell(cell) for cell in cells)
            is_regular = sum(len(row) == width for row in rows[len(rows) // 2 :]) > 0.35 * len(rows)
            has_header = any(len(row) >= width - 1 and Line(0, row).count_names(required_columns) for row in rows[:50])
            scores[separator] = (
                is_regular,
                has_header,
                unsplit_count <= len(cells) / 5,
                any(map(is_numeric_cell, cells)),
            )
    # A column of decimal commas under a single name has no separator at all.
    first, _, rest = sample.partition("\n")
    rows_are_numbers = all(map(is_numeric_cell, rest.split()[-20:]))
    if (
        set(scores) == {","}
        and "," not in first
        and (rows_are_numbers or Line(0, [first]).count_names(required_columns) == len(required_columns))
    ):
        return ";"
    return max(scores, key=scores.__getitem__, default=",")
