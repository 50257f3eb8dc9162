"""Principal component analysis: replaces the numeric inputs with their leading principal components."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from ..errors import UserError, format_count
from ..options import ConfigSection
from ..records import Array, Column, Dataset, Schema
from .transform import Transform, TransformOptions, compute_mean_and_std, get_numeric_indices

RANK_TOLERANCE = 1e-11  # singular values below this fraction of the largest are rounding error


class PcaConfig(ConfigSection):
    key = "pca"

    components: Annotated[int, Field(ge=1, le=1000)]
    scale: bool


@dataclass(frozen=True)
class Pca(Transform, tag="transforms.pca.Pca"):
    config_sections = (PcaConfig,)

    column_indices: Array  # [N]
    mean: Array  # [N] also the fill value for missing inputs
    axes: Array  # [N, components] zero beyond the rank of the training data, so that rounding error is not amplified

    storage_keys: ClassVar = {"column_indices": "places"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        column_indices = get_numeric_indices(data.schema)
        mean, std = compute_mean_and_std(data.inputs[:, column_indices])
        inverse_scale = 1 / std if options[PcaConfig.key].scale else np.ones_like(std)
        _, singular_values, directions = np.linalg.svd(
            np.nan_to_num(data.inputs[:, column_indices] - mean) * inverse_scale, False
        )
        axes = np.zeros((len(column_indices), _count_components(data.schema, options)))
        directions = directions[singular_values > RANK_TOLERANCE * singular_values[0]][: axes.shape[1]]
        largest = np.take_along_axis(directions, np.abs(directions).argmax(axis=1)[:, None], axis=1)
        axes[:, : len(directions)] = (
            directions * np.sign(largest) * inverse_scale
        ).T  # LAPACK's own signs are arbitrary
        return cls(column_indices, mean, axes)

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        if len(get_numeric_indices(schema)) == 0:
            raise UserError("pca needs inputs that are numbers, and these are all categories.")
        scaling = "standardised" if options[PcaConfig.key].scale else "centred"
        return f"{format_count(_count_components(schema, options), 'principal component')} of the {scaling} inputs"

    @classmethod
    def get_output_columns(cls, schema: Schema, options: TransformOptions) -> tuple[Column, ...]:
        components = (Column(f"pc{index + 1}") for index in range(_count_components(schema, options)))
        return (*components, *(column for column in schema.inputs if column.levels))

    @classmethod
    def count_stored_values(cls, schema: Schema, options: TransformOptions) -> int:
        return len(schema.inputs) * (2 + _count_components(schema, options))

    def apply(self, inputs: Array) -> Array:
        scores = np.nan_to_num(inputs[:, self.column_indices] - self.mean) @ self.axes
        return np.column_stack([scores, np.delete(inputs, self.column_indices, axis=1)])


def _count_components(schema: Schema, options: TransformOptions) -> int:
    return min(options[PcaConfig.key].components, len(get_numeric_indices(schema)))
