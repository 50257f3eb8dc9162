"""Scaling and imputation, fitted on each fold's training rows alone."""

from dataclasses import dataclass

import numpy as np

from ..runtime.models.encoding import get_one_hot_mask
from ..runtime.records import Array, Schema


@dataclass(frozen=True)
class Scaling:
    input_centre: Array  # [B, D]
    input_inverse_scale: Array  # [B, D]
    input_low: Array  # [B, D] new inputs are clipped to [input_low, input_high]
    input_high: Array
    target_centre: Array  # [B, K]
    target_scale: Array  # [B, K]


def fit_scaling(schema: Schema, inputs: Array, targets: Array, mask: Array, method: str, clip: float | None) -> Scaling:
    """Fit scaling to encoded `inputs [B, D, N]` and `targets [B, K, N]`. `mask [B, N]` is False on padding."""
    centre, scale = _compute_centre_and_scale(inputs, mask, method)
    # Do not scale one-hot columns: a rare level's small std would give it a very large value.
    is_unscaled = method == "centre" or (method == "standard" and get_one_hot_mask(schema))
    inverse_scale = np.divide(1.0, np.where(is_unscaled, 1.0, scale), out=np.zeros_like(scale), where=scale > 0)
    centre[inverse_scale == 0] = 0
    low, high = np.full_like(centre, -np.inf), np.full_like(centre, np.inf)
    if clip is not None:
        minimum = np.fmin.reduce(inputs, axis=-1)
        maximum = np.fmax.reduce(inputs, axis=-1)
        is_varying = inverse_scale != 0
        low[is_varying], high[is_varying] = (
            (minimum - clip * (maximum - minimum))[is_varying],
            (maximum + clip * (maximum - minimum))[is_varying],
        )
    if schema.classes:
        return Scaling(centre, inverse_scale, low, high, np.zeros(targets.shape[:2]), np.ones(targets.shape[:2]))
    target_centre, target_scale = _compute_centre_and_scale(targets, mask, method)
    return Scaling(centre, inverse_scale, low, high, target_centre, np.where(target_scale > 0, target_scale, 1.0))


def _compute_centre_and_scale(values: Array, mask: Array, method: str) -> tuple[Array, Array]:
    """Return the centre and scale along the last axis. The scale is 0 where `values` are constant or all missing."""
    # Padding repeats a data row, so it changes neither the minimum nor the maximum.
    low, high = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
    if method == "range":
        centre, scale = (high + low) / 2, (high - low) / 2
    else:
        is_known = mask[:, None] & ~np.isnan(values)
        count = np.maximum(np.count_nonzero(is_known, axis=-1), 1)
        centre = np.where(is_known, values, 0.0).sum(-1) / count
        scale = np.sqrt(np.square(np.where(is_known, values - centre[..., None], 0.0)).sum(-1) / count)
    # Treat rounding differences, as between 0.1 + 0.2 and 0.3, as constant.
    return centre, np.where(high - low > 1e-14 * np.abs(centre), scale, 0.0)
