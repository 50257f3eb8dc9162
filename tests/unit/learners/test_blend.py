"""The stacking ensemble of `recipe=auto`."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import heldout
import noise
from heldout.config.yaml_io import read_yaml
from heldout.evaluation.cross_validation import train_final
from heldout.execution.runner import Runner
from heldout.learners.blend.pipelines import EMPTY_PIPELINE, SPECTRAL_PIPELINES, list_pipelines
from heldout.learners.blend.weights import fit_blend_weights, fit_sharpening_exponent, minimise_on_simplex
from heldout.runtime.models.predict import predict
from support import (
    EXAMPLE_CSV,
    QUICK_AUTO_OVERRIDES,
    load_frame,
    make_nonlinear_frame,
    make_spectra_frame,
    parse_best_run_id,
    predict_in_minimal_venv,
    predict_via_cli,
)

QUICK_OVERRIDES = {"recipe": "auto", "inner__folds": 3, "model__members": 2, "forest__trees": 20, "boost__trees": 150}


def fit_member_weights(frame, target="y", **overrides):
    return (
        train_final(*load_frame(frame, target, **QUICK_OVERRIDES | overrides), Runner())
        .fit_result.selections[0]
        .blend_weights
    )


def sum_weights(weights, substring):
    return sum(weight for name, weight in weights.items() if substring in name)


@pytest.mark.parametrize("seed", range(5))
def test_simplex_weights_match_scipy_minimize(seed):
    rng = np.random.default_rng(seed)
    errors = (rng.normal(size=(6, 40)) + rng.normal(size=40)) * rng.uniform(0.3, 3, (6, 1))
    gram, sum_to_one = errors @ errors.T, {"type": "eq", "fun": lambda weights: weights.sum() - 1}
    expected = minimize(
        lambda w: w @ gram @ w, np.ones(6) / 6, bounds=[(0, 1)] * 6, constraints=sum_to_one, tol=1e-12
    ).x
    np.testing.assert_allclose(minimise_on_simplex(gram, 0), expected, atol=1e-5)


def test_weights_are_inverse_variance_and_zero_error_member_gets_all():
    rng = np.random.default_rng(0)
    errors = rng.normal(size=(3, 5000, 1)) * np.array([1, 2, 30])[:, None, None]
    np.testing.assert_allclose(fit_blend_weights(errors, np.arange(5000), rng), [0.8, 0.2, 0], atol=0.02)
    errors[1] = 0
    assert fit_blend_weights(errors, np.arange(5000), rng).tolist() == [0, 1, 0]


def test_sharpening_recovers_known_exponent():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 2, 20_000)
    underconfident = 1 / (1 + np.exp(-logits / 1.5))
    classes = (rng.random(20_000) < 1 / (1 + np.exp(-logits))).astype(int)
    assert fit_sharpening_exponent(np.column_stack([1 - underconfident, underconfident]), classes) == pytest.approx(
        1.5, abs=0.06
    )


def test_skewed_target_and_spectra_select_their_preprocessing():
    def get_views(frame):
        return list_pipelines(load_frame(frame)[0])

    assert get_views(make_nonlinear_frame()) == [EMPTY_PIPELINE, ("power",)]
    assert get_views(make_nonlinear_frame().assign(y=lambda table: np.exp(table.y)))[-1] == ("power", "power_target")
    assert get_views(make_spectra_frame(point_count=80)) == list(SPECTRAL_PIPELINES)
    unrelated = (
        pd.DataFrame(np.random.default_rng(0).normal(size=(60, 80))).add_prefix("nm").assign(y=make_nonlinear_frame().y)
    )
    assert get_views(unrelated) == [EMPTY_PIPELINE, ("power",)]


def test_blend_weights_favor_the_model_family_that_fits_the_data():
    smooth = make_nonlinear_frame(150, noise=0.02)
    assert sum_weights(weights := fit_member_weights(smooth), "Gaussian") + sum_weights(weights, "networks") > 0.9
    stepwise = smooth.assign(y=3.0 * (smooth.a > 0.3) * (smooth.b > -0.5) + (smooth.c > 0))
    assert (
        sum_weights(weights := fit_member_weights(stepwise, data__task="regression"), "trees")
        + sum_weights(weights, "forest")
        > 0.6
    )
    assert sum(weights.values()) == pytest.approx(1)


def test_each_target_has_its_own_weights():
    frame = make_nonlinear_frame(120, noise=0.02).assign(
        z=lambda table: 1e6 * ((table.a > 0) + 2.0 * (table.b > 0.4)) + table.c
    )
    model = train_final(*load_frame(frame, ["y", "z"], **QUICK_OVERRIDES), Runner()).model
    assert np.abs(model.weights[:, 0] - model.weights[:, 1]).sum() > 1
    np.testing.assert_allclose(model.weights.sum(0), 1)


def test_member_over_its_row_limit_is_excluded(monkeypatch):
    monkeypatch.setattr("heldout.learners.gp.learner.MAX_ROWS", 50)
    assert sum_weights(fit_member_weights(make_nonlinear_frame(80)), "Gaussian") == 0


def test_blend_fits_ten_rows_with_near_constant_and_sparse_columns():
    frame = make_nonlinear_frame(10).assign(spike=[1.0] + [0.0] * 9, rare=[1.0, 2.0] + [np.nan] * 8)
    data, settings = load_frame(frame, **QUICK_OVERRIDES)
    assert np.isfinite(predict(train_final(data, settings, Runner()).model, data.inputs)).all()


@pytest.mark.parametrize(("name", "seed"), [("search", 2), ("auto", 1)])
def test_no_skill_is_reported_for_pure_noise(name, seed):
    assert not noise.evaluate_noise(
        seed, noise.CONFIGURATIONS[name] | {"inner": {"folds": 2}, "train": {"epochs": 20}}
    )[1]


def test_init_defaults_to_kfold_for_expensive_recipes(cli, tmp_path):
    for name, overrides, schemes in (
        ("blend", ["recipe=auto"], ["kfold"]),
        ("search", ["search.model.hidden=[[2],[5]]"], ["kfold"]),
        ("network", [], ["loocv", "repeated"]),
    ):
        cli(tmp_path, "init", name, *overrides)
        assert read_yaml(tmp_path / name / "params.yaml")["schemes"] == schemes


def test_report_suggests_auto_recipe(project, cli):
    assert 'heldout run "recipe=mlp,auto" "schemes=[kfold]"' in cli(project, "stage", "report")


def test_auto_model_is_promoted_and_served_without_heldout(create_project, cli, tmp_path):
    project = create_project(tmp_path, pd.read_csv(EXAMPLE_CSV)[::3].rename(columns={"mpg": "y"}))
    output = cli(project, "run", "recipe=auto", "schemes=[kfold]", *QUICK_AUTO_OVERRIDES)
    assert re.search(r"The final model is a blend of \d+% ", output)
    assert "This set-up beats the mean" in output
    cli(project, "promote", parse_best_run_id(output))
    served = predict_in_minimal_venv(project, tmp_path / "env", ["heldout", "torch", "lightgbm"])
    np.testing.assert_allclose(served[["y", "y_low", "y_high"]], predict_via_cli(project, cli))
    (report,) = (project / "mlruns").rglob("report.html")
    assert "What the blend holds" in report.read_text()


def test_estimators_accept_gp_forest_boost_and_auto_recipes():
    x = make_nonlinear_frame(40)[["a", "b", "c"]]
    for recipe in ("gp", "forest", "boost", "auto"):
        options = {"inner.folds": 2, "forest.trees": 10, "model.members": 1}
        assert heldout.Regressor(recipe, settings=options).fit(x, x.a + x.b).score(x, x.a + x.b) > 0.8
        assert heldout.Classifier(recipe, settings=options).fit(x, x.a > 0).score(x, x.a > 0) > 0.9
