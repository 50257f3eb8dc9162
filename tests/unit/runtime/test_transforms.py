"""Preprocessing transforms versus SciPy, scikit-learn and closed forms."""

import numpy as np
import pandas as pd
import pytest
from scipy import signal, stats
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import heldout
from heldout import UserError
from heldout.evaluation.cost_estimate import build_plan
from heldout.inspection.residuals import compute_rmse_by_components
from heldout.runtime.transforms import TRANSFORMS
from heldout.runtime.transforms.power import YeoJohnson
from support import load_frame, make_nonlinear_frame, make_spectra_frame, run_scheme


def fit_named_transform(name, frame, **overrides):
    data, settings = load_frame(frame, **overrides)
    step = TRANSFORMS[name]
    return step.fit(data, {section.key: settings.get_section(section) for section in step.config_sections}), data.inputs


def test_snv_standardises_each_spectrum_and_ignores_other_columns():
    step, inputs = fit_named_transform(
        "snv", make_spectra_frame().assign(temperature=np.random.default_rng(0).normal(20, 2, 60))
    )
    np.testing.assert_allclose(step.apply(inputs)[:, :40], stats.zscore(inputs[:, :40], axis=1, ddof=1))
    np.testing.assert_array_equal(step.apply(inputs)[:, 40:], inputs[:, 40:])


def test_msc_inverts_linear_fit_to_training_mean():
    step, inputs = fit_named_transform("msc", make_spectra_frame())
    x_new = load_frame(make_spectra_frame(seed=1))[0].inputs
    coefficients = [np.polyfit(inputs[:, :40].mean(0), row, 1) for row in x_new[:, :40]]
    expected = [(row - offset) / slope for row, (slope, offset) in zip(x_new[:, :40], coefficients, strict=True)]
    np.testing.assert_allclose(step.apply(x_new)[:, :40], expected, atol=1e-10)


@pytest.mark.parametrize(("window", "order", "derivative"), [(3, 0, 0), (5, 2, 0), (11, 2, 1), (15, 3, 2), (39, 5, 2)])
def test_savitzky_golay_matches_scipy(window, order, derivative):
    step, inputs = fit_named_transform(
        "savgol", make_spectra_frame(), savgol__window=window, savgol__order=order, savgol__derivative=derivative
    )
    expected = signal.savgol_filter(inputs[:, :40], window, order, derivative)
    np.testing.assert_allclose(step.apply(inputs)[:, :40], expected, atol=1e-7)


def test_spectral_transforms_handle_missing_flat_and_empty_spectra():
    for name in ("snv", "msc", "savgol"):
        step, inputs = fit_named_transform(name, make_spectra_frame())
        rows = inputs[[0, 0, 0, 0]]
        rows[0, 5], rows[1, 5], rows[2, :40], rows[3, :40] = np.nan, inputs[0, [4, 6]].mean(), 0.3, np.nan
        with_missing, interpolated, flat, empty = step.apply(rows)[:, :40]
        np.testing.assert_allclose(with_missing, interpolated)
        assert np.ptp(flat) < 1e-9
        assert np.isnan(empty).all()


def test_spectrum_range_is_configurable():
    step, _ = fit_named_transform("snv", make_spectra_frame(), spectrum__first="nm10", spectrum__last="nm19")
    assert step.column_indices.tolist() == list(range(10, 20))


@pytest.mark.parametrize("seed", range(3))
def test_derivative_is_invariant_to_column_order(seed):
    frame = make_spectra_frame().assign(temperature=np.random.default_rng(0).normal(20, 2, 60))
    shuffled = frame[np.random.default_rng(seed).permutation(frame.columns)]
    options = {"recipe": "ridge", "preprocess": ["savgol"], "schemes": ["kfold"]}
    expected, actual = (run_scheme(*load_frame(table, **options)).predictions.predicted for table in (frame, shuffled))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_regressor_detects_spectrum_from_column_names():
    frame = make_spectra_frame().drop(columns="kind").assign(temperature=np.random.default_rng(0).normal(20, 2, 60))
    regressor = heldout.Regressor("ridge", settings={"preprocess": ["snv"]}).fit(frame.drop(columns="y"), frame.y)
    assert regressor.model_.models[0].steps[0].column_indices.tolist() == list(range(40))


def test_spectral_transform_rejects_multiple_input_lags():
    options = {"preprocess": ["snv"], "data__time": "row", "schemes": ["rolling"]}
    with pytest.raises(UserError, match="input_lags=1"):
        build_plan(*load_frame(make_spectra_frame(point_count=8), data__input_lags=2, **options))


@pytest.mark.parametrize("scale", [False, True])
def test_pca_regression_loocv_matches_cross_val_predict(scale):
    frame = make_spectra_frame(30).drop(columns="kind")
    options = {"preprocess": ["pca"], "pca": {"components": 4, "scale": scale}, "schemes": ["loocv"]}
    actual = heldout.evaluate(frame, "y", recipe="linear", **options).predictions["loocv"].predicted
    pipeline = make_pipeline(StandardScaler(with_std=scale), PCA(4, svd_solver="full"), LinearRegression())
    np.testing.assert_allclose(actual, cross_val_predict(pipeline, frame.drop(columns="y"), frame.y, cv=LeaveOneOut()))


def test_pca_components_beyond_rank_have_no_effect():
    options = {"recipe": "ridge", "preprocess": ["pca"], "schemes": ["loocv"]}
    expected, actual = (
        run_scheme(*load_frame(make_spectra_frame(12), pca__components=count, **options)) for count in (10, 30)
    )
    np.testing.assert_allclose(actual.predictions.predicted, expected.predictions.predicted)


@pytest.mark.parametrize("seed", range(5))
def test_power_transform_matches_scipy_and_is_invertible(seed):
    rng = np.random.default_rng(seed)
    positive, signed = rng.gamma(2, 10.0 ** rng.integers(-9, 9), 200), rng.gamma(8, 1, 200) - 7
    values = np.column_stack([positive, signed, np.round(positive / positive.mean()), np.zeros(200)])
    transform = YeoJohnson.fit(values)
    assert transform.power[0] == pytest.approx(stats.boxcox(positive)[1], abs=0.03)
    assert transform.power[1] == pytest.approx(stats.yeojohnson(stats.zscore(signed))[1], abs=0.03)
    assert np.corrcoef(transform.apply(values)[:, 0], stats.boxcox(positive, transform.power[0]))[
        0, 1
    ] == pytest.approx(1)
    x_new = values * rng.normal(size=values.shape)
    np.testing.assert_allclose(transform.invert(transform.apply(x_new)), x_new, atol=1e-9 * positive.max() + 1e-9)


def test_target_power_transform_linearises_exponential_growth():
    x = np.random.default_rng(0).normal(size=(200, 2)).clip(-2, 2)
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "y": np.exp(x.sum(1))})
    evaluation = heldout.evaluate(frame, "y", recipe="linear", preprocess=["power_target"], schemes=["kfold"])
    assert evaluation.scores["kfold"]["rmse"] < 0.2 * evaluation.scores["kfold"]["linear_rmse"]


def test_target_power_transform_preserves_non_negativity():
    x = np.linspace(0, 10, 60)
    regressor = heldout.Regressor("linear", settings={"preprocess": ["power_target"]}).fit(x[:, None], x**2)
    assert regressor.predict(np.array([[-3.0], [-50.0]])) == pytest.approx(0, abs=1e-9)


def test_imputation_matches_gaussian_conditional_mean():
    rng, covariance = np.random.default_rng(0), np.array([[4, 1.8, 1], [1.8, 1, 0.3], [1, 0.3, 2]])
    x = rng.multivariate_normal([10, 0, 5], covariance, 4000)
    x[rng.random(x.shape) < 0.05] = np.nan
    kind = rng.choice(["p", "q"], 4000)
    frame = pd.DataFrame(x, columns=[*"abc"]).assign(kind=kind, d=5.0 * (kind == "q") + rng.normal(size=4000))
    step, _ = fit_named_transform("impute", frame.assign(y=rng.normal(size=4000)))
    imputed = step.apply(np.array([[np.nan, 1, 7, 1, np.nan]]))[0]
    expected = 10 + covariance[0, 1:] @ np.linalg.solve(covariance[1:, 1:], [1, 2])
    np.testing.assert_allclose(imputed, [expected, 1, 7, 1, 5], atol=0.1)


def test_pls_error_by_components_includes_preprocessing():
    options = {"recipe": "pls", "preprocess": ["snv"], "schemes": ["kfold"]}
    data, settings = load_frame(make_spectra_frame(), model__components=4, **options)
    errors = compute_rmse_by_components(data, run_scheme(data, settings))
    predictions = run_scheme(*load_frame(make_spectra_frame(), model__components=2, **options)).predictions
    assert errors[1] == pytest.approx(np.sqrt(np.square(predictions.predicted - predictions.observed).mean()))


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"preprocess": ["svn"]}, "preprocess cannot be 'svn'. Did you mean 'snv'"),
        ({"preprocess": ["savgol"]}, "savgol.window is 11, but the spectrum has only 3 points"),
        ({"preprocess": ["savgol"], "savgol__window": 4}, "must be an odd number"),
        ({"preprocess": ["snv"], "spectrum__first": "kind"}, "spectrum.first is 'kind', which is no input of numbers"),
        ({"preprocess": ["snv"], "data__ignore": "a"}, "needs 3 columns of numbers or more, and there are 2"),
        ({"preprocess": ["pca"], "data__features": "kind"}, "these are all categories"),
        ({"preprocess": ["power_target"], "target": "kind"}, "does not suit classification"),
    ],
)
def test_invalid_transform_is_rejected_before_training(choices, message):
    with pytest.raises(UserError, match=message):
        build_plan(*load_frame(make_nonlinear_frame(), **choices))
