"""Parsing single cells, for files, data frames and inference requests."""

import datetime
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ..errors import UserError
from ..records import Array, Column

MISSING_TOKENS = frozenset(
    {"", "na", "n/a", "nan", "null", "?", "<na>", "nat"}
    | {"#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
# Missing only in numeric columns. In a categorical column they can be a valid level, as in "treatment: none".
NUMERIC_MISSING_TOKENS = MISSING_TOKENS | {"none", "missing", "n.a.", "-", "--", "---", "\u2013", "\u2014", ".", "*"}
_COMMON_MISSING_TOKENS = frozenset({None, "", "NA", "N/A", "?"})
_NON_MISSING_WORDS = frozenset({"Na", "Nan", "Nat"})  # sodium, and given names

_NUMBER_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands} '\u2019]\d{{3}})+)(?:{point}\d*)?|{point}\d+)(?:e[+-]?\d+)?"
    )
    for mark, point, thousands in (("point", r"\.", ","), ("comma", ",", "."))
}
DECIMAL_SEPARATORS = tuple(_NUMBER_PATTERNS)
_UNCERTAINTY = re.compile(r" ?(±|\+/?-) ?[\d.,]+ ?%?$")
_INEQUALITY = re.compile(r"([<>≤≥])=? ?(.+)")
_NOT_DETECTED = re.compile(r"n\.? ?d\.?|b\.?d\.?l\.?|bl[do]?q|not detected|trace|<=? ?(l?lo[dq]|m?dl|lor|rl)")
_DURATION = re.compile(r"\d+(:[0-5]\d){1,2}([.,]\d+)?")
_RANGE = re.compile(r"(-?(?:inf|\d+(?:\.\d+)?))\.\.(-?(?:inf|\d+(?:\.\d+)?))")
_CURRENCY = "$€£¥"
_SUPERSCRIPT_OR_SUBSCRIPT = re.compile("[²³¹\u2070-\u2089]")  # NFKC would turn 10³ into 103

RowLocator = Callable[[int], str]  # maps a row index to its location, for error messages


def clean_cell(cell: Any) -> str:
    """Return `cell` as text, with whitespace collapsed and invisible characters removed."""
    if cell is None:
        return ""
    if isinstance(cell, float):
        if math.isnan(cell):
            return ""
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e15 else str(cell)
    text = " ".join(str(cell).split())
    if text.isascii() and text.isprintable():
        return text
    return unicodedata.normalize("NFC", re.sub("[\0\u200b\ufeff]", "", text)).strip()


def is_null(cell: Any) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def casefold_cell(cell: Any) -> str:
    """Return `cell` cleaned, NFKC-normalized and case-folded, for comparing names and levels."""
    return unicodedata.normalize("NFKC", clean_cell(cell)).casefold()


def get_level_key(cell: Any) -> str:
    text = casefold_cell(cell)
    number = parse_number(clean_cell(cell), "point")
    return text.removesuffix(".") if number is None or len(text) > 15 else clean_cell(number)


def get_name_key(name: str) -> str:
    """Return a key that is equal for column names that differ in spacing, case or number format (900,5 and 900.50)."""
    text = casefold_cell(name)
    return repr(float(text.replace(",", "."))) if re.fullmatch(r"-?\d{1,9}([.,]\d+)?", text) else text.removesuffix(".")


def parse_number(cell: Any, decimal_separator: str) -> float | None:
    """Return the number in `cell`, or None if it is not one. `decimal_separator` is "point" or "comma"."""
    if isinstance(cell, Real | Decimal | np.bool_):
        return float(cell)
    text = _UNCERTAINTY.sub("", casefold_cell(cell).replace("\u2212", "-"))
    if text.lstrip("+-") in ("inf", "infinity", "∞"):
        return math.inf
    is_percent = text.endswith("%")
    text = text.removesuffix("%").strip(_CURRENCY + " ")
    if not _NUMBER_PATTERNS[decimal_separator].fullmatch(text) or _SUPERSCRIPT_OR_SUBSCRIPT.search(str(cell)):
        return None
    digits = (
        re.sub("[, '\u2019]", "", text)
        if decimal_separator == "point"
        else re.sub("[. '\u2019]", "", text).replace(",", ".")
    )
    return float(Decimal(digits) / 100) if is_percent else float(digits)


def parse_duration(cell: Any) -> float | None:
    """Return the seconds in m:ss, h:mm:ss or a spreadsheet's time cell, or None for any other cell."""
    if isinstance(cell, datetime.timedelta):
        return cell.total_seconds()
    if not _DURATION.fullmatch(text := clean_cell(cell)):
        return None
    return sum(float(part) * 60**power for power, part in enumerate(reversed(text.replace(",", ".").split(":"))))


def is_numeric_cell(cell: Any) -> bool:
    return bool(clean_cell(cell)) and any(parse_number(cell, separator) is not None for separator in _NUMBER_PATTERNS)


def is_censored(cell: Any) -> bool:
    """Return True if `cell` reports a value beyond a detection limit, such as <0.05 or n.d."""
    match = _INEQUALITY.fullmatch(casefold_cell(cell))
    return bool(_NOT_DETECTED.fullmatch(casefold_cell(cell)) or (match and is_numeric_cell(match[2])))


def strip_inequality(cell: str) -> str:
    """Remove a leading inequality sign: <0.05 becomes 0.05."""
    return cell.lstrip("<>≤≥= ")


def parse_plain_numbers(cells: Array, decimal_separator: str | None = None) -> Array | None:
    """Fast path: parse `cells` if all are plain numbers or common missing-value tokens, else return None."""
    if cells.dtype.kind in "fiub":
        return cells.astype(float)
    values = ["nan" if cell in _COMMON_MISSING_TOKENS else cell for cell in cells.tolist()]
    joined = "".join(map(str, values))
    # float() parses 1_2 as 12, but in a data file it is a code.
    if "_" in joined or (decimal_separator == "comma" and "." in joined):
        return None
    try:
        return np.array(
            [str(cell).replace(",", ".") for cell in values] if decimal_separator == "comma" else values, float
        )
    except (TypeError, ValueError):
        return None


def read_numbers(
    cells: Array, column: Column, locate_row: RowLocator, missing_tokens: Sequence[str], decimal_separator: str
) -> Array:
    """Parse `cells` as floats, with NaN for missing values. `missing_tokens` are added to `column.missing`."""
    missing_tokens = (*missing_tokens, *column.missing)
    if column.is_duration:
        seconds = map(parse_duration, cells.tolist())
        cells = np.array([cell if value is None else value for cell, value in zip(cells, seconds, strict=True)], object)
    values = parse_plain_numbers(cells, decimal_separator)
    if values is None:
        all_tokens = NUMERIC_MISSING_TOKENS | {casefold_cell(token) for token in missing_tokens}
        parsed: dict[Any, float] = {}
        for row, cell in enumerate(cells):
            if cell not in parsed:
                parsed[cell] = (
                    math.nan
                    if casefold_cell(cell) in all_tokens
                    else _require_number(cell, column, locate_row(row), decimal_separator)
                )
        values = np.array([parsed[cell] for cell in cells], dtype=float)
    values[is_marked_missing(values, missing_tokens)] = np.nan
    if cells.dtype == object:
        _validate_uniform_format(cells, values, column.name, locate_row)
    checks = {
        "is infinite or too large to square. Correct it, or empty the cell": np.abs(values) > 1e60,
        "has no logarithm. data.log needs values above zero": column.log & (values <= 0),
    }
    for message, is_invalid in checks.items():
        if is_invalid.any():
            row = int(is_invalid.argmax())
            raise UserError(f"{locate_row(row)}, column '{column.name}': {clean_cell(cells[row])} {message}.")
    return values + 0.0  # converts -0.0 to 0.0


def is_marked_missing(values: Array, missing_tokens: Sequence[str]) -> Array:
    parsed = (parse_number(token, "comma" if "," in token else "point") for token in missing_tokens)
    numbers = np.array([number for number in parsed if number is not None])
    is_missing = np.isin(values, [*numbers, *numbers.clip(-3e38, 3e38).astype(np.float32)])
    for low, high in parse_missing_ranges(missing_tokens):
        is_missing |= (low <= values) & (values <= high)
    return is_missing


def parse_missing_ranges(missing_tokens: Sequence[str]) -> list[tuple[float, float]]:
    """Return the bounds of the tokens that are ranges, such as 90..99."""
    return [(float(match[1]), float(match[2])) for match in map(_RANGE.fullmatch, missing_tokens) if match]


def read_levels(cells: Array, column: Column, missing_tokens: Sequence[str]) -> Array:
    """Return indices into `column.levels`, with NaN for a missing value and -1 for an unknown level."""
    missing_tokens = (*missing_tokens, *column.missing)
    exact = {level: index for index, level in enumerate(column.levels)}
    codes = {code: index for index, code in enumerate(column.codes)}
    if all(exact.get(code, index) == index for code, index in codes.items()):  # no code equals another level's label
        exact |= codes
    by_key: dict[str, int] = {}
    for level, index in exact.items():
        # The cell 1.0 matches the level 1, but is ambiguous if both 1 and 01 are levels.
        by_key[get_level_key(level)] = index if by_key.get(get_level_key(level), index) == index else -1
    parsed = {
        cell: exact.get(
            clean_cell(cell),
            math.nan if is_missing_level(cell, missing_tokens) else by_key.get(get_level_key(cell), -1),
        )
        for cell in set(cells.tolist())
    }
    return np.array([parsed.get(cell, math.nan) for cell in cells.tolist()], dtype=float)


def is_missing_level(cell: Any, missing_tokens: Sequence[str], verbatim: bool = False) -> bool:
    """Return True if a categorical `cell` is missing. With `verbatim`, default tokens such as NA are valid levels."""
    is_default_token = (
        not verbatim and casefold_cell(cell) in MISSING_TOKENS and clean_cell(cell) not in _NON_MISSING_WORDS
    )
    return (
        is_default_token
        or not clean_cell(cell)
        or any(get_level_key(cell) == get_level_key(token) for token in missing_tokens)
    )


def series_to_cells(series: Any) -> Array:
    """Convert a pandas Series to a numeric array, or else to an object array with None for missing values."""
    if series.dtype.kind in "fiub" and not series.hasnans:
        return series.to_numpy()
    if series.dtype.kind == "f" or (series.dtype.kind in "iu" and not (series.abs() > 2**53).any()):
        return series.to_numpy(dtype=float, na_value=np.nan)
    cells = np.where(series.isna().to_numpy(), None, series.astype(object).to_numpy())
    return np.array([str(cell) if isinstance(cell, list | dict | np.ndarray) else cell for cell in cells], dtype=object)


def _validate_uniform_format(cells: Array, values: Array, name: str, locate_row: RowLocator) -> None:
    """Raise if plain numbers are mixed with booleans, or with percentages, where 12 could mean 12% or 1200%."""
    cell_list = cells.tolist()
    if bool not in set(map(type, cell_list)) and "%" not in "".join(
        cell for cell in cell_list if isinstance(cell, str)
    ):
        return
    is_special = np.array([isinstance(cell, bool) or str(cell).rstrip().endswith("%") for cell in cell_list])
    is_plain = (
        ~is_special
        & ~np.isnan(values)
        & ~np.isin(values, (0, 1) if isinstance(cell_list[is_special.argmax()], bool) else 0)
    )
    if is_special.any() and is_plain.any():
        minority, majority = sorted((is_special, is_plain), key=np.count_nonzero)
        row = int(minority.argmax())
        raise UserError(
            f"{locate_row(row)}, column '{name}': '{clean_cell(cell_list[row])}' is not written like the other "
            f"values, such as '{clean_cell(cell_list[majority.argmax()])}'. Write them all in one way."
        )


def _require_number(cell: Any, column: Column, location: str, decimal_separator: str) -> float:
    if (number := parse_number(cell, decimal_separator)) is not None:
        return number
    prefix = f"{location}, column '{column.name}': '{clean_cell(cell)[:60]}'"
    if is_censored(cell):
        return _substitute_censored(clean_cell(cell), column.detection_limit, prefix, decimal_separator)
    if is_numeric_cell(cell):
        raise UserError(f"{prefix} is not written with a decimal {decimal_separator}. Correct it, or set data.decimal.")
    raise UserError(
        f"{prefix} is not a number. Correct it, or list it in data.missing if it marks a missing value. "
        "A column of codes belongs in data.categories, and one of labels in data.ignore."
    )


def _substitute_censored(text: str, rule: str | None, prefix: str, decimal_separator: str) -> float:
    limit = parse_number(strip_inequality(text), decimal_separator)
    if rule == "missing":
        return math.nan
    if rule and limit is not None and text[0] in ">≥":
        return limit
    if rule == "zero":
        return 0.0
    if rule and limit is not None:
        return limit / 2 if rule == "half" else limit
    if limit is None:
        raise UserError(
            f"{prefix} is not a number, and gives no detection limit. Write the limit, as in <0.05, list the word in "
            "data.missing, or set data.detection_limit to zero or missing."
        )
    raise UserError(
        f"{prefix} is not a number but a detection limit. Set data.detection_limit to what such a cell stands for: "
        "half (of the limit), limit, zero or missing. A column of bands belongs in data.categories."
    )
