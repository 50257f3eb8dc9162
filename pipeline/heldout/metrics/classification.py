"""Classification statistics other than losses: confusion matrix, recall, predictive values, calibration and ROC."""

import math

import numpy as np
import scipy  # submodules load lazily

from ..runtime.records import Array, Predictions
from .intervals import count_rows, estimate_proportion

PRIOR_SHIFT_Z = 2.4  # standard errors of a class's log odds
PROBABILITY_EPSILON = 1e-9  # distance from 0 and 1 that keeps the logits finite
MAX_NEWTON_STEPS, STEP_TOLERANCE = 60, 1e-9


def compute_confusion_matrix(predictions: Predictions) -> Array:
    """Return counts by observed class (rows) and predicted class (columns)."""
    class_count = len(predictions.schema.classes)
    flat_index = predictions.observed[:, 0].astype(int) * class_count + predictions.predicted_classes
    return np.bincount(flat_index, minlength=class_count**2).reshape(class_count, class_count)


def compute_recalls(predictions: Predictions) -> dict[int, tuple[float, float, float]]:
    """Return `(recall, low, high)` for each observed class."""
    observed, recalls = predictions.observed[:, 0].astype(int), {}
    for level in np.unique(observed).tolist():
        recall, low, high = estimate_proportion(predictions, predictions.predicted_classes == level, observed == level)
        decrease, increase = _compute_recall_shift(predictions, level) if predictions.fold.any() else (0.0, 0.0)
        low, high = recall - math.hypot(recall - low, decrease), recall + math.hypot(high - recall, increase)
        recalls[level] = recall, max(low, 0.0), min(high, 1.0)
    return recalls


def _compute_recall_shift(predictions: Predictions, level: int) -> tuple[float, float]:
    """Return the decrease and increase in the recall of class `level` under sampling error in its prior."""
    in_class = predictions.observed[:, 0] == level
    if in_class.all():
        return 0.0, 0.0
    shift, recalls = PRIOR_SHIFT_Z / math.sqrt(count_rows(predictions) * in_class.mean() * (1 - in_class.mean())), []
    for factor in (math.exp(-shift), 1.0, math.exp(shift)):
        odds = predictions.predicted * np.where(np.arange(predictions.schema.output_count) == level, factor, 1.0)
        labels = predictions.schema.predict_classes(odds / odds.sum(axis=1, keepdims=True), predictions.threshold)
        recalls.append(float((labels[in_class] == level).mean()))
    return recalls[1] - recalls[0], recalls[2] - recalls[1]


def compute_precisions(predictions: Predictions) -> dict[int, tuple[float, float, float]]:
    """Return `(precision, low, high)` for each predicted class."""
    labels, observed = predictions.predicted_classes, predictions.observed[:, 0]
    return {
        level: estimate_proportion(predictions, observed == level, labels == level)
        for level in np.unique(labels).tolist()
    }


def compute_binary_rates(predictions: Predictions) -> dict[str, tuple[float, float, float]]:
    """Return sensitivity, specificity, PPV and NPV, omitting undefined ones such as PPV with no predicted positive."""
    positive = predictions.schema.positive_class
    recalls = compute_recalls(predictions)
    precisions = compute_precisions(predictions)
    assert positive is not None
    rates = {
        "sensitivity": recalls.get(positive),
        "specificity": recalls.get(1 - positive),
        "ppv": precisions.get(positive),
        "npv": precisions.get(1 - positive),
    }
    return {name: rate for name, rate in rates.items() if rate}


def get_positive_probabilities(predictions: Predictions) -> tuple[Array, Array]:
    """Return each row's predicted probability of the positive class, and whether it is observed as positive."""
    return predictions.predicted[:, predictions.schema.positive_class], predictions.observed[
        :, 0
    ] == predictions.schema.positive_class


def compute_calibration(predictions: Predictions) -> dict[str, float]:
    """Return the calibration intercept (with the slope fixed at 1) and slope, by logistic regression on the logits."""
    probabilities, is_positive = get_positive_probabilities(predictions)
    logits = scipy.special.logit(probabilities.clip(PROBABILITY_EPSILON, 1 - PROBABILITY_EPSILON))
    ones = np.ones(len(probabilities))
    coefficients = {}
    if np.ptp(is_positive.astype(int)):
        coefficients["calibration_intercept"] = _fit_logistic(ones[:, None], logits, is_positive)[0]
        positives, negatives = logits[is_positive], logits[~is_positive]
        if (
            positives.min() < negatives.max() and negatives.min() < positives.max()
        ):  # perfect separation has no finite slope
            coefficients["calibration_slope"] = _fit_logistic(np.column_stack([logits, ones]), 0 * logits, is_positive)[
                0
            ]
    return {name: float(value) for name, value in coefficients.items()}


def _fit_logistic(x: Array, offset: Array, y: Array) -> Array:
    """Return logistic regression weights, by Newton's method with step halving."""

    def compute_deviance(weights: Array) -> float:
        logits = x @ weights + offset
        return float(np.logaddexp(0, np.where(y, -logits, logits)).sum())

    weights = np.zeros(x.shape[1])
    for _ in range(MAX_NEWTON_STEPS):
        probabilities, previous = scipy.special.expit(x @ weights + offset), compute_deviance(weights)
        step = np.linalg.lstsq(x.T * (probabilities * (1 - probabilities)) @ x, x.T @ (y - probabilities))[0]
        while np.abs(step).max() > STEP_TOLERANCE and compute_deviance(weights + step) > previous:
            step /= 2
        weights = weights + step
        if np.abs(step).max() <= STEP_TOLERANCE:
            break
    return weights


def compute_roc_curve(predictions: Predictions) -> tuple[Array, Array]:
    """Return the false and true positive rates at every threshold, in descending order of threshold."""
    probabilities, is_positive = get_positive_probabilities(predictions)
    ranks = np.unique(-probabilities, return_inverse=True)[1]
    fpr, tpr = (np.append(0, np.bincount(ranks, mask).cumsum() / mask.sum()) for mask in (~is_positive, is_positive))
    return fpr, tpr
