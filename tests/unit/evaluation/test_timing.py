"""The run time estimate of `heldout check`."""

import itertools

import pytest

from heldout.evaluation import timing
from heldout.evaluation.cost_estimate import build_plan
from support import load_frame, make_nonlinear_frame


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "choices",
    [
        {"schemes": ["loocv"]},
        {"schemes": ["holdout"]},
        {"schemes": ["curve"]},
        {"schemes": ["rolling"], "data.time": "row"},
    ],
    ids=str,
)
def test_estimate_scales_linearly_with_pilot_run_time(choices, monkeypatch):
    data, settings = load_frame(make_nonlinear_frame(80), **choices)
    for name, value in {"MIN_PLAN_SECONDS": 0, "MIN_TRIAL_SECONDS": 0}.items():
        monkeypatch.setattr(timing, name, value)
    estimates = []
    for tick in (1, 3):
        monkeypatch.setattr(timing, "perf_counter", itertools.count(0, tick).__next__)
        estimates.append([step.seconds for step in timing.build_timed_plan(data, settings)])
    assert estimates[1] == pytest.approx([3 * seconds for seconds in estimates[0]])


def test_estimate_includes_blocked_cv_folds():
    random_walk = make_nonlinear_frame(200).assign(y=lambda table: table.y.cumsum())
    checked, unchecked = (
        build_plan(*load_frame(random_walk, schemes=["kfold"], data__check_order=check_order))[0].seconds
        for check_order in (True, False)
    )
    assert 1.5 < checked / unchecked < 2.1
