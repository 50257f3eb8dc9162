"""Metrics, confidence intervals and model comparisons versus published values, other libraries and simulation."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import make_moons
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from sklearn.svm import SVC

import heldout
import honesty
from heldout.evaluation.scores import score_predictions
from heldout.metrics.comparison import Difference, Verdict, correct_for_selection
from heldout.metrics.intervals import Estimate, compute_metric_interval, estimate_block_mean
from heldout.runtime.records import Column, Predictions, Schema
from support import load_frame, make_nonlinear_frame, run_scheme


def make_predictions(observed, predicted, classes=()):
    indices, observed = np.arange(len(observed)), np.array(observed, float)[:, None]
    predicted = np.array(predicted, float).reshape(len(indices), -1)
    schema = Schema((), (Column("y", classes),))
    return Predictions(
        schema, indices, indices, indices, indices, observed, predicted, predicted, predicted, 1 / indices[-1], True, ""
    )


def test_metrics_match_precomputed_values():
    scores = score_predictions(make_predictions([100, 200, 300, 400, 500], [1, 2, 3, 4, 5]))
    expected = {"r2": -4.39055, "mse": 107811, "mae": 297, "bias": -297, "mean_relative_error": 0.99}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_relative_errors_are_omitted_for_near_zero_target():
    assert "mean_relative_error" not in score_predictions(make_predictions([0, 1, 2, 3], [1, 1, 2, 2]))


def test_mean_baseline_r2_matches_closed_form():
    predictions = run_scheme(*load_frame(make_nonlinear_frame(25), recipe="linear")).predictions
    assert score_predictions(replace(predictions, predicted=predictions.naive))["r2"] == pytest.approx(
        1 - (25 / 24) ** 2
    )


def test_repeated_reports_mean_and_std_of_split_errors():
    frame = make_nonlinear_frame().assign(subject=np.random.default_rng(0).integers(12, size=60))
    evaluation = heldout.evaluate(
        frame, "y", group="subject", schemes="repeated", repeated={"runs": 20}, recipe="linear"
    )
    table = evaluation.predictions["repeated"]
    split_errors = ((table.predicted - table.observed) ** 2).groupby(table.fold).mean()
    assert (evaluation.scores["repeated"]["mse"], evaluation.scores["repeated"]["mse_sd"]) == pytest.approx(
        (split_errors.mean(), split_errors.std())
    )


@pytest.mark.parametrize("right", [0, 12, 20])
def test_accuracy_interval_stays_within_unit_range(right):
    value, low, high = compute_metric_interval(
        make_predictions([1] * right + [0] * (20 - right), [[0.2, 0.8]] * 20, ("u", "v")), "accuracy"
    )
    assert value == pytest.approx(right / 20)
    assert 0 <= low <= right / 20 <= high <= 1
    assert high - low > 0.15


def test_corrected_t_test_matches_sklearn_example():
    x, y = make_moons(noise=0.352, random_state=1, n_samples=100)
    splits = RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0)
    rbf, linear = (
        cross_val_score(SVC(kernel=kernel, random_state=0), x, y, cv=splits, scoring="roc_auc")
        for kernel in ("rbf", "linear")
    )
    estimate = estimate_block_mean(rbf - linear, np.arange(100), np.ones(100), 10 / 90, 100)
    assert (estimate.mean / estimate.std_error, estimate.compute_cdf(0)) == pytest.approx((0.750, 0.227), abs=5e-4)
    assert Difference(estimate, 0.01).probabilities == pytest.approx((0.068, 0.432, 0.500), abs=5e-4)


def test_variance_correction_uses_split_count_not_row_count():
    values = np.random.default_rng(0).normal(size=7)
    estimate = estimate_block_mean(values, np.arange(7), np.ones(7), 0.25, 500)
    assert estimate.interval == pytest.approx(
        stats.t.interval(0.95, 6, values.mean(), values.std(ddof=1) * np.sqrt(1 / 7 + 0.25))
    )


@pytest.mark.parametrize(
    ("mean", "error", "verdict"),
    [
        (0.5, 0.1, Verdict.WORSE),
        (-0.5, 0.1, Verdict.BETTER),
        (0.05, 0.01, Verdict.EQUAL),
        (0, 0, Verdict.EQUAL),
        (0.05, 0.1, Verdict.INCONCLUSIVE),
    ],
)
def test_verdict_follows_difference_and_margin(mean, error, verdict):
    assert Difference(Estimate(mean, error, 99), margin=0.1).verdict == verdict


def test_selection_bias_correction_recovers_true_loss():
    apparent_losses, corrected_losses = [], []
    for rng in map(np.random.default_rng, range(15)):
        candidates = [make_predictions(np.zeros(40), rng.normal(size=40)) for _ in range(20)]
        apparent_losses.append(min(np.square(predictions.predicted).mean() for predictions in candidates))
        corrected_losses.append(correct_for_selection(candidates, "mse").loss)
    assert np.mean(apparent_losses) < 0.7
    assert np.mean(corrected_losses) == pytest.approx(1, abs=0.1)


def test_no_skill_is_reported_on_high_dimensional_noise():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 501))).add_prefix("x")
    scores = heldout.evaluate(frame, "x500", repeated={"runs": 30}).scores
    assert {scores[scheme]["versus_naive"] for scheme in ("loocv", "repeated")} <= {"worse", "cannot tell"}
    assert scores["loocv"]["linear_rmse"] < 1.3


@pytest.mark.parametrize("kind", ["normal", "classes"])
def test_simulated_coverage_and_false_positive_rate(kind):
    summary = honesty.simulate_coverage(kind, 30, "repeated", 30, {"repeated.runs": 20, "model.hidden": [3]}).set_index(
        "question"
    )
    verdicts = ["seeds called different", "20% worse called worse"]
    assert summary.share.drop(verdicts, errors="ignore").min() >= 0.8
    assert summary.share.get("seeds called different", 0) <= 0.1
    assert summary.width.get("log_loss", summary.width.get("mse")) < 4
