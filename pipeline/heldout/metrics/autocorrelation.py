"""Detecting autocorrelation of held-out errors along a row order."""

import numpy as np

from ..runtime.records import Array, Dataset, Predictions, Schema
from .definitions import compute_group_means

MIN_GROUPS = 16
MIN_AUTOCORRELATION, MIN_Z = 0.2, 2.5  # at lag 1


def find_autocorrelated_order(data: Dataset, predictions: Predictions | None = None) -> int | None:
    """Return the index into `data.orders` with the most autocorrelated errors, or None if none is significant.

    The naive baseline's errors are tested too, because a model that memorizes adjacent rows has uncorrelated errors.
    """
    if data.order_ranks is None:
        return None
    if predictions and (data.order_ranks[predictions.row] < 0).any():  # a test file is independent already
        return None
    values, train_rows = to_target_matrix(data.schema, data.targets), np.flatnonzero(~data.is_holdout)
    if len(np.unique(data.group_ids[train_rows])) < MIN_GROUPS:
        return None
    errors = [(train_rows, values[train_rows])]
    if predictions:
        errors.append((predictions.row, predictions.predicted - values[predictions.row]))
    orders = (
        data.order_ranks
        if data.stream_ids is None
        else data.order_ranks + (data.order_ranks.max() + 1) * data.stream_ids[:, None]
    )
    correlations = [
        max(_compute_autocorrelation(data.group_ids[rows], order_ranks[rows], error) for rows, error in errors)
        for order_ranks in orders.T
    ]
    return int(np.argmax(correlations)) if max(correlations) > 0 else None


def to_target_matrix(schema: Schema, targets: Array) -> Array:
    """Return `[n, K]`: `targets` unchanged for regression, or one-hot encoded for classification."""
    return np.eye(len(schema.classes))[targets[:, 0].astype(int)] if schema.classes else targets


def compute_ranks(values: Array) -> Array:
    """Return ranks from 1. Ties get their mean rank."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[inverse]


def _compute_autocorrelation(group_ids: Array, order_ranks: Array, errors: Array) -> float:
    """Return the largest lag-1 rank autocorrelation of per-group `errors` over the columns, or 0 if not significant."""
    max_correlation = 0.0
    for column in errors.T:
        is_known = ~np.isnan(column)
        order = np.argsort(compute_group_means(group_ids[is_known], order_ranks[is_known]), kind="stable")
        centred = (
            compute_ranks(compute_group_means(group_ids[is_known], column[is_known])[order]) - (len(order) + 1) / 2
        )
        correlation, size = (centred[1:] @ centred[:-1]) / max(centred @ centred, 1e-300), max(len(order), 1)
        if correlation > max(MIN_AUTOCORRELATION, MIN_Z / np.sqrt(size) - 1 / size):
            max_correlation = max(max_correlation, correlation)
    return max_correlation
