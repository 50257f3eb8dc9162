"""The base class of preprocessing transforms, and shared array helpers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ..options import ConfigSection
from ..records import Array, Column, Dataset, Schema
from ..serialization import Record
from ..tasks import TASKS, Task

TransformOptions = Mapping[str, Any]  # the transform's config sections, by key


@dataclass(frozen=True)
class Transform(Record, ABC):
    """A fitted preprocessing step. Inputs are `[n, C]`, log-transformed where configured, with NaN where missing."""

    config_sections: ClassVar[tuple[type[ConfigSection], ...]] = ()
    tasks: ClassVar[tuple[Task, ...]] = TASKS

    @classmethod
    @abstractmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self: ...

    @classmethod
    @abstractmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        """Return a phrase for the methods paragraph. Called before training, so it also validates `schema`."""

    @classmethod
    def get_output_columns(cls, schema: Schema, options: TransformOptions) -> tuple[Column, ...]:
        return schema.inputs

    @classmethod
    def count_stored_values(cls, schema: Schema, options: TransformOptions) -> int:
        return 3 * len(schema.inputs)

    def apply(self, inputs: Array) -> Array:
        return inputs

    def apply_to_targets(self, targets: Array) -> Array:
        return targets

    def invert(self, outputs: Array) -> Array:
        """Apply the inverse of `apply_to_targets`."""
        return outputs


def get_numeric_indices(schema: Schema) -> Array:
    return np.flatnonzero(~schema.is_category)


def replace_columns(inputs: Array, column_indices: Array, values: Array) -> Array:
    result = inputs.copy()
    result[:, column_indices] = values
    return result


def compute_mean_and_std(values: Array) -> tuple[Array, Array]:
    """Return each column's mean and standard deviation, ignoring NaN. A constant column gets a std of 1."""
    count = np.count_nonzero(~np.isnan(values), axis=0).clip(min=1)
    mean = np.nansum(values, axis=0) / count
    std = np.sqrt(np.nansum(np.square(values - mean), axis=0) / count)
    return mean, np.where(std > 1e-14 * np.abs(mean), std, 1.0)
