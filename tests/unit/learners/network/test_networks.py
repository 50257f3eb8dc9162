"""Edge cases of neural networks and linear models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from heldout.evaluation.cross_validation import train_final
from heldout.execution.runner import Runner
from heldout.resampling import build_folds
from heldout.runtime.models.predict import predict
from heldout.runtime.records import SplitRole
from support import load_frame, make_nonlinear_frame, run_scheme


def test_level_unique_to_test_row_does_not_change_fold_weights():
    frame, changed = make_nonlinear_frame(30), make_nonlinear_frame(30)
    changed.loc[4, "kind"] = "brand new"
    before, after = (run_scheme(*load_frame(table, schemes=["loocv"])) for table in (frame, changed))
    first, second = (result.fit_result.models.weights[4, 0] for result in (before, after))
    np.testing.assert_array_equal(first[first != 0], second[second != 0])
    assert np.isfinite(after.predictions.predicted).all()


@pytest.mark.parametrize("recipe", ["mlp", "linear", "pls", "matlab", "bayes"])
def test_constant_or_missing_column_in_fold_gives_finite_predictions(recipe):
    frame = pd.DataFrame(
        {"y": make_nonlinear_frame(20).y, "spike": [5.0] + [0.1] * 19, "rare": [1.0, 2.0] + [np.nan] * 18}
    )
    predictions = run_scheme(*load_frame(frame, recipe=recipe, schemes=["loocv"])).predictions
    assert np.isfinite(predictions.predicted).all()


def test_an_ensemble_averages_predictions():
    data, settings = load_frame(make_nonlinear_frame(), recipe="ensemble", model__members=3, schemes=["kfold"])
    networks = run_scheme(data, settings).fit_result.models[:1]
    members = [predict(replace(networks, weights=networks.weights[:, [member]]), data.inputs) for member in range(3)]
    assert not np.allclose(members[0], members[1])
    np.testing.assert_allclose(predict(networks, data.inputs), np.mean(members, axis=0))


@pytest.mark.parametrize("choices", [{"train__refit": True}, {"recipe": "linear"}, {"recipe": "bayes"}])
def test_models_without_early_stopping_also_train_on_validation_rows(choices):
    data, settings = load_frame(make_nonlinear_frame(), schemes=["kfold"], kfold__folds=3, **choices)
    is_train = build_folds(data, "kfold", settings).roles[0] != SplitRole.TEST
    np.testing.assert_allclose(
        run_scheme(data, settings).fit_result.models.target_centre[0], data.targets[is_train].mean(0)
    )


def test_large_scale_target_does_not_dominate_small_scale_target():
    frame = make_nonlinear_frame(120).assign(z=lambda table: 1e6 * table.c**2)
    predictions = run_scheme(*load_frame(frame, ["y", "z"], schemes=["kfold"])).predictions
    assert (np.square(predictions.predicted - predictions.observed).mean(0) < 0.3 * predictions.observed.var(0)).all()


def test_log_transform_fits_power_law_and_predicts_in_original_units():
    x = np.random.default_rng(0).uniform(1, 50, (30, 2))
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "y": 3 * x[:, 0] ** 2 / x[:, 1]})
    predictions = run_scheme(*load_frame(frame, recipe="linear", data__log=["u", "v", "y"])).predictions
    np.testing.assert_allclose(predictions.predicted[:, 0], frame.y)


@pytest.mark.parametrize("choices", [{"recipe": "adam"}, {"recipe": "gp"}, {"model__activation": "elu"}])
def test_input_is_clipped_at_half_the_training_range_beyond_its_maximum(choices):
    data, settings = load_frame(make_nonlinear_frame(), **choices)
    model = train_final(data, settings.apply_candidate({"train.patience": 0, "train.epochs": 20}), Runner()).model
    rows = data.inputs[[0, 0, 0]]
    rows[:, 1] = data.inputs[:, 1].max() + np.ptp(data.inputs[:, 1]) * np.array([0.4, 0.5, 1e6])
    inside, at_limit, extreme = predict(model, rows)[0, :, 0]
    assert inside != at_limit == pytest.approx(extreme)


@pytest.mark.parametrize("choices", [{"recipe": "linear"}, {"recipe": "pls"}, {"model__hidden": []}])
def test_a_linear_model_extrapolates(choices):
    data, settings = load_frame(make_nonlinear_frame().assign(y=lambda table: 3 * table.b + table.a), **choices)
    rows = data.inputs[:1].copy()
    rows[0, 1] = 1000
    assert predict(train_final(data, settings, Runner()).model, rows)[0, 0, 0] == pytest.approx(
        3000 + rows[0, 0], rel=1e-3
    )
