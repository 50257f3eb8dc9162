"""Conditional-mean imputation of numeric inputs under a multivariate normal model.

The covariance is a few factors plus isotropic noise, which also suits wide tables. It is estimated by alternating
between imputing the training rows and refitting the factors.
"""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..records import Array, Dataset, Schema
from .transform import Transform, TransformOptions, compute_mean_and_std, get_numeric_indices, replace_columns

MAX_FACTORS, ITERATION_COUNT = 30, 8


@dataclass(frozen=True)
class Impute(Transform, tag="transforms.impute.Impute"):
    column_indices: Array  # [N] the numeric inputs
    levels: Array  # [2, L] column index and code of each categorical level; used as predictors, never imputed
    mean: Array  # [N + L]
    std: Array
    factors: Array  # [R, N + L]
    noise: float

    storage_keys: ClassVar = {"column_indices": "places", "std": "spread"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        column_indices, columns = get_numeric_indices(data.schema), enumerate(data.schema.inputs)
        observed_levels = [
            (index, code) for index, column in columns if column.levels for code in np.unique(data.inputs[:, index])
        ]
        levels = np.array([pair for pair in observed_levels if pair[1] >= 0], int).reshape(-1, 2).T.copy()
        values = _append_one_hot(data.inputs, column_indices, levels)
        mean, std = compute_mean_and_std(values)
        standardized = (values - mean) / std
        imputed, row_count = np.nan_to_num(standardized), len(values)
        for _ in range(ITERATION_COUNT if np.isnan(standardized).any() else 1):
            _, singular_values, directions = np.linalg.svd(imputed / np.sqrt(row_count), full_matrices=False)
            factors = (singular_values[:, None] * directions)[: min(MAX_FACTORS, max(1, row_count // 3))]
            # The residual variance, plus a term for the estimation error of the factors.
            noise = float(np.square(singular_values[len(factors) :]).sum() / max(len(mean), 1) + 2 / row_count)
            imputed = _impute_rows(standardized, factors, noise)
        return cls(column_indices, levels, mean, std, np.ascontiguousarray(factors), noise)

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        return "the imputation of missing numbers from the other inputs"

    @classmethod
    def count_stored_values(cls, schema: Schema, options: TransformOptions) -> int:
        return schema.encoded_width * (3 + min(MAX_FACTORS, schema.encoded_width))

    def apply(self, inputs: Array) -> Array:
        values = _append_one_hot(inputs, self.column_indices, self.levels)
        expected = _impute_rows((values - self.mean) / self.std, self.factors, self.noise) * self.std + self.mean
        return replace_columns(
            inputs, self.column_indices, np.where(np.isnan(values), expected, values)[:, : len(self.column_indices)]
        )


def _append_one_hot(inputs: Array, column_indices: Array, levels: Array) -> Array:
    codes = inputs[:, levels[0]]
    return np.column_stack([inputs[:, column_indices], np.where(np.isnan(codes), np.nan, codes == levels[1])])


def _impute_rows(standardized: Array, factors: Array, noise: float) -> Array:
    imputed, gram = np.nan_to_num(standardized), factors @ factors.T + noise * np.eye(len(factors))
    for row in np.flatnonzero(np.isnan(standardized).any(axis=1)):
        missing_mask = np.isnan(standardized[row])
        missing_factors = factors[:, missing_mask]
        imputed[row, missing_mask] = (
            np.linalg.solve(gram - missing_factors @ missing_factors.T, factors @ imputed[row]) @ missing_factors
        )
    return imputed
