"""The two training steps: evaluating a scheme, and fitting the final model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.seeds import compute_fingerprint, get_package_version
from ..core.settings import Settings
from ..execution.runner import Runner
from ..learners import build_learner_for_schema
from ..learners.learner import Learner
from ..learners.linear import LinearLearner
from ..learners.per_target import PerTargetLearner
from ..metrics.autocorrelation import find_autocorrelated_order
from ..metrics.definitions import METRICS, compute_group_means, compute_mean_loss
from ..resampling import SCHEMES, build_final_folds, build_folds
from ..resampling.blocked_cv import build_block_folds, build_group_folds
from ..runtime.models.encoding import to_user_scale
from ..runtime.models.predict import predict, predict_paired
from ..runtime.records import (
    Array,
    BlockedResult,
    Dataset,
    FinalResult,
    FitResult,
    Folds,
    Predictions,
    SchemeResult,
    SplitRole,
    SubmodelKind,
)
from .baselines import predict_naive
from .fitting import fit_learner
from .study import FINAL, Study, compute_result_key
from .thresholds import fit_thresholds

MAX_TRAIN_ERROR_FOLDS = 100
TEST_BLOCK_COUNT = 10  # for the test rows of a time series, whose errors are autocorrelated


def run_study(data: Dataset, settings: Settings, runner: Runner) -> Study:
    final = train_final(data, settings, runner)
    results: dict[str, SchemeResult] = {
        scheme: evaluate_scheme(data, settings, scheme, runner, final) for scheme in settings.schemes
    }
    return Study(settings, data, results, final)


def train_final(data: Dataset, settings: Settings, runner: Runner) -> FinalResult:
    learner, folds = build_learner_for_schema(settings, data.schema), build_final_folds(data, settings)
    fit_result = learner.fit_final(data, folds, runner.with_subtitle(FINAL))
    fold_thresholds = fit_thresholds(learner, data, folds[:1], settings, runner.with_subtitle(FINAL))
    train_data = data.select_rows(~data.is_holdout)
    # An ensemble's members count as its starts.
    start_predictions = np.concatenate(
        [
            predict(member, train_data.inputs)
            for member in fit_result.models.get_submodels(SubmodelKind.MEMBERS) or [fit_result.models]
        ]
    )
    scale = np.nanstd(train_data.targets, axis=0) if len(data.schema.targets) > 1 else 1.0
    distance = np.sqrt(np.square((start_predictions - start_predictions.mean(axis=0)) / scale).mean(axis=(1, 2)))
    # Weights are never averaged: the mean of two minima is not a minimum.
    selected = int(distance.argmin()) if len(fit_result.models) > 1 else 0
    loss = METRICS[data.schema.task.loss].loss
    train_error = np.array(
        [loss(train_data.targets, values).mean() for values in predict(fit_result.models, train_data.inputs)]
    )
    key = compute_result_key(data, settings, FINAL)
    threshold = None if fold_thresholds is None else float(fold_thresholds[0])
    return FinalResult(fit_result, selected, train_error, distance, key, get_package_version(), threshold)


def evaluate_scheme(
    data: Dataset, settings: Settings, scheme: str, runner: Runner, final: FinalResult | None = None
) -> SchemeResult:
    folds, learner = build_folds(data, scheme, settings), build_learner_for_schema(settings, data.schema)
    fit_result, threshold = fit_folds(data, settings, folds, runner, final)
    folds_by_size = _split_by_curve_size(folds, settings)
    result = SchemeResult(
        replace(fit_result, held_out_outputs=None),
        predict_held_out(data, settings, folds, fit_result, threshold, runner, SCHEMES[scheme].is_pooled),
        _compute_train_errors(
            data, folds_by_size[-1], fit_result.slice_folds(len(folds) - len(folds_by_size[-1]), len(folds)), learner
        ),
        _compute_split_sizes(folds_by_size[-1]),
        compute_result_key(data, settings, scheme),
        package_version=get_package_version(),
        curve_sizes=tuple(sum(_compute_split_sizes(size_folds)[:2]) for size_folds in folds_by_size)
        if len(folds_by_size) > 1
        else (),
    )
    if data.overlapping_rows and SCHEMES[scheme].scores_final_model:
        all_data = data.append_test_rows(data.overlapping_rows)
        predictions = predict_held_out(
            all_data, settings, build_folds(all_data, scheme, settings), fit_result, threshold, runner, True
        )
        result = replace(result, full_test_predictions=predictions)
    blocked = [*_run_blocked_validations(data, settings, result.select_curve_point(-1).predictions, runner)]
    blocked.sort(key=lambda item: (not item.is_applicable, -compute_mean_loss(item.predictions, data.schema.task.loss)))
    worst = blocked.pop(0) if blocked and blocked[0].is_applicable else None
    return replace(result, blocked=worst, other_blocked=tuple(blocked))


def fit_folds(
    data: Dataset, settings: Settings, folds: Folds, runner: Runner, final: FinalResult | None = None
) -> tuple[FitResult, Array | None]:
    """Return the fold models and their decision thresholds, if any."""
    if folds.scheme in SCHEMES and SCHEMES[folds.scheme].scores_final_model:
        final = final or train_final(data, settings, runner)
        thresholds = None if final.threshold is None else np.array([final.threshold])
        return final.fit_result.select_fold(final.selected_index), thresholds
    learner, runner = build_learner_for_schema(settings, data.schema), runner.with_subtitle(folds.scheme)
    return fit_learner(learner, data, folds, runner), fit_thresholds(learner, data, folds, settings, runner)


def _split_by_curve_size(folds: Folds, settings: Settings) -> list[Folds]:
    count_sizes = SCHEMES[folds.scheme].count_sizes if folds.scheme in SCHEMES else None
    fold_count = len(folds) // (count_sizes(getattr(settings, folds.scheme)) if count_sizes else 1)
    return [folds[start : start + fold_count] for start in range(0, len(folds), fold_count)]


def _run_blocked_validations(
    data: Dataset, settings: Settings, unblocked: Predictions, runner: Runner
) -> Iterator[BlockedResult]:
    """Yield a blocked CV for the row order with autocorrelated errors, if any, and one for each grouping column."""

    def evaluate(blocked_data: Dataset, folds: Folds) -> tuple[FitResult, Predictions]:
        fit_result, threshold = fit_folds(blocked_data, settings, folds, runner)
        predictions = predict_held_out(blocked_data, settings, folds, fit_result, threshold, runner, is_pooled=True)
        return replace(fit_result, held_out_outputs=None), predictions

    if data.order_ranks is not None and (order_index := find_autocorrelated_order(data, unblocked)) is not None:
        fit_result, predictions = evaluate(data, build_block_folds(data, order_index, settings))
        stream_id = None if data.stream_ids is None else data.stream_ids[predictions.row]
        yield BlockedResult(
            data.order_names[order_index],
            fit_result,
            replace(predictions, order_rank=data.order_ranks[predictions.row, order_index], stream_id=stream_id),
        )
    if (
        data.grouping_ids is None or (data.grouping_ids[unblocked.row] < 0).all()
    ):  # a test file of new groups is independent
        return
    category_names = {column.name for column in data.schema.inputs if column.levels}
    for name, group_ids in zip(data.grouping_columns, data.grouping_ids.T, strict=True):
        grouped_data = replace(data, group_ids=np.where(group_ids < 0, group_ids.max() + 1, group_ids))
        fit_result, predictions = evaluate(grouped_data, build_group_folds(grouped_data, settings))
        yield BlockedResult(
            f"the groups of '{name}'",
            fit_result,
            replace(predictions, grouping_column=name),
            name not in category_names,
        )


def predict_held_out(
    data: Dataset,
    settings: Settings,
    folds: Folds,
    fit_result: FitResult,
    threshold: Array | None,
    runner: Runner,
    is_pooled: bool,
) -> Predictions:
    (train, validation, test) = _compute_split_sizes(_split_by_curve_size(folds, settings)[-1])
    (fold, row) = folds.get_held_out_indices()
    baseline = PerTargetLearner.wrap_learner(
        LinearLearner.build_baseline(settings, data.schema, train + validation), data.schema
    )
    linear_fit, linear_threshold = fit_result, threshold
    if baseline != build_learner_for_schema(settings, data.schema):
        runner = runner.with_subtitle(folds.scheme).with_subtitle("linear baseline")
        linear_fit = fit_learner(baseline, data, folds, runner)
        linear_threshold = fit_thresholds(baseline, data, folds, settings, runner)
    block, overlap = (fold, test / (train + validation)) if len(folds) > 1 else _assign_test_blocks(data, row)
    naive, naive_name = predict_naive(data, folds, fold, row)
    return Predictions(
        data.schema,
        fold=fold.astype(np.int32),
        row=row.astype(np.int32),
        group_id=data.group_ids[row].astype(np.int32),
        block=block.astype(np.int32),
        observed=data.targets[row],
        predicted=to_user_scale(data.schema, fit_result.get_held_out_outputs(data, folds)),
        naive=naive,
        linear=predict_paired(linear_fit.models, data.inputs, fold, row),
        test_train_ratio=float(overlap),
        is_pooled=is_pooled,
        folds_fingerprint=compute_fingerprint(folds.scheme, folds.roles),
        baseline_name=naive_name,
        threshold=None if threshold is None else threshold[fold],
        linear_threshold=None if linear_threshold is None else linear_threshold[fold],
    )


def _compute_split_sizes(folds: Folds) -> tuple[float, float, float]:
    """Return the mean numbers of training, validation and test rows per fold."""
    train, validation, test = (np.count_nonzero(folds.roles == role.value) / len(folds) for role in list(SplitRole)[1:])
    return train, validation, test


def _assign_test_blocks(data: Dataset, row: Array) -> tuple[Array, float]:
    """Return the block IDs and overlap for a single test set.

    The overlap doubles the variance of a difference, as in LOOCV, which skewed losses require.
    """
    group_ids, block = np.unique(data.group_ids[row], return_inverse=True)
    if data.schema.horizon is not None:
        block = block * min(TEST_BLOCK_COUNT, len(group_ids)) // len(group_ids)
    return block, 1 / max(block.max(), 1)


def _compute_train_errors(data: Dataset, folds: Folds, fit_result: FitResult, learner: Learner) -> Array:
    train_roles = [SplitRole.TRAIN, SplitRole.VALIDATION] if learner.trains_on_validation else [SplitRole.TRAIN]
    fold, row = np.nonzero(np.isin(folds.roles[fit_result.model_folds[:MAX_TRAIN_ERROR_FOLDS]], train_roles))
    predicted = predict_paired(fit_result.models, data.inputs, fold, row)
    return compute_group_means(fold, METRICS[data.schema.task.loss].loss(data.targets[row], predicted))
