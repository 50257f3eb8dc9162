"""Parsing time columns: every format gives the correct order, or an error."""

import numpy as np
import pandas as pd
import pytest

from heldout import UserError
from heldout.runtime.parsing.times import read_times

DAYS = pd.date_range("2023-11-20", periods=90)
MONTHS = pd.date_range("2014-01-01", periods=40, freq="MS")
HOURS = pd.date_range("2024-01-12 20:00", periods=60, freq="h")


def parse_time_cells(values, time_format=None):
    return read_times(np.array(list(values), object), "t", lambda row: f"row {row + 1}", "point", time_format)


@pytest.mark.parametrize(
    ("stamps", "form"),
    [
        *((DAYS, form) for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d")),
        *((DAYS, form) for form in ("%d-%b-%Y", "%B %d, %Y", "%A, %d %B %Y")),
        *((MONTHS, form) for form in ("%m.%Y", "%Y.%m", "%Y-%m", "%m/%Y", "%b %Y", "%d/%m/%Y", "%m/%d/%Y")),
        *((HOURS, form) for form in ("%Y-%m-%dT%H:%M:%SZ", "%m/%d/%Y %I:%M %p", "%d/%m/%Y %H.%M.%S")),
    ],
)
def test_four_digit_year_dates_parse_in_any_row_order(stamps, form):
    shuffled = stamps[np.random.default_rng(0).permutation(len(stamps))]
    np.testing.assert_array_equal(
        parse_time_cells(shuffled.strftime(form)).values, [stamp.timestamp() for stamp in shuffled]
    )


@pytest.mark.parametrize(("stamps", "form"), [(DAYS, "%d/%m/%y"), (DAYS, "%y-%m-%d"), (MONTHS, "%b-%y")])
def test_two_digit_years_parse_if_rows_are_sorted(stamps, form):
    np.testing.assert_array_equal(
        parse_time_cells(stamps.strftime(form)).values, [stamp.timestamp() for stamp in stamps]
    )


@pytest.mark.parametrize(
    ("stamps", "form"),
    [(DAYS, "%d %b"), (HOURS, "%H:%M"), (MONTHS, "%b"), (pd.date_range("1960", periods=200, freq="MS"), "%b-%y")],
)
def test_cyclic_times_are_rejected(stamps, form):
    with pytest.raises(UserError, match="order of the rows is unclear"):
        parse_time_cells(stamps.strftime(form))


def test_quarters_durations_and_decimal_years_are_parsed():
    quarters = [f"{year}-Q{quarter}" for year in (2020, 2021) for quarter in (1, 2, 3, 4)]
    assert (np.diff(parse_time_cells(quarters).values) // 86400).tolist() == [91, 91, 92, 92, 90, 91, 92]
    assert parse_time_cells(pd.to_timedelta([1, 30], "h")).values.tolist() == [3600, 108000]
    assert parse_time_cells(["2015.08", "2015.17", "2015.25"]).values.tolist() == [2015.08, 2015.17, 2015.25]


def test_new_rows_use_training_date_format():
    time_format = parse_time_cells(DAYS.strftime("%m/%d/%Y")).layout
    assert np.diff(parse_time_cells(["03/02/2024", "02/03/2024"], time_format).values) == -28 * 86400


def test_invalid_date_error_names_row_and_value():
    with pytest.raises(UserError, match="row 91, column 't': '31/02/2024' is not a time"):
        parse_time_cells([*DAYS.strftime("%d/%m/%Y"), "31/02/2024"])
