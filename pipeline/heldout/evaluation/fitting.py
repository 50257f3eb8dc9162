"""Fitting a scheme's folds, with trends detected from each fold's own training rows."""

from dataclasses import replace
from itertools import groupby

import numpy as np

from ..data.trends import mark_trends
from ..execution.runner import Runner
from ..learners.history import merge_histories
from ..learners.learner import Learner
from ..runtime.models.single import MixedSchemaModelList
from ..runtime.records import Dataset, FitResult, Folds, Schema, is_train_or_validation


def fit_learner(learner: Learner, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
    """Return one model for each fold. Consecutive folds that find the same trends are fitted together."""
    if data.series_ids is None:
        return learner.fit(data, folds, runner)
    schemas = [mark_trends(data, is_train_or_validation(roles)) for roles in folds.roles]
    results = []
    for schema, indices in groupby(range(len(folds)), schemas.__getitem__):
        fold_subset = folds[np.array([*indices])]
        fit_result = learner.fit(replace(data, schema=schema), fold_subset, runner)
        results.append(replace(fit_result, held_out_outputs=fit_result.get_held_out_outputs(data, fold_subset)))
    return results[0] if len(results) == 1 else _concatenate_fits(data.schema, results)


def _concatenate_fits(schema: Schema, results: list[FitResult]) -> FitResult:
    fold_counts = [len(result.seeds) for result in results]
    starts = np.cumsum([0, *fold_counts[:-1]])
    retained = np.concatenate([start + result.model_folds for start, result in zip(starts, results, strict=True)])
    models = (result.models[index : index + 1] for result in results for index in range(len(result.models)))
    return FitResult(
        MixedSchemaModelList(schema, tuple(models)),
        np.concatenate([result.seeds for result in results]),
        merge_histories([result.history for result in results], fold_counts),
        tuple(choice for result in results for choice in result.selections),
        None if len(retained) == sum(fold_counts) else retained,
        np.concatenate([result.held_out_outputs for result in results]),
    )
