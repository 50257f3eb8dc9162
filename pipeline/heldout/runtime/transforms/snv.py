"""The standard normal variate: each spectrum is centred and scaled by its own mean and SD."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..records import Array, Dataset, Schema
from .spectrum import SpectrumConfig, describe_spectrum, find_spectrum_columns, interpolate_missing
from .transform import Transform, TransformOptions, replace_columns


@dataclass(frozen=True)
class Snv(Transform, tag="transforms.snv.Snv"):
    config_sections = (SpectrumConfig,)

    column_indices: Array

    storage_keys: ClassVar = {"column_indices": "places"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        return cls(find_spectrum_columns(data.schema, options))

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        return f"the standard normal variate of {describe_spectrum(schema, options)}"

    def apply(self, inputs: Array) -> Array:
        spectra = interpolate_missing(inputs[:, self.column_indices])
        mean, std = spectra.mean(axis=1, keepdims=True), spectra.std(axis=1, ddof=1, keepdims=True)
        return replace_columns(
            inputs, self.column_indices, (spectra - mean) / np.where(std > 1e-14 * np.abs(mean), std, 1.0)
        )
