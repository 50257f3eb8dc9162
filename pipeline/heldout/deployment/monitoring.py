"""Scoring a trained model on new labeled rows, and comparing its error with the held-out estimate."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from ..core.settings import HoldoutConfig
from ..evaluation.cross_validation import evaluate_scheme
from ..evaluation.scores import Scores, score_scheme, score_targets
from ..evaluation.study import Study
from ..execution.runner import Runner
from ..metrics.drift import detect_input_shifts, has_degraded
from ..metrics.intervals import compute_metric_interval
from ..metrics.optimism import get_conservative
from ..runtime.errors import UserError, format_count
from ..runtime.inference.model import ServingModel
from ..runtime.parsing.cells import is_null
from ..runtime.records import Array, Dataset, Predictions, Schema, TestRows
from .new_samples import LabeledSamples, find_duplicate_rows, group_replicates

MIN_ROWS, MIN_GROUPS = 5, 2


@dataclass(frozen=True)
class CheckResult:
    scores: Scores  # a scheme's scores, plus the check's own keys
    predictions: Predictions


def check_model(study: Study, model: ServingModel, samples: LabeledSamples) -> CheckResult:
    train_data, schema = study.data.select_rows(~study.data.is_holdout), study.data.schema
    drop_counts: dict[str, int] = {}
    new_samples = group_replicates(_select_new_samples(samples, study.data, drop_counts), study.data)
    samples, predicted = _predict_samples(new_samples, model, drop_counts)
    unpredicted_count = len(new_samples) - len(samples)
    is_unknown = _has_unknown_class(samples, schema)
    combined_data = _append_test_samples(
        train_data, replace(samples, targets=np.where(is_unknown[:, None], 0.0, samples.targets))
    )
    result = evaluate_scheme(combined_data, study.settings, HoldoutConfig.key, Runner(), study.final)
    expected, predictions = get_conservative(study.full_size_results[study.primary_scheme])[1], result.predictions
    # Most metrics are undefined for an unknown class. Accuracy and the degradation test count those rows as errors.
    scores = score_scheme(
        replace(result, predictions=predictions.select_rows(~is_unknown)), study.metric, study.settings.decide.margin
    )
    scores["promised"] = score_targets(expected)
    if is_unknown.any():
        expected, predictions = _add_unknown_class(expected, False), _add_unknown_class(predictions, is_unknown)
        scores |= zip(
            ("accuracy", "accuracy_low", "accuracy_high"), compute_metric_interval(predictions, "accuracy"), strict=True
        )
    group_counts = (len(np.unique(train_data.group_ids)), len(np.unique(new_samples.group_ids)))
    scores |= {
        "rows": len(samples),
        "left_out": drop_counts,
        "unknown_class": int(is_unknown.sum()),
        "not_predicted": unpredicted_count,
        "holds": unpredicted_count <= len(samples) and not has_degraded(expected, predictions),
        "shifted": [
            asdict(shift) for shift in detect_input_shifts(schema, train_data.inputs, new_samples.inputs, group_counts)
        ],
    }
    if model.calibration:
        target_names = schema.target_names
        low, high = (
            np.column_stack([predicted[name + suffix] for name in target_names]) for suffix in ("_low", "_high")
        )
        scores["covered"] = float(
            np.mean(((low <= samples.targets) & (samples.targets <= high))[~np.isnan(samples.targets)])
        )
        scores["interval_level"] = model.calibration.level
    return CheckResult(scores, predictions)


def _has_unknown_class(samples: LabeledSamples, schema: Schema) -> Array:
    return (samples.targets[:, 0] < 0) & bool(schema.classes)


def _add_unknown_class(predictions: Predictions, is_unknown: Array | bool) -> Predictions:
    """Add a class with probability 0, and make it the observed class of the rows in `is_unknown`."""
    observed = predictions.observed.copy()
    observed[is_unknown] = predictions.schema.output_count
    return replace(predictions, observed=observed, predicted=np.pad(predictions.predicted, ((0, 0), (0, 1))))


def _drop_samples(samples: LabeledSamples, mask: Any, reason: str, drop_counts: dict[str, int]) -> LabeledSamples:
    """Return `samples` without the rows in `mask`, and record their count in `drop_counts[reason]`."""
    if mask.any():
        drop_counts[reason] = int(mask.sum())
    return samples[~mask]


def _select_new_samples(samples: LabeledSamples, data: Dataset, drop_counts: dict[str, int]) -> LabeledSamples:
    """Return the scorable `samples` that are not in `data`, and count the others by reason in `drop_counts`."""
    samples = _drop_samples(samples, np.isnan(samples.targets).all(axis=1), "without a target", drop_counts)
    lacks_history = (np.isnan(samples.last_values) & ~np.isnan(samples.targets)).any(axis=1)
    samples = _drop_samples(samples, lacks_history, "whose past is not in the file", drop_counts)
    indices = find_duplicate_rows(samples, data)
    is_duplicate = indices >= 0
    # Excluded rows were never parsed, so match them by row number, provided that most row numbers are unchanged.
    if np.sum(is_duplicate & (data.row_numbers[indices] == samples.row_numbers)) > len(data.row_numbers) / 2:
        is_excluded = np.isin(samples.row_numbers, data.metadata.excluded_rows) & ~is_duplicate
        samples = _drop_samples(samples, is_excluded, "named in data.exclude", drop_counts)
        indices = indices[~is_excluded]
    is_test_row = (indices >= 0) & data.is_holdout[indices]
    samples = _drop_samples(samples, is_test_row, "that the model was tested on", drop_counts)
    indices = indices[~is_test_row]
    samples = _drop_samples(samples, indices >= 0, "that the model was trained on", drop_counts)
    # A forecast with a missing lag is flagged and has a wider interval, so its error does not indicate degradation.
    is_complete_lag = [
        column.lag is not None and column.name in data.metadata.complete_columns for column in data.schema.inputs
    ]
    return _drop_samples(
        samples, (samples.missing_mask & is_complete_lag).any(axis=1), "with a gap among their lags", drop_counts
    )


def _predict_samples(
    samples: LabeledSamples, model: ServingModel, drop_counts: dict[str, int]
) -> tuple[LabeledSamples, dict[str, Array]]:
    """Return the `samples` for which `model` gives a prediction, and its output columns for them."""
    target = model.schema.target_names[0]
    predicted = model.predict(samples.inputs, samples.missing_mask) if len(samples) else {target: np.empty(0)}
    is_unpredicted = np.array([*map(is_null, predicted[target].tolist())], bool)
    samples = _drop_samples(samples, is_unpredicted, "for which it gives no prediction", drop_counts)
    unusable_counts = dict(drop_counts)
    usable = _drop_samples(
        samples, _has_unknown_class(samples, model.schema), "of a class that it does not know", unusable_counts
    )
    if len(usable) < MIN_ROWS or len(np.unique(usable.group_ids)) < MIN_GROUPS:
        reasons = "".join(
            f" Left out {format_count(row_count, 'row')} {reason}." for reason, row_count in unusable_counts.items()
        )
        raise UserError(
            f"That leaves {format_count(len(usable), 'new row')}, and a check needs {MIN_ROWS}, of {MIN_GROUPS} groups "
            f"or times at least.{reasons}"
        )
    return samples, {name: values[~is_unpredicted] for name, values in predicted.items()}


def _append_test_samples(train_data: Dataset, samples: LabeledSamples) -> Dataset:
    """Return `train_data` followed by `samples` as holdout rows."""
    data = train_data.append_test_rows(
        TestRows(samples.inputs, samples.targets, samples.row_numbers, samples.group_ids)
    )
    if train_data.schema.horizon is None:
        return data
    last_values = np.vstack([train_data.targets, samples.last_values])[:, None]
    return replace(data, baseline_forecasts=last_values, baseline_names=(train_data.schema.task.naive_name,))
