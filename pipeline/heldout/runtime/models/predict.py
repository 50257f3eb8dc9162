"""Predictions in the user's units, for evaluation and serving."""

import numpy as np

from ..records import Array, FoldModels
from .encoding import to_user_scale


def predict(models: FoldModels, inputs: Array) -> Array:
    """Evaluate every model on every row of `inputs [n, C]`. Return `[F, n, K]` values or probabilities."""
    return to_user_scale(models.schema, models.compute_outputs(inputs))


def predict_paired(models: FoldModels, inputs: Array, fold: Array, row: Array) -> Array:
    """Evaluate model `fold[i]` on `inputs[row[i]]`. Return `[H, K]`. `fold` must be sorted."""
    return to_user_scale(models.schema, models.compute_paired_outputs(inputs, fold, row))


def softmax(logits: Array) -> Array:
    """Return the softmax of `logits` along axis 1."""
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)
