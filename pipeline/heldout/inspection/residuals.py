"""Further statistics of the fold models on their held-out rows."""

from dataclasses import replace

import numpy as np

from ..metrics.definitions import compute_group_means, compute_mean_loss
from ..runtime.models.predict import predict_paired
from ..runtime.records import Array, Dataset, Predictions, SchemeResult, SubmodelKind


def average_by_row(predictions: Predictions) -> tuple[Array, Array, Array]:
    """Return the indices of the held-out rows, their observed values and their mean predictions."""
    rows, first = np.unique(predictions.row, return_index=True)
    return (
        rows,
        predictions.observed[first],
        np.column_stack([compute_group_means(predictions.row, output) for output in predictions.predicted.T]),
    )


def compute_rmse_by_components(data: Dataset, result: SchemeResult) -> Array | None:
    """Return the held-out RMSE of PLS with 1, 2, ... components, or None if not PLS or fold models were discarded."""
    if result.fit_result.retained_folds is not None:
        return None
    predictions, errors = result.predictions, []
    for models in result.fit_result.models.get_submodels(SubmodelKind.COMPONENTS):
        predicted = predict_paired(models, data.inputs, predictions.fold, predictions.row)
        errors.append(compute_mean_loss(replace(predictions, predicted=predicted), "mse"))
    return np.sqrt(errors) if errors else None
