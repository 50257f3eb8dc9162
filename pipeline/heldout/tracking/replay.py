"""Retraining a logged fold or a registered model from its seed, to verify bitwise reproducibility."""

from dataclasses import dataclass

import numpy as np
from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion

from ..evaluation.cross_validation import fit_folds, train_final
from ..execution.runner import Runner
from ..resampling import build_folds
from ..runtime.errors import UserError, format_list
from ..runtime.models.encoding import to_user_scale
from ..runtime.models.predict import predict
from ..runtime.records import FoldModels
from .artifacts import get_run_artifacts
from .environment import ENVIRONMENT_TAG, get_environment
from .folds import NETWORK_FILE
from .store import PARENT_TAG, Store
from .stored_runs import load_run_data, load_run_result, load_run_settings
from .versions import load_version_model, load_version_settings, require_source_run


@dataclass(frozen=True)
class ReplayResult:
    subject: str  # what was retrained, such as "kfold fold 3"
    seed: int
    is_same_model: bool | None  # by its predictions for all rows; None if the logged model was not retained
    max_difference: float  # between the logged and the new predictions

    @property
    def is_match(self) -> bool:
        return self.is_same_model is not False and self.max_difference == 0


def replay_run(store: Store, run: Run, scheme: str | None, fold: int | None) -> tuple[list[ReplayResult], list[str]]:
    """Retrain a fold run, or one fold per scheme of a parent run. Return the results and the environment changes."""
    fold_run = run if PARENT_TAG in run.data.tags else None
    if fold_run:
        scheme, fold = run.data.params["scheme"], int(run.data.params["fold"])
        run = store.client.get_run(run.data.tags[PARENT_TAG])
    settings, fold_number = load_run_settings(store, run), 1 if fold is None else fold
    data = load_run_data(store, run, settings)
    if scheme not in (None, *settings.schemes):
        raise UserError(f"This run has no scheme '{scheme}', only {format_list(settings.schemes)}.")
    replays = []
    for name in [scheme] if scheme else settings.schemes:
        result, folds = load_run_result(store, run, name), build_folds(data, name, settings)
        if not 1 <= fold_number <= len(folds):
            raise UserError(f"{name} has folds 1 to {len(folds)}, not {fold_number}.")
        single_fold = folds[fold_number - 1 : fold_number]
        fit_result, threshold = fit_folds(data, settings, single_fold, Runner())
        predicted = to_user_scale(data.schema, fit_result.get_held_out_outputs(data, single_fold))
        predictions = result.predictions.select_folds(np.array([fold_number - 1]))
        difference = (
            float(np.abs(predicted - predictions.predicted).max())
            if predicted.shape == predictions.predicted.shape
            else np.inf
        )
        if threshold is not None and predictions.threshold is not None:
            difference = max(difference, float(np.abs(threshold - predictions.threshold).max()))
        is_same_model = None
        if len(indices := np.flatnonzero(result.fit_result.model_folds == fold_number - 1)):
            logged_model = _load_fold_model(store, fold_run) if fold_run else result.fit_result.models[indices]
            is_same_model = np.array_equal(
                fit_result.models.compute_outputs(data.inputs),
                logged_model.compute_outputs(data.inputs),
                equal_nan=True,
            )
        replays.append(ReplayResult(f"{name} fold {fold_number}", int(fit_result.seeds[0]), is_same_model, difference))
    return replays, _describe_environment_changes(run)


def replay_version(store: Store, version: ModelVersion, runner: Runner) -> tuple[list[ReplayResult], list[str]]:
    """Retrain the final model from the version's settings and its run's data, and compare it on every row."""
    run, settings = require_source_run(store, version), load_version_settings(store, version)
    registered, data = load_version_model(store, version), load_run_data(store, run, settings)
    final = train_final(data, settings, runner)
    expected, actual = (predict(model, data.inputs) for model in (registered.final_model, final.model))
    difference = max(float(np.abs(actual - expected).max()), abs((final.threshold or 0) - (registered.threshold or 0)))
    subject, seed = f"Version {version.version} of {version.name}", int(final.fit_result.seeds[final.selected_index])
    return [ReplayResult(subject, seed, difference == 0, difference)], _describe_environment_changes(run)


def _describe_environment_changes(run: Run) -> list[str]:
    return [
        f"{name} is {current}, and was {run.data.tags[ENVIRONMENT_TAG + name]}"
        for name, current in get_environment().items()
        if run.data.tags.get(ENVIRONMENT_TAG + name, current) != current
    ]


def _load_fold_model(store: Store, fold_run: Run) -> FoldModels:
    return get_run_artifacts(store, fold_run).load(FoldModels, NETWORK_FILE)  # type: ignore[type-abstract]
