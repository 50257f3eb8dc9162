"""The naive baseline, which uses no inputs: the class priors, the mean, or the best simple forecast."""

import numpy as np

from ..metrics.autocorrelation import to_target_matrix
from ..resampling import blocked_cv
from ..runtime.records import Array, Dataset, Folds, is_train_or_validation


def predict_naive(data: Dataset, folds: Folds, fold: Array, row: Array) -> tuple[Array, str | None]:
    """Return the `[H, K]` baseline predictions for the held-out rows and, for a time series, the forecast's name."""
    if data.baseline_forecasts is not None:
        forecasts = data.baseline_forecasts[row]
        best_indices = np.nansum(np.square(forecasts - data.targets[row, None]), axis=0).argmin(axis=0)
        name = (
            data.baseline_names[best_indices[0]]
            if len(set(best_indices)) == 1
            else "the best simple forecast of each target"
        )
        return np.take_along_axis(forecasts, best_indices[None, None], axis=1)[:, 0], name
    values = to_target_matrix(data.schema, data.targets)
    if data.schema.classes or folds.scheme == blocked_cv.SCHEME_NAME:
        # Training and test means are negatively correlated. A per-fold majority class would score below chance, and the
        # mean of the other blocks far worse than the overall mean, so a model of pure noise would appear to beat them.
        return np.tile(np.nanmean(values[folds.roles.any(axis=0)], axis=0), (len(row), 1)), None
    return np.array(
        [np.nanmean(values.compress(is_train_or_validation(roles), axis=0), axis=0) for roles in folds.roles]
    )[fold], None
