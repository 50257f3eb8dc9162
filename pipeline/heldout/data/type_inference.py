"""Inferring each column's type from its values and its name.

A column gets a type other than number or category, which excludes it from the inputs, only if two criteria agree: its
name or its position as the first column, and its values.
"""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np

from ..runtime.parsing.cells import (
    NUMERIC_MISSING_TOKENS,
    casefold_cell,
    clean_cell,
    get_level_key,
    is_censored,
    is_missing_level,
    is_numeric_cell,
    parse_duration,
    parse_number,
    parse_plain_numbers,
    read_levels,
)
from ..runtime.parsing.decimals import guess_separator
from ..runtime.records import Array, Column
from .name_hints import NameHint, get_name_hint
from .table import Table

MAX_LEVELS = 100
# The minimum distinct values of a repeating ID. With fewer, "tube ID" is a diameter and "sample" is soil or water.
MIN_ID_COUNTS = {NameHint.SUBJECT: 4, NameHint.SAMPLE: 6, NameHint.ID: 6}
MAX_RATIO_LEVELS = 8  # up to this many distinct values such as 1:20 are dilutions or ratios
MIN_CODE_COUNT = 10  # for a first column of codes such as P01, whose name gives no hint

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d{{4}}-(\d\d|q\d)|(\d\d?[ -])?{_MONTH}[ -](\d\d?,? )?\d{{2,4}})([ t].*)?"
    r"|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?"
)
_FULL_YEAR = re.compile(r"\b(18|19|20)\d\d(?!\d)")
_MULTI_SELECT = re.compile(r"[1-9]\d?(, ?[1-9]\d?)*")
_CODE = re.compile(r"[^\W\d]{1,8}[ _#-]?\d+")
# 12.5 mg, ~3, 4.1 (0.2), 3/4 and 10-12, but not 2-propanol or 12a.
_MEASUREMENT = re.compile(r"(~|ca\.? ?)?[-+]?(\d*[.,]\d+|\d+(?=$|[ *(]|[/\u2013-]\d|[^\W\d]{2}|[gmlskv°]$)).*")


class ColumnKind(StrEnum):
    NUMBER = "number"
    CATEGORY = "category"
    COUNTER = "row counter"
    ID = "ID"
    NAME = "name"
    DATE = "date"
    NOTE = "side note"
    CONSTANT = "constant"
    EMPTY = "empty"


@dataclass(frozen=True)
class Profile:
    kind: ColumnKind
    is_numeric: bool  # whether most of its cells are numbers
    warning: str | None = None  # the reason to ask the user before using it as an input
    is_duration: bool = False
    is_multi_select: bool = False  # whether cells such as 1,3 may be lists and not numbers


@dataclass(frozen=True)
class HeaderInfo:
    hint: NameHint | None
    is_first: bool
    is_blank: bool  # in a header that names other columns
    is_headerless: bool
    is_categorical: bool  # declared in the file's metadata
    is_person_name: bool  # a bare "name", unlike "solvent name"

    @property
    def suggests_labels(self) -> bool:
        """True if the name suggests row labels, or if this is the first column and its name gives no hint."""
        return self.hint in (*MIN_ID_COUNTS, NameHint.COUNTER, NameHint.NAME) or (self.is_first and self.hint is None)


def infer_column_profile(table: Table, name: str, missing_tokens: Sequence[str]) -> Profile:
    if name in table.note_columns:
        return Profile(ColumnKind.NOTE, False)
    cells, is_headerless = table[name], len(table.unnamed_columns) == len(table.names)
    is_blank = name in table.unnamed_columns and not is_headerless
    is_first, is_categorical = name == table.names[0], table.is_categorical(name, missing_tokens)
    header = HeaderInfo(
        get_name_hint(name), is_first, is_blank, is_headerless, is_categorical, casefold_cell(name) == "name"
    )
    separator = guess_separator(cells[:200].tolist())
    if separator == "comma" and not header.is_categorical and _is_multi_select_column(cells, missing_tokens):
        return Profile(ColumnKind.NUMBER, True, is_multi_select=True)
    if not header.is_categorical and (numbers := parse_plain_numbers(cells, separator)) is not None:
        return _profile_numeric_column(numbers, header)

    all_tokens = NUMERIC_MISSING_TOKENS | {casefold_cell(token) for token in missing_tokens}
    value_counts = Counter(
        {cell: count for cell, count in Counter(cells.tolist()).items() if casefold_cell(cell) not in all_tokens}
    )
    if header.is_categorical or not value_counts:
        return _profile_text_column(cells, value_counts, header, missing_tokens)
    if _is_duration_column(cells, value_counts, header):
        return Profile(ColumnKind.NUMBER, True, is_duration=True)
    values = {cell: number for cell in value_counts if (number := parse_number(cell, separator)) is not None}
    if len(values) == len(value_counts):
        return _profile_numeric_column(np.array([values.get(cell, np.nan) for cell in cells.tolist()]), header)
    numeric_cells = [cell for cell in value_counts if cell in values or is_numeric_cell(cell)]
    limit_cells = [cell for cell in value_counts if cell not in values and is_censored(cell)] if numeric_cells else []
    # Many distinct numbers and few distinct words indicate measurements, even if most cells are "absent".
    is_mostly_numeric = 2 * sum(value_counts[cell] for cell in numeric_cells + limit_cells) > value_counts.total()
    has_few_words = len(numeric_cells) > max(4, 0.7 * len(value_counts)) or len(numeric_cells) + len(
        limit_cells
    ) == len(value_counts)
    if (is_mostly_numeric or has_few_words) and header.hint not in (*MIN_ID_COUNTS, NameHint.COUNTER, NameHint.NAME):
        return Profile(ColumnKind.NUMBER, True)
    return _profile_text_column(cells, value_counts, header, missing_tokens)


def find_levels(cells: Array, missing_tokens: Sequence[str], verbatim: bool) -> tuple[str, ...]:
    """Return the distinct values of `cells`. Unless `verbatim`, merge spelling variants into the most frequent one."""
    spellings = defaultdict(list)
    for cell, _ in Counter(map(clean_cell, cells.tolist())).most_common():
        if not is_missing_level(cell, missing_tokens, verbatim):
            spellings[get_level_key(cell)].append(cell)
    levels = []
    for key in sorted(spellings):
        levels += (
            spellings[key][:1] if not verbatim and _are_spelling_variants(spellings[key]) else sorted(spellings[key])
        )
    return tuple(levels)


def encode_levels(cells: Array, missing_tokens: Sequence[str] = (), verbatim: bool = False) -> Array:
    """Return each cell's level index, with NaN for a missing value."""
    return read_levels(cells, Column("", find_levels(cells, missing_tokens, verbatim)), missing_tokens)


def _are_spelling_variants(spellings: list[str]) -> bool:
    """Return True for Male and male, or 1 and 1.0, but not for the genotypes Aa and aa, or the codes 1.1 and 1.10."""
    if is_numeric_cell(spellings[0]):
        return all(re.fullmatch(r"-?(0|[1-9]\d*)([.,]0+)?", spelling) for spelling in spellings)
    is_symbol = len(spellings[0]) == 2 and casefold_cell(spellings[0]) not in ("no", "ok", "ja", "si")
    return not is_symbol and not any(re.fullmatch(r"(?i:(\w)\1)+", spelling) for spelling in spellings)


def _profile_text_column(
    cells: Array, value_counts: Counter[Any], header: HeaderInfo, missing_tokens: Sequence[str]
) -> Profile:
    total, level_count = value_counts.total(), len(find_levels(cells, missing_tokens, False))
    singleton_count = sum(count == 1 for count in value_counts.values())
    if _is_date_column(value_counts, header, 2 * level_count > total):
        return Profile(ColumnKind.DATE, False)
    if level_count < 2:
        if level_count and 1 < total < len(cells) - 1:  # a checkbox: x or blank
            return Profile(ColumnKind.CATEGORY, False)
        return Profile(ColumnKind.CONSTANT if total else ColumnKind.EMPTY, False)
    # A few plain words under "subject" or "sample" are school subjects or kinds of sample.
    are_codes = level_count >= min(MIN_CODE_COUNT, total) or all(
        re.search(r"\d|^\w{1,3}$", clean_cell(cell)) for cell in value_counts
    )
    if header.hint in MIN_ID_COUNTS and level_count >= min(MIN_ID_COUNTS[header.hint], total) and are_codes:
        return Profile(ColumnKind.ID, False)
    if level_count == total <= len(cells) / 5:
        return Profile(ColumnKind.NOTE, False)
    if level_count > 10 and _is_measurement_column(value_counts, header):
        return Profile(ColumnKind.NUMBER, True)  # parsing then reports the invalid cell
    if header.suggests_labels and 2 * level_count > max(total, 6):
        return Profile(ColumnKind.NAME, False)
    if header.is_person_name and level_count >= MIN_CODE_COUNT:
        return Profile(ColumnKind.ID, False)
    if (
        header.suggests_labels
        and level_count >= MIN_CODE_COUNT
        and all(_CODE.fullmatch(clean_cell(cell)) for cell in value_counts)
    ):
        return Profile(ColumnKind.CATEGORY if header.hint == NameHint.COUNTER else ColumnKind.ID, False)
    if 2 * singleton_count > max(total, 6):
        return Profile(ColumnKind.NAME, False)  # a singleton level is unseen when its row is held out
    warning = f"has {level_count:,} different values, so it may hold names or IDs" if level_count > MAX_LEVELS else None
    return Profile(ColumnKind.CATEGORY, False, warning)


def _is_duration_column(cells: Array, value_counts: Counter[Any], header: HeaderInfo) -> bool:
    """Return True for cells such as 27:18, unless they are increasing times of day or a few distinct ratios."""
    if header.hint == NameHint.DATE or any(parse_duration(cell) is None for cell in value_counts):
        return False
    steps = np.diff([parse_duration(cell) for cell in cells.tolist() if cell in value_counts])
    is_time_of_day = all(re.match(r"([01]?\d|2[0-3]):", clean_cell(cell)) for cell in value_counts)
    return len(value_counts) > MAX_RATIO_LEVELS and not (is_time_of_day and np.mean(steps >= 0) > 0.7)


def _is_multi_select_column(cells: Array, missing_tokens: Sequence[str]) -> bool:
    """Return True if every cell is an option's number or an ascending list of them, and options also occur alone."""
    if not all(_MULTI_SELECT.fullmatch(clean_cell(cell)) or is_missing_level(cell, missing_tokens) for cell in cells):
        return False
    lists = [[*map(int, cell.split(","))] for cell in {*map(clean_cell, cells)} if _MULTI_SELECT.fullmatch(cell)]
    later_options = {option for options in lists for option in options[1:]}
    single_options = {options[0] for options in lists if len(options) == 1}
    is_ascending = all(options == sorted(set(options)) for options in lists)
    return is_ascending and len(later_options) > 1 and 2 * len(later_options & single_options) > len(later_options)


def _is_measurement_column(value_counts: Counter[Any], header: HeaderInfo) -> bool:
    if header.is_categorical or (header.suggests_labels and header.hint is not None):
        return False
    measurements = [text for text in map(casefold_cell, value_counts) if _MEASUREMENT.fullmatch(text)]
    if header.suggests_labels:  # in the first column, 2021-14 is a sample ID
        measurements = [text for text in measurements if re.match(r"\D*\d+[.,]\d", text)]
    # A unit is short or is the same throughout. The words after a house number are neither.
    suffix_counts = Counter(" ".join(re.findall(r"[^\W\d]{4,}", text)) for text in measurements)
    is_prose = len(suffix_counts) > 2 or any(" " in phrase for phrase in suffix_counts)
    return 2 * (suffix_counts[""] if is_prose else len(measurements)) > len(value_counts)


def _is_date_column(value_counts: Counter[Any], header: HeaderInfo, is_mostly_distinct: bool) -> bool:
    dates = [cell for cell in value_counts if not isinstance(cell, str) and _is_temporal(cell)]
    if header.hint in (NameHint.DATE, NameHint.CALENDAR, NameHint.TIME) or is_mostly_distinct:
        dates += [
            cell
            for cell in value_counts
            if _DATE.fullmatch(casefold_cell(cell)) and not casefold_cell(cell).startswith("1:")
        ]
    else:  # 10-10-10 may be a fertiliser
        dates += [
            cell
            for cell in value_counts
            if _DATE.fullmatch(casefold_cell(cell)) and _FULL_YEAR.search(casefold_cell(cell))
        ]
    date_count = sum(value_counts[cell] for cell in set(dates))
    return date_count == value_counts.total() > 0 or (len(set(dates)) > 2 and 2 * date_count > value_counts.total())


def _is_temporal(cell: object) -> bool:
    return isinstance(cell, datetime.date | datetime.time | datetime.timedelta)


def _profile_numeric_column(numbers: Array, header: HeaderInfo) -> Profile:
    values = numbers[~np.isnan(numbers)]
    distinct_count = len(np.unique(values))
    if 1 < len(values) < len(numbers) - 1 and (values == 1).all():
        return Profile(ColumnKind.CATEGORY, False)  # a checkbox: 1 or blank
    if distinct_count < 2:
        return Profile(ColumnKind.CONSTANT if distinct_count else ColumnKind.EMPTY, True)
    if _are_numeric_dates(values, header):
        return Profile(ColumnKind.DATE, True)
    if (values != np.round(values)).any() or np.isinf(values).any() or values.min() < 0:
        return Profile(ColumnKind.NUMBER, True)
    return _profile_integer_column(values, distinct_count, header)


def _are_numeric_dates(values: Array, header: HeaderInfo) -> bool:
    with np.errstate(invalid="ignore"):
        year, month, day = values // 10_000, values // 100 % 100, values % 100
    is_yyyymmdd = ((year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all()
    if header.hint != NameHint.DATE:
        return is_yyyymmdd and (
            header.hint in (NameHint.CALENDAR, NameHint.TIME) or (header.is_first and header.hint is None)
        )
    # Excel and MATLAB serial days, and Unix seconds and milliseconds.
    epoch_ranges = ((20_000, 70_000), (690_000, 770_000), (1e8, 5e9), (1e11, 5e12))
    return is_yyyymmdd or any(low < values.min() and values.max() < high for low, high in epoch_ranges)


def _profile_integer_column(values: Array, distinct_count: int, header: HeaderInfo) -> Profile:
    # Sorting or deleting rows does not make a counter a measurement.
    is_unique = distinct_count == len(values) > 5
    is_one_to_n = is_unique and values.min() <= 1 and values.max() <= 1.1 * len(values)
    is_consecutive = is_unique and np.mean(np.abs(np.diff(values)) == 1) > 0.7
    has_label_name = header.suggests_labels and (header.hint is not None or header.is_blank)
    if (is_one_to_n and header.suggests_labels) or (is_consecutive and has_label_name):
        return Profile(ColumnKind.COUNTER, True)
    if header.hint in MIN_ID_COUNTS and distinct_count >= MIN_ID_COUNTS[header.hint]:
        return Profile(ColumnKind.ID, True)
    if distinct_count > 0.9 * len(values) and header.suggests_labels and _are_serial_numbers(values, header):
        return Profile(ColumnKind.ID, True)
    if is_one_to_n and header.hint is None and (np.diff(values) > 0).all():
        return Profile(ColumnKind.NUMBER, True, "counts 1, 2, 3 and so on, so it may only number the rows")
    return Profile(ColumnKind.NUMBER, True)


def _are_serial_numbers(values: Array, header: HeaderInfo) -> bool:
    """Return True if `values` mostly increase or stay near the row count, as prices and weights do not."""
    is_increasing = bool(np.mean(np.diff(values) >= 0) > 0.7)
    if header.is_headerless:
        return is_increasing and values.min() >= 10_000
    return header.is_blank or (header.hint is not None and (is_increasing or values.max() <= 5 * len(values)))
