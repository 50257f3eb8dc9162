"""Gaussian process, tree, estimator and classifier learners versus scikit-learn, LightGBM and closed forms."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessClassifier, GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, DotProduct, Matern
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC, SVR

import heldout
from heldout import UserError
from heldout.evaluation.cross_validation import train_final
from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.learners.boost import FIXED_PARAMS, parse_trees
from heldout.learners.calibration import fit_platt_scaling
from heldout.learners.gp.tuning import Objective
from heldout.runtime import serialization
from heldout.runtime.models.predict import predict
from heldout.runtime.models.trees import TreeEnsemble
from heldout.runtime.records import Column, Schema
from heldout.runtime.tasks import CLASSIFICATION, REGRESSION
from support import load_frame, make_nonlinear_frame, make_settings, replace_in_file, run_scheme


def make_arrays(row_count=60, class_count=0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 3))
    y = np.sin(2 * x[:, 0]) + x[:, 1] + 0.3 * rng.normal(size=row_count)
    return x, np.eye(class_count)[pd.qcut(y, class_count, labels=False)] if class_count else y[:, None]


def build_reference_kernel(length_scales, matern_variance, linear_variance):
    linear_kernel = ConstantKernel(linear_variance / len(length_scales)) * DotProduct(1e-150)
    return ConstantKernel(matern_variance) * Matern(length_scales, nu=2.5) + linear_kernel + ConstantKernel(1.0)


def test_gp_regression_matches_sklearn_at_posterior_mode():
    (x, y), x_new = make_arrays(), make_arrays(seed=1)[0]
    predictor = build_learner(make_settings(recipe="gp")).fit_predictor(x, y, REGRESSION, 0)
    objective = Objective(x, y, is_classifier=False)
    log_params = objective.find_mode(40)

    def fit_reference(log_params):
        kernel = build_reference_kernel(np.exp(log_params[:3]), *np.exp(log_params[3:5]))
        return GaussianProcessRegressor(kernel, alpha=np.exp(log_params[5]), optimizer=None).fit(x, y)

    def compute_log_posterior(log_params):
        return fit_reference(log_params).log_marginal_likelihood() - objective.compute_prior_loss(log_params)[0]

    np.testing.assert_allclose(predictor(x_new).ravel(), fit_reference(log_params).predict(x_new), atol=1e-6)
    assert -objective.compute_likelihood_loss(log_params)[0] - 30 * np.log(2 * np.pi) == pytest.approx(
        fit_reference(log_params).log_marginal_likelihood()
    )
    assert all(
        compute_log_posterior(log_params + step) < compute_log_posterior(log_params)
        for step in (*0.1 * np.eye(6), *-0.1 * np.eye(6))
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_gp_classification_matches_sklearn_laplace_approximation(classes):
    (x, y), x_new = make_arrays(class_count=classes), make_arrays(seed=1)[0]
    predictor = build_learner(make_settings(recipe="gp")).fit_predictor(x, y, CLASSIFICATION, 0)
    (kernel,), columns = predictor.kernels, y[:, 1:] if classes == 2 else y
    sklearn_kernel = build_reference_kernel(kernel.length_scales, kernel.matern_variance, kernel.linear_variance)
    classifiers = [GaussianProcessClassifier(sklearn_kernel, optimizer=None).fit(x, column) for column in columns.T]
    log_params = np.log([*kernel.length_scales, kernel.matern_variance, kernel.linear_variance, 1])
    evidence = -Objective(x, columns, is_classifier=True).compute_likelihood_loss(log_params)[0]
    assert evidence == pytest.approx(sum(classifier.log_marginal_likelihood() for classifier in classifiers), abs=1e-3)
    latent = [
        sklearn_kernel(x_new, x) @ (labels - classifier.base_estimator_.pi_)
        for labels, classifier in zip(columns.T, classifiers, strict=True)
    ]
    probabilities = 1 / (1 + np.exp(-np.array(latent).T))
    expected = (
        np.column_stack([1 - probabilities, probabilities])
        if classes == 2
        else probabilities / probabilities.sum(1, keepdims=True)
    )
    np.testing.assert_allclose(predictor(x_new), expected, atol=1e-3)


@pytest.mark.parametrize("classes", [0, 3])
def test_marginal_likelihood_gradient_matches_finite_differences(classes, monkeypatch):
    monkeypatch.setattr("heldout.learners.gp.likelihoods.NEWTON_TOLERANCE", 1e-12)
    objective = Objective(*make_arrays(40, classes), is_classifier=bool(classes))
    log_params = objective.prior_mean + np.random.default_rng(0).normal(0, 0.5, 6)
    np.testing.assert_allclose(
        objective(log_params)[1], approx_fprime(log_params, lambda point: objective(point)[0], 1e-6), atol=1e-3
    )


def test_gp_length_scales_identify_relevant_inputs():
    x, y = make_friedman1(200, noise=1, random_state=0)  # the last five inputs are noise
    length_scales = heldout.Regressor("gp").fit(x, y).model_.predictor.kernels[0].length_scales
    assert length_scales[:3].max() < length_scales[5:].min() / 3


def test_gp_handles_duplicate_rows_and_enforces_row_limit():
    x = np.tile(np.linspace(0, 1, 15), 4)[:, None]
    np.testing.assert_allclose(heldout.Regressor("gp").fit(x, x[:, 0] ** 2).predict(x), x[:, 0] ** 2, atol=1e-3)
    with pytest.raises(UserError, match="up to 5,000 training rows, and there are 5,001"):
        build_learner(make_settings(recipe="gp")).estimate_cost(Schema((Column("x"),), (Column("y"),)), 5001)


def test_forest_matches_sklearn():
    forest, x_new = build_learner(make_settings(recipe="forest", forest__trees=20)), make_arrays(seed=1)[0]
    x, y = make_arrays()
    reference = RandomForestRegressor(20, max_features=0.5, random_state=7).fit(x, y[:, 0])
    np.testing.assert_allclose(
        forest.fit_predictor(x, y, REGRESSION, 7)(x_new)[:, 0], reference.predict(x_new), atol=1e-6
    )
    x, y = make_arrays(class_count=3)
    reference = RandomForestClassifier(20, random_state=7).fit(x, y.argmax(1)).predict_proba(x_new)
    # Tied splits may be resolved differently, because Gini impurity and squared error round differently.
    assert np.abs(forest.fit_predictor(x, y, CLASSIFICATION, 7)(x_new) - (60 * reference + 1 / 3) / 61).mean() < 0.03


@pytest.mark.parametrize("rows", [3, 200])
def test_parsed_boosted_trees_match_lightgbm(rows):
    x, y = make_arrays(rows)
    x, x_new = (values.astype(np.float32) for values in (x.round(1), make_arrays(300, seed=1)[0].round(2)))
    params = FIXED_PARAMS | {"min_data_in_leaf": 2, "num_leaves": 9}
    booster = lightgbm.train(params, lightgbm.Dataset(x, y[:, 0], params=params), 50)
    np.testing.assert_allclose(
        TreeEnsemble.from_trees(parse_trees(booster.model_to_string()))(x_new)[:, 0], booster.predict(x_new), atol=1e-5
    )


@pytest.mark.parametrize("recipe", ["forest", "boost", "gp"])
def test_predictions_are_invariant_to_scale_and_offset(recipe):
    x, y = make_arrays()
    options = {"forest.trees": 100, "boost.trees": 200}
    expected = heldout.Regressor(recipe, settings=options).fit(x, y).predict(x)
    x_rescaled = x * [1e-12, 1, 1] + [0, 1e9, 0]
    assert (
        np.abs(
            heldout.Regressor(recipe, settings=options).fit(x_rescaled, y * 1e-15).predict(x_rescaled) * 1e15 - expected
        ).mean()
        < 0.05
    )


@pytest.mark.parametrize("estimator", [SVR(C=3), make_pipeline(StandardScaler(), KNeighborsRegressor(3))])
def test_estimator_loocv_matches_cross_val_predict(estimator):
    frame = make_nonlinear_frame(30).assign(a=lambda table: 100 * table.a)
    frame.loc[[2, 9], "b"] = np.nan
    actual = heldout.evaluate(frame, "y", estimator=estimator, schemes=["loocv"]).predictions["loocv"].predicted
    x = pd.get_dummies(frame.drop(columns="y"), dtype=float)
    expected = cross_val_predict(make_pipeline(SimpleImputer(), estimator), x, frame.y, cv=LeaveOneOut())
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert not hasattr(estimator, "n_features_in_"), "the caller's estimator was fitted in place"


def test_estimator_is_seeded_per_fold_unless_random_state_is_set():
    def get_fold_seeds(estimator):
        result = run_scheme(
            *load_frame(make_nonlinear_frame(), recipe="estimator", model__estimator=estimator, schemes=["kfold"])
        )
        return {model.predictor.estimator[-1].random_state for model in result.fit_result.models.models}

    assert len(get_fold_seeds(make_pipeline(StandardScaler(), RandomForestRegressor(2)))) == 10
    assert get_fold_seeds(make_pipeline(RandomForestRegressor(2, random_state=5))) == {5}


def test_estimator_is_wrapped_for_multi_output_and_probabilities():
    frame = make_nonlinear_frame(90).assign(z=lambda table: table.c + table.a)
    assert heldout.evaluate(frame, ["y", "z"], estimator=SVR(), schemes=["kfold"]).scores["kfold"]["r2"] > 0.5
    frame["y"] = pd.qcut(frame.y, 3, labels=["a", "b", "c"])
    scores = heldout.evaluate(frame, "y", estimator=SVC(), schemes=["kfold"]).scores["kfold"]
    assert scores["log_loss"] < 0.7 * scores["naive_log_loss"]


def test_unserializable_estimator_evaluates_but_cannot_be_stored():
    estimator = make_pipeline(FunctionTransformer(lambda x: x**3), SVR())
    evaluation = heldout.evaluate(make_nonlinear_frame(), "y", estimator=estimator, schemes=["kfold"])
    assert np.isfinite(evaluation.predict(make_nonlinear_frame()).y).all()
    final = train_final(*load_frame(make_nonlinear_frame(), recipe="estimator", model__estimator=estimator), Runner())
    with pytest.raises(UserError, match="cannot be stored"):
        serialization.to_bytes(final.model)


@pytest.mark.parametrize("classes", [3, 4])
def test_one_vs_one_and_one_vs_rest_give_same_predictions(classes):
    frame = make_nonlinear_frame(90).assign(y=lambda table: pd.qcut(table.y, classes, labels=[*"abcd"][:classes]))
    one_vs_one, one_vs_rest = (
        heldout.evaluate(frame, "y", estimator=SVC(decision_function_shape=shape), schemes=["kfold"]).predictions
        for shape in ("ovo", "ovr")
    )
    pd.testing.assert_frame_equal(one_vs_one["kfold"], one_vs_rest["kfold"])


def test_overriding_estimator_class_drops_recipe_arguments(project, cli):
    replace_in_file(
        project / "conf" / "recipe" / "estimator.yaml", "ExtraTreesRegressor", "ExtraTreesRegressor\n    max_depth: 2"
    )
    output = cli(project, "run", "recipe=estimator", "model.estimator._target_=sklearn.svm.SVR", "schemes=[kfold]")
    assert "SVR" in output


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVR, r"Pass an instance of it: SVR\(\)"),
        (SVC(), "needs a regressor"),
        (SVR(C=-1), "failed to fit.*'C' parameter"),
        ({"_target_": "sklearn.svm.SVX"}, "sklearn.svm.SVX cannot be built"),
        ({"_target_": "sklearn.svm.SVR", "see": 1}, "cannot be built.*'see'"),
        ("SVR", "needs a `_target_`"),
    ],
)
def test_invalid_estimator_is_rejected(estimator, message):
    with pytest.raises(UserError, match=message):
        run_scheme(
            *load_frame(make_nonlinear_frame(), recipe="estimator", model__estimator=estimator, schemes=["kfold"])
        )


def test_platt_scaling_recovers_a_known_slope_and_offset():
    rng = np.random.default_rng(0)
    score = rng.normal(size=20_000)
    classes = (rng.random(20_000) < 1 / (1 + np.exp(-(2.5 * score - 1)))).astype(int)
    slope, offsets = fit_platt_scaling(np.column_stack([0 * score, score]), classes)
    assert (slope, offsets[1] - offsets[0]) == pytest.approx((2.5, -1), abs=0.08)


def make_classification_data(class_count, row_count=90):
    x, y = make_arrays(row_count, class_count)
    return pd.DataFrame(x).add_prefix("x").assign(y=np.array([*"abc"])[y.argmax(1)]), x, y


def test_pls_classifier_matches_sklearn_on_one_hot_targets():
    frame, x, y = make_classification_data(3)
    model = train_final(*load_frame(frame, recipe="pls", model__components=2), Runner()).model
    scores = np.log(model.inner.compute_outputs(x)[0])
    expected = PLSRegression(2, scale=False, tol=1e-20, max_iter=10_000).fit(x, y).predict(x)
    np.testing.assert_allclose(scores - scores.mean(1, keepdims=True), expected - 1 / 3, atol=1e-7)


def test_ridge_classifier_matches_penalised_logistic_regression():
    frame, x, y = make_classification_data(3)
    final = train_final(*load_frame(frame, recipe="ridge"), Runner())
    penalty, x_scaled = float(final.fit_result.selections[0].settings["penalty"]), StandardScaler().fit_transform(x)
    reference = LogisticRegression(C=1 / penalty, tol=1e-10, max_iter=5000).fit(x_scaled, y.argmax(1))
    np.testing.assert_allclose(predict(final.model, x)[0], reference.predict_proba(x_scaled), atol=0.01)


@pytest.mark.parametrize("recipe", ["ridge", "pls"])
def test_classifier_predicts_class_priors_on_high_dimensional_noise(recipe):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(80, 60))).add_prefix("x").assign(y=rng.permutation(["a"] * 64 + ["b"] * 16))
    scores = heldout.evaluate(frame, "y", recipe=recipe, schemes=["kfold"]).scores["kfold"]
    assert scores["log_loss"] < 1.15 * scores["naive_log_loss"] < scores["linear_log_loss"]
