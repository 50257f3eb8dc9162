"""Parsing a time column. One date layout must match every cell; no layout is inferred per cell."""

import datetime
import re
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..records import Array, Column
from .cells import RowLocator, casefold_cell, clean_cell, is_numeric_cell, read_numbers

# The order of a date's year, month and day; the last is for a time of day alone.
DATE_LAYOUTS = ("dmy", "mdy", "ymd", "ym", "my", "dm", "md", "m", "")
ISO_LAYOUT = "iso"

_DIRECTIVES = {"d": ["%d"], "m": ["%m", "%b", "%B"], "y": ["%Y", "%y"]}
_WEEKDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
_TIME_OF_DAY = re.compile(r"(?:^|[ t])(\d+:\d\d[:.\d]* ?(?:[ap]m)?|(?<= )\d\d?\.\d\d\.\d\d)$")
_YEAR, _MONTH = r"(18|19|20)\d\d", "(0?[1-9]|1[0-2])"
_NUMERIC_DATE = re.compile(rf"{_MONTH}\.{_YEAR}|{_YEAR}\.{_MONTH}|{_YEAR}(0[1-9]|1[0-2])[0-3]\d")
_YEAR_MONTH = re.compile(rf"{_YEAR}(0[1-9]|1[0-2])")


class ParsedTimes(NamedTuple):
    values: Array  # numbers unchanged, dates as seconds since 1970
    layout: str | None  # None for numbers


def read_times(
    cells: Array, name: str, locate_row: RowLocator, decimal_separator: str, layout: str | None = None
) -> ParsedTimes:
    """Parse `cells` as numbers or dates. `layout` is the training file's, as a few new rows may be ambiguous."""
    texts = [_format_cell(cell) for cell in cells.tolist()]
    # YYYYMM values whose suffixes are all 01 to 04 may be quarters instead of months.
    if all(map(_YEAR_MONTH.fullmatch, texts)) and (layout == "ym" or max(text[4:] for text in texts) > "04"):
        texts = [f"{text[:4]}-{text[4:]}" for text in texts]
    is_numeric = all(is_numeric_cell(text) or not text for text in texts[:50])
    if is_numeric and not all(map(_NUMERIC_DATE.fullmatch, texts)):
        times = ParsedTimes(
            read_numbers(np.array(texts, object), Column(name), locate_row, (), decimal_separator), None
        )
    elif re.match(r"\d{4}-\d\d-\d\d($|[T ][\d:.+-]+Z?$)", texts[0]):
        times = ParsedTimes(_parse_timestamps(texts, "ISO8601"), ISO_LAYOUT)
    else:
        times = _infer_layout(texts, name, layout)
    if np.isnan(times.values).any():
        row = int(np.isnan(times.values).argmax())
        raise UserError(
            f"{locate_row(row)}, column '{name}': '{texts[row]}' is not a time written like the others. Write numbers "
            "or dates such as 2024-03-15, or set data.time=row if the file is in time order."
        )
    return times


def is_monotonic(values: Array) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _format_cell(cell: Any) -> str:
    if isinstance(cell, datetime.timedelta):
        return clean_cell(cell.total_seconds())
    return cell.isoformat() if isinstance(cell, datetime.date) else clean_cell(cell)


def _parse_timestamps(texts: list[str], date_format: str) -> Array:
    """Return seconds since 1970, with NaN where a text does not match `date_format`."""
    import pandas as pd  # lazy import: pandas is slow to load, and most tables have no dates

    timestamps = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return (timestamps - pd.Timestamp(0, tz="UTC").as_unit("s")).total_seconds().to_numpy()


def _infer_layout(texts: list[str], name: str, known_layout: str | None) -> ParsedTimes:
    """Parse `texts` with each layout and return the best match. Per cell, pandas parses 01/02 and 13/02 differently."""
    dates, times_of_day = zip(*map(_split_date_time, texts), strict=True)
    seconds = _parse_timestamps([f"1970-01-01 {time_of_day}" for time_of_day in times_of_day], "mixed")
    has_dots = re.match(r"\d+\.\d+\.", texts[0])  # dot-separated dates are never month-first
    layouts = [layout for layout in DATE_LAYOUTS if len(layout) == len(dates[0].split())]
    candidates = [
        ParsedTimes(_parse_dates(dates, layout) + seconds, layout)
        for layout in layouts
        if not (has_dots and layout[:2] == "md")
    ]
    matches = [times for times in candidates if not np.isnan(times.values).any()]
    if not matches:
        unparsed = ParsedTimes(np.full(len(texts), np.nan), None)
        return min(candidates, key=lambda times: np.isnan(times.values).sum(), default=unparsed)
    matches = [times for times in matches if times.layout == known_layout] or matches
    has_full_year = bool(re.search(r"\d{4}", dates[0]))
    orders = {np.unique(times.values, return_inverse=True)[1].tobytes() for times in matches}
    if not has_full_year:
        # Without a four-digit year the layout is ambiguous, so require the parsed times to be monotonic.
        matches = [times for times in matches if is_monotonic(times.values)]
    if not matches or (has_full_year and len(orders) > 1):
        problem = "could be day/month or month/day, and no other date tells" if has_full_year else "lacks a full year"
        raise UserError(
            f"Column '{name}': '{texts[0]}' {problem}, so the order of the rows is unclear. "
            "Write the dates as year-month-day, or set data.time=row if the file is in time order."
        )
    return min(matches, key=lambda times: _compute_step_ratio(times.values))


def _split_date_time(text: str) -> tuple[str, str]:
    """Return the date with space-separated fields, and the time of day with colon-separated fields."""
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3", _WEEKDAY.sub("", casefold_cell(text)).strip(" ,."))
    date, time_of_day, *_ = [*_TIME_OF_DAY.split(text), "" if text else "none"]
    date = re.sub(r"q([1-4])", lambda quarter: f" {3 * int(quarter[1]) - 2} ", date).replace("sept ", "sep ")
    return " ".join(re.findall(r"\d+|[^\W\d]+", date)), time_of_day if ":" in time_of_day else time_of_day.replace(
        ".", ":"
    )


def _parse_dates(dates: tuple[str, ...], layout: str) -> Array:
    """Return `dates` as seconds since 1970. The year defaults to 2000, a leap year, so that 29 February is valid."""
    distinct, inverse = np.unique(dates, return_inverse=True)
    year, year_directive = ("", "") if "y" in layout else (" 2000", " %Y")
    texts, seconds = [" ".join(date.split()) + year for date in distinct], np.full(len(distinct), np.nan)
    for directives in product(*map(_DIRECTIVES.__getitem__, layout)):
        seconds = np.fmax(seconds, _parse_timestamps(texts, " ".join(directives) + year_directive))
    return seconds[inverse]


def _compute_step_ratio(values: Array) -> float:
    steps = np.diff(np.unique(values))
    return round(steps.max() / steps.min()) if len(steps) else 1
