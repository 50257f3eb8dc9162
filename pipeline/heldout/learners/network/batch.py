"""The input tensors and the result type of the trainers."""

from dataclasses import dataclass

from ...runtime.records import Array
from .arrays import Tensor, get_namespace


@dataclass(frozen=True)
class Batch:
    """The training or validation rows of B folds, scaled and padded to a common length N."""

    inputs: Tensor  # [B, D + 1, N]
    targets: Tensor  # [B, K, N] scaled values, or one-hot classes
    weight: Tensor  # [B, K, N] multiplies each error: zero on padding
    count: Tensor  # [B] values that are not padding; a one-hot row counts as one
    is_classifier: bool

    def __getitem__(self, index: Tensor) -> "Batch":
        return Batch(self.inputs[index], self.targets[index], self.weight[index], self.count[index], self.is_classifier)

    def compute_loss(self, outputs: Tensor) -> Tensor:
        """Return the `[B]` sums of squared errors, or the deviances for classification."""
        if self.is_classifier:
            return -2 * (self.weight * self.targets * log_softmax(outputs)).reshape(len(outputs), -1).sum(1)
        return (((self.targets - outputs) * self.weight) ** 2).reshape(len(outputs), -1).sum(1)


@dataclass(frozen=True)
class TrainingResult:
    weights: Array  # [B, P]
    epochs: Array  # [B] the epoch with the lowest validation loss
    stops: Array  # [B] a StopReason
    losses: Array  # [B, 2] training and validation loss at that epoch
    curves: Array  # [B, epochs, 2]
    path: Array | None = None  # [B, components, P]


def log_softmax(logits: Tensor) -> Tensor:
    # Implemented here because the rounding of torch.log_softmax depends on a value's index in the batch.
    xp = get_namespace(logits)
    shifted = logits - xp.amax(logits, axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
