"""Hyperparameter search by nested cross-validation."""

import re

import numpy as np
import pandas as pd
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import heldout
from heldout import UserError
from heldout.config.overrides import parse_sweep
from heldout.config.resolved import get_effective_settings
from heldout.learners import build_learner
from heldout.resampling import build_folds
from heldout.resampling.inner import InnerConfig, build_inner_folds
from heldout.runtime.records import SplitRole
from heldout.runtime.tasks import REGRESSION
from support import load_frame, make_nonlinear_frame, make_settings, make_spectra_frame, run_scheme


def test_one_standard_error_rule_matches_reference_loop():
    frame = make_spectra_frame(50, point_count=12).drop(columns="kind")
    data, settings = load_frame(frame, recipe="pls", search__model__components=range(1, 9), schemes=["kfold"])
    result, differs_from_best = run_scheme(data, settings), False
    for fold, roles in enumerate(build_folds(data, "kfold", settings).roles):
        train_data = data.select_rows(roles != SplitRole.TEST)
        x, y = train_data.inputs, train_data.targets[:, 0]
        test_masks = (
            build_inner_folds(train_data, settings.inner, int(result.fit_result.seeds[fold])).roles == SplitRole.TEST
        )
        errors = np.array(
            [
                [
                    np.mean((PLSRegression(k, scale=False).fit(x[~t], y[~t]).predict(x[t]) - y[t]) ** 2)
                    for t in test_masks
                ]
                for k in range(1, 9)
            ]
        )
        best_index = errors.mean(1).argmin()
        component_count = (
            np.argmax(errors.mean(1) <= errors[best_index].mean() + errors[best_index].std(ddof=1) / np.sqrt(5)) + 1
        )
        differs_from_best |= component_count != best_index + 1
        assert result.fit_result.selections[fold].settings == {"model.components": str(component_count)}
        expected = PLSRegression(component_count, scale=False).fit(x, y).predict(data.inputs[roles == SplitRole.TEST])
        np.testing.assert_allclose(result.predictions.predicted[result.predictions.fold == fold, 0], expected)
    assert differs_from_best


def test_inner_folds_have_no_group_or_time_leakage():
    frame = make_nonlinear_frame(90).assign(subject=np.random.default_rng(0).integers(0, 12, 90))
    for roles in build_inner_folds(load_frame(frame, data__group="subject")[0], InnerConfig(folds=5), 1).roles:
        assert frame.groupby(roles).subject.nunique().sum() == 12
    data, _ = load_frame(make_nonlinear_frame(90), data__time="row", data__horizon=4, schemes=["rolling"])
    for roles in build_inner_folds(data, InnerConfig(folds=5), 1).roles:
        train_steps = data.group_ids[np.isin(roles, [SplitRole.TRAIN, SplitRole.VALIDATION])]
        assert train_steps.max() <= data.group_ids[roles == SplitRole.TEST].min() - 4


def test_grouped_search_does_not_select_memorising_model():
    rng = np.random.default_rng(0)
    subject = np.repeat(np.arange(20), 5)
    x = rng.normal(size=(20, 3))[subject] + 0.01 * rng.normal(size=(100, 3))
    frame = pd.DataFrame(x).add_prefix("x").assign(subject=subject, y=rng.normal(size=20)[subject])
    options = {"recipe": "forest", "forest__trees": 20, "search__forest__leaf_rows": [1, 30], "kfold__folds": 5}
    result = run_scheme(*load_frame(frame, data__group="subject", schemes=["kfold"], **options))
    assert [choice.settings["forest.leaf_rows"] for choice in result.fit_result.selections] == ["30"] * 5


def test_report_lists_selected_values_and_counts():
    frame = make_nonlinear_frame(200, noise=0.05).assign(y=lambda table: np.sin(2 * table.a) + table.b * table.c)
    evaluation = heldout.evaluate(frame, "y", search={"model": {"hidden": [[1], [8]]}}, kfold={"folds": 3})
    assert list(evaluation.scores) == ["kfold", "final"]
    assert evaluation.scores["kfold"]["chosen"] == {"model.hidden": {"[8]": 3}}
    assert "The final model chose model.hidden=[8], as did 3 of 3 folds." in repr(evaluation)
    assert re.search(r">model.hidden</td><td[^>]*>\[8]</td>", evaluation.report)
    assert "chose model.hidden from [1], [8], taking the simplest candidate" in evaluation.report


def test_search_selects_snv_under_multiplicative_scatter():
    frame = make_spectra_frame(60).drop(columns="kind").assign(y=lambda table: table.nm12 / table.nm31)
    frame.iloc[:, :40] *= np.random.default_rng(1).uniform(0.3, 3, (60, 1))
    search = {"preprocess": [[], ["savgol"], ["snv"]]}
    evaluation = heldout.evaluate(frame, "y", recipe="pls", model={"components": 3}, search=search, kfold={"folds": 4})
    assert evaluation.scores["kfold"]["chosen"] == {"preprocess": {"[snv]": 4}}


def test_pipeline_parameters_can_be_searched():
    options = {"settings": {"search.model.estimator.svr__C": [1e-3, 10]}, "kfold": {"folds": 3}}
    evaluation = heldout.evaluate(
        make_nonlinear_frame(), "y", estimator=make_pipeline(StandardScaler(), SVR()), **options
    )
    assert evaluation.scores["kfold"]["chosen"] == {"model.estimator.svr__C": {"10": 3}}


def test_search_override_parses_as_one_configuration():
    assert parse_sweep(["search.model.hidden=[[2],[5,5]]"]) == [{"search.model.hidden": [[2], [5, 5]]}]
    assert parse_sweep(["search.model.components=range(1,4)"]) == [{"search.model.components": [1, 2, 3]}]


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"search.model.hiden": [1, 2]}, "Did you mean 'model.hidden'"),
        ({"search.model.hidden": [[2], [0]]}, "model.hidden cannot be 0"),
        ({"search.model.hidden": [[2]]}, "needs a list of two values or more"),
        ({"search.kfold.folds": [2, 3]}, "only the settings of a model or of preprocessing"),
        ({"search.pca.components": [2, 3]}, "do not use pca.components"),
        ({"search.recipe": ["mlp", "gp"]}, "Use recipe=auto"),
        ({"search.model.estimator.C": [1, 2]}, "model.estimator is not set"),
        ({"search.train.method": ["gp", "tree"]}, "train.method cannot be 'tree'"),
        ({"search.train.epochs": range(1, 40), "search.model.members": range(1, 40)}, "1,521 candidates"),
        ({"search": [1, 2]}, "search needs a setting"),
    ],
)
def test_invalid_search_is_rejected(choices, message):
    with pytest.raises(UserError, match=message):
        make_settings(**choices)


def test_inner_fold_failure_reports_cause():
    options = {"estimator": KNeighborsRegressor(), "settings": {"search.model.estimator.n_neighbors": [3, 50]}}
    with pytest.raises(UserError, match="n_neighbors=50 failed on the inner folds"):
        heldout.evaluate(make_nonlinear_frame(), "y", schemes=["kfold"], **options)
    with pytest.raises(UserError, match="only 2 rows or groups, too few to split again"):
        build_inner_folds(load_frame(make_nonlinear_frame())[0].select_rows(np.arange(60) < 2), InnerConfig(folds=5), 0)


def test_unused_settings_do_not_multiply_candidates():
    search = {"search.preprocess": [[], ["pca"]], "search.pca.components": [1, 2, 3]}
    assert [candidate.values for candidate in build_learner(make_settings(**search)).candidates] == [
        {"preprocess": []},
        *({"preprocess": ["pca"], "pca.components": count} for count in (1, 2, 3)),
    ]


def test_searched_setting_is_logged_only_as_candidate_list():
    search = {"model.estimator.max_depth": 3, "search.model.estimator.n_estimators": [5, 9]}
    logged = get_effective_settings(make_settings(recipe="estimator", **search), REGRESSION)
    assert {key: value for key, value in logged.items() if "arguments" in key or "search" in key} == {
        "model.estimator.arguments.max_depth": 3,
        "search.model.estimator.n_estimators": [5, 9],
    }
