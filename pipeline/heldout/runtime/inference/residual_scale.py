"""A model of a row's expected residual size, relative to the typical size.

The log scale is a sum of quadratics in the normal scores of the prediction, the row's distance from the centre and
a few inputs. Scores are clipped to the training range, so the interval width is bounded for extreme inputs.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..models.encoding import encode_inputs
from ..records import Array, Schema
from ..serialization import Record


@dataclass(frozen=True)
class NormalScores(Record):
    """A quantile transform from V variables to their normal scores. Both arrays are `[V, quantiles]`."""

    quantiles: Array
    scores: Array

    storage_keys: ClassVar = {"quantiles": "values"}

    def compute_terms(self, variable: int, values: Array) -> tuple[Array, Array]:
        """Return the normal score and its square, each with mean 0 and std 1. NaN is treated as the median."""
        score = np.nan_to_num(np.interp(values, self.quantiles[variable], self.scores[variable]))
        return score, (score**2 - 1) / np.sqrt(2)


@dataclass(frozen=True)
class ResidualScale(Record):
    """Cross-fitted scale models: one per partition of the calibration rows, fitted on the other partitions."""

    partition: Array  # [R] of each calibration row
    centre: Array  # [D] of the encoded inputs
    std: Array  # [D]
    variable_indices: Array  # [V] into the result of `build_variables`
    input_scores: NormalScores
    input_weights: Array  # [T, partitions, 2 V + 1]; the last is the intercept
    prediction_scores: NormalScores
    prediction_weights: Array  # [T, partitions, 2]

    storage_keys: ClassVar = {
        "partition": "part",
        "std": "spread",
        "variable_indices": "used",
        "input_scores": "of_inputs",
        "prediction_scores": "of_predictions",
    }

    def compute_input_log_scale(self, schema: Schema, inputs: Array) -> Array:
        """Return the inputs' contribution to the log scale, `[n, T, partitions]`."""
        values = build_variables(schema, inputs, self.centre, self.std)[self.variable_indices]
        return np.einsum("jn,tpj->ntp", compute_input_terms(self.input_scores, values), self.input_weights)

    def compute_scales(self, input_log_scale: Array, predicted: Array) -> Array:
        """Return the scales. All arrays are `[n, T, R]`, for each calibration row's partition and model."""
        log_scale = input_log_scale.copy()
        for target, weights in enumerate(self.prediction_weights[:, self.partition]):
            score, square = self.prediction_scores.compute_terms(target, predicted[:, target])
            log_scale[:, target] += weights[:, 0] * score + weights[:, 1] * square
        return np.exp(log_scale)


def encode_distinct_inputs(schema: Schema, inputs: Array) -> Array:
    """Return `[D, n]` encoded inputs with one column per binary category, so that True/False and 1/0 are equivalent."""
    is_retained = [
        len(column.levels) != 2 or level == 1 for column in schema.inputs for level in range(len(column.levels) or 1)
    ]
    return encode_inputs(schema, inputs)[is_retained]


def build_variables(schema: Schema, inputs: Array, centre: Array, std: Array) -> Array:
    """Return `[1 + D, n]`: each row's squared standardized distance from `centre`, then its encoded inputs."""
    encoded = encode_distinct_inputs(schema, inputs)
    distance = np.abs(np.nan_to_num((encoded - centre[:, None]) / std[:, None])).clip(max=1e6)
    return np.vstack([np.square(distance).sum(axis=0), encoded])


def compute_input_terms(normal_scores: NormalScores, values: Array) -> Array:
    """Return the `[2 V + 1, n]` design matrix: two terms per variable, then the intercept."""
    terms = [term for variable, row in enumerate(values) for term in normal_scores.compute_terms(variable, row)]
    return np.array([*terms, np.ones(values.shape[1])])
