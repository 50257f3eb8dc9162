"""The lines of a sheet or a text file, and the shape of a typical data row."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from ...runtime.parsing.cells import NUMERIC_MISSING_TOKENS, casefold_cell, clean_cell, get_name_key, is_numeric_cell


class Line(NamedTuple):
    number: int
    cells: list[Any]

    @property
    def non_empty(self) -> list[str]:
        return [text for text in map(clean_cell, self.cells) if text]

    def get_cell(self, index: int) -> Any:
        return self.cells[index] if index < len(self.cells) else ""

    def count_names(self, required_columns: Sequence[str]) -> int:
        """Return how many of `required_columns` occur among the cells."""
        required_keys, keys = (
            {get_name_key(clean_cell(name).lstrip("#% ")) for name in names} for names in (required_columns, self.cells)
        )
        return len(required_keys & keys)


class RowShape(NamedTuple):
    width: int  # non-empty cells in a typical row
    numeric_indices: list[int]  # of the columns that hold mostly numbers

    @classmethod
    def from_lines(cls, lines: list[Line]) -> "RowShape":
        votes: Counter[int] = Counter()
        for line in lines:
            for index, cell in enumerate(line.cells[:300]):
                if casefold_cell(cell) not in NUMERIC_MISSING_TOKENS:
                    votes[index] += 1 if is_numeric_cell(cell) else -1
        width = Counter(len(line.non_empty) for line in lines).most_common(1)[0][0]
        return cls(width, sorted(index for index, vote in votes.items() if vote > 0))

    def scan_numeric_columns(self, line: Line) -> tuple[list[str], int]:
        """Return the non-numeric texts and the count of numbers that `line` has in the numeric columns."""
        cells = [line.get_cell(index) for index in self.numeric_indices]
        words = [
            casefold_cell(cell)
            for cell in cells
            if casefold_cell(cell) not in NUMERIC_MISSING_TOKENS and not is_numeric_cell(cell)
        ]
        return words, sum(map(is_numeric_cell, cells))


def transpose(lines: list[Line]) -> list[Line]:
    """Return each column as a line. Titles and footnotes, which do not span the table, are dropped."""
    width = Counter(len(line.non_empty) for line in lines).most_common(1)[0][0]
    first = next(index for index, line in enumerate(lines) if len(line.non_empty) > min(2, width - 1))
    rows = [line.cells for line in lines[first:] if len(line.non_empty) > 1 or len(line.non_empty[0].split()) == 1]
    if len(rows) > 1 and len(rows[0]) == len(rows[1]) - 1:  # R's write.table omits the top-left cell
        rows[0] = ["", *rows[0]]
    transposed = (Line(number, list(cells)) for number, cells in enumerate(zip_longest(*rows, fillvalue=""), 1))
    return [line for line in transposed if line.non_empty]
