"""Detecting a column's decimal separator. 1.250 is 1.25 with a decimal point and 1250 with a decimal comma."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ..errors import UserError
from ..records import Array
from .cells import DECIMAL_SEPARATORS, RowLocator, clean_cell, parse_number, strip_inequality

DECISIVE_VOTE_MARGIN = 5  # counting stops once one separator leads by this many cells
MIN_EXTERNAL_VOTES = 3  # votes from other columns that are required to infer a thousands separator
_SYMBOLS = {"point": ".", "comma": ","}
_AMBIGUOUS_NUMBER = re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])")


def count_separator_votes(cells: Iterable[Any]) -> Counter[str]:
    """Count, for each separator, the cells that parse only with it. Cells such as 1,234 and 1.234 are skipped."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell) and not _AMBIGUOUS_NUMBER.fullmatch(cell):
            valid_separators = [
                separator for separator in DECIMAL_SEPARATORS if parse_number(cell, separator) is not None
            ]
            if len(valid_separators) == 1:
                votes[valid_separators[0]] += 1
                if abs(votes["point"] - votes["comma"]) >= DECISIVE_VOTE_MARGIN:
                    break
    return votes


def guess_separator(cells: Iterable[Any]) -> str:
    """Return the majority separator. Use it only for type inference, where a wrong guess changes no value."""
    return _get_majority(count_separator_votes(cells))


def resolve_separator(
    name: str, cells: Array, locate_row: RowLocator, get_external_votes: Callable[[], Counter[str]], default: str | None
) -> str:
    """Return the decimal separator implied by `cells`, else by the other columns' votes, else `default`.

    Raise UserError if that makes an ambiguous symbol a thousands separator and no further evidence confirms it.
    """
    if cells.dtype != object:
        return "point"
    joined, own_votes = "\n".join(map(str, cells.tolist())), count_separator_votes(cells)
    if own_votes and _SYMBOLS["point" if _get_majority(own_votes) == "comma" else "comma"] not in joined:
        return _get_majority(own_votes)
    texts = {row: strip_inequality(cell) for row, cell in enumerate(cells.tolist()) if isinstance(cell, str)}
    own_votes = count_separator_votes(texts.values())
    if not own_votes and not _AMBIGUOUS_NUMBER.search("\n".join(texts.values())):
        return "point"
    votes = own_votes or get_external_votes()
    separator = _get_majority(votes) if votes else default
    if not votes and _has_three_digit_median(list(texts.values())):
        separator = None
    other_symbols = [symbol for other, symbol in _SYMBOLS.items() if other != separator]
    candidates = {row: text for row, text in texts.items() if other_symbols[0] in text or other_symbols[-1] in text}
    ambiguous_rows = [row for row, text in candidates.items() if _is_ambiguous(text)]
    if not ambiguous_rows:
        return separator or "point"
    if separator and own_votes and count_separator_votes(candidates.values())[separator]:
        return separator  # a cell such as 1.234,5 confirms that the column has thousands separators
    if (
        separator
        and not own_votes
        and votes[separator] == votes.total() >= MIN_EXTERNAL_VOTES
        and _matches_magnitude(cells, ambiguous_rows, separator)
    ):
        return separator
    text = clean_cell(texts[ambiguous_rows[0]])
    symbol, decimals, thousands = ("point", "point", "comma") if "." in text else ("comma", "comma", "point")
    raise UserError(
        f"{locate_row(ambiguous_rows[0])}, column '{name}': the {symbol} in '{text}' could mark decimals or thousands. "
        f"Set data.decimal={thousands} if it means {clean_cell(parse_number(text, thousands))}. Otherwise "
        + ("write it like the column's other values." if own_votes else f"set data.decimal={decimals}.")
    )


def find_ambiguous_cells(cells: Array) -> list[str]:
    """Return the distinct cells that parse to different numbers with a decimal point and a decimal comma."""
    texts = {cell for cell in cells.tolist() if isinstance(cell, str)} if cells.dtype == object else ()
    return [text for text in texts if _AMBIGUOUS_NUMBER.search(text) and _is_ambiguous(text)]


def _get_majority(votes: Counter[str]) -> str:
    return "comma" if votes["comma"] > votes["point"] else "point"


def _is_ambiguous(text: str) -> bool:
    values = {parse_number(text, separator) for separator in DECIMAL_SEPARATORS}
    return None not in values and len(values) > 1


def _has_three_digit_median(texts: list[str]) -> bool:
    """Return True if the median nonzero integer is in [100, 1000): next to 811 and 850, 1.629 may mean 1629."""
    integers = [int(text) for text in texts[:1000] if text.isdecimal() and int(text)]
    return bool(integers and 100 <= np.median(integers) < 1000)


def _matches_magnitude(cells: Array, ambiguous_rows: list[int], separator: str) -> bool:
    """Return True if the ambiguous cells are closer in magnitude to the other values when parsed as thousands."""
    others = [parse_number(cell, separator) for cell in np.delete(cells, ambiguous_rows)[:1000].tolist()]
    magnitudes = [abs(number) for number in others if number]
    smallest = min(abs(parse_number(cells[row], separator) or 0) for row in ambiguous_rows[:1000])
    return not magnitudes or max(magnitudes) > smallest / np.sqrt(1000)
