"""Probability calibration for classifiers that output only scores: Platt scaling on inner held-out rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..execution.runner import Runner
from ..resampling.inner import InnerConfig, build_inner_folds
from ..runtime.models.predict import softmax
from ..runtime.models.wrapped import CalibratedModel, to_log_probabilities
from ..runtime.records import Array, Dataset, FitResult, Folds, Schema
from ..runtime.tasks import Task
from .learner import Cost, Learner
from .per_fold import PerFoldLearner

L2_PENALTY = 0.01


@dataclass(frozen=True)
class CalibratedLearner(PerFoldLearner):
    scorer: Learner
    inner: InnerConfig

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("scipy.optimize", *self.scorer.libraries)

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        return self.scorer.get_used_settings(task) | self.inner.to_dotted_dict()

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        fit_cost = self.scorer.estimate_cost(schema, row_count)
        return replace(fit_cost, seconds=fit_cost.seconds * (1 + self.inner.folds) + 0.01)

    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        folds = build_inner_folds(train_data, self.inner, int(self.derive_seeds(fold)[0]))
        scores = to_log_probabilities(
            self.scorer.fit(train_data, folds, runner).get_held_out_outputs(train_data, folds)
        )
        slope, offsets = fit_platt_scaling(scores, train_data.targets[folds.get_held_out_indices()[1], 0].astype(int))
        fit_result = self.scorer.fit_final(train_data, fold, runner)
        return FitResult(
            CalibratedModel(train_data.schema, fit_result.models, slope, offsets),
            fit_result.seeds,
            selections=fit_result.selections,
        )

    def describe_model(self, schema: Schema) -> str:
        return self.scorer.describe_model(schema)

    def describe_method(self, schema: Schema) -> str:
        return (
            f"{self.scorer.describe_method(schema)} Scores became probabilities by Platt scaling on "
            f"{self.inner.folds} inner folds of the training rows, and each row was given its likeliest class."
        ).strip()


def fit_platt_scaling(scores: Array, classes: Array) -> tuple[float, Array]:
    """Return the slope and offsets that maximise the likelihood of softmax(slope * scores + offsets)."""
    from scipy.optimize import minimize

    # Label smoothing prevents probabilities of 0 and 1 when the classes are perfectly separable.
    label_smoothing = 2 / (np.bincount(classes)[classes, None] + 2)
    targets = (1 - label_smoothing) * np.eye(scores.shape[1])[classes] + label_smoothing / scores.shape[1]
    centred = scores - scores.mean(axis=1, keepdims=True)
    score_std = max(float(centred.std()), 1e-9)

    def compute_objective(params: Array) -> tuple[float, Array]:
        probabilities = softmax(params[0] / score_std * centred + params[1:])
        errors = probabilities - targets
        gradient = np.append(np.vdot(errors, centred) / score_std, errors.sum(axis=0)) + L2_PENALTY * params
        return L2_PENALTY * params @ params / 2 - np.vdot(targets, np.log(probabilities + 1e-300)), gradient

    bounds = [(0, None)] + [(None, None)] * scores.shape[1]
    solution = minimize(compute_objective, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(solution[0] / score_std), solution[1:]
