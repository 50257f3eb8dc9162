"""Multiplicative scatter correction: fit x = a + b m, where m is the mean training spectrum, and return (x - a) / b."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..records import Array, Dataset, Schema
from .spectrum import SpectrumConfig, describe_spectrum, find_spectrum_columns, interpolate_missing
from .transform import Transform, TransformOptions, compute_mean_and_std, replace_columns


@dataclass(frozen=True)
class Msc(Transform, tag="transforms.msc.Msc"):
    config_sections = (SpectrumConfig,)

    column_indices: Array
    reference: Array

    storage_keys: ClassVar = {"column_indices": "places"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        column_indices = find_spectrum_columns(data.schema, options)
        return cls(column_indices, compute_mean_and_std(interpolate_missing(data.inputs[:, column_indices]))[0])

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        return f"multiplicative scatter correction of {describe_spectrum(schema, options)}"

    def apply(self, inputs: Array) -> Array:
        spectra = interpolate_missing(inputs[:, self.column_indices])
        centred_reference = self.reference - self.reference.mean()
        centred = spectra - spectra.mean(axis=1, keepdims=True)
        slope = (centred * centred_reference).sum(axis=1, keepdims=True) / max(
            centred_reference @ centred_reference, 1e-300
        )
        # A constant spectrum has a slope of 0, so skip the division.
        return replace_columns(
            inputs, self.column_indices, centred / np.where(np.abs(slope) > 1e-9, slope, 1) + self.reference.mean()
        )
