"""Parsing of encoded values: value labels, missing-value codes, durations and censored times."""

import io
import json

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import heldout
from heldout import UserError
from runtimes import run_in_onnxruntime
from support import decode_dataset, load_file, load_frame, make_nonlinear_frame, parse_best_run_id, write_and_load

pytestmark = pytest.mark.usefixtures("blank_figures")

EFFECTS = {"colour": {"blue": 0, "green": 100, "red": 200}, "rooms": {"1": 10, "2": 20, "3": 30, "4+": 40}}


def make_labelled_frame(row_count, seed, skip_count=0):
    """Omit the first `skip_count` levels. Stata numbers only the labels present, so that changes every code."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({name: rng.choice([*effects][skip_count:], row_count) for name, effects in EFFECTS.items()})
    frame["x"] = rng.normal(size=row_count)
    frame["y"] = frame.x + sum(frame[name].map(effects) for name, effects in EFFECTS.items())
    return frame.astype(dict.fromkeys(EFFECTS, "category"))


def create_promoted_project(cli, give_a_store, directory, name, *settings):
    cli(directory, "init", "study", f"data.path={name}", "data.target=y", "recipe=linear", *settings)
    give_a_store(directory / "study")
    cli(directory / "study", "promote", parse_best_run_id(cli(directory / "study", "run")))
    return directory / "study"


def test_each_stata_file_is_decoded_by_its_own_labels(cli, copy_empty_store, tmp_path):
    new_frame = make_labelled_frame(30, 1, skip_count=1)
    make_labelled_frame(80, 0).to_stata(tmp_path / "lab.dta", write_index=False)
    new_frame.to_stata(tmp_path / "new.dta", write_index=False)
    new_frame.to_csv(tmp_path / "new.csv", index=False)
    project = create_promoted_project(cli, copy_empty_store, tmp_path, "lab.dta", "schemes=[kfold]")
    for name in ("new.dta", "new.csv"):
        predicted = pd.read_csv(io.StringIO(cli(project, "predict", tmp_path / name)))
        np.testing.assert_allclose(predicted.y_predicted, new_frame.y)
        assert json.loads(cli(project, "score", tmp_path / name, "--json"))["rmse"] < 1e-9
        data = load_file(tmp_path / "lab.dta", "y", schemes=["holdout"], holdout__path=str(tmp_path / name))[0]
        assert decode_dataset(data)[80:][[*EFFECTS]].to_numpy().tolist() == new_frame[[*EFFECTS]].to_numpy().tolist()
    cli(project, "export", "-o", "model.onnx")
    np.testing.assert_allclose(
        run_in_onnxruntime(project / "model.onnx", new_frame.astype(dict.fromkeys(EFFECTS, str))).y, new_frame.y
    )


def test_model_and_export_apply_declared_missing_codes(cli, copy_empty_store, tmp_path):
    frame = make_nonlinear_frame(80).drop(columns="kind")
    frame.loc[:4, "a"], frame.loc[5:9, "c"] = 99, -8
    ranges = {"a": [99], "c": [{"lo": -9, "hi": -7}]}
    pyreadstat.write_sav(frame, tmp_path / "lab.sav", missing_ranges=ranges)
    project = create_promoted_project(cli, copy_empty_store, tmp_path, "lab.sav", "schemes=[kfold]")
    new_frame = pd.DataFrame({"a": [99, np.nan, 0, 0], "b": 0.5, "c": [0, 0, -7.5, np.nan]})
    new_frame.to_csv(tmp_path / "new.csv", index=False)
    predicted = pd.read_csv(io.StringIO(cli(project, "predict", tmp_path / "new.csv")))
    assert predicted.outside_range.tolist() == ["a (missing)"] * 2 + ["c (missing)"] * 2
    assert predicted.y[::2].tolist() == predicted.y[1::2].tolist()
    cli(project, "export", "-o", "model.onnx")
    np.testing.assert_allclose(run_in_onnxruntime(project / "model.onnx", new_frame).y, predicted.y)


def test_out_of_scale_labelled_code_raises_error_in_any_language(tmp_path):
    frame = make_nonlinear_frame(90).drop(columns="kind").assign(a=np.arange(90) % 6 + 1.0)
    labels = {1: "gar nicht", 5: "sehr", 6: "weiß nicht"}
    pyreadstat.write_sav(frame, tmp_path / "lab.sav", variable_value_labels={"a": labels})
    with pytest.raises(UserError, match=r"6 stands apart .* labelled 'weiß nicht'"):
        load_file(tmp_path / "lab.sav", "y")
    assert decode_dataset(load_file(tmp_path / "lab.sav", "y", data__missing={"a": [6]})[0]).a.max() == 5


def test_encoding_is_passed_to_spss_reader(tmp_path):
    pyreadstat.write_sav(make_nonlinear_frame().replace("p", "pXq"), tmp_path / "lab.sav")
    (tmp_path / "lab.sav").write_bytes((tmp_path / "lab.sav").read_bytes().replace(b"pXq", b"p\xe9q"))
    with pytest.raises(UserError, match=r"data\.encoding"):
        load_file(tmp_path / "lab.sav", "y")
    assert "péq" in load_file(tmp_path / "lab.sav", "y", data__encoding="latin-1")[0].schema.inputs[-1].levels


def test_multi_select_lists_raise_error_but_decimal_commas_parse(tmp_path):
    text = (
        make_nonlinear_frame().assign(Q7=np.resize(["1", "2,4", "2", "1,3", "3", "4", "1,2"], 60)).to_csv(index=False)
    )
    with pytest.raises(UserError, match=r"'Q7' may separate the choices.*data\.categories"):
        write_and_load(tmp_path, text)
    assert "2,4" in write_and_load(tmp_path, text, data__categories=["Q7"]).schema.inputs[-1].levels
    decimal_comma_text = (
        make_nonlinear_frame()
        .assign(dose=np.resize(["1", "1,5", "2", "2,5", "5"], 60))
        .to_csv(index=False, sep=";", decimal=",")
    )
    assert decode_dataset(write_and_load(tmp_path, decimal_comma_text)).dose.max() == 5


def test_input_present_only_on_rows_without_target_raises_error():
    frame = make_nonlinear_frame(80).assign(record_id=np.arange(80) // 4)
    is_baseline = frame.index % 4 == 0
    frame = frame.assign(y=frame.y.mask(is_baseline), a=frame.a.where(is_baseline))
    with pytest.raises(UserError, match=r"'a': the values stand on rows that have no target.*fill them down"):
        load_frame(frame)
    assert len(load_frame(frame.assign(a=frame.a.ffill()))[0].row_numbers) == 60


@pytest.mark.parametrize("template", ["{1}:{2:02}", "{0}:{1:02}:{2:02}", "{1}:{2:02}.5"])
def test_durations_parse_as_seconds_in_training_and_prediction(template):
    parts = np.random.default_rng(0).integers((1, 3, 0), (3, 20, 60), (60, 3))
    seconds = parts @ [3600 * template.startswith("{0}"), 60, 1] + 0.5 * template.endswith(".5")
    frame = make_nonlinear_frame().assign(
        lap=[template.format(*row) for row in parts], y=lambda rows: rows.a + seconds / 60
    )
    evaluation = heldout.evaluate(frame, "y", recipe="linear", schemes="kfold")
    assert decode_dataset(evaluation.study.data).lap.tolist() == seconds.tolist()
    np.testing.assert_allclose(evaluation.predict(frame[:3]).y, frame.y[:3])


def test_timestamps_are_not_parsed_as_durations():
    timestamps = pd.date_range("2024-01-01 08:00", periods=60, freq="7min").strftime("%H:%M")
    assert "clock" not in load_frame(make_nonlinear_frame().assign(clock=timestamps))[0].schema.input_names


@pytest.mark.parametrize("streets", [["High Street"], ["Broadway", "Kingsway", "Strand"]])
def test_addresses_are_text(streets):
    addresses = [f"{10 + 3 * index} {streets[index % len(streets)]}" for index in range(60)]
    assert "where" not in load_frame(make_nonlinear_frame().assign(where=addresses))[0].schema.input_names


def test_prediction_row_equal_to_mean_is_not_a_summary_row(project, cli):
    cli(project, "promote")
    (project / "new.csv").write_text("a,b,c,kind\n0.125,0.515,1.25,p\n0.375,0.735,0.75,q\n0.25,0.625,1,\n")
    assert pd.read_csv(io.StringIO(cli(project, "predict", "new.csv"))).outside_range[2] == "kind (missing)"


def test_null_is_flagged_as_ambiguous_if_none_is_a_level():
    frame = make_nonlinear_frame().replace("p", "None")
    predicted = heldout.evaluate(frame, "y", recipe="linear", schemes="kfold").predict(
        pd.DataFrame({"a": 0.0, "b": 0.0, "c": 0.0, "kind": ["None", None]})
    )
    assert predicted.outside_range.tolist() == ["", "kind (missing or None)"]


@pytest.mark.parametrize(("time", "event"), [("futime", "death"), ("OS_months", "OS_status"), ("Dauer", "Ausfall")])
def test_censored_time_raises_error_unless_features_are_explicit(time, event):
    frame = make_nonlinear_frame(80)
    lifetimes = np.exp(frame.pop("y") / 3)
    limit = 1.5 if time == "Dauer" else np.random.default_rng(0).uniform(0.5, 3, 80)
    frame = frame.assign(**{time: np.minimum(lifetimes, limit), event: 1 * (lifetimes < limit)})
    for target, other in ((time, event), (event, time)):
        with pytest.raises(UserError, match=f"'{time}' looks like a censored time"):
            load_frame(frame, target)
        assert other in load_frame(frame, target, data__features=["*", other])[0].schema.input_names
