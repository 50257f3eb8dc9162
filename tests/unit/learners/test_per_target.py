"""With several targets, each target uses every row in which it is not missing."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

import heldout
from heldout.deployment.build_model import assemble_model
from heldout.export.formats import render_export
from runtimes import run_in_onnxruntime
from support import QUICK_AUTO_OVERRIDES, make_nonlinear_frame, parse_best_run_id


def make_frame(row_count=90, seed=0, cost_count=24):
    frame = make_nonlinear_frame(row_count, seed)[["a", "b", "y"]]
    cost = frame.a - frame.b + 0.3 * np.random.default_rng(seed + 100).normal(size=row_count)
    return frame.assign(cost=cost.where(np.random.default_rng(seed).permutation(row_count) < cost_count))


def test_per_target_mse_matches_least_squares_on_non_missing_rows():
    frame = make_frame()
    scores = heldout.evaluate(frame, ["y", "cost"], recipe="linear", schemes=["loocv"]).scores["loocv"]
    relative_errors = []
    for name in ("y", "cost"):
        rows = frame.dropna(subset=name)
        errors = cross_val_predict(LinearRegression(), rows[["a", "b"]], rows[name], cv=LeaveOneOut()) - rows[name]
        assert scores["targets"][name]["mse"] == pytest.approx(np.mean(errors**2))
        relative_errors.append(np.mean(errors**2) / rows[name].var(ddof=0))
    assert scores["mse"] == pytest.approx(np.mean(relative_errors))


@pytest.mark.parametrize(
    "settings",
    [
        {"schemes": ["repeated", "holdout", "curve"], "repeated.runs": 60, "curve.repeats": 1, "curve.shares": [0.6]},
        {"recipe": "gp", "preprocess": ["power"], "data.log": []},
        {"recipe": "pls"},
        {"recipe": "auto", **{key: int(value) for key, value in (word.split("=") for word in QUICK_AUTO_OVERRIDES)}},
        {"data.time": "row", "schemes": ["rolling"], "rolling.folds": 4, "recipe": "ridge", "data.lags": 1},
    ],
)
def test_partial_targets_support_report_predict_and_export(settings, tmp_path):
    frame = make_frame()
    evaluation = heldout.evaluate(frame, ["y", "cost"], settings={"schemes": ["kfold"]} | settings)
    evaluation.save(tmp_path)
    assert " nan" not in repr(evaluation)
    assert ">nan<" not in evaluation.report
    predicted = evaluation.predict(frame)[20:]
    assert np.isfinite(predicted.drop(columns="outside_range").dropna().to_numpy()).all()
    assert predicted.cost.notna().all()
    if "data.time" not in settings:
        path = tmp_path / "model.onnx"
        path.write_bytes(render_export(assemble_model(evaluation.study), {}, path))
        np.testing.assert_allclose(run_in_onnxruntime(path, frame).cost[20:], predicted.cost, rtol=1e-9)


def test_sparse_target_intervals_have_nominal_coverage():
    coverage = []
    for seed in range(15):
        evaluation = heldout.evaluate(make_frame(seed=seed), ["y", "cost"], recipe="linear", schemes=["kfold"])
        new_frame = make_frame(300, 100 + seed, 300)
        predicted = evaluation.predict(new_frame)
        coverage.append(new_frame.cost.between(predicted.cost_low, predicted.cost_high).mean())
    assert 0.87 < np.mean(coverage) < 0.97


@pytest.mark.usefixtures("blank_figures")
def test_cli_supports_partial_targets(create_project, cli, tmp_path):
    project = create_project(tmp_path, make_frame(), "schemes=[loocv]", target="[y,cost]")
    cli(project, "promote", parse_best_run_id(cli(project, "run", "recipe=linear")))
    assert "bit for bit" in cli(project, "replay", "--version", "1")
    pd.concat([make_frame(), make_frame(30, 5, 1)]).to_csv(project / "new.csv", index=False)
    scores = json.loads(cli(project, "score", "new.csv", "--json"))
    assert (scores["rows"], list(scores["targets"]), scores["holds"]) == (30, ["y"], True)


def test_error_names_target_with_too_few_values():
    with pytest.raises(heldout.UserError, match="'cost' has 4 values"):
        heldout.evaluate(make_frame(cost_count=4), ["y", "cost"])
