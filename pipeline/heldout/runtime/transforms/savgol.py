"""Savitzky-Golay: each point becomes the value, or a derivative, of a polynomial fitted to the points around it."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.polynomial import polynomial
from pydantic import Field, model_validator

from ..errors import UserError
from ..options import ConfigSection
from ..records import Array, Dataset, Schema
from .spectrum import SpectrumConfig, describe_spectrum, find_spectrum_columns, interpolate_missing
from .transform import Transform, TransformOptions, replace_columns

DERIVATIVE_LABELS = ("smoothing", "first derivative", "second derivative")


class SavgolConfig(ConfigSection):
    key = "savgol"

    window: Annotated[int, Field(ge=3, le=1001)]
    order: Annotated[int, Field(ge=0, le=8)]
    derivative: Annotated[int, Field(ge=0, le=2)]

    @model_validator(mode="after")
    def _validate_window_and_order(self) -> Self:
        if self.window % 2 == 0 or self.window <= self.order:
            raise ValueError("savgol.window must be an odd number of points, and more than savgol.order")
        if self.derivative > self.order:
            raise ValueError("savgol.derivative cannot be above savgol.order, or every point would be zero")
        return self


@dataclass(frozen=True)
class Savgol(Transform, tag="transforms.savgol.Savgol"):
    config_sections = (SpectrumConfig, SavgolConfig)

    column_indices: Array
    weights: Array  # [window, window] filter for each position in a window; off-centre rows are for the edges

    storage_keys: ClassVar = {"column_indices": "places"}

    @classmethod
    def fit(cls, data: Dataset, options: TransformOptions) -> Self:
        config = options[SavgolConfig.key]
        half_window = config.window // 2
        offsets = np.arange(-half_window, half_window + 1) / half_window
        coefficients = np.linalg.pinv(polynomial.polyvander(offsets, config.order))
        weights = polynomial.polyval(offsets, polynomial.polyder(coefficients, config.derivative, 1 / half_window)).T
        return cls(find_spectrum_columns(data.schema, options), np.ascontiguousarray(weights))

    @classmethod
    def describe_transform(cls, schema: Schema, options: TransformOptions) -> str:
        config, point_count = options[SavgolConfig.key], len(find_spectrum_columns(schema, options))
        if config.window > point_count:
            raise UserError(
                f"savgol.window is {config.window}, but the spectrum has only {point_count} points. Lower it."
            )
        return (
            f"a Savitzky-Golay {DERIVATIVE_LABELS[config.derivative]} of {describe_spectrum(schema, options)} "
            f"({config.window} points, order {config.order})"
        )

    def apply(self, inputs: Array) -> Array:
        half_window = len(self.weights) // 2
        windows = sliding_window_view(interpolate_missing(inputs[:, self.column_indices]), len(self.weights), axis=1)
        start, end = windows[:, 0] @ self.weights[:half_window].T, windows[:, -1] @ self.weights[half_window + 1 :].T
        return replace_columns(
            inputs, self.column_indices, np.column_stack([start, windows @ self.weights[half_window], end])
        )
