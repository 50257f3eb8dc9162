"""Random tables in random CSV dialects either round-trip exactly or raise `UserError`."""

import csv
import io

import numpy as np
import pandas as pd

from heldout import UserError
from support import decode_dataset, write_and_load

NAMES = [
    "mass",
    "temp °C",
    "dose, mg",
    "Größe",
    "pH",
    "x.1",
    "900",
    "Total",
    "mean",
    "tube ID mm",
    "yes",
    "year",
    "d'or",
]
LEVELS = ["total", "Average", "sum", "None", "none left", "a;b", "x, y", 'say "hi"', "10-10-10", "Zürich", "#3", "SD"]
NOTES = ["1,2", "3.500", "see total", "redo; spilt", "<0.05", "-999", "12/03", '2" pipe', "0,25", "mean of 2"]
TITLES = ["Harvest 2024", "Run 3, plot B", "exported; 1,5 h", "# made by the logger", "Total nitrogen"]


def make_numeric_column(rng, row_count, name):
    """Return random values and the number of decimals to format them with."""
    decimals, kind = int(rng.integers(0, 5)), rng.integers(4)
    if kind == 0:
        return rng.integers(1001, 9000, row_count) / 1000, 3  # ambiguous: decimal or thousands separator
    if kind == 1 and name != "y":
        return np.arange(row_count) + float(rng.integers(5, 2000)), 0
    return (rng.normal(rng.choice([0, 5]), 1, row_count) * 10.0 ** rng.integers(1, 5)).round(decimals), decimals


def make_random_frame(rng):
    row_count, columns, decimals = int(rng.integers(14, 50)), {}, {}
    for name in [*rng.choice(NAMES, rng.integers(1, 5), replace=False), "y"]:
        if name != "y" and rng.random() < 0.3:
            levels = rng.choice(LEVELS, rng.integers(2, 4), replace=False)
            values = np.resize(levels, row_count)
            columns[str(name)] = (np.sort(values) if rng.random() < 0.5 else rng.permutation(values)).tolist()
        else:
            columns[str(name)], decimals[name] = make_numeric_column(rng, row_count, name)
            if name != "y" and rng.random() < 0.2:
                columns[name][rng.integers(1, row_count, 2)] = np.nan
    return pd.DataFrame(columns), decimals


def write_random_dialect(rng, frame, decimals):
    separator = rng.choice([*",;\t|"])
    has_decimal_comma = rng.random() < 0.5
    missing_token = rng.choice(["", "NA", "?", "#N/A"])
    # Unless the delimiter is a semicolon, 1.250 among integers is read as a decimal, so do not generate it.
    has_thousands_separator = rng.random() < 0.3 and (not has_decimal_comma or separator == ";")

    def format_cell(value, name):
        if isinstance(value, str):
            return value
        text = (
            missing_token if np.isnan(value) else f"{value:{',' if has_thousands_separator else ''}.{decimals[name]}f}"
        )
        return text.translate(str.maketrans(",.", ".,")) if has_decimal_comma else text

    lines = [list(frame), *([format_cell(row[name], name) for name in frame] for _, row in frame.iterrows())]
    summaries = [("Total", np.nansum), ("Mean", np.nanmean)][: rng.integers(3)] if rng.random() < 0.4 else []
    lines += [
        [format_cell(aggregate(frame[name]), name) if name in decimals else "" for name in frame]
        for _, aggregate in summaries
    ]
    if summaries or rng.random() < 0.3:
        labels = ["sample", *(f"S{row}" for row in range(len(frame))), *(label for label, _ in summaries)]
        lines = [[label, *line] for label, line in zip(labels, lines, strict=True)]
    overrides = {}
    if rng.random() < 0.5:
        remarks = [
            "remark",
            *np.where(rng.random(len(lines) - 1) < rng.random(), rng.choice(NOTES, len(lines) - 1), ""),
        ]
        lines = [[*line, remark] for line, remark in zip(lines, remarks, strict=True)]
        overrides = {"data__ignore": "remark"}
    if rng.random() < 0.15:
        lines, overrides = [*zip(*lines, strict=True)], overrides | {"data__samples": "columns"}
    text, line_ending = io.StringIO(), rng.choice(["\n", "\r\n", "\r"])
    writer = csv.writer(text, delimiter=str(separator), lineterminator=str(line_ending), quoting=int(rng.integers(2)))
    writer.writerows([[title] for title in rng.choice(TITLES, rng.integers(3))] + lines)
    writer.writerows([["Source: the field notes"]][: rng.integers(2)])
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])), overrides


def check_round_trip(seed, directory):
    """Assert that the table for `seed` round-trips and return None, or return the `UserError` message."""
    rng = np.random.default_rng(seed)
    frame, decimals = make_random_frame(rng)
    content, overrides = write_random_dialect(rng, frame, decimals)
    try:
        data = write_and_load(directory, content, data__task="regression", **overrides)
    except UserError as error:
        return str(error)
    pd.testing.assert_frame_equal(decode_dataset(data), frame, check_dtype=False, rtol=1e-12, obj=f"seed {seed}")
    return None


def test_random_dialects_round_trip_or_raise_user_error(tmp_path):
    errors = [error for seed in range(200) if (error := check_round_trip(seed, tmp_path))]
    assert len(errors) < 40, "too many of the 200 tables raised UserError"
    assert [error for error in errors if "data." not in error] == []
