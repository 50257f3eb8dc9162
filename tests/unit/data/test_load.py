"""Loading data files: every format gives the same dataset, or an error that names the cause."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from heldout import UserError
from heldout.evaluation.cost_estimate import build_plan
from support import get_public_data_path, load_file, load_frame, make_nonlinear_frame, write_and_load


def make_lab_frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "sample": [f"S{row}" for row in range(20)],
            "site": np.resize(["Zürich", "Genève", "Basel"], 20),
            "temp °C": rng.normal(2, 9, 20).round(1),
            "mass": rng.uniform(900, 5000, 20).round(2),
            "yield": rng.normal(5, 4, 20).round(2),
        }
    )


CLEAN_CSV = make_lab_frame().to_csv(index=False)
HEADER, BODY = CLEAN_CSV.split("\n", 1)


def load_content(tmp_path, content, target="yield", name="lab.csv", **overrides):
    return write_and_load(tmp_path, content, target, name, **overrides)


def assert_matches_lab_frame(data):
    frame = make_lab_frame()
    assert [column.name.lower() for column in data.schema.inputs] == ["site", "temp °c", "mass"]
    assert [data.schema.inputs[0].levels[int(code)] for code in data.inputs[:, 0]] == list(frame.site)
    np.testing.assert_array_equal(data.inputs[:, 1:], frame[["temp °C", "mass"]])
    np.testing.assert_array_equal(data.targets[:, 0], frame["yield"])
    np.testing.assert_array_equal(data.row_numbers, np.arange(20) + 1)


CSV_VARIANTS = {
    "semicolons and decimal commas": make_lab_frame().to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": make_lab_frame().to_csv(index=False, decimal=","),
    "thousands": make_lab_frame().assign(mass=make_lab_frame().mass.map("{:,.2f}".format)).to_csv(index=False),
    "tabs in UTF-16": make_lab_frame().to_csv(index=False, sep="\t").encode("utf-16"),
    "pipes": make_lab_frame().to_csv(index=False, sep="|"),
    "spaces": make_lab_frame().to_csv(index=False, sep=" "),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "Excel's hint": "sep=;\n" + make_lab_frame().to_csv(index=False, sep=";"),
    "title": "Harvest 2024, plot B\n\n" + CLEAN_CSV,
    "export details": "Instrument,X200,,,\nRows,20,,,\n,,,,\n" + CLEAN_CSV,
    "group names": "what,,conditions,,result\n" + CLEAN_CSV,
    "units": f"{HEADER}\n,,°C,g,t/ha\n{BODY}",
    "totals": CLEAN_CSV + "Total,," + ",".join(f"{total:.1f}" for total in make_lab_frame().iloc[:, 2:].sum()) + "\n",
    "subtotals": HEADER
    + "\n"
    + "".join(
        part.to_csv(index=False, header=False) + "Subtotal,," + ",".join(map(str, part.iloc[:, 2:].sum())) + "\n"
        for part in (make_lab_frame()[:4], make_lab_frame()[4:6], make_lab_frame()[6:])
    ),
    "unlabelled totals": CLEAN_CSV
    + ",,"
    + ",".join(str(make_lab_frame()[name].sum()) for name in make_lab_frame().columns[2:])
    + "\n",
    "a block of statistics": CLEAN_CSV
    + "".join(
        f"{label},," + ",".join(f"{value:.2f}" for value in make_lab_frame().iloc[:, 2:].agg(how)) + "\n"
        for label, how in (("Min", "min"), ("Max", "max"), ("Mittelwert", "mean"), ("SD", "std"), ("n", "count"))
    ),
    "an unlabelled mean": CLEAN_CSV
    + ",,"
    + ",".join(f"{value:.2f}" for value in make_lab_frame().iloc[:, 2:].mean())
    + "\n",
    "comments": f"# exported 2024, by the lab\n{HEADER}\n# plot B, north\n{BODY}# end, 20 rows\n",
    "a title that names the target": "Response,yield,,,\nModel,none,,,\n" + CLEAN_CSV,
    "footnote": CLEAN_CSV + "Source: field notes\n",
    "empty rows and columns": "".join(f",{line},\n,,,,,,\n" for line in CLEAN_CSV.splitlines()),
    "stray spaces": CLEAN_CSV.replace(",", " , "),
    "letter case": f"{HEADER.upper()}\n{BODY.replace('Basel', 'BASEL', 1)}",
    "decomposed accents": CLEAN_CSV.replace("ü", "u\u0308", 2),
    "row counter": make_lab_frame().to_csv(),
    "R's write.table": HEADER.replace(",", " ").replace("temp °C", '"temp °C"')
    + "\n"
    + make_lab_frame().set_axis(range(1, 21)).to_csv(sep=" ", header=False),
}


@pytest.mark.parametrize("way", CSV_VARIANTS)
def test_csv_variants_load_identically(way, tmp_path):
    data = load_content(tmp_path, CSV_VARIANTS[way])
    assert_matches_lab_frame(data)
    assert data.metadata.fingerprint == load_content(tmp_path, CLEAN_CSV).metadata.fingerprint


def test_xlsx_and_parquet_load_identically(tmp_path):
    with pd.ExcelWriter(tmp_path / "lab.XLSX", engine="openpyxl") as workbook:
        pd.DataFrame({"notes": ["read me"]}).to_excel(workbook, sheet_name="About")
        make_lab_frame().to_excel(workbook, sheet_name="Data", startrow=3, startcol=2, index=False)
    make_lab_frame().to_parquet(tmp_path / "lab.parquet")
    for name in ("lab.XLSX", "lab.parquet"):
        assert_matches_lab_frame(load_file(tmp_path / name, "yield")[0])


def test_target_in_two_sheets_requires_sheet_setting(tmp_path):
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as workbook:
        make_lab_frame()[:15].to_excel(workbook, sheet_name="2023", index=False)
        make_lab_frame().to_excel(workbook, sheet_name="Final", index=False)
    with pytest.raises(UserError, match=r"several sheets: 2023, Final.*data\.sheet"):
        load_file(tmp_path / "lab.xlsx", "yield")
    for sheet in ("final", 2):
        assert_matches_lab_frame(load_file(tmp_path / "lab.xlsx", "yield", data__sheet=sheet)[0])


def test_encoding_setting_decodes_cp1251(tmp_path):
    data = load_content(
        tmp_path, CLEAN_CSV.replace("Zürich", "Київ").replace("è", "e").encode("cp1251"), data__encoding="cp1251"
    )
    assert "Київ" in data.schema.inputs[0].levels


def test_headerless_file_keeps_first_row(tmp_path):
    data = load_content(tmp_path, BODY, "column5")
    np.testing.assert_array_equal(data.targets[:, 0], make_lab_frame()["yield"])


def test_numeric_headers_support_ranges_and_globs(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).random((15, 12)), columns=[*map(str, range(900, 1010, 10)), "fat"])
    text = frame.to_csv(index=False)
    assert load_content(tmp_path, text, "fat").inputs.shape == (15, 11)
    assert load_content(tmp_path, text, "fat", data__features="920..940").schema.input_names == ["920", "930", "940"]
    assert load_content(tmp_path, text, "fat", data__ignore="9*").schema.input_names == ["1000"]


def make_csv_with_cell(row, column, value, **csv_options):
    frame = make_lab_frame().astype(object)
    frame.loc[row, column] = value
    return frame.to_csv(index=False, **csv_options)


@pytest.mark.parametrize("mark", ["", "NA", "n/a", "?", "NaN", "#DIV/0!", "-", "-200", "-200.0", "bdl"])
def test_missing_value_tokens_are_parsed(mark, tmp_path):
    options = {"data__missing": [-200, "BDL"]}
    assert (
        np.isnan(load_content(tmp_path, make_csv_with_cell(0, "mass", mark), **options).inputs[:, 2]).tolist()
        == [True] + [False] * 19
    )
    data = load_content(tmp_path, make_csv_with_cell(3, "yield", mark), **options)
    assert 4 not in data.row_numbers
    assert "Left out 1 row without a target." in data.metadata.notes


def test_counter_id_name_and_date_columns_are_excluded_by_default():
    frame = make_nonlinear_frame(30).assign(
        n=np.arange(30)[::-1] + 1,
        PatientID=np.arange(30) * 7 + 1000,
        who=[f"unit {number}" for number in range(30)],
        when=pd.date_range("2020-01-01", periods=30).strftime("%d.%m.%Y"),
    )
    excluded_types = {
        column.name: column.kind for column in load_frame(frame)[0].metadata.columns if column.role == "left out"
    }
    assert excluded_types == {"n": "row counter", "PatientID": "ID", "who": "name", "when": "date"}
    assert load_frame(frame, data__features=["a", "n"])[0].schema.input_names == ["a", "n"]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("n", [*range(1, 12), None, *range(13, 31)], "row counter"),
        ("n", range(530, 500, -1), "row counter"),
        ("n", [*range(101, 115), *range(140, 156)], "row counter"),
        ("No", np.arange(30) * 7 % 61, "ID"),
        ("S.No", np.arange(30) * 7 % 61, "ID"),
        ("NO", np.arange(30) * 7 % 61, "number"),
        ("taken", 20240101 + np.arange(30) * 7 % 28, "date"),
        ("treated", ["x", None, None] * 10, "category"),
        ("treated", [1, None, None] * 10, "category"),
        ("dilution", ["1:10", "1:20", "1:50"] * 10, "category"),
        ("dose", ["5 mg", "10 mg", "20 mg"] * 10, "category"),
        ("remark", ["spilt", "repeat later"] + [None] * 28, "side note"),
    ],
)
def test_column_type_is_inferred(name, cells, kind, tmp_path):
    text = make_nonlinear_frame(30).assign(**{name: list(cells)}).to_csv(index=False)
    assert load_content(tmp_path, text, "y").metadata.columns[-1].kind == kind


def test_category_level_na_is_distinguished_from_missing():
    frame = make_nonlinear_frame(30).assign(kind=np.resize(["Na", "K", "NA"], 30))
    data = load_frame(frame)[0]
    assert (data.schema.inputs[3].levels, np.isnan(data.inputs[:, 3]).sum()) == (("K", "Na"), 10)
    assert load_frame(frame, data__categories="kind")[0].schema.inputs[3].levels == ("K", "NA", "Na")


def test_last_row_resembling_summary_is_kept(tmp_path):
    assert_matches_lab_frame(load_content(tmp_path, CLEAN_CSV.replace("S19", "SD")))
    assert_matches_lab_frame(load_content(tmp_path, CLEAN_CSV.replace("S19", "Mean"), data__all_rows=True))
    ends_with_centre_point = pd.DataFrame(
        {"a": [-1, 1] * 6 + [0], "b": [-1, -1, 1, 1] * 3 + [0], "yield": [*range(2, 25, 2), 13]}
    )
    assert len(load_content(tmp_path, ends_with_centre_point.to_csv(index=False)).row_numbers) == 13
    ends_with_mean_row = pd.DataFrame(
        {"a": [10.1, 10.5] * 6 + [10.3], "kind": [*"AB" * 6, "B"], "yield": ends_with_centre_point["yield"] + 0.5}
    )
    assert len(load_content(tmp_path, ends_with_mean_row.to_csv(index=False)).row_numbers) == 13


def test_annotation_columns_are_not_inputs(tmp_path):
    assert_matches_lab_frame(load_content(tmp_path, f"{HEADER},remark\n" + BODY.replace("\n", ",spilt\n", 1)))
    lines = CLEAN_CSV.splitlines()
    extended_lines = [f"{line},,{row * 1.5 if 1 < row < 5 else ''}" for row, line in enumerate(lines)]
    assert_matches_lab_frame(load_content(tmp_path, "\n".join(extended_lines)))


def test_missing_token_matches_decimal_comma_and_float32(tmp_path):
    text = make_csv_with_cell(0, "mass", "-99,9", sep=";", decimal=",").replace(".", ",")
    assert np.isnan(load_content(tmp_path, text, data__missing="-99,9").inputs[0, 2])
    frame = make_nonlinear_frame().astype({"a": "float32"})
    frame.loc[0, "a"] = np.float32(-99.9)
    assert np.isnan(load_frame(frame, data__missing=-99.9)[0].inputs[0, 0])


def test_boolean_in_numeric_column_is_rejected():
    with pytest.raises(UserError, match="data row 60, column 'a': 'True' is not written like"):
        load_frame(make_nonlinear_frame().assign(a=[*make_nonlinear_frame().a[:59], True]))


def test_parquet_string_index_gives_row_labels(tmp_path):
    make_lab_frame().set_index("sample").rename_axis(None).to_parquet(tmp_path / "lab.parquet")
    assert load_file(tmp_path / "lab.parquet", "yield")[0].row_labels[:2] == ("S0", "S1")


def test_case_variant_levels_are_merged_unless_declared_categorical():
    frame = make_nonlinear_frame(30).assign(kind=np.resize(["wet", "wet", "Wet", "dry"], 30))
    assert "'Wet' was read as 'wet'" in " ".join(load_frame(frame)[0].metadata.notes)
    assert load_frame(frame, data__categories="kind")[0].schema.inputs[3].levels == ("dry", "Wet", "wet")


INVALID_FILES = {
    "has 5 usable rows, and at least 10": make_lab_frame()[:5].to_csv(index=False),
    "no such column. Did you mean 'yeild'": CLEAN_CSV.replace("yield", "yeild"),
    "'yield' is 3 in every row": make_lab_frame().assign(**{"yield": 3}).to_csv(index=False),
    r"data row 3 \(line 4\), column 'mass': inf is infinite": make_csv_with_cell(2, "mass", "inf"),
    r"data row 8 \(line 9\), column 'mass': '12o4' is not a number": make_csv_with_cell(7, "mass", "12o4"),
    r"data row 1 \(line 2\), column 'yield': 'x' is not a number": make_csv_with_cell(0, "yield", "x"),
    r"data row 20 \(line 21\), column 'mass': '1_2' is not a number": make_csv_with_cell(19, "mass", "1_2"),
    "is empty": "",
    "header but no data rows": HEADER,
    "2 columns called 'mass'": CLEAN_CSV.replace("site", "mass"),
    "repeats its header on line 22": CLEAN_CSV + CLEAN_CSV,
    "'kg' is a copy of the target": make_lab_frame().assign(kg=make_lab_frame()["yield"] * 1000).to_csv(index=False),
    "line 3, has 6 values where 5 are expected": CLEAN_CSV.replace("S1,", "S1,x,"),
    "line 3, has 4 values where 5 are expected": CLEAN_CSV.replace("S1,", ""),
    "quote that opens on line 3": CLEAN_CSV.replace("S1,", '"S1,'),
    "could mark decimals or thousands. Set data.decimal": "x;yield\n"
    + "".join(f"{number}7;{number},250\n" for number in range(1, 15)),
    "'10³' is not a number": make_csv_with_cell(4, "mass", "10³"),
    "data row 5 .*'12%' is not written like the other values": make_csv_with_cell(4, "mass", "12%"),
    "data row 1 .*'ND' is not a number": make_lab_frame()
    .assign(mass=["ND"] * 12 + [*make_lab_frame().mass[12:]])
    .to_csv(index=False),
    "data row 1 .*mg' is not a number": make_lab_frame()
    .assign(mass=make_lab_frame().mass.map("{} mg".format))
    .to_csv(index=False),
    "data row 1 .*'bdl' is not a number": f"{HEADER}\nS,Basel,bdl,bdl,3\n{BODY}T,Basel,bdl,7,4\n",
    "the point in '1.250' could mark decimals or thousands": "x;yield\n"
    + "".join(f"{number}7;{number}.250\n" for number in range(1, 15)),
    "is not text": bytes(range(256)) * 9 + bytes(500),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_error_names_cause(message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_content(tmp_path, INVALID_FILES[message])


@pytest.mark.parametrize("name", ["lab.xlsx", "lab.xls", "lab.ods", "lab.parquet", "lab.mat"])
def test_corrupt_file_raises_user_error(name, tmp_path):
    with pytest.raises(UserError, match="cannot be read as"):
        load_content(tmp_path, CLEAN_CSV, name=name)


def test_size_limit_errors_suggest_a_fix(tmp_path):
    with pytest.raises(UserError, match=r"100,000 folds.*schemes=\[kfold\]"):
        build_plan(*load_frame(make_nonlinear_frame(100_000)))
    with pytest.raises(UserError, match="recipe=adam"):
        build_plan(*load_frame(make_nonlinear_frame(15_000), model__hidden=[200, 200], schemes=["kfold"]))
    with pytest.raises(UserError, match="rows, and the limit is 1,000,000"):
        load_content(tmp_path, "x,yield\n" + "1,2\n" * 1_000_001)


def save_matlab_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, matrix in variables.items():
            if matrix.dtype != object:
                file.create_dataset(name, data=matrix.T).attrs["MATLAB_class"] = np.bytes_("double")
                continue
            texts = [
                file.create_dataset(f"#refs#/{row}", data=np.frombuffer(text.encode("utf-16-le"), "<u2")[:, None])
                for row, text in enumerate(matrix.flat)
            ]
            for text in texts:
                text.attrs["MATLAB_class"] = np.bytes_("char")
            cell = file.create_dataset(name, data=[[text.ref for text in texts]], dtype=h5py.ref_dtype)
            cell.attrs["MATLAB_class"] = np.bytes_("cell")
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [scipy.io.savemat, save_matlab_v73])
def test_matlab_matrices_load_in_either_orientation(save, tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "lab.mat"
    x, y, classes = rng.random((14, 3)), rng.random((14, 2)), np.resize(np.array(["söt", "salt"], object), (14, 1))
    for variables in ({"X": x, "Y": y}, {"X": x.T, "Y": y.T}, {"X": x.T, "Y": y}):
        save(path, variables)
        data = load_file(path, "Y")[0]
        np.testing.assert_array_equal(np.column_stack([data.inputs, data.targets]), np.column_stack([x, y]))
    save(path, {"X": x, "taste": classes})
    assert load_file(path, "taste")[0].schema.classes == ("salt", "söt")
    save(path, {"X": x.T, "T": np.eye(2)[np.arange(14) % 2].T})
    assert load_file(path, "T", data__task="classification")[0].schema.classes == ("1", "2")


def test_unread_matlab_variables_are_reported(tmp_path):
    rng, path = np.random.default_rng(0), tmp_path / "lab.mat"
    scipy.io.savemat(path, {"X": rng.random((14, 3)), "y": rng.random(14), "short": rng.random(13)})
    assert "Did not read short (1 x 13)" in " ".join(load_file(path, "y")[0].metadata.notes)
    assert load_file(path, "y", data__ignore="short")[0].inputs.shape == (14, 3)
    with pytest.raises(UserError, match="names 'shrot'"):
        load_file(path, "y", data__ignore="shrot")


def test_square_matlab_matrix_requires_samples_setting(tmp_path):
    x = np.random.default_rng(0).random((12, 12))
    scipy.io.savemat(tmp_path / "lab.mat", {"X": x, "y": x.sum(0)})
    with pytest.raises(UserError, match=r"data\.samples"):
        load_file(tmp_path / "lab.mat", "y")
    np.testing.assert_array_equal(load_file(tmp_path / "lab.mat", "y", data__samples="columns")[0].inputs, x.T)


@pytest.mark.parametrize(
    ("file", "target", "shape", "options"),
    [
        ("tables/Concrete_Data.xls", "Concrete compressive strength(MPa, megapascals)", (1030, 8), {}),
        ("tables/ENB2012_data.xlsx", ["Y1", "Y2"], (768, 8), {}),
        ("tables/yacht_hydrodynamics.data", "column7", (308, 6), {}),
        ("tables/auto-mpg.data", "column1", (398, 7), {}),
        ("tables/cars.csv", "MPG", (406, 7), {}),
        ("tables/cars.csv", "MPG", (398, 7), {"data__missing": 0}),
        ("tables/AirQualityUCI.csv", "C6H6(GT)", (9357, 12), {"data__missing": {"*": []}}),
        ("tables/AirQualityUCI.csv", "C6H6(GT)", (8991, 12), {"data__missing": -200}),
        ("tables/forestfires.csv", "area", (517, 12), {}),
        ("tables/mtcars_write_csv.csv", "mpg", (32, 10), {}),
        ("tables/airquality_write_csv.csv", "Ozone", (153 - 37, 5), {}),
        ("tables/sleepstudy.csv", "Reaction", (180, 1), {}),
        ("tables/iris.csv", "Species", (150, 4), {}),
        ("tables/parkinsons_updrs.data", "total_UPDRS", (5875, 20), {}),
        ("tables/wine.data", "column1", (178, 13), {}),
        ("tables/breast-cancer-wisconsin.data", "column11", (699, 9), {}),
        ("series/gas-furnace.csv", "CO2", (296, 1), {}),
        ("series/sunspot.year.csv", "value", (288, 3), {"data__time": "time", "schemes": ["rolling"]}),
        ("matlab/Gasoline Octane_nir_data.mat", "octane", (60, 401), {}),
        ("matlab/outputs.mat", "targets", (196, 4), {"data__features": "inputs"}),
        ("matlab/fisheriris.mat", "species", (150, 4), {}),
    ],
)
def test_public_files_load_with_expected_shape(file, target, shape, options):
    assert load_file(get_public_data_path(file), target, **options)[0].inputs.shape == shape


def test_public_matlab_files_require_extra_settings():
    data = load_file(
        get_public_data_path("matlab/P.mat"), "T", data__target_path=str(get_public_data_path("matlab/T.mat"))
    )[0]
    assert (data.inputs.shape, data.schema.classes) == ((569, 30), ("-1", "1"))
    with pytest.raises(UserError, match=r"inputs \(4 x 196\).*data\.features"):
        load_file(get_public_data_path("matlab/outputs.mat"), "targets")
    with pytest.raises(UserError, match="writetable"):
        load_file(get_public_data_path("matlab/Syr_Table_Fitting.mat"), "y")
    assert load_file(
        get_public_data_path("matlab/testfile15.mat"), "x_10", data__features="x_10_10", data__samples="rows"
    )[0].inputs.shape == (10, 10)
