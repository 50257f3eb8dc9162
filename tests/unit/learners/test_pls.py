"""PLS chooses its components inside each fold, a hold-out bias is reported, and estimators are reproducible."""

import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LassoCV
from sklearn.model_selection import GridSearchCV, KFold, ShuffleSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import heldout
from heldout import UserError
from heldout.resampling import build_folds
from support import load_frame, make_nonlinear_frame, run_scheme


def make_latent_frame(seed=0):
    """Return 40 noisy inputs that mix three latent factors of unequal variance. The target depends on all three."""
    rng = np.random.default_rng(seed)
    factors = rng.normal(size=(60, 3))
    inputs = (factors * [5, 1.5, 0.5]) @ rng.normal(size=(3, 40)) + 0.05 * rng.normal(size=(60, 40))
    return pd.DataFrame(inputs).add_prefix("x").assign(y=factors.sum(axis=1) + 0.2 * rng.normal(size=60))


def test_pls_selects_true_rank_in_each_fold_and_matches_sklearn():
    data, settings = load_frame(make_latent_frame(), recipe="pls", schemes=["kfold"])
    result = run_scheme(data, settings)
    assert {choice.settings["model.components"] for choice in result.fit_result.selections} == {"3"}
    is_test = build_folds(data, "kfold", settings).roles[0] == 3
    reference = PLSRegression(3, scale=False).fit(data.inputs[~is_test], data.targets[~is_test])
    np.testing.assert_allclose(result.predictions.predicted[: is_test.sum()], reference.predict(data.inputs[is_test]))
    assert result.fit_result.models.complexity == 3


@pytest.mark.usefixtures("blank_figures")
def test_holdout_bias_is_reported_and_blocks_promotion(create_project, cli, tmp_path):
    project = create_project(tmp_path, make_nonlinear_frame(80), "recipe=linear")
    make_nonlinear_frame(30, 1).assign(y=lambda rows: rows.y + 0.6).to_csv(project / "data" / "test.csv", index=False)
    output = cli(project, "run", "schemes=[kfold,holdout]", "holdout.path=data/test.csv")
    assert "it predicts y too low by" in output
    with pytest.raises(UserError, match="final model is biased"):
        cli(project, "promote", "linear")


def test_bias_warning_has_low_false_positive_rate():
    is_flagged = [
        "biased"
        in repr(heldout.evaluate(make_nonlinear_frame(50, seed), "y", recipe="linear", schemes=["kfold", "holdout"]))
        for seed in range(60)
    ]
    assert sum(is_flagged) <= 2


@pytest.mark.parametrize(
    "estimator",
    [
        LassoCV(cv=KFold(3, shuffle=True)),
        make_pipeline(GridSearchCV(KNeighborsRegressor(), {"n_neighbors": range(1, 9)}, cv=ShuffleSplit(2))),
    ],
)
def test_nested_cv_splitter_of_estimator_is_seeded(estimator):
    errors = {
        heldout.evaluate(
            make_nonlinear_frame(noise=2), "y", estimator=estimator, schemes="kfold", kfold={"folds": 4}
        ).scores["kfold"]["mse"]
        for _ in range(3)
    }
    assert len(errors) == 1
    assert "random_state=None" in repr(getattr(estimator, "cv", None) or estimator[0].cv)
