"""Stopping criteria and best-epoch checkpointing for each network in a batch."""

import numpy as np

from ...runtime.records import Array, StopReason
from .arrays import Tensor, to_numpy, to_tensor_like
from .batch import TrainingResult
from .spec import TOLERANCE_WINDOW

MIN_EPOCHS, CHECK_INTERVAL = 30, 5  # of the tolerance check; the penalty needs MIN_EPOCHS to stabilise


class StoppingMonitor:
    def __init__(self, weights: Tensor, last_epochs: Array, patience: int, tolerance: float = 0.0) -> None:
        network_count = len(weights)
        self.last_epochs, self.patience, self.tolerance = last_epochs, patience, tolerance
        self.active = np.arange(network_count)
        self.weights = to_numpy(weights).copy()
        self.epochs, self.stops = np.zeros(network_count, np.int32), np.zeros(network_count, np.int8)
        self.losses = np.full((network_count, 2), np.inf)
        self.curves: list[Array] = []

    def record_epoch(
        self, weights: Tensor, train_loss: Tensor, validation_loss: Tensor | None, is_converged: Tensor | None = None
    ) -> Tensor:
        """Record the active networks' state after each epoch from 0. Return the indices of those that continue."""
        epoch, active = len(self.curves), self.active
        losses = np.full((len(active), 2), np.nan)
        losses[:, 0] = to_numpy(train_loss)
        if validation_loss is not None:
            losses[:, 1] = to_numpy(validation_loss)
        self.curves.append(np.full((len(self.weights), 2), np.nan, np.float32))
        self.curves[-1][active] = losses

        is_finite = np.isfinite(losses[:, 0])
        is_best = is_finite if validation_loss is None else is_finite & (losses[:, 1] < self.losses[active, 1])
        self.weights[active[is_best]] = to_numpy(weights)[is_best]
        self.epochs[active[is_best]], self.losses[active[is_best]] = epoch, losses[is_best]

        stops = np.where(epoch >= self.last_epochs[active], StopReason.EPOCHS, 0)
        if is_converged is not None:
            stops[to_numpy(is_converged)] = StopReason.CONVERGED
        if self.tolerance and epoch >= MIN_EPOCHS and epoch % CHECK_INTERVAL == 0:
            change = np.abs(self.curves[-1 - TOLERANCE_WINDOW][active, 0] - losses[:, 0])
            stops[change < self.tolerance * losses[:, 0]] = StopReason.CONVERGED
        if validation_loss is not None:
            stops[epoch - self.epochs[active] >= self.patience] = StopReason.VALIDATION
        # Adam can diverge without overflowing.
        stops[~is_finite | (losses[:, 0] > 1e6 * np.maximum(self.curves[0][active, 0], 1.0))] = StopReason.DIVERGED
        self.stops[active] = stops
        self.active = active[stops == 0]
        return to_tensor_like(np.flatnonzero(stops == 0), weights)

    def get_result(self) -> TrainingResult:
        return TrainingResult(self.weights, self.epochs, self.stops, self.losses, np.stack(self.curves, 1))
