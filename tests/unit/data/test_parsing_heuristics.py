"""Parsing heuristics never change a value or drop a row or input on the basis of a single signal."""

import re

import numpy as np
import pandas as pd
import pytest

from heldout import UserError
from heldout.config.overrides import parse_overrides
from support import (
    PUBLIC_DATA,
    decode_dataset,
    get_public_data_path,
    load_file,
    load_frame,
    make_nonlinear_frame,
    write_and_load,
)


def make_rounded_frame(row_count=40):
    return make_nonlinear_frame(row_count).round(2)


def make_density_frame():
    """Return values with exactly three decimals, so the separator could be a decimal or a thousands separator."""
    density = np.random.default_rng(0).integers(1001, 2000, 30) / 1000
    return pd.DataFrame({"density": density, "y": (3 * density + np.sin(100 * density) / 9).round(3)})


@pytest.mark.parametrize(
    ("remarks", "choices"), [(["1,2"], {}), (["0,5", "1,2", "7,25"] * 3, {"data__ignore": "note"})]
)
def test_unused_column_does_not_determine_decimal_separator(remarks, choices, tmp_path):
    text = make_density_frame().assign(note=pd.Series(remarks)).to_csv(index=False, float_format="%.3f")
    pd.testing.assert_frame_equal(decode_dataset(write_and_load(tmp_path, text, **choices)), make_density_frame())


def test_single_comma_cell_does_not_set_thousands_separator(tmp_path):
    text = make_density_frame().assign(dose=["1,2", *range(2, 60, 2)]).to_csv(index=False, float_format="%.3f")
    with pytest.raises(UserError, match="could mark decimals or thousands"):
        write_and_load(tmp_path, text)


@pytest.mark.parametrize(("decimal", "stray"), [(",", "3.750"), (".", "3,750")])
@pytest.mark.parametrize("whole", [False, True])
def test_inconsistent_separator_error_names_the_cell(decimal, stray, whole, tmp_path):
    cells = (
        make_rounded_frame()
        .assign(b=make_rounded_frame().b.round().astype(int) if whole else make_rounded_frame().b)
        .astype(str)
    )
    cells = cells.map(lambda cell: cell.replace(".", decimal))
    cells.loc[6, "b"] = stray
    with pytest.raises(UserError, match=rf"data row 7 \(line 8\), column 'b': the \w+ in '{stray}'.*data\.decimal"):
        write_and_load(tmp_path, cells.to_csv(index=False, sep=";"))


def test_thousands_separator_is_inferred_from_two_signals(tmp_path):
    mass = np.random.default_rng(1).integers(600, 9000, 40)
    frame = make_rounded_frame().assign(mass=[f"{value:,}".replace(",", ".") for value in mass])
    assert (
        decode_dataset(write_and_load(tmp_path, frame.to_csv(index=False, sep=";", decimal=","))).mass.tolist()
        == mass.tolist()
    )


@pytest.mark.parametrize("word", ["total", "Average", "mean", "Max"])
def test_a_category_named_like_a_summary_keeps_its_rows(word, tmp_path):
    frame = make_rounded_frame().assign(kind=["other"] * 33 + [word] * 7)[["kind", "a", "b", "y"]]
    assert len(write_and_load(tmp_path, frame.to_csv(index=False)).row_numbers) == 40


@pytest.mark.parametrize("line", ["Total,1.5,2.5,3.5", "{name},{sums}"])
def test_summary_row_with_only_label_or_only_sums_raises_error(line, tmp_path):
    frame = make_rounded_frame()[["a", "b", "y"]].set_axis([f"S{row}" for row in range(40)]).rename_axis("sample")
    text = frame.to_csv() + line.format(name="S40", sums=",".join(f"{total:.2f}" for total in frame.sum())) + "\n"
    with pytest.raises(UserError, match=r"line 42, .*data\.skip_lines.*data\.all_rows"):
        write_and_load(tmp_path, text)
    assert len(write_and_load(tmp_path, text, data__skip_lines=42).row_numbers) == 40
    assert len(write_and_load(tmp_path, text, data__all_rows=True).row_numbers) == 41


@pytest.mark.parametrize("second", ["400,410,420,430", "1,2,3,4", "9000,8000,7500,100"])
def test_second_header_row_raises_error(second, tmp_path):
    header, body = make_rounded_frame().drop(columns="kind").to_csv(index=False).split("\n", 1)
    with pytest.raises(UserError, match=r"line 2, .* second header"):
        write_and_load(tmp_path, f"{header}\n{second}\n{body}")
    assert len(write_and_load(tmp_path, f"{header}\n{second}\n{body}", data__skip_lines=[2]).row_numbers) == 40


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("voltage", range(110, 150)),
        ("dose (mg)", range(1, 41)),
        ("year", range(1970, 2010)),
        ("weeks_since_start_date", np.arange(40) * 7 % 23),
        ("pipe ID", [15, 20, 25, 32] * 10),
        ("ID mm", np.arange(40) * 7 % 23),
        ("fertiliser", ["12-12-12", "10-10-20", "15-5-10", "12-12-12"] * 10),
        ("price", 20_100_101 + np.arange(40) * 7919 % 4001),
        ("sample", ["soil", "water"] * 20),
        ("solvent", [f"solvent {letter}" for letter in "abcdefghijklmnopqrst"] * 2),
    ],
)
def test_input_is_not_dropped_on_a_single_signal(name, cells, first):
    frame = make_rounded_frame()
    frame.insert(0 if first else 2, name, list(cells))
    assert name in load_frame(frame)[0].schema.input_names


def test_row_counter_among_inputs_raises_error():
    frame = make_rounded_frame().assign(lfd=range(1, 41))
    with pytest.raises(UserError, match=r"'lfd' counts 1, 2, 3.*data\.ignore.*data\.features"):
        load_frame(frame)
    assert load_frame(frame, data__features=["*", "lfd"])[0].schema.input_names == ["a", "b", "c", "kind", "lfd"]
    assert "lfd" not in load_frame(frame[["lfd", "a", "y"]])[0].schema.input_names


@pytest.mark.parametrize("levels", [("2.5", "2.50", "007", "7"), ("AA", "Aa", "aa"), ("1e2", "100", "x")])
def test_similar_category_codes_stay_distinct(levels, tmp_path):
    frame = make_rounded_frame().assign(kind=np.resize(levels, 40))
    data = write_and_load(tmp_path, frame.to_csv(index=False), data__categories="kind" if levels[0] != "AA" else [])
    assert decode_dataset(data).kind.tolist() == frame.kind.tolist()


@pytest.mark.parametrize("form", ["{} ± 0.05", "{}±0.1", "{} +/- 0.2"])
def test_uncertainty_suffix_is_stripped(form):
    assert (
        decode_dataset(load_frame(make_rounded_frame().assign(a=make_rounded_frame().a.map(form.format)))[0]).a.tolist()
        == make_rounded_frame().a.tolist()
    )


@pytest.mark.parametrize("form", ["{} (0.05)", "~{}", "{} mg/L", "{}*"])
def test_annotated_numbers_raise_error(form):
    with pytest.raises(UserError, match=r"column 'a': .* is not a number"):
        load_frame(make_rounded_frame().assign(a=make_rounded_frame().a.map(form.format)))


@pytest.mark.parametrize(
    ("rule", "below", "above"), [("half", 0.05, 50), ("limit", 0.1, 50), ("zero", 0, 50), ("missing", np.nan, np.nan)]
)
def test_detection_limits_require_a_rule(rule, below, above):
    frame = make_rounded_frame().assign(zinc=["<0.1"] * 36 + ["> 50", "0.4", "1.7", "0.2"])
    with pytest.raises(UserError, match=r"'<0\.1' .*data\.detection_limit"):
        load_frame(frame)
    zinc = decode_dataset(load_frame(frame, data__detection_limit=rule)[0]).zinc
    np.testing.assert_array_equal(zinc[35:], [below, above, 0.4, 1.7, 0.2])


def test_range_labels_are_categorical():
    frame = make_rounded_frame().assign(band=np.resize(["<18", "18-65", ">65"], 40))
    assert decode_dataset(load_frame(frame)[0]).band.tolist() == frame.band.tolist()


@pytest.mark.parametrize(
    ("column", "mark", "times"), [("a", -999, 1), ("y", 9999, 3), ("age", -1, 4), ("age", 999, 1), ("age", -99.9, 2)]
)
def test_suspected_missing_token_raises_error(column, mark, times):
    frame = make_rounded_frame().assign(age=np.arange(40) * 7 % 41 + 30.0)
    frame.loc[3 : 2 + times, column] = mark
    with pytest.raises(UserError, match=rf"{mark} stands apart from the other values of '{column}'.*data\.missing"):
        load_frame(frame)
    assert decode_dataset(load_frame(frame, data__missing={column: mark})[0])[column].count() == 40 - times
    assert (decode_dataset(load_frame(frame, data__missing={column: []})[0])[column] == mark).sum() == times


@pytest.mark.parametrize("values", [[-1, 0, 1], [99, 97, 80, 62], [999, 450, 720, 130], [-200, -100, 0, 100]])
def test_plausible_extreme_values_are_accepted(values):
    assert (
        decode_dataset(load_frame(make_rounded_frame().assign(c=np.resize(values, 40)))[0]).c.tolist()
        == np.resize(values, 40).tolist()
    )


@pytest.mark.parametrize("text", ["{'b.mass': 0}", "{b.mass:0}", "{'B.*': [0, -5]}"])
def test_per_column_missing_token_does_not_affect_other_columns(text):
    frame = make_rounded_frame().assign(**{"b.mass": np.arange(40) % 8, "births": np.arange(40) % 5})
    table = decode_dataset(load_frame(frame, **parse_overrides([f"data.missing={text}"]))[0])
    assert (table["b.mass"].isna().sum(), (table.births == 0).sum()) == (5, 8)


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"data__sheet": "2"}, "data.sheet is for a workbook, and the data is delimited text"),
        ({"data__missing": {"bb": 0}}, "data.missing names 'bb'"),
        ({"data__horizon": 3}, "data.horizon cannot apply"),
        ({"data__skip_lines": 500}, "data.skip_lines names line 500"),
        ({"data__encoding": "utf-9"}, "data.encoding cannot be"),
        ({"holdout__features": "X", "schemes": "holdout"}, "name MATLAB matrices"),
        ({"holdout__path": "t.csv", "holdout__share": 0.5, "schemes": "holdout"}, "holdout.share cannot apply"),
    ],
)
def test_inapplicable_setting_is_rejected(choices, message, tmp_path):
    with pytest.raises(UserError, match=message):
        write_and_load(tmp_path, make_rounded_frame().to_csv(index=False), **choices)


def test_override_for_inactive_scheme_is_rejected(project, cli):
    with pytest.raises(UserError, match=r"loocv\.validation cannot apply"):
        cli(project, "run", "loocv.validation=0.3")


def test_public_suite_loads_without_errors():
    paths = [path for path in get_public_data_path("suite").glob("*.csv") if path.name != "peers.csv"]
    assert len(paths) == 22, PUBLIC_DATA
    for path in paths:
        frame, data = pd.read_csv(path), load_file(path, "target", data__ignore="fold")[0]
        assert data.inputs.shape == (len(frame), frame.shape[1] - 2)


def test_ambiguous_thousands_points_raise_error(tmp_path):
    rents = [f"{rent:,}".replace(",", ".") for rent in np.random.default_rng(0).integers(600, 1900, 40)]
    with pytest.raises(UserError, match="could mark decimals or thousands"):
        write_and_load(
            tmp_path, make_rounded_frame().round().astype(dict.fromkeys("abc", int)).assign(y=rents).to_csv(sep="\t")
        )


@pytest.mark.parametrize("mark", [-999.25, -7999, -1111, 65535, 998])
def test_second_missing_token_is_detected_and_suggested_overrides_work(mark):
    frame = make_rounded_frame().assign(age=np.arange(40) * 7 % 41 + 30.0)
    frame.loc[[2, 3], "age"], frame.loc[[5, 6], "age"] = 0, mark
    with pytest.raises(UserError, match=f"{mark} stands apart") as error:
        load_frame(frame, data__missing={"age": 0})
    suggestions = [parse_overrides([suggestion]) for suggestion in re.findall(r'"(data.*?)"', str(error.value))]
    assert [decode_dataset(load_frame(frame, **suggestion)[0]).age.isna().sum() for suggestion in suggestions] == [
        4,
        4,
        2,
    ]


def test_rows_after_summary_row_raise_error(tmp_path):
    frame = make_rounded_frame()[["a", "b", "y"]].set_axis([f"S{row}" for row in range(40)])
    text = pd.concat([frame, frame.describe()]).rename_axis("sample").to_csv()
    with pytest.raises(UserError, match=r"data\.skip_lines=\[46,47,48\]"):
        write_and_load(tmp_path, text)
    assert len(write_and_load(tmp_path, text, data__skip_lines=[46, 47, 48]).row_numbers) == 40


def test_repeated_labels_in_first_column_are_an_input():
    frame = make_rounded_frame(60).assign(variety=[f"V{row % 12}" for row in range(60)])[["variety", "a", "y"]]
    assert load_frame(frame)[0].schema.input_names == ["variety", "a"]


def test_number_after_a_word_is_not_parsed_as_a_unit(tmp_path):
    rows = "".join(f"{name},{index / 7:.2f}\n" for index, name in enumerate("pqr" * 8))
    with pytest.raises(UserError, match=r"'about 0.85' is not a number"):
        write_and_load(tmp_path, f"kind,y\np,about 0.85\n{rows}")
