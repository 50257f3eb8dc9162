"""Detecting lines among the data that are not samples: totals, statistics, footnotes and a second header.

A summary line is skipped if its values match a statistic and its label, its layout or a preceding summary confirms it.
With only one of those, it is an error or data.
"""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...core.settings import DataConfig
from ...runtime.errors import UserError, format_list, format_override
from ...runtime.parsing.cells import (
    NUMERIC_MISSING_TOKENS,
    casefold_cell,
    clean_cell,
    is_numeric_cell,
    parse_number,
    parse_plain_numbers,
)
from ...runtime.parsing.decimals import guess_separator
from ...runtime.records import Array
from .lines import Line, RowShape

MAX_FOOTER_LINES, MAX_COLUMNS = 12, 12
LABEL_COLUMN_COUNT = 3  # the leading columns to search for a summary's label

Statistic = Callable[[Array], Any]


class TextCell(NamedTuple):
    column_index: int
    text: str


def _compute_sd(values: Array) -> float:
    return values.std(ddof=1)


_LABELS: dict[str, list[Statistic]] = {
    r"(sub|grand)?tota(l|ls|le|al)|sum|summe|somme|suma|gesamt|zwischensumme|合計|合计|итого": [np.sum],
    r"mean|average|avg|mittelwert|durchschnitt|moyenne|promedio|m[eé]dia|平均": [np.mean],
    r"median": [np.median],
    r"st(d|andard)?\.? ?(dev(iation)?|abw(eichung)?)": [_compute_sd, np.std],
}
# These can also be sample names, so the label alone raises no error.
_SHORT_LABELS: dict[str, list[Statistic]] = {
    r"sd|std|s\.d": [_compute_sd, np.std],
    r"sem?": [lambda values: _compute_sd(values) / np.sqrt(len(values))],
    r"rsd|cv": [
        lambda values: _compute_sd(values) / values.mean(),
        lambda values: 100 * _compute_sd(values) / values.mean(),
    ],
    r"var(iance)?": [np.var, lambda values: _compute_sd(values) ** 2],
    r"min(imum)?": [np.min],
    r"max(imum)?": [np.max],
    r"range": [np.ptp],
    r"n|count": [len],
}
_ANY_LABEL = re.compile(rf"\b({'|'.join(_LABELS)})\b")
_UNLABELLED_STATISTICS: list[Statistic] = [np.sum, np.mean, _compute_sd, np.std]


def find_summary_lines(source: str, body: list[Line], shape: RowShape, options: DataConfig) -> set[int]:
    """Return the line numbers of the summary lines and footnotes in `body`."""
    values = _parse_numbers(body, shape.numeric_indices[:MAX_COLUMNS], options.decimal)
    text_cells = [_get_leading_text_cells(line) for line in body]
    text_counts = Counter(cell for row in text_cells for cell in row)
    labels = {cell for cell in text_counts if _ANY_LABEL.search(cell.text)}
    is_data, start, warnings, has_overall_summary = np.ones(len(body), bool), 0, {}, False
    # In prediction input, a row that equals the mean of the rows above is a sample, such as a design's centre point.
    unlabelled = [
        statistic for statistic in _UNLABELLED_STATISTICS if not (options.keeps_all_rows and statistic is np.mean)
    ]
    for row, line in enumerate(body):
        is_footer = row >= len(body) - MAX_FOOTER_LINES
        if row == 0 or not (is_footer or labels.intersection(text_cells[row])):
            continue
        if is_footer and _is_footnote(line, shape):
            is_data[row] = False
            continue
        blocks = [values[first:row][is_data[first:row]] for first in {0, start}]
        label = next((cell for cell in text_cells[row] if _get_label_statistics(cell.text)), None)
        if label:
            # A label that other rows also use is a category, unless the values match strictly.
            is_strict = text_counts[label] > 1 or not is_footer or options.keeps_all_rows
            is_data[row] = not any(
                _matches_statistic(values[row], block, _get_label_statistics(label.text), is_strict) for block in blocks
            )
            if is_data[row] and not is_strict and (label in labels or not is_data[row - 1]):
                warnings[row] = (
                    f"is labelled '{label.text}' like a summary, but its values do not match the rows above it"
                )
        elif all(text_counts[cell] == 1 for cell in text_cells[row]) and _matches_statistic(
            values[row], blocks[0], unlabelled, True
        ):
            is_data[row] = is_data[row - 1] and not _differs_from_data_rows(line, body[:row], shape)
            if is_data[row]:
                warnings[row] = "has no label, but its values are the sums, means or SDs of the rows above it"
        if not is_data[row]:
            has_overall_summary |= start == 0 and is_footer and label is not None and text_counts[label] == 1
            start = row + 1
        elif has_overall_summary:
            warnings.setdefault(row, "stands under a summary of all the rows above it")
    for row, warning in () if options.keeps_all_rows else warnings.items():
        if all(later in warnings or not is_data[later] for later in range(row, len(body))):
            raise _build_ambiguous_line_error(source, [body[later] for later in warnings if later >= row], warning)
    return {body[row].number for row in np.flatnonzero(~is_data)}


def validate_single_header(source: str, body: list[Line], shape: RowShape) -> None:
    """Raise if the first line of `body` has numbers unlike the other rows, such as wavelengths or column numbers."""
    values = _parse_numbers(body[:200], shape.numeric_indices[:50])
    is_known = np.isfinite(values[:1]).all(axis=0) & (np.isfinite(values[1:]).sum(axis=0) >= 8)
    if is_known.sum() < 2:
        return
    first, others = values[0, is_known], values[1:, is_known]
    low, high = np.nanmin(others, axis=0), np.nanmax(others, axis=0)
    excess = np.maximum(low - first, first - high) / np.where(high > low, high - low, np.inf)
    steps = np.diff(values[:, is_known], axis=1)
    is_evenly_spaced = (steps == steps[:, :1]).all(axis=1) & (steps[:, 0] != 0)
    is_sequence = (
        len(first) >= 4 and is_evenly_spaced[0] and not is_evenly_spaced[1:].any() and len(np.unique(others)) > 10
    )
    is_monotonic = len(first) >= 3 and ((steps[0] > 0).all() or (steps[0] < 0).all())
    if is_sequence or np.mean(excess > (3 if is_monotonic else 30)) > 0.6:
        raise _build_ambiguous_line_error(
            source, body[:1], "is so unlike the rows below it that it may be a second header"
        )


def _build_ambiguous_line_error(source: str, lines: list[Line], warning: str) -> UserError:
    others = f" (and line {format_list(line.number for line in lines[1:])})" if lines[1:] else ""
    return UserError(
        f"{source}, line {lines[0].number}, {warning}. If it is not a sample, delete it{others} or set "
        f"{format_override('data.skip_lines', [line.number for line in lines])}. If it is one, set data.all_rows=true."
    )


def _parse_numbers(lines: list[Line], indices: Sequence[int], decimal_separator: str | None = None) -> Array:
    """Return the cells at `indices` as `[lines, indices]`, with NaN for non-numeric cells."""
    separator = decimal_separator or guess_separator(line.get_cell(index) for line in lines[-50:] for index in indices)
    values = np.empty((len(lines), len(indices)))
    for column, index in enumerate(indices):
        cells = np.array([line.get_cell(index) for line in lines], object)
        parsed = parse_plain_numbers(cells, separator)
        if parsed is None:
            numbers = {cell: parse_number(cell, separator) for cell in set(cells)}
            parsed = np.array([numbers[cell] for cell in cells], float)
        values[:, column] = parsed
    return values


def _get_leading_text_cells(line: Line) -> list[TextCell]:
    cells = enumerate(line.cells[:LABEL_COLUMN_COUNT])
    return [
        text_cell for index, cell in cells if isinstance(cell, str) and (text_cell := _parse_text_cell(index, cell))
    ]


@lru_cache(maxsize=10_000)
def _parse_text_cell(index: int, cell: str) -> TextCell | None:
    return (
        TextCell(index, text)
        if any(map(str.isalpha, cell)) and (text := casefold_cell(cell)) not in NUMERIC_MISSING_TOKENS
        else None
    )


def _get_label_statistics(label: str) -> list[Statistic]:
    matches = [statistics for pattern, statistics in _LABELS.items() if re.search(rf"\b({pattern})\b", label)]
    matches += [
        statistics for pattern, statistics in _SHORT_LABELS.items() if re.fullmatch(pattern, label.strip(" ().:%"))
    ]
    return [statistic for statistics in matches for statistic in statistics]


def _is_footnote(line: Line, shape: RowShape) -> bool:
    text, *others = line.non_empty
    if len(line.cells) < shape.width and text.startswith("# "):
        return True
    is_text_only = not others and shape.width > 1 and not is_numeric_cell(text)
    return is_text_only and (len(line.cells) == 1 or len(text.split()) > 2)


def _differs_from_data_rows(line: Line, above: list[Line], shape: RowShape) -> bool:
    """Return True if `line` has text in a numeric column, or is blank in a column that all rows `above` fill."""
    blank_indices = (index for index in range(len(above[0].cells)) if not clean_cell(line.get_cell(index)))
    lacks_label = any(all(clean_cell(row.get_cell(index)) for row in above[-200:]) for index in blank_indices)
    return lacks_label or bool(shape.scan_numeric_columns(line)[0])


def _matches_statistic(values: Array, block: Array, statistics: list[Statistic], is_strict: bool) -> bool:
    """Return True if `values` equal one of `statistics` applied to each column of `block`."""
    displayed = {index: value for index, value in enumerate(values.tolist()) if np.isfinite(value)}
    columns = [column[np.isfinite(column)] for column in block[:, list(displayed)].T]
    if min(map(len, columns), default=0) < 2:
        return False
    # A row of data can match by chance, but not to several digits.
    digit_count = sum(len(Decimal(repr(value)).normalize().as_tuple().digits) for value in displayed.values())
    if is_strict and digit_count < 6:
        return False
    with np.errstate(all="ignore"):
        matches = {
            statistic: list(map(_is_rounded_from, displayed.values(), map(statistic, columns)))
            for statistic in statistics
        }
    # A row of totals often gives a mean where a sum makes no sense, and no sample equals a sum by chance.
    return any(map(all, matches.values())) or (not is_strict and 2 * sum(matches.get(np.sum, ())) >= len(displayed))


def _is_rounded_from(displayed: float, exact: float) -> bool:
    decimals = max(0, -int(Decimal(repr(displayed)).normalize().as_tuple().exponent))
    return abs(displayed - exact) <= 0.501 * 10.0**-decimals + 1e-9 * abs(exact)
