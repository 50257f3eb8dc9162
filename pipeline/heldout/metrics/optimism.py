"""Detecting optimistic bias in a scheme's score by comparing it with blocked cross-validation."""

import numpy as np

from ..runtime.records import Array, FitResult, Predictions, SchemeResult
from .autocorrelation import compute_ranks, to_target_matrix
from .comparison import Verdict, compute_difference
from .definitions import compute_mean_loss

MODERATE_LOSS_RATIO, LARGE_LOSS_RATIO = 1.1, 1.5  # blocked loss / unblocked loss
MIN_PROBABILITY, STRICT_MIN_PROBABILITY = 0.8, 0.995  # of beating the baseline on new blocks
MIN_CHANGES, MIN_Z = 10, 2.33


def get_conservative(result: SchemeResult) -> tuple[FitResult, Predictions]:
    """Return the blocked cross-validation's fits and predictions if `result` is optimistically biased, else its own."""
    if result.blocked and is_optimistically_biased(result):
        return result.blocked.fit_result, result.blocked.predictions
    return result.fit_result, result.predictions


def is_optimistically_biased(result: SchemeResult) -> bool:
    return result.blocked is not None and is_clearly_worse(result.blocked.predictions, result.predictions)


def is_clearly_worse(blocked: Predictions, unblocked: Predictions) -> bool:
    """Return True if the `blocked` loss is far above the `unblocked` one, or enough to stop beating the baseline."""
    metric = unblocked.schema.task.loss
    unblocked_loss, blocked_loss = (compute_mean_loss(predictions, metric) for predictions in (unblocked, blocked))
    had_skill, has_skill = (
        compare_with_naive(predictions, metric, 0.0) == Verdict.BETTER for predictions in (unblocked, blocked)
    )
    return blocked_loss > LARGE_LOSS_RATIO * unblocked_loss or (
        blocked_loss > MODERATE_LOSS_RATIO * unblocked_loss and had_skill and not has_skill
    )


def compare_with_naive(predictions: Predictions, metric: str, margin: float) -> Verdict:
    """Return the verdict against the naive baseline.

    Ten blocks are too few for the paired test: it has low power, and independent trends can correlate spuriously over
    a whole file. Their first differences do not, so for blocked predictions those must agree too.
    """
    loss_diff = compute_difference(predictions, predictions.as_naive, metric, margin)
    if predictions.order_rank is None or loss_diff.verdict in (Verdict.WORSE, Verdict.EQUAL):
        return loss_diff.verdict
    probability = 1.0 if loss_diff.has_disjoint_intervals else loss_diff.estimate.compute_cdf(0.0)
    agreement = _compute_step_agreement(predictions, predictions.order_rank)
    # In a file that is sorted by class, the target changes too rarely to measure agreement.
    is_better = (
        probability > STRICT_MIN_PROBABILITY
        if agreement is None
        else probability > MIN_PROBABILITY and agreement > MIN_Z
    )
    return Verdict.BETTER if is_better else Verdict.INCONCLUSIVE


def _compute_step_agreement(predictions: Predictions, order_rank: Array) -> float | None:
    """Return a z-score for agreement of predicted and observed first differences, or None if few are nonzero."""
    stream_id = np.zeros_like(order_rank) if predictions.stream_id is None else predictions.stream_id
    order = np.lexsort((order_rank, stream_id, predictions.fold))
    is_adjacent = (np.diff(predictions.fold[order]) == 0) & (np.diff(stream_id[order]) == 0)
    observed, predicted = (
        np.diff(values[order], axis=0)[is_adjacent]
        for values in (to_target_matrix(predictions.schema, predictions.observed), predictions.predicted)
    )
    observed = np.nan_to_num(observed)  # ignore differences that involve a missing target
    if observed.any(axis=1).sum() < MIN_CHANGES:
        return None
    products = (_compute_signed_ranks(observed) * _compute_signed_ranks(predicted)).sum(axis=1)
    return float(products.sum() / np.sqrt(max(products @ products, 1e-300)))


def _compute_signed_ranks(steps: Array) -> Array:
    return np.sign(steps) * np.column_stack([compute_ranks(np.abs(column)) for column in steps.T])
