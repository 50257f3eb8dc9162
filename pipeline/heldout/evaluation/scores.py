"""The contents of metrics.json."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..metrics.classification import compute_binary_rates, compute_calibration, compute_recalls
from ..metrics.comparison import compute_difference
from ..metrics.definitions import (
    METRICS,
    compute_group_means,
    compute_losses,
    compute_mean_loss,
    compute_regression_extras,
    list_metrics,
    select_target,
)
from ..metrics.intervals import MIN_GROUPS, compute_metric_interval, count_groups
from ..metrics.optimism import compare_with_naive, get_conservative, is_clearly_worse
from ..runtime.records import BlockedResult, FinalResult, FoldSelection, Predictions, SchemeResult
from ..runtime.tasks import Task
from .study import FINAL, Study

Scores = dict[str, Any]


def score_study(study: Study) -> dict[str, Scores]:
    margin = study.settings.decide.margin
    schemes = {name: score_scheme(result, study.metric, margin) for name, result in study.full_size_results.items()}
    for name, result in study.results.items():
        if result.curve_sizes:
            schemes[name] |= _score_curve(result, study.metric, margin)
    return schemes | {FINAL: _score_final(study.final, study.data.schema.task)}


def get_conservative_scores(scores: Scores) -> Scores | None:
    """Return the blocked-CV part of a scheme's `scores` if it is clearly worse, else None."""
    blocked = scores.get("neighbours")
    return blocked if blocked and blocked["clearly_worse"] else None


def score_predictions(predictions: Predictions) -> Scores:
    scores = _score_metrics(predictions) | (
        _score_classes(predictions) if predictions.schema.classes else compute_regression_extras(predictions)
    )
    for baseline, reference in (("naive", predictions.as_naive), ("linear", predictions.as_linear)):
        values = {
            name: METRICS[name].from_loss(compute_mean_loss(reference, name))
            for name in _get_defined_metrics(predictions)
        }
        if "mse" in values:
            values["rmse"] = float(np.sqrt(values.pop("mse")))
        scores |= {f"{baseline}_{name}": value for name, value in values.items()}
    return scores


def _get_defined_metrics(predictions: Predictions) -> list[str]:
    """Return the task's metric names, without AUC if all observed rows have the same class."""
    return [name for name in list_metrics(predictions.schema) if name != "auc" or np.ptp(predictions.observed)]


def _score_metrics(predictions: Predictions) -> Scores:
    scores: Scores = {}
    for name in _get_defined_metrics(predictions):
        interval = compute_metric_interval(predictions, name)
        scores |= _label_interval(name, interval)
        if name == "mse":
            scores |= _label_interval("rmse", np.sqrt(interval).tolist())
    return scores


def _label_interval(name: str, interval: Sequence[float]) -> Scores:
    return dict(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))


def _score_classes(predictions: Predictions) -> Scores:
    names, by_class = predictions.schema.classes, {}
    for level, interval in compute_recalls(predictions).items():
        row_count = len(np.unique(predictions.row[predictions.observed[:, 0] == level]))
        by_class[names[level]] = {
            "rows": row_count,
            "found": round(row_count * interval[0]),
            **_label_interval("recall", interval),
        }
    scores: Scores = {"classes": by_class}
    if predictions.schema.positive_class is None:
        return scores
    scores["positive"] = names[predictions.schema.positive_class]
    for name, interval in compute_binary_rates(predictions).items():
        scores |= _label_interval(name, interval)
    linear_rates = {name: interval[0] for name, interval in compute_binary_rates(predictions.as_linear).items()}
    scores |= {
        f"linear_{name}": value for name, value in (linear_rates | compute_calibration(predictions.as_linear)).items()
    }
    if predictions.threshold is not None:
        scores["threshold"] = float(np.median(predictions.threshold))
    return scores | compute_calibration(predictions)


def score_scheme(result: SchemeResult, metric: str, margin: float) -> Scores:
    predictions, loss = result.predictions, result.predictions.schema.task.loss
    scores, (_, conservative) = score_targets(predictions), get_conservative(result)
    if not predictions.is_pooled:
        scores[f"{loss}_sd"] = float(
            compute_group_means(predictions.fold, compute_losses(predictions, loss)).std(ddof=1)
        )
    scores |= {
        f"train_{loss}": float(result.train_error.mean()),
        "versus_naive": compare_with_naive(conservative, metric, margin).value,
        "versus_linear": compute_difference(conservative, conservative.as_linear, metric, margin).verdict.value,
        "folds": result.fold_count,
        "diverged": result.fit_result.diverged_count,
    }
    if result.blocked:
        scores["neighbours"] = _score_blocked(result.blocked, predictions)
    if new_categories := [blocked for blocked in result.other_blocked if not blocked.is_applicable]:
        scores["new_groups"] = _score_blocked(new_categories[0], predictions)
    if result.full_test_predictions:
        scores["whole_file"] = score_targets(result.full_test_predictions) | {
            "rows": len(result.full_test_predictions.row)
        }
    if predictions.baseline_name:
        scores["naive"] = predictions.baseline_name
    return scores | _summarize_choices(result.fit_result.selections)


def _score_blocked(blocked: BlockedResult, unblocked: Predictions) -> Scores:
    predictions = blocked.predictions
    scores = score_targets(predictions) | {"folds": len(blocked.fit_result.seeds), "order": blocked.description}
    if predictions.grouping_column is not None:
        scores["grouped_by"] = predictions.grouping_column
    return scores | {"clearly_worse": is_clearly_worse(predictions, unblocked)}


def _score_curve(result: SchemeResult, metric: str, margin: float) -> Scores:
    """Return the metrics at each size, numbered from 1, and the verdict of the full size against about half of it."""
    by_size = [result.select_curve_point(size).predictions for size in range(len(result.curve_sizes))]
    sizes = {
        str(number): {"rows": round(row_count), **_score_metrics(predictions)}
        for number, (row_count, predictions) in enumerate(zip(result.curve_sizes, by_size, strict=True), 1)
    }
    half_index = int(np.abs(np.log(2 * np.array(result.curve_sizes[:-1]) / result.curve_sizes[-1])).argmin())
    verdict = compute_difference(by_size[-1], by_size[half_index], metric, margin).verdict.value
    return {
        "sizes": sizes,
        "fewer_rows": str(half_index + 1),
        "versus_fewer_rows": verdict,
        "diverged": result.fit_result.diverged_count,
    }


def _summarize_choices(choices: tuple[FoldSelection, ...]) -> Scores:
    """Return how often each searched value was selected and each blend member's mean weight, in descending order."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    weights: dict[str, float] = defaultdict(float)
    for choice in choices:
        for key, value in choice.settings.items():
            counts[key][value] += 1
        for name, weight in choice.blend_weights.items():
            weights[name] += weight / len(choices)
    summary = {
        "chosen": {key: dict(counter.most_common()) for key, counter in counts.items()},
        "blend": dict(sorted(weights.items(), key=lambda pair: -pair[1])),
    }
    return {name: entries for name, entries in summary.items() if entries}


def score_targets(predictions: Predictions) -> Scores:
    scores = score_predictions(predictions)
    if len(predictions.schema.targets) > 1:
        by_target = {
            name: select_target(predictions, index) for index, name in enumerate(predictions.schema.target_names)
        }
        scores["targets"] = {
            name: score_predictions(subset) for name, subset in by_target.items() if count_groups(subset) >= MIN_GROUPS
        }
    return scores


def _score_final(final: FinalResult, task: Task) -> Scores:
    history = final.fit_result.history
    scores: Scores = {
        f"train_{task.loss}": float(final.train_error[final.selected_index]),
        "starts": len(final.distance),
        "spread": float(np.sqrt(np.square(final.distance).mean())),
        "epochs": int(np.median(history.best_epochs[final.selected_index])) if history else 0,
        "diverged": final.fit_result.diverged_count,
    }
    if final.threshold is not None:
        scores["threshold"] = final.threshold
    return scores | _summarize_choices(final.fit_result.select_fold(final.selected_index).selections)
