"""Jackknife+ prediction intervals (Barber et al., 2021). With k-fold models the same formula is called CV+.

If several models held a row out, their mean is used (Kim et al., 2020). Otherwise the variance of network training
would be counted twice, in the residuals and between the models, and the intervals would be too wide.
"""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..records import Array, FoldModels
from ..serialization import Record
from .residual_scale import ResidualScale

ROWS_PER_BATCH = 2000


@dataclass(frozen=True)
class IntervalCalibration(Record):
    models: FoldModels
    model_indices: Array  # [R] or [R, repeats] the models that held out each calibration row
    residuals: Array  # [R, T] absolute held-out errors on the model scale, divided by the residual scale
    level: float
    rows_per_group: int = 1  # every group contributes the same number of calibration rows
    residual_scale: ResidualScale | None = None

    storage_keys: ClassVar = {"model_indices": "model", "rows_per_group": "rows_of_a_unit", "residual_scale": "widths"}


def compute_prediction_interval(calibration: IntervalCalibration, inputs: Array, centre: Array) -> tuple[Array, Array]:
    """Return lower and upper bounds `[n, T]`, widened if necessary to include `centre`, the final model's output."""
    row_count, residual_scale = len(calibration.model_indices), calibration.residual_scale
    model_indices = calibration.model_indices.reshape(row_count, -1).T
    # The conformal rank counts the new row's group too. If `level` requires a rank above the number of calibration
    # rows, the most extreme value is used.
    rank = min(math.ceil(calibration.level * (row_count + calibration.rows_per_group) - 1e-9), row_count) - 1
    low, high = centre.copy(), centre.copy()
    for start in range(0, len(inputs), ROWS_PER_BATCH):
        rows = slice(start, start + ROWS_PER_BATCH)
        outputs = calibration.models.compute_outputs(inputs[rows]).transpose(1, 2, 0)
        values = np.asarray(sum(outputs.take(indices, axis=2) for indices in model_indices)) / len(model_indices)
        half_widths = calibration.residuals.T
        if residual_scale:
            input_log_scale = residual_scale.compute_input_log_scale(calibration.models.schema, inputs[rows]).take(
                residual_scale.partition, axis=2
            )
            half_widths = half_widths * residual_scale.compute_scales(input_log_scale, values)
        low[rows] = np.minimum(low[rows], -np.partition(half_widths - values, rank)[..., rank])
        high[rows] = np.maximum(high[rows], np.partition(half_widths + values, rank)[..., rank])
    return low, high
