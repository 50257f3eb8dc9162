"""The report's sections on inputs, rows and methods, and the output files of `heldout compare`."""

import json

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import heldout
from heldout.inspection.importance import compute_effect, compute_importance
from heldout.inspection.outliers import build_outlier_table
from heldout.report.methods import build_methods_paragraph
from heldout.report.plotting import shorten_labels
from heldout.runtime.errors import UserError
from support import load_frame, make_nonlinear_frame, run_scheme

FAST_SETTINGS = {"schemes": ["kfold"], "kfold": {"folds": 4}, "final": {"starts": 3}}


def extract_text(page):
    return " ".join(BeautifulSoup(page, "html.parser").body.get_text(" ").split())


def test_linear_model_importance_matches_closed_form():
    frame = make_nonlinear_frame(400).drop(columns="kind").assign(y=lambda table: table.a + 2 * table.b)
    data, settings = load_frame(frame, recipe="linear", schemes=["kfold"])
    importances = {band.label: band.loss_increase for band in compute_importance(data, run_scheme(data, settings))}
    assert importances == pytest.approx({"a": 2 * frame.a.var(), "b": 8 * frame.b.var(), "c": 0}, rel=0.1, abs=1e-9)


@pytest.mark.parametrize("recipe", ["bayes", "gp"])
def test_effect_curves_recover_a_known_function_of_correlated_inputs(recipe):
    rng = np.random.default_rng(0)
    a, kind = rng.uniform(-2, 2, 300), rng.choice(["p", "q"], 300)
    frame = pd.DataFrame({"a": a, "b": a + rng.normal(scale=0.5, size=300), "kind": kind})
    frame["y"] = np.sin(2 * frame.a) + 0.5 * frame.b + 2 * (kind == "q") + rng.normal(scale=0.05, size=300)
    study = heldout.evaluate(frame, "y", recipe=recipe, **FAST_SETTINGS).study
    for index, true_effect in enumerate([lambda a: np.sin(2 * a), lambda b: 0.5 * b, lambda level: 2 * level]):
        effect = compute_effect(study, index)
        for curve in (effect.final_curve, *effect.fold_curves):
            assert np.ptp(curve[:, 0] - true_effect(effect.grid)) < 0.25


def test_effect_curves_stay_within_target_domain():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=200)}).assign(b=lambda rows: 0.8 * rows.a + 0.6 * rng.normal(size=200))
    signal = 4 * (frame.a - frame.b) + rng.logistic(size=200)
    for y, overrides, upper_bound in ((signal > 0, {}, 1), (np.exp(signal / 4), {"log": "y"}, np.inf)):
        effect = compute_effect(
            heldout.evaluate(frame.assign(y=y), "y", recipe="linear", **FAST_SETTINGS, **overrides).study, 0
        )
        assert 0 < effect.fold_curves.min() < effect.fold_curves.max() <= upper_bound


def test_exclude_matches_row_id_and_skips_target_parsing():
    frame = make_nonlinear_frame(110).assign(
        sample_id=[*range(1, 11), *range(16, 116)], y=lambda rows: np.exp(rows.y).astype(object)
    )
    frame.loc[11, "y"], frame.loc[4, "y"] = "12..5", -1
    data = load_frame(frame[["sample_id", "a", "b", "y"]], data__exclude=[17, "row5"], data__log="y")[0]
    assert set(range(1, 111)) - set(data.row_numbers) == {12, 5}


def test_spectral_importance_is_highest_at_informative_peak():
    rng, axis = np.random.default_rng(0), np.arange(900, 1140, 2)
    heights = rng.uniform(1, 2, (80, 2))
    peaks = np.exp(-(((axis - np.array([[960], [1080]])) / 25) ** 2))
    frame = pd.DataFrame(heights @ peaks + rng.normal(0, 1e-3, (80, 120)), columns=[f"nm{value}" for value in axis])
    evaluation = heldout.evaluate(
        frame.assign(y=heights[:, 1]), "y", recipe="pls", model={"components": 2}, **FAST_SETTINGS
    )
    best = max(
        compute_importance(evaluation.study.data, evaluation.study.row_result), key=lambda band: band.loss_increase
    )
    assert abs(int(best.names[2][2:]) - 1080) <= 10
    assert "Which parts of the spectrum matter" in evaluation.report


@pytest.mark.parametrize(
    "pattern",
    ["Absorbance at wavelength {} nm", "{} nm absorbance of the sample", "Absorbance at {} nm of the sample cell"],
)
def test_truncated_labels_stay_distinct(pattern):
    labels = shorten_labels([pattern.format(number) for number in range(400, 460, 5)], 24)
    assert all(str(number) in label for number, label in zip(range(400, 460, 5), labels, strict=True))
    assert max(map(len, labels)) <= 24


def test_outliers_are_flagged_with_few_false_positives():
    def find_flagged_rows(frame):
        return dict(build_outlier_table(load_frame(frame)[0])[1:])

    frame = make_nonlinear_frame(100).assign(b=lambda rows: rows.a + 0.1 * rows.b)
    frame.loc[4, "c"], frame.loc[9, ["a", "b"]] = 40.0, (1.0, -1.0)
    outliers = find_flagged_rows(frame)
    assert list(outliers) == ["row 5", "row 10"]
    assert outliers["row 5"].startswith("c is 40.0")
    assert sum(bool(find_flagged_rows(make_nonlinear_frame(100, seed))) for seed in range(40)) <= 3


def test_relative_errors_come_from_reported_scheme():
    frame = make_nonlinear_frame().assign(y=lambda rows: rows.y + 9)
    evaluation = heldout.evaluate(frame, "y", recipe="linear", repeated={"runs": 20})
    largest = {scheme: f"{evaluation.scores[scheme]['max_relative_error']:.1%}" for scheme in ("loocv", "repeated")}
    assert largest["loocv"] != largest["repeated"]
    assert "comes from repeated" in extract_text(evaluation.report)
    assert f"the largest is {largest['repeated']}" in extract_text(evaluation.report)


def test_excluded_rows_match_deletion_and_keep_row_numbers():
    frame = make_nonlinear_frame().assign(name=[f"sample {letter}{number}" for letter in "abc" for number in range(20)])
    frame["y"] = np.where(frame.y > 0, "high", "low")
    dirty = frame.copy()
    dirty.loc[6, "y"], dirty.loc[30, "a"] = "hihg", -999
    evaluation = heldout.evaluate(dirty, "y", exclude=[7, "sample b10"], **FAST_SETTINGS)
    reference = heldout.evaluate(frame.drop([6, 30]), "y", **FAST_SETTINGS)
    assert evaluation.scores == reference.scores
    assert set(evaluation.predictions["kfold"].row) == set(range(1, 61)) - {7, 31}
    assert "We excluded 2 further rows: row 7 (sample a6), row 31 (sample b10)." in build_methods_paragraph(
        evaluation.study
    )
    with pytest.raises(UserError, match="Did you mean 'sample b10'"):
        heldout.evaluate(frame, "y", exclude="sample b100", **FAST_SETTINGS)


def test_methods_paragraph_lists_only_applied_steps():
    frame = make_nonlinear_frame().assign(y=lambda rows: np.exp(rows.y / 3))
    default_text = build_methods_paragraph(
        heldout.evaluate(frame.drop(columns="kind"), "y", recipe="forest", **FAST_SETTINGS).study
    )
    assert not [
        word for word in ("missing", "logarithm", "Categories", "left out", "standardised") if word in default_text
    ]

    frame.loc[[1, 2], "y"], frame.loc[[5, 6, 7], "a"] = np.nan, -200
    text = build_methods_paragraph(heldout.evaluate(frame, "y", log="y", missing=[-200], **FAST_SETTINGS).study)
    for phrase in (
        "from 4 inputs (a, b, c, kind) in 58 rows",
        "2 further rows without a target",
        "read -200 as missing",
        "logarithm of y",
        "missing in 3 rows",
        "Cross-validation with 4 folds",
    ):
        assert phrase in text


def test_methods_paragraph_describes_horizon_and_lags():
    frame = make_nonlinear_frame(80).assign(y=lambda rows: rows.y.cumsum())[["a", "y"]]
    text = build_methods_paragraph(heldout.evaluate(frame, "y", time="row", horizon=2, lags=4, input_lags=1).study)
    assert "from its own past and 1 input (a)" in text
    assert "2 steps ahead, from 4 past values of the target and the latest 1 value of each input" in text


def test_compare_writes_rmse_table_and_figure(project, cli):
    cli(project, "run", "recipe=linear,bayes")
    runs = json.loads(cli(project, "compare", "--json"))["rankings"][0]["runs"]
    for name, read_file in (("table.csv", pd.read_csv), ("table.xlsx", pd.read_excel)):
        cli(project, "compare", "-o", name)
        table = read_file(project / name)
        assert list(table["set-up"]) == [run["name"] for run in runs]
        np.testing.assert_allclose(table.value, [run["value"] ** 0.5 for run in runs])
        np.testing.assert_allclose(table["difference from the best"][1:], table.value[1:] - table.value[0])
        assert list(table["difference, 95% low"][1:] > 0) == [run["difference_low"] > 0 for run in runs[1:]]
    cli(project, "compare", "-o", "table.html")
    page = BeautifulSoup((project / "table.html").read_text(), "html.parser")
    assert (len(page.select("tr")), len(page.select("img"))) == (4, 1)
    for name, message in (("table.pdf", "end its name"), ("data/lab.csv", "would overwrite")):
        with pytest.raises(UserError, match=message):
            cli(project, "compare", "-o", name)
