"""Models whose input is a feature matrix: the inputs after encoding, imputation and scaling."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..records import Array
from ..serialization import Record
from .encoding import encode_inputs, get_target_offset
from .single import SingleFoldModel


class Predictor(Record, ABC):
    stores_training_data: ClassVar[bool] = False

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """Map `x [n, U]` to `[n, K]` scaled values or probabilities."""

    @property
    @abstractmethod
    def complexity(self) -> int: ...

    @property
    def libraries(self) -> set[str]:
        return set()


@dataclass(frozen=True)
class FeatureScaler(Record):
    """Selects, imputes, clips and scales encoded inputs to give the feature matrix. Each array is `[U]`."""

    column_indices: Array  # into the encoded inputs
    fill_value: Array  # replaces a missing value
    low: Array
    high: Array
    centre: Array
    inverse_scale: Array

    storage_keys: ClassVar = {"column_indices": "used", "fill_value": "fill", "inverse_scale": "gain"}

    def build_matrix(self, encoded: Array) -> Array:
        x = np.ascontiguousarray(encoded[self.column_indices].T)
        return (np.where(np.isnan(x), self.fill_value, x).clip(self.low, self.high) - self.centre) * self.inverse_scale


@dataclass(frozen=True)
class TabularModel(SingleFoldModel, tag="models.tabular.Tabular"):
    scaler: FeatureScaler
    predictor: Predictor
    target_centre: Array  # [K]
    target_scale: Array

    storage_keys: ClassVar = {"scaler": "columns", "predictor": "function"}

    def predict(self, inputs: Array) -> Array:
        scaled = self.predictor(self.scaler.build_matrix(encode_inputs(self.schema, inputs)))
        return scaled * self.target_scale + self.target_centre + get_target_offset(self.schema, inputs)

    @property
    def complexity(self) -> int:
        return self.predictor.complexity

    @property
    def libraries(self) -> set[str]:
        return self.predictor.libraries


@dataclass(frozen=True)
class ConstantPredictor(Predictor, tag="models.tabular.Constant"):
    """The predictor for a fold in which all inputs are constant, or the target is."""

    value: Array  # [K]

    def __call__(self, x: Array) -> Array:
        return np.tile(self.value, (len(x), 1))

    @property
    def complexity(self) -> int:
        return len(self.value)
