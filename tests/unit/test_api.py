"""The Python API."""

import base64
import json
import pickle
import re
import textwrap

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_iris
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import heldout
from support import make_nonlinear_frame, run_command

QUICK_OVERRIDES = {
    "schemes": ["kfold", "repeated"],
    "kfold": {"folds": 4},
    "repeated": {"runs": 12},
    "final": {"starts": 3},
}


def test_evaluate_matches_pipeline_and_has_no_side_effects(project, tmp_path, monkeypatch):
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    thread_count, rng_state = torch.get_num_threads(), torch.get_rng_state()
    evaluation = heldout.evaluate(make_nonlinear_frame(), "y", **QUICK_OVERRIDES)
    assert evaluation.scores == json.loads((project / "outputs" / "metrics.json").read_text())
    assert "typical error" in evaluation.report
    assert (list((tmp_path / "empty").iterdir()), torch.get_num_threads()) == ([], thread_count)
    assert torch.equal(torch.get_rng_state(), rng_state)
    evaluation.save("results")
    pd.testing.assert_frame_equal(
        pd.read_csv("results/schemes/kfold/predictions.csv"), evaluation.predictions["kfold"], check_dtype=False
    )


@pytest.mark.parametrize(
    ("frame", "target", "choices", "labels"),
    [
        (
            make_nonlinear_frame(20).rename(columns={"y": "yield (t/ha)"}),
            "yield (t/ha)",
            QUICK_OVERRIDES,
            ["observed yield (t/ha)", "epoch", "start"],
        ),
        (
            make_nonlinear_frame(),
            ["y", "b"],
            {"recipe": "pls", "schemes": "loocv"},
            ["predicted y", "predicted b", "components"],
        ),
        (make_nonlinear_frame(), "kind", QUICK_OVERRIDES, ["observed kind", "predicted probability"]),
        (make_nonlinear_frame(), "y", {"time": "row", "schemes": ["rolling", "holdout"]}, ["forecast"]),
        (make_nonlinear_frame(), "y", {"schemes": "holdout", "recipe": "ensemble"}, ["observed y"]),
    ],
)
def test_report_axes_use_column_names(frame, target, choices, labels):
    html = heldout.evaluate(frame, target, **choices).report
    figures = "".join(base64.b64decode(svg).decode() for svg in re.findall(r'base64,([^"]+)', html))
    assert [label for label in labels if f">{label}" not in figures] == []
    sentence_count = 4 if choices.get("schemes") == ["rolling", "holdout"] else 3
    assert len(re.findall("<p>", html.split('class="answer"')[1].split("</div>")[0])) == sentence_count


def test_pandas_extension_dtypes_and_index_are_supported():
    frame = make_nonlinear_frame().astype({"kind": "category", "a": "Float64"}).assign(flag=lambda table: table.b > 0)
    frame.loc[3, "a"] = pd.NA
    frame["when"] = pd.date_range("2020-01-01", periods=60)
    evaluation = heldout.evaluate(frame.set_axis(range(100, 160)), "y", schemes="kfold", ignore="c")
    assert evaluation.study.data.schema.input_names == ["a", "b", "kind", "flag"]
    assert list(evaluation.predict(frame[5:7]).index) == [5, 6]


@pytest.mark.parametrize("kind", ["Regressor", "Classifier"])
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_estimators_pass_sklearn_checks(kind):
    assert {check["status"] for check in check_estimator(getattr(heldout, kind)())} <= {"passed", "skipped"}


def test_estimators_work_in_a_pipeline_and_cross_validation():
    frame = make_nonlinear_frame(120).drop(columns="kind")
    pipeline = make_pipeline(SimpleImputer(), heldout.Regressor(settings={"model.hidden": [5]}))
    assert cross_val_score(pipeline, frame.drop(columns="y"), frame.y, cv=3).min() > 0.8
    assert cross_val_score(heldout.Classifier(), *load_iris(return_X_y=True), cv=3).min() > 0.9


def test_regressor_fit_matches_final_model():
    frame = make_nonlinear_frame().drop(columns="kind")
    actual = heldout.Regressor(seed=3).fit(frame.drop(columns="y"), frame.y).predict(frame.drop(columns="y"))
    np.testing.assert_array_equal(actual, heldout.evaluate(frame, "y", seed=3, schemes="kfold").predict(frame).y)


def test_overrides_accept_arrays_and_boolean_target_keeps_its_dtype():
    frame = make_nonlinear_frame().assign(
        y=lambda table: table.y > 0, a=lambda table: table.a.map("{:.3f}".format).str.replace(".", ",")
    )
    evaluation = heldout.evaluate(frame, "y", features=frame.columns[:2], decimal="comma", schemes="kfold")
    assert evaluation.predict(frame).y.dtype == bool
    assert (evaluation.predict(frame).y == frame.y).mean() > 0.8


def test_unattainable_interval_level_is_reported():
    evaluation = heldout.evaluate(
        make_nonlinear_frame(20), "y", schemes="loocv", recipe="linear", intervals={"level": 0.99}
    )
    assert "at most 95.2%" in repr(evaluation)


def test_target_name_colliding_with_interval_column_is_rejected():
    with pytest.raises(heldout.UserError, match="'y_low' has the name of another target's prediction interval"):
        heldout.evaluate(make_nonlinear_frame().rename(columns={"a": "y_low"}), ["y", "y_low"])


def test_evaluation_is_picklable():
    evaluation = heldout.evaluate(make_nonlinear_frame(), "y", recipe="gp", preprocess=["power"], schemes=["kfold"])
    pd.testing.assert_frame_equal(
        pickle.loads(pickle.dumps(evaluation)).predict(make_nonlinear_frame()),
        evaluation.predict(make_nonlinear_frame()),
    )


def run_script(directory, source):
    preamble = (
        "import heldout, numpy, pandas\nframe = pandas.DataFrame(numpy.random.default_rng(0).normal(size=(300, 3)))\n"
    )
    (directory / "script.py").write_text(preamble + textwrap.dedent(source))
    return run_command(directory, "python", "script.py")


def test_notebook_run_shows_progress_and_shuts_down_workers(tmp_path):
    output = run_script(
        tmp_path,
        """
        import os, sys, psutil
        from heldout.workflows import progress

        print("started")
        sys.modules["ipykernel"], progress.INITIAL_DELAY, progress.REDRAW_INTERVAL = sys, 0, 0
        heldout.evaluate(frame, "0", schemes="repeated", repeated={"runs": 1500}, compute={"workers": 2})
        alive = [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]
        print(os.times().children_user > 0.2, alive)
        """,
    )
    assert output.splitlines()[:2] == ["started", "True []"]
    assert re.search(r"repeated: \d+ of 1,?500, about", output)


def test_script_estimator_uses_current_globals_and_warning_filters(tmp_path):
    output = run_script(
        tmp_path,
        """
        import time, warnings
        from sklearn.dummy import DummyRegressor

        class ShiftedRegressor(DummyRegressor):
            def fit(self, x, y):
                time.sleep(0.01)
                warnings.warn("unwanted")
                return super().fit(x, y + SHIFT)

        warnings.simplefilter("ignore")
        for SHIFT in (0, 100):
            result = heldout.evaluate(frame, "0", estimator=ShiftedRegressor(), schemes="loocv", compute={"workers": 2})
            print(round(result.scores["loocv"]["bias"]))
        """,
    )
    assert output.split() == ["0", "100"]
    with pytest.raises(heldout.UserError, match="cannot go to a cluster"):
        heldout.evaluate(
            make_nonlinear_frame(), "y", estimator=heldout.Regressor(), compute={"scheduler": "tcp://127.0.0.1:1"}
        )
