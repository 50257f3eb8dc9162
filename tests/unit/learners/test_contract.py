"""The contract that every learner and preprocessing transform must satisfy for each task that it declares."""

from dataclasses import replace

import numpy as np
import pytest

from heldout.deployment.build_model import assemble_model
from heldout.evaluation.cross_validation import run_study
from heldout.evaluation.fitting import fit_learner
from heldout.evaluation.scores import score_predictions
from heldout.execution.runner import Runner
from heldout.learners import LEARNERS
from heldout.report.methods import build_methods_paragraph
from heldout.resampling import build_folds
from heldout.runtime import serialization
from heldout.runtime.inference.model import ServingModel
from heldout.runtime.models.predict import predict
from heldout.runtime.records import FoldModels, SplitRole
from heldout.runtime.tasks import CLASSIFICATION, FORECASTING, TASKS
from heldout.runtime.transforms import TRANSFORMS
from support import ROOT, load_frame, make_settings, make_spectra_frame

RECIPES = sorted(path.stem for path in (ROOT / "conf" / "recipe").glob("*.yaml"))
METHODS = {recipe: make_settings(recipe=recipe).train.method for recipe in RECIPES}
QUICK_OVERRIDES = {"train.epochs": 60, "forest.trees": 30, "boost.trees": 80, "final.starts": 2, "savgol.window": 5}
RECIPE_OVERRIDES = {
    "accurate": {"model.members": 2, "model.hidden": [6, 4]},
    "ensemble": {"model.members": 2},
    "auto": {"model.members": 2, "train.epochs": 15, "inner.folds": 3},
    "estimator": {"model.estimator._target_": "sklearn.ensemble.BaggingRegressor"},
    "pls": {"model.components": 4, "model.scaling": "standard"},
}
EXTRA_CASES = {
    "refit": {"train.refit": True},
    "deep": {
        "model.hidden": [5, 4, 3],
        "model.activation": "logistic",
        "train.start": "wide",
        "train.class_decay": 0.1,
    },
    "search": {"search.model.hidden": [[2], [4]], "search.preprocess": [[], ["pca"]], "pca.components": 3},
    "steps": {"recipe": "gp", "preprocess": ["impute", "snv", "savgol", "pca"], "pca.components": 4},
}


def generate_cases():
    for recipe, method in METHODS.items():
        yield recipe, {"recipe": recipe} | RECIPE_OVERRIDES.get(recipe, {}), LEARNERS[method].tasks
    for name, learner in LEARNERS.items():
        if name not in METHODS.values():
            yield name, {"train.method": name}, learner.tasks
    for name, transform in TRANSFORMS.items():
        yield name, {"recipe": "ridge", "preprocess": [name], "inner.folds": 3}, transform.tasks
    yield from ((name, overrides, TASKS) for name, overrides in EXTRA_CASES.items())


def run_small_study(overrides, task):
    frame = make_spectra_frame(56, point_count=6)
    frame.loc[[3, 17], "nm2"] = np.nan
    overrides = QUICK_OVERRIDES | overrides | {"schemes": ["kfold"], "kfold.folds": 3}
    if task == CLASSIFICATION:
        frame["y"] = np.where(frame.y > frame.y.median(), "high", "low")
        if "model.estimator._target_" in overrides:
            overrides["model.estimator._target_"] = "sklearn.ensemble.BaggingClassifier"
    if task == FORECASTING:
        frame["y"] = (frame.y - frame.y.mean()).cumsum()
        overrides |= {"schemes": ["rolling"], "rolling.folds": 3, "data.time": "row", "data.horizon": 0}
        overrides |= {"data.lags": 1, "data.input_lags": 1}
    return frame, run_study(*load_frame(frame, **overrides), Runner(2))


@pytest.mark.parametrize(
    ("choices", "task"),
    [
        pytest.param(choices, task, id=f"{name}-{task.name}")
        for name, choices, tasks in generate_cases()
        for task in tasks
    ],
)
def test_fit_is_leak_free_deterministic_serializable_and_servable(choices, task, tmp_path):
    frame, study = run_small_study(choices, task)
    data, ((scheme, result),) = study.data, study.results.items()
    folds = build_folds(data, scheme, study.settings)
    predictions = result.predictions
    fold_model = result.fit_result.models[1:2]
    is_held_out = np.isin(folds.roles[1], [SplitRole.TEST, SplitRole.UNUSED])

    # Refitting only this fold, with 1 worker and every held-out value perturbed, must be bit-identical.
    inputs, targets = data.inputs.copy(), data.targets.copy()
    inputs[is_held_out], targets[is_held_out] = 2 - inputs[is_held_out], 1 - targets[is_held_out]
    refitted = fit_learner(study.learner, replace(data, inputs=inputs, targets=targets), folds[1:2], Runner(1))
    np.testing.assert_array_equal(refitted.models.compute_outputs(data.inputs), fold_model.compute_outputs(data.inputs))
    assert refitted.selections == result.fit_result.selections[1:2]
    if "model.estimator._target_" not in choices:  # skops files contain memory addresses
        assert serialization.to_bytes(refitted.models) == serialization.to_bytes(fold_model)

    serialization.save_record(fold_model, tmp_path / "fold.safetensors")
    loaded = serialization.load_record(FoldModels, tmp_path / "fold.safetensors")
    rows = predictions.row[predictions.fold == 1]
    np.testing.assert_allclose(
        predict(loaded, data.inputs[rows])[0], predictions.predicted[predictions.fold == 1], atol=1e-9
    )

    serialization.save_record(assemble_model(study), tmp_path / "model.safetensors")
    served = (
        serialization.load_record(ServingModel, tmp_path / "model.safetensors")
        .predict_frame(frame)
        .iloc[data.row_numbers - 1]
    )
    columns = ["y_p_high", "y_p_low"] if task == CLASSIFICATION else ["y"]
    np.testing.assert_allclose(served[columns], predict(study.final.model, data.inputs)[0], atol=1e-9)

    scores = score_predictions(predictions)
    assert scores["accuracy"] > 0.65 if task == CLASSIFICATION else scores["rmse"] < 0.8 * scores["naive_rmse"]
    assert study.learner.describe_model(data.schema) in build_methods_paragraph(study)
