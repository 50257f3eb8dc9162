"""Stacking weights: non-negative, summing to 1, and minimising the squared error on held-out rows."""

import numpy as np

from ...runtime.models.predict import softmax
from ...runtime.models.wrapped import to_log_probabilities
from ...runtime.records import Array

BOOTSTRAP_COUNT = 30
RIDGE_STRENGTH = 30.0  # in rows; shrinks towards equal weights when there are too few rows to rank the members
MIN_WEIGHT = 0.04  # members with a smaller weight are dropped
SHARPENING_PRIOR_STD = 0.3  # of the log exponent in `fit_sharpening_exponent`


def fit_blend_weights(residuals: Array, group_ids: Array, rng: np.random.Generator) -> Array:
    """Return `[M]` weights for `residuals [M, H, K]`, averaged over a Bayesian bootstrap of groups for stability."""
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    products, group_count = np.einsum("ihk,jhk->hij", residuals, residuals), group_ids.max() + 1
    grams = (np.tensordot(rng.exponential(size=group_count)[group_ids], products, 1) for _ in range(BOOTSTRAP_COUNT))
    weights = np.mean([minimise_on_simplex(gram, RIDGE_STRENGTH / group_count) for gram in grams], axis=0)
    weights[weights < min(MIN_WEIGHT, weights.max())] = 0
    return weights / weights.sum()


def minimise_on_simplex(gram: Array, ridge: float) -> Array:
    """Return the w that minimises w'(G + ridge diag(G))w subject to w >= 0 and sum(w) = 1, where G is `gram`."""
    from scipy.optimize import nnls

    norms = np.sqrt(gram.diagonal())
    if norms.min() == 0:
        return (norms == 0) / np.count_nonzero(norms == 0)
    # Up to scale, this is the w >= 0 that minimises w'Gw / 2 - sum(w): a non-negative least-squares problem.
    factor = np.linalg.cholesky(gram / np.outer(norms, norms) + (ridge + 1e-9) * np.eye(len(gram)))
    weights = nnls(factor.T, np.linalg.solve(factor, norms.min() / norms), maxiter=1000)[0] / norms
    return weights / weights.sum()


def fit_sharpening_exponent(probabilities: Array, classes: Array) -> float:
    """Return the MAP exponent for `probabilities` (inverse temperature). An ensemble mean is usually underconfident."""
    from scipy.optimize import minimize_scalar

    def compute_loss(log_exponent: float) -> float:
        sharpened = softmax(np.exp(log_exponent) * to_log_probabilities(probabilities))
        return (
            -to_log_probabilities(sharpened[np.arange(len(classes)), classes]).sum()
            + (log_exponent / SHARPENING_PRIOR_STD) ** 2 / 2
        )

    return float(np.exp(minimize_scalar(compute_loss, bounds=(-1, 1), method="bounded").x))
