"""Merging the training histories of several chunks."""

import numpy as np

from ..runtime.records import Array, StopReason, TrainingHistory

MAX_CURVE_COUNT = 20  # only this many folds store their loss curves


def concatenate_curves(curves: list[Array]) -> Array:
    """Concatenate `curves`, each `[folds, epochs, 2]`, padding with NaN to the largest epoch count."""
    max_epoch_count = max(part.shape[1] for part in curves)
    padding = ([(0, 0), (0, max_epoch_count - part.shape[1]), (0, 0)] for part in curves)
    return np.concatenate([np.pad(*pair, constant_values=np.nan) for pair in zip(curves, padding, strict=True)])


def merge_histories(histories: list[TrainingHistory | None], fold_counts: list[int]) -> TrainingHistory | None:
    """Merge `histories`, aggregating each fold's members: after a search, their count can vary or be zero."""
    if not any(histories):
        return None
    parts = [history or _build_empty_history(count) for history, count in zip(histories, fold_counts, strict=True)]
    return TrainingHistory(
        np.concatenate([np.median(part.best_epochs, axis=1, keepdims=True) for part in parts]),
        np.concatenate([part.stop_reasons.max(axis=1, keepdims=True) for part in parts]),
        np.concatenate([part.losses.mean(axis=1, keepdims=True, dtype=float) for part in parts]),
        trim_empty_epochs(concatenate_curves([part.curves for part in parts[:MAX_CURVE_COUNT]])[:MAX_CURVE_COUNT]),
    )


def trim_empty_epochs(curves: Array) -> Array:
    return curves[:, : np.isfinite(curves[..., 0]).sum(axis=1).max()]


def _build_empty_history(fold_count: int) -> TrainingHistory:
    stops = np.full((fold_count, 1), StopReason.SOLVED, np.int8)
    nan_losses = np.full((fold_count, 1, 2), np.nan, np.float32)
    return TrainingHistory(np.zeros((fold_count, 1)), stops, nan_losses, nan_losses)
