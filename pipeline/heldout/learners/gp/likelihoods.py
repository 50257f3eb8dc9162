"""The marginal likelihood of a kernel matrix K for regression and classification (Rasmussen and Williams, 2006)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit

from ...runtime.records import Array

MAX_NEWTON_STEPS, NEWTON_TOLERANCE, MAX_STEP_SIZE = 50, 1e-4, 4.0  # the last two in logits
MIN_CURVATURE = 1e-9


class Evidence(NamedTuple):
    loss: float  # the negative log marginal likelihood, up to a constant
    dual: Array  # [n, outputs] the latent mean is K times this
    sensitivity: Array | None  # [n, n] d(loss) = sum(sensitivity * dK) / 2


def compute_gaussian_evidence(covariance: Array, noise: float, y: Array, with_gradient: bool) -> Evidence:
    factor = _compute_cholesky(covariance, np.full(len(y), noise))
    dual = lapack.dpotrs(factor, y, lower=True)[0]
    loss = (y * dual).sum() / 2 + np.log(factor.diagonal()).sum()
    return Evidence(loss, dual, _invert_from_cholesky(factor) - dual @ dual.T if with_gradient else None)


def compute_laplace_evidence(covariance: Array, y: Array, latent: Array, with_gradient: bool) -> Evidence:
    """Return the Laplace approximation with a logistic likelihood for each one-hot column of `y`.

    `latent` is the initial estimate of the posterior mode, and is updated in place to the mode.
    """
    loss, dual = 0.0, np.empty_like(y)
    sensitivity = np.zeros_like(covariance) if with_gradient else None
    for column, (labels, f) in enumerate(zip(y.T, latent.T, strict=True)):
        # Newton's step is a regression on f + (y - p) / w with the noise 1 / w.
        for _ in range(MAX_NEWTON_STEPS):
            p = expit(f)
            w = (p * (1 - p)).clip(min=MIN_CURVATURE)
            factor = _compute_cholesky(covariance, 1 / w)
            a = lapack.dpotrs(factor, f + (labels - p) / w, lower=True)[0]
            step = covariance @ a - f
            step_size = np.abs(step).max()
            f += step * (MAX_STEP_SIZE / max(step_size, MAX_STEP_SIZE))
            if step_size < NEWTON_TOLERANCE:
                break
        dual[:, column] = a
        loss += a @ f / 2 + np.logaddexp(0, (1 - 2 * labels) * f).sum() + np.log(factor.diagonal() * np.sqrt(w)).sum()
        if sensitivity is not None:
            inverse = _invert_from_cholesky(factor)
            # Implicit gradient term: the mode depends on K, and the curvature depends on the mode.
            mode_gradient = -(1 - inverse.diagonal() / w) * (1 - 2 * p) / 2
            implicit_term = mode_gradient - inverse @ (covariance @ mode_gradient)
            sensitivity += inverse - np.column_stack([a, implicit_term]) @ np.stack([a + implicit_term, a])
    return Evidence(loss, dual, sensitivity)


def _compute_cholesky(covariance: Array, noise: Array) -> Array:
    matrix = covariance.copy()
    matrix[np.diag_indices(len(matrix))] += noise
    factor, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)  # symmetric; .T is column-major
    # Retry with more jitter if the matrix is numerically singular, as with duplicate rows and no noise.
    return _compute_cholesky(covariance, 10 * noise) if failed else factor


def _invert_from_cholesky(factor: Array) -> Array:
    lower = lapack.dpotri(factor, lower=True)[0].T
    inverse = lower + lower.T
    inverse[np.diag_indices(len(inverse))] /= 2
    return inverse
