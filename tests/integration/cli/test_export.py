"""Exported models match `predict` in onnxruntime, GNU Octave and LibreOffice."""

import io
from functools import cache

import numpy as np
import onnx
import openpyxl
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import heldout
from heldout.deployment.build_model import assemble_model
from heldout.export.formats import render_export
from heldout.inspection.equation import build_equation_table
from heldout.runtime.errors import UserError
from in_process import run_mlflow_gc
from runtimes import run_in_libreoffice, run_in_octave, run_in_onnxruntime
from support import get_latest_run_id, make_client, make_nonlinear_frame, make_spectra_frame

pytestmark = [pytest.mark.usefixtures("blank_figures"), pytest.mark.xdist_group("export")]  # shared cache

QUICK_OVERRIDES = {
    "kfold.folds": 2,
    "final.starts": 2,
    "train.epochs": 15,
    "inner.folds": 2,
    "forest.trees": 9,
    "boost.trees": 9,
}
SPECIAL_LABELS = ["=1+1", 'it\'s "5%" }', "Größe*"]


def make_mixed_frame():
    frame = (
        make_nonlinear_frame(60)
        .assign(size=lambda rows: np.exp(rows.c), y=lambda rows: np.exp(rows.y / 3))
        .drop(columns="c")
    )
    frame.loc[[2, 9], "a"], frame.loc[[1, 5], "kind"], frame.loc[3, "size"] = np.nan, None, np.nan
    return frame


def make_class_frame_factory(levels):
    return lambda: make_mixed_frame().assign(y=lambda rows: pd.qcut(rows.y, len(levels), levels).astype(str))


def make_incomplete_spectra():
    frame = make_spectra_frame(50, point_count=21)
    frame.loc[0, "nm0"], frame.loc[1, "nm5":"nm11"], frame.loc[2, "nm19":"nm20"], frame.loc[3, "nm0":"nm20"] = [
        np.nan
    ] * 4
    return frame


def make_special_name_frame():
    frame = make_mixed_frame().assign(kind=lambda rows: rows.kind.map(dict(zip("pqr", SPECIAL_LABELS, strict=True))))
    return frame.rename(columns={"a": "=SUM(A1)", "b": "end'); disp(1) %{", "kind": "1 Größe"})


LOG_COLUMNS, TWO_TARGETS = {"data.log": ["y", "size"]}, {"data.target": ["y", "b"]}
NON_TREE_CASES = {
    "network": (make_mixed_frame, LOG_COLUMNS),
    "ensemble of two targets": (
        make_mixed_frame,
        TWO_TARGETS | {"recipe": "accurate", "model.members": 2, "model.hidden": [4, 3]},
    ),
    "three classes": (make_class_frame_factory(SPECIAL_LABELS), {"model.activation": "relu", "preprocess": ["power"]}),
    "threshold": (make_class_frame_factory(["no", "yes"]), {"recipe": "gp", "threshold.probability": 0.8}),
    "process": (
        make_mixed_frame,
        TWO_TARGETS | {"recipe": "gp", "preprocess": ["impute", "power", "power_target"], "data.log": ["size"]},
    ),
    "pls": (make_incomplete_spectra, {"recipe": "pls", "preprocess": ["snv", "savgol"], "model.components": 3}),
    "pls for classes": (make_class_frame_factory([*"uvw"]), {"recipe": "pls", "model.components": 2}),
    "components": (
        make_incomplete_spectra,
        {"preprocess": ["msc", "pca"], "pca.components": 3, "model.activation": "logistic"},
    ),
    "odd names": (make_special_name_frame, {"recipe": "ridge"}),
    "marks": (
        lambda: make_mixed_frame().fillna({"a": -200, "kind": "?"}),
        {"recipe": "linear", "data.missing": [-200, "?"]},
    ),
    "categories alone": (
        lambda: make_mixed_frame()[["kind", "y"]],
        {"recipe": "linear", "data.group_duplicates": False},
    ),
}
TREE_CASES = {
    "forest": (make_mixed_frame, TWO_TARGETS | {"recipe": "forest"}),
    "boost": (make_class_frame_factory([*"uvw"]), {"recipe": "boost"}),
    "auto": (make_mixed_frame, LOG_COLUMNS | {"recipe": "auto", "model.members": 2}),
    "auto for classes": (make_class_frame_factory(["no", "yes"]), {"recipe": "auto", "model.members": 2}),
    "search": (make_mixed_frame, {"recipe": "boost", "search.boost.leaves": [2, 4]}),
}


@cache
def build_case(name):
    """Return the model of case `name`, six raw input rows, and the model's predictions for them."""
    make_frame, settings = (NON_TREE_CASES | TREE_CASES)[name]
    frame, settings = make_frame(), QUICK_OVERRIDES | {"schemes": ["kfold"]} | settings
    model = assemble_model(heldout.evaluate(frame, settings.pop("data.target", "y"), settings=settings).study)
    inputs = frame[model.schema.input_names][:6].copy()
    inputs.loc[4, inputs.columns[-1]] *= 3  # far outside its range, or an unknown category
    predicted = model.predict_frame(inputs)
    return (
        model,
        inputs,
        predicted.loc[:, ~predicted.columns.str.contains("_low$|_high$")].assign(
            outside_range=predicted.outside_range != ""
        ),
    )


def write_export(model, path):
    path.write_bytes(render_export(model, {"Run": "=0\nevil()"}, path))
    return path


def assert_predictions_equal(actual, expected):
    assert actual.shape == expected.shape
    for (_, actual_column), (_, expected_column) in zip(actual.items(), expected.items(), strict=True):
        if expected_column.dtype.kind == "f":
            np.testing.assert_allclose(actual_column.astype(float), expected_column, rtol=1e-9, atol=1e-11)
        else:
            assert list(actual_column.fillna("")) == list(expected_column.fillna(""))


@pytest.mark.parametrize("name", NON_TREE_CASES | TREE_CASES)
def test_onnx_export_matches_predict(name, tmp_path):
    model, inputs, expected = build_case(name)
    actual = run_in_onnxruntime(write_export(model, tmp_path / "model.onnx"), inputs)
    assert list(actual) == list(expected)
    assert_predictions_equal(actual, expected)


@pytest.mark.parametrize("name", NON_TREE_CASES)
def test_matlab_export_matches_predict(name, tmp_path):
    model, inputs, expected = build_case(name)
    assert_predictions_equal(
        run_in_octave(write_export(model, tmp_path / "model.m"), inputs, bool(model.schema.classes)), expected
    )


@pytest.mark.parametrize("name", NON_TREE_CASES)
def test_workbook_export_matches_predict(name, tmp_path):
    model, inputs, expected = build_case(name)
    assert_predictions_equal(run_in_libreoffice(write_export(model, tmp_path / "model.xlsx"), inputs)[0], expected)


@pytest.mark.parametrize("settings", [{}, {"threshold.probability": 0.3}, {"data.target": "steep", "recipe": "linear"}])
def test_every_format_withholds_and_flags_as_predict_does(settings, tmp_path):
    def make_frame(row_count, seed):
        frame = make_nonlinear_frame(row_count, seed).assign(y=lambda rows: np.where(rows.y > 0.3, "ill", "well"))
        frame["twin"] = frame.b + 0.05 * frame.c + 0.01 * np.random.default_rng(seed).normal(size=row_count)
        return frame.assign(steep=frame.twin - frame.b + 0.01 * frame.a)

    settings = QUICK_OVERRIDES | {"schemes": ["kfold"], "data.features": ["a", "b", "kind", "twin"]} | settings
    target = settings.pop("data.target", "y")
    model = assemble_model(heldout.evaluate(make_frame(150, 0), target, settings=settings).study)
    inputs = make_frame(120, 1)[model.schema.input_names]
    for index, name in enumerate(inputs):
        inputs.loc[index::6, name] = None
    inputs.loc[4::12, "twin"] *= -1  # in range, but far from the training rows
    expected = model.predict_frame(inputs)
    assert "far from all training rows" in set(expected.outside_range)
    expected = expected.loc[:, ~expected.columns.str.contains("_low$|_high$")]
    expected["outside_range"] = expected.outside_range != ""
    has_missing = inputs.isna().any(axis=1)
    assert 0 < expected[target][has_missing].isna().sum() < has_missing.sum()
    assert_predictions_equal(run_in_onnxruntime(write_export(model, tmp_path / "model.onnx"), inputs), expected)
    assert_predictions_equal(
        run_in_octave(write_export(model, tmp_path / "model.m"), inputs, bool(model.schema.classes)), expected
    )
    assert_predictions_equal(
        run_in_libreoffice(write_export(model, tmp_path / "model.xlsx"), inputs[:6])[0], expected[:6]
    )

    inputs.loc[:, ["a", "b"]] = np.nan
    assert run_in_onnxruntime(tmp_path / "model.onnx", inputs).iloc[:, -2].isna().all()


def test_workbook_flags_invalid_inputs_and_stores_names_as_text(tmp_path):
    model, inputs, _ = build_case("odd names")
    path = write_export(model, tmp_path / "model.xlsx")
    entered = pd.DataFrame(
        [[99, None, SPECIAL_LABELS[0], 1], ["0,5x", 0, "other", 1]], columns=inputs.columns, dtype=object
    )
    results, notes = run_in_libreoffice(path, entered)
    assert notes == [["outside the training range", "missing", "", ""], ["not a number", "", "unknown category", ""]]
    assert list(results[0].isna()) == [False, True]
    cells = [cell for sheet in openpyxl.load_workbook(path) for row in sheet for cell in row]
    assert {cell.data_type for cell in cells if cell.value in ("=SUM(A1)", "=1+1", "=0\nevil()")} == {"s"}


@pytest.mark.parametrize(("trend", "preprocess"), [(0, []), (2, []), (2, ["power"])])
def test_forecast_export_takes_each_lag_as_input(trend, preprocess, tmp_path):
    frame = make_nonlinear_frame(70).assign(y=lambda rows: np.exp((rows.y + trend * rows.index) / 30))[["a", "y"]]
    overrides = {"lags": 2, "input_lags": 1, "log": "y", "rolling": {"folds": 3}, "preprocess": preprocess}
    evaluation = heldout.evaluate(frame, "y", time="row", **overrides)
    assert evaluation.study.data.schema.is_differenced.any() == bool(trend)
    lags = pd.DataFrame({"y[t-1]": frame.y, "y[t-2]": frame.y.shift(), "a[t-1]": frame.a})[1:]
    served = run_in_onnxruntime(write_export(assemble_model(evaluation.study), tmp_path / "model.onnx"), lags)
    np.testing.assert_allclose(served.y, evaluation.predict(frame).y[1:], rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("forest", "model.m", "Write it as .onnx"),
        ("forest", "model.xlsx", "Write it as .onnx"),
        ("network", "my model.m", "cannot have a function called"),
        ("network", "tanh.m", "cannot have a function called"),
        ("network", "model.c", "end its name in .onnx, .m, .xlsx"),
    ],
)
def test_unsupported_export_is_rejected_with_alternatives(name, file, message, tmp_path):
    with pytest.raises(UserError, match=message):
        write_export(build_case(name)[0], tmp_path / file)


@pytest.mark.parametrize("file", ["may.xlsx", "script.m", "other.onnx"])
def test_only_an_earlier_export_is_overwritten(file, tmp_path):
    model, path = build_case("network")[0], tmp_path / file
    write_export(model, write_export(model, path))
    path.write_text("% my own work, with heldout 0.2")
    if path.suffix == ".xlsx":
        make_nonlinear_frame().to_excel(path)
    with pytest.raises(UserError, match="no model that heldout wrote"):
        write_export(model, path)


def test_export_command_writes_champion_or_run_with_provenance(project, cli):
    with pytest.raises(UserError, match="no champion yet"):
        cli(project, "export", "-o", "model.onnx")
    cli(project, "promote")
    cli(project, "run", "recipe=estimator", "schemes=[kfold]")
    with pytest.raises(UserError, match="only Python can run it"):
        cli(project, "export", "estimator", "-o", "model.onnx")
    run, rows = make_client(project).get_run(get_latest_run_id(project)), pd.read_csv(project / "data" / "lab.csv")
    expected = pd.read_csv(io.StringIO(cli(project, "predict", "data/lab.csv"))).y_predicted
    for arguments, is_run_deleted in ((["mlp"], False), ([], False), ([], True)):
        if is_run_deleted:
            make_client(project).delete_run(run.info.run_id)
            run_mlflow_gc(project)
        cli(project, "export", *arguments, "-o", "model.onnx")
        np.testing.assert_allclose(run_in_onnxruntime(project / "model.onnx", rows).y, expected)
        metadata = {entry.key: entry.value for entry in onnx.load(project / "model.onnx").metadata_props}
        assert (metadata["Run"], metadata["Data fingerprint"]) == (run.info.run_id, run.data.tags["heldout.data"])
        assert f"{run.data.metrics['repeated_rmse']:.3f}" in metadata["Expected error"]


def test_equation_matches_sklearn_in_original_units():
    frame = make_mixed_frame().dropna().drop(columns="kind")
    evaluation = heldout.evaluate(frame, "y", recipe="linear", log=["y", "size"], schemes=["kfold"])
    reference = LinearRegression().fit(frame[["a", "b"]].assign(size=np.log(frame["size"])), np.log(frame.y))
    header, *lines = build_equation_table(evaluation.study.final.model)
    assert (header[1], [line[0] for line in lines]) == ("ln(y)", ["constant", "a", "b", "ln(size)"])
    assert [float(line[1]) for line in lines] == pytest.approx([reference.intercept_, *reference.coef_], rel=1e-6)
    assert lines[1][1] in evaluation.report


@pytest.mark.parametrize("choices", [{"recipe": "pls", "model": {"components": 2}}, {"recipe": "ridge", "time": "row"}])
def test_equation_reproduces_model_predictions(choices):
    study = heldout.evaluate(make_nonlinear_frame(), "y", **choices, repeated={"runs": 5}).study
    coefficients = np.array([float(line[1]) for line in build_equation_table(study.final.model)[1:]])
    columns = zip(study.data.schema.inputs, study.data.inputs.T, strict=True)
    terms = np.column_stack([x[:, None] == np.arange(3) if column.levels else x for column, x in columns])
    expected = study.final.model.compute_outputs(study.data.inputs)[0, :, 0]
    np.testing.assert_allclose(coefficients[0] + terms @ coefficients[1:], expected, atol=1e-6)
