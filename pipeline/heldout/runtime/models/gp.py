"""The posterior mean of a Gaussian process. The model stores the training inputs.

With u = x / length_scales and r = sqrt(5) |u - u'|, the kernel is Matern 5/2 plus a linear and a constant term:
k(x, x') = matern_variance (1 + r + r^2 / 3) exp(-r) + linear_variance x.x' / U + 1.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..records import Array
from ..serialization import Record
from .predict import softmax
from .tabular import Predictor

PAIRS_PER_BATCH = 200_000


def compute_matern(left: Array, right: Array) -> tuple[Array, Array]:
    """Return each row pair's Matern 5/2 correlation, and -2 times its derivative with respect to squared distance."""
    r = left @ (-10 * right).T
    r += 5 * np.square(left).sum(axis=1)[:, None]
    r += 5 * np.square(right).sum(axis=1)
    np.sqrt(np.maximum(r, 0, out=r), out=r)
    decay = np.exp(-r)
    slope = (r + 1) * decay
    correlation = np.square(r, out=r)  # in place, because this function is memory-bound
    correlation *= decay
    correlation /= 3
    correlation += slope
    slope *= 5 / 3
    return correlation, slope


@dataclass(frozen=True)
class Kernel(Record):
    length_scales: Array  # [U]
    matern_variance: float
    linear_variance: float

    storage_keys: ClassVar = {"length_scales": "lengths", "matern_variance": "smooth", "linear_variance": "linear"}

    def __call__(self, left: Array, right: Array) -> Array:
        covariance = compute_matern(left / self.length_scales, right / self.length_scales)[0]
        return self.matern_variance * covariance + left @ (right.T * (self.linear_variance / left.shape[1])) + 1


@dataclass(frozen=True)
class GaussianProcessPredictor(Predictor, tag="models.gp.Process"):
    stores_training_data = True

    train_inputs: Array  # [n, U]
    kernels: tuple[Kernel, ...]  # one for each target; classes share one
    dual_coefficients: Array  # [kernels, n, outputs per kernel]
    is_classifier: bool

    storage_keys: ClassVar = {"train_inputs": "rows", "dual_coefficients": "dual", "is_classifier": "has_classes"}

    def __call__(self, x: Array) -> Array:
        batches = np.array_split(x, len(x) * len(self.train_inputs) // PAIRS_PER_BATCH + 1)
        latent = np.concatenate([self._compute_latent(batch) for batch in batches])
        if not self.is_classifier:
            return latent
        if latent.shape[1] == 1:  # binary classification has one latent function, for class 1
            latent = np.column_stack([-latent, latent])
        return softmax(-np.logaddexp(0, -latent))  # one-vs-rest probabilities, normalized to sum to 1

    @property
    def complexity(self) -> int:
        return self.dual_coefficients.size + len(self.kernels) * self.train_inputs.shape[1]

    def _compute_latent(self, x: Array) -> Array:
        pairs = zip(self.kernels, self.dual_coefficients, strict=True)
        return np.column_stack([kernel(x, self.train_inputs) @ dual for kernel, dual in pairs])
