"""Assembling the deployable model from a finished study."""

import numpy as np

from ..evaluation.study import Study
from ..metrics.optimism import get_conservative, is_optimistically_biased
from ..runtime.inference.applicability_domain import get_numeric_inputs
from ..runtime.inference.jackknife import IntervalCalibration
from ..runtime.inference.model import ServingModel
from ..runtime.models.encoding import encode_targets, to_input_scale, to_model_scale
from ..runtime.records import Array, FitResult, Predictions, Schema
from .applicability_domain import fit_domain
from .residual_scale import fit_residual_scale

MAX_CALIBRATION_ROWS = 1000  # more would slow prediction without changing the interval
MAX_MODELS_PER_ROW = 10  # averaging this many removes most of the training variance
SCALE_FOLD_COUNT = 10  # cross-fitting: a row's residual scale is fitted without its own residual
ORDERED_ROW_WEIGHT = 0.5  # effective sample size of one autocorrelated row


def assemble_model(study: Study) -> ServingModel:
    data = study.data
    inputs = data.inputs[~data.is_holdout]
    calibration = None if data.schema.classes else _build_calibration(study)
    column_names = tuple(column.name for column in data.metadata.columns)
    return ServingModel(
        study.final.model,
        np.fmin.reduce(inputs),
        np.fmax.reduce(inputs),
        column_names,
        calibration,
        fit_domain(get_numeric_inputs(data.schema, inputs), data.group_ids[~data.is_holdout]),
        data.metadata.complete_columns,
        data.metadata.decimal_comma_columns,
        np.nanstd(encode_targets(data.schema, data.targets, data.inputs)[:, ~data.is_holdout], axis=1),
        study.final.threshold,
        _find_nonnegative_targets(study),
        _compute_max_change(data.schema, inputs),
    )


def _compute_max_change(schema: Schema, inputs: Array) -> Array | None:
    if not schema.is_differenced.any():
        return None
    by_lag = np.fmax.reduce(np.abs(to_input_scale(schema, inputs))) * schema.is_differenced
    by_column = np.zeros_like(by_lag)
    np.fmax.at(by_column, schema.latest_lag_indices, by_lag)
    return by_column[schema.latest_lag_indices]


def _find_nonnegative_targets(study: Study) -> Array | None:
    """Return a `[T]` mask, or None for non-adaptive intervals or a time series, which may drift below zero."""
    if not study.settings.intervals.adaptive or study.data.schema.horizon is not None:
        return None
    return ~(study.data.targets[~study.data.is_holdout] < 0).any(axis=0)


def _build_calibration(study: Study) -> IntervalCalibration:
    (fit_result, predictions), config = _select_calibration_result(study), study.settings.intervals
    selected = _index_predictions_by_row(predictions)
    by_group = _sample_rows_per_group(predictions.group_id[selected[:, 0]])
    (group_count, group_size), selected = by_group.shape, selected[by_group.ravel()]
    first = selected[:, 0]
    predicted = np.mean(
        [to_model_scale(predictions.schema, predictions.predicted[indices]) for indices in selected.T], axis=0
    )
    residuals = np.abs(to_model_scale(predictions.schema, predictions.observed[first]) - predicted).clip(max=1e100)
    scale_model = None
    if config.adaptive:
        inputs = study.data.inputs[predictions.row[first]]
        fold_ids = np.arange(group_count).repeat(group_size) % SCALE_FOLD_COUNT
        row_weight = 1 / group_size
        if predictions.is_ordered:
            fold_ids = np.unique(predictions.block[first], return_inverse=True)[1]
            row_weight = row_weight * ORDERED_ROW_WEIGHT
        scale_model = fit_residual_scale(predictions.schema, inputs, predicted, residuals, fold_ids, row_weight)
        log_scales = scale_model.compute_input_log_scale(predictions.schema, inputs)[
            np.arange(len(fold_ids)), :, fold_ids
        ]
        residuals = residuals / scale_model.compute_scales(log_scales.T[None], predicted.T[None])[0].T
    residuals = np.column_stack([_fill_missing_residuals(column) for column in residuals.T])
    if predictions.schema.horizon is not None or fit_result.retained_folds is not None:
        # The fold models are stale or were not retained, so centre the intervals on the final model's prediction.
        return IntervalCalibration(
            study.final.model, np.zeros(len(selected), int), residuals, config.level, group_size, scale_model
        )
    folds, model_indices = np.unique(predictions.fold[selected], return_inverse=True)
    return IntervalCalibration(
        fit_result.models[folds],
        model_indices.reshape(selected.shape),
        residuals,
        config.level,
        group_size,
        scale_model,
    )


def _fill_missing_residuals(residuals: Array) -> Array:
    """Fill the NaNs from the known residuals, so that a quantile of all is the conformal quantile of those.

    That takes rank level * (m + 1) of m residuals, so the largest counts twice.
    """
    is_missing, known = np.isnan(residuals), np.sort(residuals[~np.isnan(residuals)])
    if not is_missing.any() or not len(known):
        return residuals
    ranks = np.linspace(
        0, len(known) * (1 + 1 / max(is_missing.mean() * len(known), 1)), is_missing.sum(), endpoint=False
    )
    filled = residuals.copy()
    filled[is_missing] = np.random.default_rng(0).permutation(known[ranks.astype(int).clip(max=len(known) - 1)])
    return filled


def _select_calibration_result(study: Study) -> tuple[FitResult, Predictions]:
    """Return the fits and predictions with the most held-out models per row, among schemes that retained all models.

    If a scheme is optimistically biased, return those of its blocked CV instead.
    """
    default = study.row_result
    best, max_count = (default.fit_result, default.predictions), 1
    if any(map(is_optimistically_biased, study.full_size_results.values())):
        return next(
            get_conservative(result) for result in study.full_size_results.values() if is_optimistically_biased(result)
        )
    for result in study.full_size_results.values():
        count = np.bincount(result.predictions.row, minlength=len(study.data.row_numbers))[~study.data.is_holdout].min()
        if result.fit_result.retained_folds is None and count > max_count:
            best, max_count = (result.fit_result, result.predictions), count
    return best


def _index_predictions_by_row(predictions: Predictions) -> Array:
    """Return `[rows, models]` indices into `predictions`, from the earliest folds."""
    order = np.argsort(predictions.row, kind="stable")
    _, starts, counts = np.unique(predictions.row[order], return_index=True, return_counts=True)
    return order[starts[:, None] + np.arange(min(counts.min(), MAX_MODELS_PER_ROW))]


def _sample_rows_per_group(group_ids: Array) -> Array:
    """Return `[groups, rows]` indices into `group_ids`, equally many per group so that groups have equal weight."""
    rng = np.random.default_rng(0)
    order = rng.permutation(len(group_ids))
    order = order[np.argsort(group_ids[order], kind="stable")]
    _, starts, sizes = np.unique(group_ids[order], return_index=True, return_counts=True)
    sampled = rng.permutation(len(starts))[:MAX_CALIBRATION_ROWS]
    group_size = min(int(sizes.mean().round()), MAX_CALIBRATION_ROWS // len(sampled))
    return order[starts[sampled, None] + np.arange(group_size, dtype=int) % sizes[sampled, None]]
