"""Learners that fit a predictor to a numeric matrix. The base class encodes, imputes and scales the data."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..execution.runner import Runner
from ..runtime.models.encoding import encode_inputs, encode_targets
from ..runtime.models.tabular import ConstantPredictor, FeatureScaler, Predictor, TabularModel
from ..runtime.records import Array, Dataset, FitResult, Folds
from ..runtime.tasks import Task
from .learner import RegisteredLearner
from .per_fold import PerFoldLearner
from .scaling import fit_scaling


@dataclass(frozen=True)
class TabularLearner(PerFoldLearner, RegisteredLearner):
    # If False, `fit_predictor` receives every encoded input, and inputs and targets are not scaled.
    standardises: ClassVar[bool] = True

    @abstractmethod
    def fit_predictor(self, x: Array, y: Array, task: Task, seed: int) -> Predictor:
        """Fit a predictor. `x [n, U]` has no missing values. `y [n, K]` holds the targets or one-hot classes."""

    @property
    def clip(self) -> float | None:
        return None

    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        schema, seeds = train_data.schema, self.derive_seeds(fold)
        encoded = encode_inputs(schema, train_data.inputs)
        targets = encode_targets(schema, train_data.targets, train_data.inputs)
        row_mask = np.ones((1, len(train_data.row_numbers)), bool)
        scaling = fit_scaling(schema, encoded[None], targets[None], row_mask, "standard", self.clip)
        low, high, is_varying = scaling.input_low[0], scaling.input_high[0], scaling.input_inverse_scale[0] != 0
        mean, inverse_scale = scaling.input_centre[0], scaling.input_inverse_scale[0]
        if self.standardises:
            indices = np.flatnonzero(is_varying)
            columns = FeatureScaler(
                indices, mean[indices], low[indices], high[indices], mean[indices], inverse_scale[indices]
            )
            centre, scale = scaling.target_centre[0], scaling.target_scale[0]
        else:
            fill_values = np.where(is_varying, mean, np.nan_to_num(np.fmax.reduce(encoded, axis=1)))
            columns = FeatureScaler(
                np.arange(len(mean)), fill_values, low, high, np.zeros_like(mean), np.ones_like(mean)
            )
            centre, scale = np.zeros(schema.output_count), np.ones(schema.output_count)
        y = (targets.T - centre) / scale
        predictor: Predictor = ConstantPredictor(y.mean(axis=0))
        if is_varying.any() and np.ptp(y, axis=0).any():
            predictor = self.fit_predictor(columns.build_matrix(encoded), y, schema.task, int(seeds[0]))
        return FitResult(TabularModel(schema, columns, predictor, centre, scale), seeds)
