"""Rows to review: those with the largest held-out loss, and those whose inputs are outliers."""

import numpy as np
from scipy.special import chdtri

from ..core.formatting import format_number
from ..evaluation.study import Study
from ..metrics.definitions import METRICS, compute_group_means
from ..runtime.models.encoding import apply_log_transform
from ..runtime.records import Array, Dataset
from ..runtime.transforms.transform import get_numeric_indices
from .residuals import average_by_row

MAX_ROWS, MAX_COMPONENTS, MIN_ROWS = 8, 10, 20
IQR_MULTIPLIER = 3.0  # an outlier lies this many interquartile ranges beyond a quartile
FALSE_POSITIVE_RATE = 0.01  # the probability of reporting any multivariate outlier in normally distributed data


def build_worst_rows_table(study: Study) -> list[list[str]]:
    """Return a header, then the MAX_ROWS rows with the largest held-out loss."""
    data, schema, predictions = study.data, study.data.schema, study.row_result.predictions
    rows, observed, predicted = average_by_row(predictions)
    labels = schema.predict_classes(
        predicted,
        None if predictions.threshold is None else compute_group_means(predictions.row, predictions.threshold),
    )
    loss = METRICS[schema.task.loss].loss(observed, predicted)
    headings = [f"{prefix} {name}" for name in schema.target_names[:3] for prefix in ("observed", "predicted")]
    if schema.classes:
        headings.append("probability given to the truth")
    table = [["data row", *headings]]
    for index in np.argsort(-loss, kind="stable")[:MAX_ROWS]:
        if schema.classes:
            true_class = int(observed[index, 0])
            values = [schema.classes[true_class], schema.classes[labels[index]], f"{predicted[index, true_class]:.1%}"]
        else:
            values = [
                "" if np.isnan(value) else format_number(value, 4)
                for value in np.column_stack([observed[index], predicted[index]])[:3].flat
            ]
        table.append([data.describe_row(rows[index]), *values])
    return table


def build_outlier_table(data: Dataset) -> list[list[str]]:
    """Return a header, then the rows whose inputs are outliers, most extreme first. Empty if there are none."""
    indices = get_numeric_indices(data.schema)
    # Check only the latest lag of a series, since each value recurs in the lags of later rows.
    latest = {data.schema.inputs[index].name: index for index in indices[::-1]}
    indices = np.array([index for index in latest.values() if not np.isnan(data.inputs[:, index]).all()], int)
    if not len(indices):
        return []
    values = apply_log_transform(data.schema, data.inputs)[:, indices]
    lower, upper = np.nanquantile(values, [0.25, 0.75], axis=0)
    excess = np.nan_to_num(np.maximum(values - upper, lower - values) / np.where(upper > lower, upper - lower, np.inf))
    reasons, max_excess = {}, excess.max(axis=1)
    for row in np.argsort(-max_excess, kind="stable")[: min(MAX_ROWS, int((max_excess > IQR_MULTIPLIER).sum()))]:
        index = indices[excess[row].argmax()]
        low, high = map(format_number, np.nanquantile(data.inputs[:, index], [0.25, 0.75]))
        name, value = data.schema.inputs[index].label, format_number(data.inputs[row, index])
        reasons[row] = f"{name} is {value}; half of the rows lie between {low} and {high}"
    inliers = np.flatnonzero(max_excess <= IQR_MULTIPLIER)
    for row, column in _find_multivariate_outliers(values[inliers])[:MAX_ROWS]:
        name = data.schema.inputs[indices[column]].label
        value = format_number(data.inputs[inliers[row], indices[column]])
        reasons[inliers[row]] = f"{name} is {value}, which is rare in rows like this one"
    entries = [[data.describe_row(row), reason] for row, reason in reasons.items()]
    return [["data row", "what is unusual"], *entries] if entries else []


def _find_multivariate_outliers(values: Array) -> list[tuple[int, int]]:
    """Return (row, most contributing column) for each outlier in the leading principal components."""
    row_count, masked = len(values), np.ma.masked_invalid(values)
    if row_count < MIN_ROWS:
        return []
    z_scores = ((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0.0)
    scores, singular_values, loadings = np.linalg.svd(z_scores, full_matrices=False)
    rank = min(MAX_COMPONENTS, row_count // 10, int((singular_values > 1e-3 * singular_values[0]).sum()))
    if rank < 2:
        return []
    scores, whitening = scores[:, :rank], loadings[:rank] / singular_values[:rank, None]
    leverage = np.square(scores).sum(axis=1)
    # Bartlett's chi-squared approximation.
    distance = -(row_count - 1 - rank / 2) * np.log((1 - leverage * row_count / (row_count - 1)).clip(min=1e-12))
    distance[np.isnan(values).any(axis=1)] = 0.0  # an imputed value would inflate the distance
    outliers = np.argsort(-distance, kind="stable")[
        : int((distance > chdtri(rank, FALSE_POSITIVE_RATE / row_count)).sum())
    ]
    contributions = np.abs(scores[outliers] @ whitening) / np.linalg.norm(whitening, axis=0).clip(min=1e-300)
    return list(zip(outliers.tolist(), contributions.argmax(axis=1).tolist(), strict=True))
