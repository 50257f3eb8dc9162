"""Fitting the residual scale model, which sets the width of prediction intervals, to held-out errors."""

import numpy as np
from scipy.special import ndtri

from ..runtime.inference.residual_scale import (
    NormalScores,
    ResidualScale,
    build_variables,
    compute_input_terms,
    encode_distinct_inputs,
)
from ..runtime.records import Array, Schema

QUANTILE_COUNT = 41
PRIOR_STD = 0.5  # of a term's weight
MAX_TERMS = 8
MAX_ERROR_RATIO = 4.0  # errors are clipped to this multiple of the expected error
DISPERSION = 0.7  # the variance of an absolute error divided by its mean
# Entry thresholds. Errors often grow with the prediction, whereas selecting among many inputs risks false positives.
MIN_PREDICTION_Z, MIN_INPUT_Z = 1.0, 2.5


def fit_residual_scale(
    schema: Schema, inputs: Array, predicted: Array, errors: Array, fold_ids: Array, row_weight: float
) -> ResidualScale:
    """Fit the model to the calibration rows, each of which counts as `row_weight` independent rows."""
    encoded = np.ma.masked_invalid(encode_distinct_inputs(schema, inputs))
    mean, std = encoded.mean(axis=1).filled(0.0), encoded.std(axis=1).filled(0.0)
    std[std == 0] = 1.0
    values = build_variables(schema, inputs, mean, std)
    input_scores, prediction_scores = _fit_normal_scores(values), _fit_normal_scores(predicted.T)
    shared_terms = compute_input_terms(input_scores, values)
    min_z = np.full(2 + len(shared_terms), np.sqrt(MIN_INPUT_Z**2 + 2 * np.log(max(len(encoded), 1))))
    min_z[[0, -1]], min_z[[1, 2]] = 0.0, MIN_PREDICTION_Z

    weights = np.zeros((predicted.shape[1], fold_ids.max() + 1, len(min_z)))
    for target, fold in np.ndindex(weights.shape[:2]):
        terms = np.vstack([*prediction_scores.compute_terms(target, predicted[:, target]), shared_terms])
        is_train = fold_ids != fold
        is_train &= ~np.isnan(errors[:, target])
        weights[target, fold] = _fit_stepwise(terms[:, is_train], errors[is_train, target], min_z, row_weight)
    pairs = weights[..., 2:-1].reshape(*weights.shape[:2], -1, 2)
    used = np.flatnonzero(pairs.any(axis=(0, 1, 3)))
    input_weights = np.concatenate([pairs[:, :, used].reshape(*weights.shape[:2], -1), weights[..., -1:]], axis=2)
    used_scores = NormalScores(input_scores.quantiles[used], input_scores.scores[used])
    return ResidualScale(fold_ids, mean, std, used, used_scores, input_weights, prediction_scores, weights[..., :2])


def _fit_normal_scores(values: Array) -> NormalScores:
    """Fit a normal-score transform to each row of `values`. Tied quantiles get their mean score."""
    levels, knots, scores = (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT, [], []
    for row in values:
        known_values = row[~np.isnan(row)]
        knots.append(np.quantile(known_values, levels) if len(known_values) else np.zeros(QUANTILE_COUNT))
        tie_ids = np.unique(knots[-1], return_inverse=True)[1]
        scores.append((np.bincount(tie_ids, ndtri(levels)) / np.bincount(tie_ids))[tie_ids])
    return NormalScores(np.array(knots), np.array(scores))


def _fit_stepwise(terms: Array, errors: Array, min_z: Array, row_weight: float) -> Array:
    """Return weights by forward selection, adding terms while a z-score exceeds `min_z`. The last is the intercept."""
    weights, mean_error = np.zeros(len(terms)), errors.mean() if len(errors) else 0.0
    if mean_error == 0:
        return weights
    errors, selected = errors / mean_error + 0.01, min_z == 0  # 0.01 avoids a zero width for zero errors
    centred = terms - terms.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centred, axis=1).clip(min=1e-9)
    while True:
        weights[selected], residuals = _fit_gamma_regression(terms[selected], errors, row_weight)
        excess = (
            np.abs(centred @ residuals) / norms * np.sqrt(row_weight / max(residuals.var(), DISPERSION / 2)) - min_z
        )
        excess[selected] = 0.0
        if excess.max() <= 0 or selected.sum() > MAX_TERMS:
            weights[-1] += np.log(mean_error)
            return weights
        # A one-hot column's score and its square have equal z-scores, so break ties by index, not by rounding error.
        selected[np.argmax(~selected & (excess > excess.max() - 1e-6))] = True


def _fit_gamma_regression(terms: Array, errors: Array, row_weight: float) -> tuple[Array, Array]:
    """Fit by Fisher scoring with a log link. Return the weights, and each `error / expected error - 1`."""
    penalty = np.append(np.full(len(terms) - 1, DISPERSION / PRIOR_STD**2 / row_weight), 0.0)
    inverse, weights = np.linalg.inv(terms @ terms.T + np.diag(penalty)), np.zeros(len(terms))
    for _ in range(50):
        residuals = np.minimum(errors / np.exp(weights @ terms), MAX_ERROR_RATIO) - 1
        step = inverse @ (terms @ residuals - penalty * weights)
        weights += 0.7 * step  # damped, because full steps can oscillate
        if np.abs(step).max() < 1e-3:
            break
    return weights, residuals
