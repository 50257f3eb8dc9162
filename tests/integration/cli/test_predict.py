"""The CLI, the MLflow model and the Python API predict identically, and flag unreliable rows."""

import io
import json
from functools import partial

import numpy as np
import openpyxl
import pandas as pd
import pytest
from mlflow.pyfunc.scoring_server import invocations

import heldout
from support import get_public_data_path, load_champion, make_nonlinear_frame, parse_best_run_id, run_command

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture
def train_champion(cli, copy_empty_store, tmp_path):
    """Return a function that creates a project whose champion is a linear model of the file `name`."""

    def train(name, *overrides):
        cli(
            tmp_path,
            "init",
            "study",
            f"data.path={name}",
            "data.target=y",
            "schemes=[kfold]",
            "recipe=linear",
            *overrides,
        )
        directory = tmp_path / "study"
        copy_empty_store(directory)
        cli(directory, "promote", parse_best_run_id(cli(directory, "run", "tracking.fold_runs=false")), "--force")
        return directory

    return train


def predict_file(cli, directory, file, *overrides):
    predicted = pd.read_csv(io.StringIO(cli(directory, "predict", file, *overrides)), dtype={"outside_range": object})
    return predicted.fillna({"outside_range": ""})


def predict_via_server(model, body, content_type):
    """Call MLflow's scoring request handler directly, without a socket."""
    response = invocations(body, content_type, model, model.metadata.get_input_schema()).response
    return pd.DataFrame(json.loads(response, parse_constant=lambda name: pytest.fail(f"{name} in JSON"))["predictions"])


def assert_predictions_equal(actual, expected):
    actual, expected = (
        frame.iloc[:, -expected.shape[1] :].set_axis(expected.columns, axis=1).reset_index(drop=True).astype(object)
        for frame in (actual, expected)
    )
    pd.testing.assert_frame_equal(
        actual.fillna(np.nan).infer_objects(), expected.fillna(np.nan).infer_objects(), rtol=1e-9
    )


def make_random_frame(rng):
    names = rng.permutation(np.array([" mass ", "Größe", 900, 1.5, "pH  (lab)", "no"], object))
    levels = [["None", "thin", "thick"], [True, False], ["01", "02", "007"], ["Average", "Good", "total"], [" a", "B "]]
    columns = {
        name: (rng.normal(size=50) * 10.0 ** rng.integers(-1, 4)).round(rng.integers(2, 5)) for name in names[:3]
    }
    columns |= {
        name: rng.choice(np.array(levels[index], object), 50)
        for name, index in zip(names[3:5], rng.permutation(5), strict=False)
    }
    frame = pd.DataFrame(columns)
    y = sum(pd.factorize(frame[name], sort=True)[0] / frame[name].nunique() for name in frame) + rng.random(50) / 9
    frame.iloc[rng.integers(50, size=rng.integers(3)), 0] = np.nan
    code_columns = [str(name) for name in names[3:5] if "007" in set(frame[name])]
    return frame.assign(y=np.where(y > np.median(y), "up", "down") if rng.random() < 0.3 else y.round(4)), code_columns


@pytest.mark.parametrize("seed", range(6))
def test_cli_mlflow_model_and_api_agree_on_random_tables(seed, train_champion, cli, tmp_path):
    rng = np.random.default_rng(seed)
    frame, code_columns = make_random_frame(rng)
    name, read = ("lab.xlsx", partial(pd.read_excel, engine="openpyxl")) if seed % 3 == 0 else ("lab.csv", pd.read_csv)
    edge_cases = frame[:12].drop(columns="y").astype(object)
    edge_cases.iloc[0, 1], edge_cases.iloc[1, 2] = np.nan, 1e6
    edge_cases.iloc[2, 4 if isinstance(edge_cases.iloc[2, 3], bool) else 3] = "unheard of"
    for table, file in ((frame, name), (edge_cases.iloc[:, ::-1], f"new-{name}")):
        table.to_excel(tmp_path / file, index=False) if seed % 3 == 0 else table.to_csv(tmp_path / file, index=False)
    directory = train_champion(name, f"data.categories={json.dumps(code_columns)}")
    model = load_champion(directory)
    evaluation = heldout.evaluate(frame, "y", schemes="kfold", recipe="linear", categories=code_columns)
    for file, source, min_flag_count in ((name, frame, frame.isna().any(axis=1).sum()), (f"new-{name}", edge_cases, 3)):
        expected, rows = evaluation.predict(source), read(tmp_path / file)
        assert (expected.outside_range != "").sum() >= min_flag_count
        assert_predictions_equal(predict_file(cli, directory, tmp_path / file), expected)
        # pandas has read the level None as a null, which could also be a blank.
        none_columns = [name for name, values in source.items() if "None" in set(values)]
        for name in (
            column for column in rows if str(column).strip() in {str(label).strip() for label in none_columns}
        ):
            is_null = rows[name].isna().to_numpy()
            assert evaluation.predict(rows).outside_range[is_null].str.contains("missing or None").all()
            rows[name] = rows[name].fillna("None")
        request = json.dumps({"dataframe_split": json.loads(rows.to_json(orient="split", double_precision=15))})
        assert_predictions_equal(evaluation.predict(rows), expected)
        assert_predictions_equal(model.predict(rows), expected)
        assert_predictions_equal(predict_via_server(model, request, "application/json"), expected)
        # MLflow reads a CSV request with pandas, so the level None arrives as a null and is flagged.
        served = predict_via_server(model, source.to_csv(index=False), "text/csv")
        is_ambiguous = served.outside_range.str.contains("missing or None").to_numpy()
        assert is_ambiguous.tolist() == (source == "None").any(axis=1).tolist()
        assert_predictions_equal(served[~is_ambiguous], expected[~is_ambiguous])


def test_predict_keeps_every_row_and_accepts_numeric_booleans(train_champion, cli, tmp_path):
    frame = make_nonlinear_frame().assign(kind=np.resize(["Average", "Total", "Good"], 60), c=lambda table: table.c > 0)
    frame.assign(y=frame.y + 30 * frame.c)[["kind", "a", "b", "c", "y"]].to_csv(tmp_path / "lab.csv", index=False)
    directory = train_champion("lab.csv")
    (directory / "new.csv").write_text(
        "kind,a,b,c\nGood,0.5,1,1\nGood,0.5,1,0\nGood,,,\nAverage,0.5,1,1\nTotal,1.5,3,1\n"
    )
    predicted = predict_file(cli, directory, "new.csv")
    assert predicted.kind.tolist() == ["Good", "Good", "Good", "Average", "Total"]
    assert predicted.y[0] - predicted.y[1] == pytest.approx(30, abs=1)
    assert predicted.y[3:].notna().all()

    rows = frame[["a", "b"]][:9].assign(c=1, kind="Good")
    (directory / "new.csv").write_text(rows.to_csv(index_label="sample") + f"Total,{rows.a.sum()},{rows.b.sum()},9,\n")
    predicted = predict_file(cli, directory, "new.csv")
    assert (predicted.y.isna().tolist(), predicted.outside_range[9]) == ([False] * 9 + [True], "not a sample")


def test_decimal_commas_parse_consistently_in_every_interface(train_champion, cli, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"load": rng.integers(1000, 4000, 40), "gap": rng.uniform(1, 9, 40).round(2)})
    frame = frame.assign(code=np.resize(["01", "007"], 40), y=frame.load / 100 + frame.gap)
    frame.assign(load=frame.load.map("{:,}".format).str.replace(",", ".")).to_csv(
        tmp_path / "lab.csv", sep=";", decimal=",", index=False
    )
    directory = train_champion("lab.csv", "data.decimal=comma", "data.categories=code")
    (directory / "commas.csv").write_text("lot;load;gap;code;price\n0042;1.500;2,5;007;3,75\n0043;3.250;8,125;01;4\n")
    (directory / "points.csv").write_text("load,gap,code\n1500,2.500,007\n3250,8.125,01\n")
    model = load_champion(directory)
    for file, separator in (("commas.csv", ";"), ("points.csv", ",")):
        assert predict_file(cli, directory, file).y.tolist() == pytest.approx([17.5, 40.625])
        for dtype in (str, None):
            rows = pd.read_csv(directory / file, sep=separator, dtype=dtype)
            assert model.predict(rows).y.tolist() == pytest.approx([17.5, 40.625])
    cli(directory, "predict", "commas.csv", "-o", "out.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook(directory / "out.xlsx").active[2]][:5] == [
        "0042",
        1500,
        2.5,
        "007",
        3.75,
    ]
    assert cli(directory, "predict", "commas.csv").splitlines()[1].startswith('"0042","1500","2.5","007","3.75"')
    cli(directory, "predict", "out.xlsx", "-o", "out.parquet")
    assert pd.read_parquet(directory / "out.parquet").iloc[0, :5].tolist() == ["0042", 1500, 2.5, "007", 3.75]


def assert_interval_coverage(observed, predicted, min_predicted_fraction):
    """Assert that at least `min_predicted_fraction` of the rows get a prediction, with coverage of at least 90%."""
    name = observed.name
    is_predicted = predicted[name].notna()
    assert is_predicted.mean() >= min_predicted_fraction > 0
    assert observed.between(predicted[f"{name}_low"], predicted[f"{name}_high"])[is_predicted].mean() >= 0.9


@pytest.mark.parametrize("recipe", ["linear", "mlp"])
@pytest.mark.parametrize("blank", [["a"], ["b"], ["c"], ["kind"], ["a", "c", "kind"]])
def test_row_with_missing_input_is_flagged_and_interval_keeps_coverage(recipe, blank):
    evaluation = heldout.evaluate(make_nonlinear_frame(150), "y", schemes="kfold", recipe=recipe)
    new_frame = make_nonlinear_frame(400, 1)
    predicted = evaluation.predict(new_frame.assign(**dict.fromkeys(blank, np.nan)))
    assert predicted.outside_range.str.contains(f"{blank[0]} (missing)", regex=False).all()
    assert_interval_coverage(new_frame.y, predicted, min_predicted_fraction=1.0)


def test_prediction_is_withheld_if_all_relevant_inputs_are_missing():
    evaluation = heldout.evaluate(make_nonlinear_frame(150), "y", schemes="kfold", recipe="linear")
    assert evaluation.predict(make_nonlinear_frame(20, 1).assign(a=np.nan, b=np.nan, kind=np.nan)).y.isna().all()


def test_missing_or_spiked_tecator_wavelength_is_flagged():
    frame = pd.read_csv(get_public_data_path("suite/tecator.csv"))
    train, new_frame = (frame[(frame.fold == 1) == is_test].drop(columns="fold") for is_test in (False, True))
    evaluation = heldout.evaluate(train, "target", schemes="kfold", recipe="bayes")
    assert (evaluation.predict(new_frame).outside_range != "").mean() < 0.15
    for name in ("x_010", "x_041", "x_090"):
        predicted = evaluation.predict(new_frame.assign(**{name: np.nan}))
        assert (predicted.outside_range != "").all()
        assert_interval_coverage(new_frame.target, predicted, min_predicted_fraction=0.4)
    assert (evaluation.predict(new_frame.assign(x_041=new_frame.x_041 + 0.3)).outside_range != "").all()


def test_class_is_withheld_only_if_missing_input_could_change_it():
    frame = make_nonlinear_frame(150).assign(y=lambda table: np.where(table.b > 0, "up", "down"))
    evaluation = heldout.evaluate(frame, "y", schemes="kfold", recipe="linear")
    confident_rows = frame[frame.b.abs() > 1]
    assert evaluation.predict(confident_rows.assign(b=np.nan)).y.isna().all()
    assert evaluation.predict(confident_rows.assign(c=np.nan)).y.tolist() == confident_rows.y.tolist()


def test_a_forecast_from_a_missing_last_value_is_flagged():
    frame = pd.DataFrame({"y": np.sin(np.arange(80) / 2)})
    predicted = heldout.evaluate(frame, "y", time="row", recipe="linear").predict(
        frame.assign(y=[*frame.y[:79], np.nan])
    )
    assert predicted.outside_range[79] == "y (missing)"
    assert predicted.y_low[78] < np.sin(39.5) < predicted.y_high[78]
    assert np.isnan(predicted.y[79])


@pytest.mark.parametrize("shape", ["a line", "two clusters", "a ring"])
def test_in_range_row_outside_applicability_domain_is_flagged(shape):
    def make_frame(row_count, rng):
        position, noise = rng.uniform(-1, 1, row_count), 0.03 * rng.normal(size=(row_count, 2))
        points = {
            "a line": (position, position),
            "two clusters": (np.sign(position),) * 2,
            "a ring": (np.sin(np.pi * position), np.cos(np.pi * position)),
        }
        frame = pd.DataFrame(np.column_stack(points[shape]) + noise, columns=["a", "b"])
        return frame.assign(y=frame.a + rng.normal(size=row_count))

    rng = np.random.default_rng(0)
    train = make_frame(150, rng)
    evaluation = heldout.evaluate(train, "y", schemes="kfold", recipe="linear")
    outlier = pd.DataFrame({"a": [0.6], "b": [-0.6]}) if shape == "a line" else pd.DataFrame({"a": [0.0], "b": [0.0]})
    assert evaluation.predict(outlier).outside_range.tolist() == ["far from all training rows"]
    assert set(evaluation.predict(train).outside_range) == {""}
    assert (evaluation.predict(make_frame(1000, rng)).outside_range == "far from all training rows").mean() < 0.03


def test_predict_rejects_inapplicable_setting(project, cli):
    with pytest.raises(heldout.UserError, match="recipe cannot apply"):
        cli(project, "predict", "data/lab.csv", "recipe=linear")


def test_single_input_file_handles_decimal_commas_blanks_and_detection_limits(train_champion, cli, tmp_path):
    dose = np.arange(20, 80) / 8
    pd.DataFrame({"dose": dose, "y": 5 * dose + np.sin(dose) / 99}).to_csv(
        tmp_path / "lab.csv", sep=";", decimal=",", index=False
    )
    directory = train_champion("lab.csv")
    (directory / "new.csv").write_text('dose\n2,95\n""\n3,5\n')
    np.testing.assert_allclose(predict_file(cli, directory, "new.csv").y, [14.75, np.nan, 17.5], atol=0.05)
    (directory / "new.csv").write_text("id,dose\nA1,OVER\nA2,4\nA3,<6\nA4,OVER\nA5,5\n")
    predicted = predict_file(cli, directory, "new.csv", "data.missing=OVER", "data.detection_limit=half")
    assert predicted.outside_range.map(bool).tolist() == [True, False, False, True, False]
    assert predicted.y[2] == pytest.approx(15, abs=0.05)


def test_numeric_header_is_not_parsed_as_a_sample(train_champion, cli, tmp_path):
    spectra = pd.DataFrame(np.random.default_rng(0).random((40, 8)), columns=np.arange(8) * 2.5 + 900)
    spectra.assign(y=spectra.sum(axis=1)).to_csv(tmp_path / "lab.csv", index=False)
    directory = train_champion("lab.csv")
    for options in ({}, {"sep": ";", "decimal": ","}):
        spectra[:5].to_csv(directory / "new.csv", **options)
        np.testing.assert_allclose(predict_file(cli, directory, "new.csv").y, spectra[:5].sum(axis=1))
    spectra[:5].rename(columns=lambda name: name + 200).to_csv(directory / "new.csv", index=False)
    with pytest.raises(heldout.UserError, match="does not name the model's columns"):
        cli(directory, "predict", "new.csv")


def test_passthrough_columns_keep_their_values(train_champion, cli, tmp_path):
    make_nonlinear_frame().to_csv(tmp_path / "lab.csv", index=False)
    directory = train_champion("lab.csv")
    passthrough = {"wells": ["1,2", "3,4", "5,6"], "lot": ["1E3", "2E4", "7"], "y": ["0.5", "0.50", "n.d."]}
    make_nonlinear_frame()[:3].assign(**passthrough, serial=[2**60 + 1] * 3).to_csv(directory / "new.csv", index=False)
    cli(directory, "predict", "new.csv", "-o", "out.xlsx")
    columns = {
        name: cells
        for name, *cells in openpyxl.load_workbook(directory / "out.xlsx").active.iter_cols(values_only=True)
    }
    assert [columns[name] for name in passthrough] == [passthrough["wells"], passthrough["lot"], [0.5, 0.5, "n.d."]]
    assert columns["serial"][0] == str(2**60 + 1)


def test_intervals_keep_coverage_if_interacting_inputs_are_missing():
    def make_frame(row_count, seed):
        frame = pd.DataFrame(np.random.default_rng(seed).uniform(-1, 1, (row_count, 2)), columns=["a", "b"])
        return frame.assign(y=10 * frame.a * frame.b)

    new_frame = make_frame(300, 1)
    predicted = heldout.evaluate(make_frame(150, 0), "y", schemes="kfold").predict(new_frame.assign(a=np.nan, b=np.nan))
    assert_interval_coverage(new_frame.y, predicted, min_predicted_fraction=0.9)


def test_first_forecast_rows_are_flagged_for_missing_lags():
    frame = pd.DataFrame({"y": np.sin(np.arange(80) / 2)})
    predicted = heldout.evaluate(frame, "y", time="row", recipe="linear").predict(frame[10:15])
    assert predicted.outside_range.tolist() == ["y (missing)"] * 2 + [""] * 3


def test_predict_from_local_store_imports_no_slow_library(project, cli):
    cli(project, "promote")
    script = (
        "import sys; from heldout.cli.commands import app; app(['predict', 'data/lab.csv'], standalone_mode=False); "
        "print({'mlflow', 'torch', 'pandas', 'sqlalchemy', 'scipy.special'} & set(sys.modules))"
    )
    assert "\nset()\n" in run_command(project, "python", "-c", script)
