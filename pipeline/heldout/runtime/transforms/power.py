"""Power transforms, which reduce the skewness of a column.

Each is a Yeo-Johnson transform of z = (x - shift) / scale. For a positive column, shift and scale equal its minimum,
which gives a Box-Cox transform that is defined for any new value. The power is the maximum-likelihood estimate
between 0 (a logarithm) and 2.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..records import Array, Dataset, Schema
from ..serialization import Record
from ..tasks import FORECASTING, REGRESSION
from .transform import Transform, TransformOptions, compute_mean_and_std, get_numeric_indices, replace_columns

POWERS = np.linspace(0, 2, 41)  # outside [0, 2] the transform is bounded, so its inverse can be undefined


@dataclass(frozen=True)
class YeoJohnson(Record):
    """The parameters of a Yeo-Johnson transform, one value per column."""

    shift: Array
    scale: Array
    power: Array

    @classmethod
    def fit(cls, values: Array) -> Self:
        mean, std = compute_mean_and_std(values)
        minimum, min_positive = np.fmin.reduce(values), np.where(values > 0, values, np.inf).min(axis=0)
        is_non_negative = (minimum >= 0) & np.isfinite(min_positive)
        shift, scale = np.where(is_non_negative, minimum, mean), np.where(is_non_negative, min_positive, std)
        z = (values - shift) / scale
        value_count = np.count_nonzero(~np.isnan(z), axis=0)
        log_jacobian = np.nansum(np.sign(z) * np.log1p(np.abs(z)), axis=0)
        log_likelihoods = [
            (power - 1) * log_jacobian
            - value_count * np.log(compute_mean_and_std(_apply_yeo_johnson(z, np.full(len(shift), power)))[1])
            for power in POWERS
        ]
        return cls(shift, scale, POWERS[np.argmax(log_likelihoods, axis=0)])

    def apply(self, values: Array) -> Array:
        return _apply_yeo_johnson((values - self.shift) / self.scale, self.power)

    def invert(self, transformed: Array) -> Array:
        power, magnitude = np.where(transformed >= 0, self.power, 2 - self.power), np.abs(transformed)
        logarithm = np.divide(np.log1p(power * magnitude), power, out=magnitude, where=power > 0)
        return np.sign(transformed) * np.expm1(logarithm) * self.scale + self.shift


def _apply_yeo_johnson(z: Array, powers: Array) -> Array:
    power, logarithm = np.where(z >= 0, powers, 2 - powers), np.log1p(np.abs(z))
    return np.sign(z) * np.divide(np.expm1(power * logarithm), power, out=logarithm, where=power > 0)


@dataclass(frozen=True)
class Power(Transform, tag="transforms.power.Power"):
    column_indices: Array
    yeo_johnson: YeoJohnson

    storage_keys: ClassVar = {"column_indices": "places", "yeo_johnson": "curves"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        column_indices = get_numeric_indices(data.schema)
        return cls(column_indices, YeoJohnson.fit(data.inputs[:, column_indices]))

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        return "a power transform of each input"

    def apply(self, inputs: Array) -> Array:
        return replace_columns(inputs, self.column_indices, self.yeo_johnson.apply(inputs[:, self.column_indices]))


@dataclass(frozen=True)
class PowerTarget(Transform, tag="transforms.power.PowerTarget"):
    tasks = (REGRESSION, FORECASTING)

    yeo_johnson: YeoJohnson
    limits: Array  # [2, T] outputs are clipped near the training range, as the inverse amplifies extreme values

    storage_keys: ClassVar = {"yeo_johnson": "curves"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        yeo_johnson, low, high = YeoJohnson.fit(data.targets), data.targets.min(axis=0), data.targets.max(axis=0)
        lower_limit = np.where(low >= 0, np.maximum(2 * low - high, 0), 2 * low - high)
        return cls(yeo_johnson, yeo_johnson.apply(np.stack([lower_limit, 2 * high - low])))

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        return "a power transform of the target"

    def apply_to_targets(self, targets: Array) -> Array:
        return self.yeo_johnson.apply(targets)

    def invert(self, outputs: Array) -> Array:
        return self.yeo_johnson.invert(outputs.clip(*self.limits))
