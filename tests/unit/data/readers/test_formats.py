"""Loading workbooks, SPSS, Stata, ARFF, R and MATLAB files, transposed tables, and files over the size limit."""

import sys

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import scipy.io
import xlwt
from odf.opendocument import OpenDocumentSpreadsheet
from odf.table import CoveredTableCell, Table, TableCell, TableRow

import heldout
from heldout import UserError
from support import (
    decode_dataset,
    load_file,
    load_frame,
    make_nonlinear_frame,
    parse_best_run_id,
    run_command,
    write_and_load,
)


def make_lab_frame():
    frame = make_nonlinear_frame(24).round(2)
    return frame.assign(a=frame.a[::4].to_numpy().repeat(4), kind=frame.kind[::4].to_numpy().repeat(4))


ROWS = [list(make_lab_frame()), *make_lab_frame().to_numpy().tolist()]
MERGED_CELLS = [(row, column) for row in range(1, 25, 4) for column in (0, 3)]  # 0-based; each spans 4 rows
HIDDEN_ROWS = [5, 7]  # row 5 is the anchor of merged cells


def is_covered_cell(row, column):
    return column in (0, 3) and row > 0 and (row, column) not in MERGED_CELLS


def save_xlsx(path):
    workbook = openpyxl.Workbook()
    sheet, hidden_sheet = workbook.active, workbook.create_sheet("old", 0)
    for row in ROWS:
        sheet.append(row)
        hidden_sheet.append(row)
    hidden_sheet.sheet_state, workbook.active = "hidden", 1
    for row, column in MERGED_CELLS:
        sheet.merge_cells(start_row=row + 1, end_row=row + 4, start_column=column + 1, end_column=column + 1)
    for row in HIDDEN_ROWS:
        sheet.row_dimensions[row + 1].hidden = True
    workbook.save(path)


def save_xls(path):
    workbook = xlwt.Workbook()
    sheet = workbook.add_sheet("data")
    for (row, column), value in np.ndenumerate(np.array(ROWS, object)):
        if not is_covered_cell(row, column):
            sheet.write_merge(row, row + 3 * ((row, column) in MERGED_CELLS), column, column, value)
    for row in HIDDEN_ROWS:
        sheet.row(row).hidden = True
    workbook.save(str(path))


def save_ods(path):
    workbook, sheet = OpenDocumentSpreadsheet(), Table(name="data")
    for row, values in enumerate(ROWS):
        table_row = TableRow(visibility="filter" if row in HIDDEN_ROWS else "visible")
        for column, value in enumerate(values):
            content = {"valuetype": "string", "stringvalue": value}
            content = content if isinstance(value, str) else {"valuetype": "float", "value": value}
            cell = TableCell(numberrowsspanned=4 if (row, column) in MERGED_CELLS else 1, **content)
            table_row.addElement(CoveredTableCell() if is_covered_cell(row, column) else cell)
        sheet.addElement(table_row)
    workbook.spreadsheet.addElement(sheet)
    workbook.save(str(path))


@pytest.mark.parametrize(("name", "save"), [("lab.xlsx", save_xlsx), ("lab.xls", save_xls), ("lab.ods", save_ods)])
def test_merged_cells_are_filled_and_hidden_rows_and_sheets_are_skipped(name, save, tmp_path):
    save(tmp_path / name)
    data = load_file(tmp_path / name, "y")[0]
    pd.testing.assert_frame_equal(decode_dataset(data), make_lab_frame().drop([4, 6]).reset_index(drop=True))
    assert "Skipped 2 hidden rows (6, 8)" in " ".join(data.metadata.notes)
    pd.testing.assert_frame_equal(
        decode_dataset(load_file(tmp_path / name, "y", data__all_rows=True)[0]), make_lab_frame()
    )


def test_a_merged_title_and_heading_do_not_become_the_header(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["Trial 4"], ["inputs", None, None, "kind", "y"], ["a", "b", "c"], *ROWS[1:]]:
        workbook.active.append(row)
    for cells in ("A1:E1", "A2:C2", "D2:D3", "E2:E3"):
        workbook.active.merge_cells(cells)
    workbook.save(tmp_path / "lab.xlsx")
    pd.testing.assert_frame_equal(decode_dataset(load_file(tmp_path / "lab.xlsx", "y")[0]), make_lab_frame())


def test_ambiguous_sheet_does_not_fall_back_to_another_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "lab.xlsx") as workbook:
        second_header = pd.DataFrame([[900, 910, 920, None, 930]], columns=make_lab_frame().columns)
        pd.concat([second_header, make_lab_frame()]).to_excel(workbook, sheet_name="All", index=False)
        make_lab_frame()[:12].to_excel(workbook, sheet_name="Pilot", index=False)
    with pytest.raises(UserError, match="several sheets: All, Pilot"):
        load_file(tmp_path / "lab.xlsx", "y")


def test_numeric_categorical_dtype_stays_categorical(tmp_path):
    frame = make_lab_frame().assign(c=pd.Categorical([10, 20, 35] * 8), y=pd.Categorical([1, 2, 3, 4] * 6))
    frame.to_parquet(tmp_path / "lab.parquet")
    for data in (load_frame(frame)[0], load_file(tmp_path / "lab.parquet", "y")[0]):
        assert (data.schema.inputs[2].levels, data.schema.classes) == (("10", "20", "35"), ("1", "2", "3", "4"))


@pytest.mark.parametrize("name", ["lab.sav", "lab.dta"])
def test_spss_and_stata_apply_value_labels_and_missing_codes(name, tmp_path):
    expected = make_lab_frame().assign(c=[1.0, 2, 3, 4, 5, np.nan] * 4)
    coded = expected.assign(kind=expected.kind.map({"p": 1, "q": 2, "r": 3}))
    labels = {"kind": {1: "p", 2: "q", 3: "r"}, "c": {1: "never", 5: "always"}}
    if name.endswith(".sav"):
        pyreadstat.write_sav(
            coded.fillna(9), str(tmp_path / name), variable_value_labels=labels, missing_ranges={"c": [9]}
        )
    else:
        coded.to_stata(tmp_path / name, write_index=False, value_labels=labels)
    pd.testing.assert_frame_equal(decode_dataset(load_file(tmp_path / name, "y")[0]), expected)


def test_arff_file_is_parsed(tmp_path):
    expected = make_lab_frame().assign(kind=np.resize(["Zürich", "no way"], 24), c=[1.5, 2, np.nan] * 8)
    header = "% notes\n@relation lab\n@attribute name string\n@attribute day date 'yyyy-MM-dd'\n"
    header += "".join(f"@attribute '{name}' real\n" for name in "abc") + "@attribute kind {Zürich, 'no way'}\n"
    rows = [
        f"s{row},2020-01-{row + 1:02},{a},{b},{'?' if np.isnan(c) else c},'{kind}',{y}\n"
        for row, a, b, c, kind, y in expected.itertuples()
    ]
    data = write_and_load(tmp_path, header + "@ATTRIBUTE y NUMERIC\n@DATA\n" + "".join(rows), name="lab.arff")
    pd.testing.assert_frame_equal(decode_dataset(data), expected)


@pytest.mark.parametrize("names", [np.delete(np.arange(1, 28), [2, 9, 11]), np.arange(24) * 7 % 24 + 1])
def test_r_write_table_with_nonsequential_row_names_is_parsed(names, tmp_path):
    text = '"a" "b" "c" "kind" "y"\n' + make_lab_frame().set_axis(names.astype(str)).to_csv(
        sep=" ", header=False, quoting=2
    )
    pd.testing.assert_frame_equal(decode_dataset(write_and_load(tmp_path, text, name="lab.txt")), make_lab_frame())


@pytest.mark.parametrize("name", ["lab.csv", "lab.xlsx", "lab.parquet", "frame"])
def test_transposed_table_is_parsed(name, tmp_path):
    expected = make_lab_frame().drop(columns="kind") if name == "lab.parquet" else make_lab_frame()
    transposed = expected.set_axis([f"s{row}" for row in range(24)]).T.infer_objects()
    if name == "frame":
        data = heldout.evaluate(transposed, "y", samples="columns", recipe="linear", schemes="kfold").study.data
    else:
        {"lab.csv": transposed.to_csv, "lab.xlsx": transposed.to_excel, "lab.parquet": transposed.to_parquet}[name](
            tmp_path / name
        )
        data = load_file(tmp_path / name, "y", data__samples="columns")[0]
        with pytest.raises(UserError, match=r"data\.samples=columns"):
            load_file(tmp_path / name, "y")
    pd.testing.assert_frame_equal(decode_dataset(data), expected)
    assert data.row_labels[:2] == ("s0", "s1")


@pytest.mark.parametrize(("name", "advice"), [("a.RData", "write.csv"), ("a.csv.gz", "Unpack"), ("a.jmp", "JMP.*CSV")])
def test_unsupported_format_error_suggests_conversion(name, advice, tmp_path):
    with pytest.raises(UserError, match=advice):
        write_and_load(tmp_path, b"\x1f\x8b\x08", name=name)


@pytest.mark.parametrize("name", ["lab.sav", "lab.dta", "lab.sas7bdat", "lab.arff"])
def test_corrupt_file_raises_user_error(name, tmp_path):
    with pytest.raises(UserError, match="cannot be read as"):
        write_and_load(tmp_path, "a,y\n1,2\n", name=name)


def test_matlab_holdout_matrices_are_scored_and_predicted(cli, tmp_path):
    x = np.random.default_rng(0).random((3, 40))
    y = [1, 2, 3] @ x
    scipy.io.savemat(tmp_path / "lab.mat", {"P": x[:, :30], "T": y[:30], "Ptest": x[:, 30:], "Ttest": y[30:]})
    matrices = ["data.target=T", "data.features=P", "holdout.features=Ptest", "holdout.target=Ttest"]
    cli(tmp_path, "init", "study", "data.path=lab.mat", *matrices, "recipe=linear", "schemes=[kfold,holdout]")
    data = load_file(tmp_path / "lab.mat", "T", holdout__features="Ptest", holdout__target="Ttest", schemes="holdout")[
        0
    ]
    np.testing.assert_array_equal(data.inputs[data.is_holdout], x[:, 30:].T)
    cli(tmp_path / "study", "promote", parse_best_run_id(cli(tmp_path / "study", "run")))
    cli(tmp_path / "study", "predict", "data/lab.mat", "data.features=Ptest", "-o", "out.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "study" / "out.csv")["T"], y[30:])


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit requires Linux")
def test_file_over_cell_limit_is_rejected_within_1_gb_of_memory(tmp_path):
    with (tmp_path / "huge.csv").open("w", encoding="utf-8", newline="") as file:
        file.write("€" + ",".join(f"x{column}" for column in range(199)) + ",y\r\n")
        for _ in range(329):
            file.write((",".join(["12"] * 200) + "\r\n") * 1000)
    command = ["heldout", "check", "data.path=huge.csv", "data.target=y"]
    output = run_command(tmp_path, "prlimit", "--data=1000000000", *command, status=2)
    (tmp_path / "huge.csv").unlink()
    assert "65,800,000 cells, and the limit is 20,000,000" in output


def test_labelled_codes_map_individually_and_can_be_declared_missing(tmp_path):
    def save_sav(name, frame):
        labels = {"c": {1: "male", 2: "female", 9: "refused"}, "b": {98: "Don't know"}}
        pyreadstat.write_sav(frame, str(tmp_path / name), variable_value_labels=labels)
        return str(tmp_path / name)

    train_path = save_sav("main.sav", make_nonlinear_frame(24).assign(c=[1.0, 2, 9] * 8))
    test_path = save_sav("test.sav", make_nonlinear_frame(3, 1).assign(c=[2.0, 1, 3]))
    data = load_file(train_path, "y", data__missing={"c": 9}, holdout__path=test_path, schemes="holdout")[0]
    assert data.schema.inputs[2].levels == ("male", "female")
    np.testing.assert_array_equal(data.inputs[-6:, 2], [0, 1, np.nan, 1, 0, -1])
    with pytest.raises(UserError, match="98 stands apart"):
        load_file(save_sav("asked.sav", make_nonlinear_frame(24).assign(b=np.arange(24) * 5 % 24 + 75.0)), "y")


def test_arff_with_tabs_and_value_ranges_is_parsed(tmp_path):
    header = "@relation\tlab\n@attribute\ta\tinteger\n@attribute b real [0.0,1.0]\n@attribute y numeric\n@data\n"
    expected = make_lab_frame()[["a", "b", "y"]]
    data = write_and_load(tmp_path, header + expected.to_csv(index=False, header=False), name="lab.arff")
    pd.testing.assert_frame_equal(decode_dataset(data), expected)


def test_r_write_table_with_arbitrary_row_names_is_parsed(tmp_path):
    names = [f"{row * 997 % 5003}.1" for row in range(24)]
    text = '"site" "b" "c" "kind" "y"\n' + make_lab_frame().set_axis(names).to_csv(sep=" ", header=False, quoting=2)
    pd.testing.assert_frame_equal(
        decode_dataset(write_and_load(tmp_path, text)).iloc[:, -5:], make_lab_frame().rename(columns={"a": "site"})
    )


def test_holdout_matrix_with_wrong_column_count_is_rejected(tmp_path):
    rng = np.random.default_rng(0)
    matrices = {"X": rng.random((30, 3)), "y": rng.random(30), "Xnew": rng.random((9, 4)), "ynew": rng.random(9)}
    scipy.io.savemat(tmp_path / "lab.mat", matrices)
    with pytest.raises(UserError, match="Xnew has 4 values for each test sample, and X has 3"):
        load_file(tmp_path / "lab.mat", "y", holdout__features="Xnew", holdout__target="ynew", schemes="holdout")
