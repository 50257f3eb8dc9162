"""Metrics. Every metric that can rank runs is the mean of a per-prediction loss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..runtime.errors import UserError, format_list
from ..runtime.records import Array, Predictions, Schema

MIN_PROBABILITY = 1e-15
MIN_RELATIVE_TARGET = 1e-3  # min |target| / max |target| below which relative errors are not meaningful


@dataclass(frozen=True)
class VarianceCorrection:
    """Corrections to a confidence interval beyond the between-row variance. The values were tuned by simulation."""

    inflation: float = 1.05  # variance factor for the randomness of training
    instability_rows: float = 0.0  # row count at which classifier instability about doubles the variance
    unseen_loss: float = 0.0  # total loss of the rare rows that a small sample may lack
    unseen_loss_ratio: float = 0.0  # the same, as a multiple of the mean loss
    is_heavy_tailed: bool = False  # a few rows dominate the loss, so its variance estimate is noisy


@dataclass(frozen=True)
class Metric:
    label: str
    loss: Callable[[Array, Array], Array]  # of observed [H, T] and predicted [H, K]; lower is better
    correction: VarianceCorrection
    is_for_classes: bool = True
    is_proportion: bool = False  # the metric is 1 - mean loss, in [0, 1]
    uses_labels: bool = False  # scores predicted labels instead of probabilities
    is_class_balanced: bool = False  # classes have equal weight, so a row's loss depends on the other rows

    def from_loss(self, mean_loss: Any) -> Any:
        return 1 - mean_loss if self.is_proportion else mean_loss


def _average_over_targets(observed: Array, predicted: Array, power: int) -> Array:
    """Return each row's mean of |error| ** power. Multiple targets are weighted equally, each scaled by its SD.

    A partly missing target has a higher weight on the rows that have it, so the mean over rows stays unbiased.
    """
    errors = np.abs(predicted - observed)
    if observed.shape[1] == 1:
        return errors[:, 0] ** power
    is_known = ~np.isnan(observed)
    losses = np.where(is_known, (errors / np.sqrt(compute_variances(observed))) ** power, 0.0)
    return (losses / is_known.mean(axis=0).clip(min=1e-300)).mean(axis=1)


def compute_variances(observed: Array) -> Array:
    """Return the variance of each target's known values, or 1 where they do not vary."""
    variance = (
        np.ma.masked_invalid(observed).var(axis=0).filled(0.0) if np.isnan(observed).any() else observed.var(axis=0)
    )
    return np.where(variance > 0, variance, 1.0)


def _compute_squared_error(observed: Array, predicted: Array) -> Array:
    return _average_over_targets(observed, predicted, 2)


def _compute_absolute_error(observed: Array, predicted: Array) -> Array:
    return _average_over_targets(observed, predicted, 1)


def _compute_log_loss(observed: Array, predicted: Array) -> Array:
    return -np.log(np.take_along_axis(predicted, observed.astype(int), axis=1)[:, 0].clip(min=MIN_PROBABILITY))


def _compute_brier_loss(observed: Array, predicted: Array) -> Array:
    """Return the squared error summed over the classes, and halved for two classes."""
    squares = np.square(predicted - (observed == np.arange(predicted.shape[1]))).sum(axis=1)
    return squares / 2 if predicted.shape[1] == 2 else squares


def _compute_zero_one_loss(observed: Array, predicted: Array) -> Array:
    return 1.0 * (predicted.argmax(axis=1) != observed[:, 0])


def _compute_balanced_loss(observed: Array, predicted: Array) -> Array:
    losses = _compute_zero_one_loss(observed, predicted)
    return np.mean([linearize_subset_mean(losses, observed[:, 0] == level) for level in np.unique(observed)], axis=0)


def _compute_auc_loss(observed: Array, predicted: Array) -> Array:
    """Return each row's fraction of discordant pairs, averaged one-vs-rest over the classes. Its mean is 1 - AUC."""
    classes, class_losses = np.unique(observed).astype(int), []
    for level in classes[1:] if predicted.shape[1] == 2 else classes:
        probabilities, in_class = predicted[:, level], observed[:, 0] == level
        if not in_class.all():
            discordance = np.where(
                in_class,
                1 - _compute_ecdf(probabilities[~in_class], probabilities),
                _compute_ecdf(probabilities[in_class], probabilities),
            )
            class_losses.append(
                linearize_subset_mean(discordance, in_class)
                + linearize_subset_mean(discordance, ~in_class)
                - discordance[in_class].mean()
            )
    return np.mean(class_losses, axis=0) if class_losses else np.full(len(observed), 0.5)


def _compute_ecdf(sample: Array, values: Array) -> Array:
    """Return the fraction of `sample` below each of `values`. Ties count half."""
    sample = np.sort(sample)
    return (np.searchsorted(sample, values, "left") + np.searchsorted(sample, values, "right")) / (2 * len(sample))


def linearize_subset_mean(values: Array, mask: Array) -> Array:
    """Return one value per row, whose mean and standard error equal those of the mean of `values[mask]`."""
    subset_mean = values[mask].mean()
    return subset_mean + mask * (values - subset_mean) / mask.mean()


METRICS = {
    "mse": Metric("MSE", _compute_squared_error, VarianceCorrection(1.5, unseen_loss_ratio=45), is_for_classes=False),
    "mae": Metric("MAE", _compute_absolute_error, VarianceCorrection(1.6, unseen_loss_ratio=10), is_for_classes=False),
    "log_loss": Metric(
        "log loss", _compute_log_loss, VarianceCorrection(instability_rows=2, unseen_loss=5.7, is_heavy_tailed=True)
    ),
    "accuracy": Metric(
        "accuracy",
        _compute_zero_one_loss,
        VarianceCorrection(1.15, instability_rows=3, unseen_loss=4),
        is_proportion=True,
        uses_labels=True,
    ),
    "balanced_accuracy": Metric(
        "balanced accuracy",
        _compute_balanced_loss,
        VarianceCorrection(1.15, instability_rows=11, unseen_loss=4),
        is_proportion=True,
        uses_labels=True,
        is_class_balanced=True,
    ),
    "auc": Metric(
        "AUC",
        _compute_auc_loss,
        VarianceCorrection(1.2, instability_rows=24, unseen_loss=4, is_heavy_tailed=True),
        is_proportion=True,
        is_class_balanced=True,
    ),
    "brier": Metric(
        "Brier score",
        _compute_brier_loss,
        VarianceCorrection(instability_rows=8, unseen_loss=2.8, is_heavy_tailed=True),
    ),
}


def list_metrics(schema: Schema) -> list[str]:
    """Return the names of the metrics that apply to the targets of `schema`."""
    return [name for name, metric in METRICS.items() if metric.is_for_classes == bool(schema.classes)]


def get_primary_metric(schema: Schema, requested: str | None) -> str:
    supported = list_metrics(schema)
    if requested not in (None, *supported):
        raise UserError(f"decide.metric={requested} does not suit this target. Choose from: {format_list(supported)}.")
    return requested or schema.task.loss


def compute_losses(predictions: Predictions, metric: str) -> Array:
    """Return the `[H]` per-prediction losses of `metric`."""
    spec = METRICS[metric]
    return spec.loss(
        predictions.observed,
        np.eye(predictions.schema.output_count)[predictions.predicted_classes]
        if spec.uses_labels
        else predictions.predicted,
    )


def compute_mean_loss(predictions: Predictions, metric: str) -> float:
    return compute_mean(predictions, compute_losses(predictions, metric))


def compute_weights(predictions: Predictions) -> Array:
    """Return the `[H]` prediction weights, which sum to 1."""
    weights = (
        np.ones(len(predictions.fold)) if predictions.is_pooled else 1 / np.bincount(predictions.fold)[predictions.fold]
    )
    return weights / weights.sum()


def compute_mean(predictions: Predictions, values: Array) -> float:
    return float((compute_weights(predictions) * values).sum())


def compute_group_means(index: Array, values: Array) -> Array:
    """Return the mean of `values` for each distinct value of `index`, in ascending order."""
    counts = np.bincount(index)
    return np.bincount(index, values)[counts > 0] / counts[counts > 0]


def select_target(predictions: Predictions, target: int) -> Predictions:
    """Return the predictions of one target, for the rows that have it."""
    column, is_known = slice(target, target + 1), ~np.isnan(predictions.observed[:, target])
    predictions = predictions if is_known.all() else predictions.select_rows(is_known)
    return replace(
        predictions,
        schema=replace(predictions.schema, targets=predictions.schema.targets[column]),
        observed=predictions.observed[:, column],
        predicted=predictions.predicted[:, column],
        naive=predictions.naive[:, column],
        linear=predictions.linear[:, column],
    )


def compute_regression_extras(predictions: Predictions) -> dict[str, float]:
    errors = predictions.predicted - predictions.observed
    by_target = [select_target(predictions, target) for target in range(errors.shape[1])]
    extras = {}
    if all(len(subset.observed) and np.ptp(subset.observed) for subset in by_target):
        extras["r2"] = float(
            np.mean([1 - compute_mean_loss(subset, "mse") / subset.observed.var() for subset in by_target])
        )
    if errors.shape[1] == 1:
        observed, errors = predictions.observed[:, 0], errors[:, 0]
        extras["bias"] = compute_mean(predictions, errors)
        if np.ptp(np.sign(observed)) == 0 and np.abs(observed).min() > MIN_RELATIVE_TARGET * np.abs(observed).max():
            relative_errors = np.abs(errors / observed)
            extras |= {
                "mean_relative_error": compute_mean(predictions, relative_errors),
                "max_relative_error": float(relative_errors.max()),
            }
    return extras
