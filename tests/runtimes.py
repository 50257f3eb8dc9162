"""Run exported models in their target runtimes. Each runner returns a DataFrame like that of `predict`."""

import shutil
import subprocess

import numpy as np
import onnx
import onnxruntime
import openpyxl
import pandas as pd
import pytest


def require_program(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return name


def run_in_onnxruntime(path, inputs):
    onnx.checker.check_model(path, full_check=True)
    session, feed = onnxruntime.InferenceSession(path), {}
    for node in session.get_inputs():
        values = inputs[node.name]
        feed[node.name] = values.fillna("").to_numpy(object) if "string" in node.type else values.to_numpy(float)
    return pd.DataFrame(dict(zip([node.name for node in session.get_outputs()], session.run(None, feed), strict=True)))


def run_in_octave(path, inputs, has_classes):
    numeric, arguments = inputs.select_dtypes("number"), []
    if numeric.shape[1]:
        arguments.append("[" + "; ".join(", ".join(map(repr, row)) for row in numeric.to_numpy(float).tolist()) + "]")
    for name in inputs.columns.difference(numeric.columns, sort=False):
        arguments.append("{" + "; ".join("'" + cell.replace("'", "''") + "'" for cell in inputs[name].fillna("")) + "}")
    script = f"""
        {"[label, y, flag]" if has_classes else "[y, flag]"} = {path.stem}({", ".join(arguments)});
        for row = 1:size(y, 1)
            if exist('label', 'var'), fprintf('%s\\t', label{{row}}); end
            fprintf('%.17g\\t', y(row, :), flag(row)); fprintf('\\n');
        end"""
    (path.parent / "caller.m").write_text(script, encoding="utf-8")
    process = subprocess.run(
        [require_program("octave-cli"), "-qf", "caller.m"], cwd=path.parent, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    table = pd.DataFrame([line.split("\t")[:-1] for line in process.stdout.splitlines()])
    return table.astype(dict.fromkeys(table.columns[int(has_classes) :], float))


def run_in_libreoffice(path, inputs):
    """Write each row of `inputs` to a copy of the workbook, which drops its cached values, and recalculate it."""
    workbook, copies = openpyxl.load_workbook(path), []
    sheet = workbook["Predict"]
    first_row = [cell.value for cell in sheet["A"]].index("Input") + 2
    for row_index, row in enumerate(inputs.itertuples(index=False)):
        for index, value in enumerate(row):
            assert sheet.cell(first_row + index, 1).value == inputs.columns[index]
            sheet.cell(first_row + index, 2).value = None if pd.isna(value) else value
            if isinstance(value, str):
                sheet.cell(first_row + index, 2).data_type = "s"
        copies.append(path.with_stem(f"row{row_index}"))
        workbook.save(copies[-1])
    output_directory = path.parent / "calculated"
    profile = f"-env:UserInstallation={(path.parent.parent / 'office').as_uri()}"
    command = [
        require_program("soffice"),
        profile,
        "--headless",
        "--convert-to",
        "xlsx",
        "--outdir",
        output_directory,
        *copies,
    ]
    subprocess.run(command, check=True, capture_output=True)
    sheets = [
        [*openpyxl.load_workbook(output_directory / copy.name, True, data_only=True)["Predict"].values]
        for copy in copies
    ]
    results = pd.DataFrame([[*(cells[1] for cells in rows[3 : first_row - 4]), bool(rows[3][2])] for rows in sheets])
    notes = [[cells[4] or "" for cells in rows[first_row - 1 :]] for rows in sheets]
    return results.map(lambda cell: np.nan if cell == "no prediction" else cell), notes
