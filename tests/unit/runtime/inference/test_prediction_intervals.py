"""Conformal prediction intervals, compared with MAPIE and checked on new rows from a known distribution."""

import numpy as np
import pandas as pd
import pytest
from mapie.regression import CrossConformalRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut

import heldout
from populations import draw_heteroscedastic, draw_normal
from support import make_nonlinear_frame

QUICK_OVERRIDES = {"schemes": ["repeated"], "repeated": {"runs": 60}, "final": {"starts": 3}}


def compute_coverage_mask(evaluation, new_frame):
    bounds = evaluation.predict(new_frame)
    return (bounds.y_low <= new_frame.y) & (new_frame.y <= bounds.y_high)


def test_constant_width_intervals_match_mapie():
    frame, new_frame = (
        make_nonlinear_frame(row_count, seed).drop(columns="kind") for row_count, seed in ((45, 0), (30, 1))
    )
    actual = heldout.evaluate(frame, "y", recipe="linear", schemes="loocv", intervals={"adaptive": False}).predict(
        new_frame
    )
    reference = CrossConformalRegressor(LinearRegression(), 0.9, method="plus", cv=LeaveOneOut())
    bounds = reference.fit_conformalize(frame.drop(columns="y"), frame.y).predict_interval(new_frame.drop(columns="y"))[
        1
    ]
    np.testing.assert_allclose(actual[["y_low", "y_high"]], bounds[..., 0], atol=1e-9)


def test_network_intervals_have_nominal_coverage():
    rng = np.random.default_rng(0)
    coverages = [
        compute_coverage_mask(
            heldout.evaluate(draw_normal(rng, 80), "y", **QUICK_OVERRIDES), draw_normal(rng, 300)
        ).mean()
        for _ in range(10)
    ]
    assert 0.88 < np.mean(coverages) < 0.94


def test_adaptive_width_tracks_input_dependent_noise():
    rng = np.random.default_rng(0)
    frame, new_frame = draw_heteroscedastic(rng, 500), draw_heteroscedastic(rng, 4000)
    adaptive, constant = (
        compute_coverage_mask(
            heldout.evaluate(frame, "y", intervals={"adaptive": is_adaptive}, **QUICK_OVERRIDES), new_frame
        )
        for is_adaptive in (True, False)
    )
    assert constant[new_frame.c > 0.84].mean() < 0.75
    assert adaptive.groupby(pd.qcut(new_frame.c, 5), observed=True).mean().between(0.83, 0.96).all()


def test_adaptive_width_tracks_prediction_and_lower_bound_is_clipped_at_zero():
    def make_positive_frame(rng, row_count):
        x = rng.uniform(0.1, 10, row_count)
        return pd.DataFrame({"x": x, "y": x * rng.gamma(4, 1 / 4, row_count)})

    rng, quintile_coverages = np.random.default_rng(0), []
    for _ in range(6):
        evaluation = heldout.evaluate(make_positive_frame(rng, 400), "y", recipe="linear", **QUICK_OVERRIDES)
        new_frame = make_positive_frame(rng, 2000)
        quintile_coverages.append(
            compute_coverage_mask(evaluation, new_frame).groupby(pd.qcut(new_frame.x, 5, labels=False)).mean()
        )
        bounds = evaluation.predict(new_frame)
        assert (bounds.y_low >= np.minimum(bounds.y, 0)).all()
    assert np.mean(quintile_coverages, axis=0) == pytest.approx(0.9, abs=0.04)


def test_grouped_intervals_cover_new_groups_despite_unequal_group_sizes():
    """One large group has small errors. Weighting by row count would make the intervals too narrow."""

    def make_grouped_frame(rng, sizes):
        group = np.repeat(np.arange(len(sizes)), sizes)
        offsets, x = rng.normal(size=len(sizes)) * (sizes < 100), rng.normal(size=len(group))
        return pd.DataFrame({"site": group, "x": x, "y": x + offsets[group] + 0.1 * rng.normal(size=len(group))})

    rng, coverages = np.random.default_rng(0), []
    for _ in range(10):
        frame = make_grouped_frame(rng, np.array([400] + [3] * 40))
        evaluation = heldout.evaluate(frame, "y", group="site", recipe="linear", schemes="loocv")
        coverages.append(compute_coverage_mask(evaluation, make_grouped_frame(rng, np.ones(500, int))).mean())
    assert np.mean(coverages) == pytest.approx(0.91, abs=0.04)


def test_interval_width_is_bounded_for_extreme_input():
    rng = np.random.default_rng(0)
    evaluation = heldout.evaluate(draw_heteroscedastic(rng, 200), "y", **QUICK_OVERRIDES)
    bounds = evaluation.predict(pd.DataFrame({"a": 0.0, "b": 0.0, "c": [2, 1e3, 1e12]}))
    assert ((bounds.y_high - bounds.y_low) < 30).all()
