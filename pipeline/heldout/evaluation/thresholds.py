"""Decision thresholds for binary classification. Each fold selects one by nested cross-validation on its own rows.

The fold models are not modified, so their probabilities stay calibrated.
"""

import math
from typing import Any

import numpy as np

from ..core.seeds import derive_seed
from ..core.settings import Settings, ThresholdConfig
from ..execution.runner import Runner
from ..learners.learner import Learner
from ..resampling.inner import InnerConfig, build_nested_folds
from ..runtime.errors import UserError
from ..runtime.records import Array, Dataset, Folds, Schema

FOLD_BATCH_SIZE = 100  # outer folds whose inner networks are trained in one batch


def get_threshold_settings(settings: Settings) -> dict[str, Any]:
    """Return the effective threshold settings by dotted key."""
    config = settings.threshold
    return (
        config.active_rules | settings.get_section(InnerConfig).to_dotted_dict()
        if config.is_learned
        else config.active_rules
    )


def validate_threshold(schema: Schema, config: ThresholdConfig) -> None:
    if config.active_rules and schema.positive_class is None:
        description = f"has {len(schema.classes)}" if schema.classes else "is a number"
        raise UserError(
            f"{next(iter(config.active_rules))} needs two classes, and {schema.targets[0].name} {description}."
        )


def fit_thresholds(learner: Learner, data: Dataset, folds: Folds, settings: Settings, runner: Runner) -> Array | None:
    """Return each fold's threshold as `[F]`, or None to predict the most probable class."""
    config = settings.threshold
    validate_threshold(data.schema, config)
    if not config.is_learned:
        return None if config.probability is None else np.full(len(folds), config.probability)
    thresholds = []
    for start in range(0, len(folds), FOLD_BATCH_SIZE):
        outer = folds[start : start + FOLD_BATCH_SIZE]
        seeds = [derive_seed(settings.split_seed, outer.scheme, number) for number in outer.numbers.tolist()]
        inner, outer_indices = build_nested_folds(
            data, outer, settings.get_section(InnerConfig), seeds, f"{outer.scheme} threshold"
        )
        fit_result = learner.fit(data, inner, runner.with_subtitle(f"thresholds from fold {start + 1}"))
        (fold, row) = inner.get_held_out_indices()
        probabilities = fit_result.get_held_out_outputs(data, inner)[:, data.schema.positive_class]
        is_positive = data.targets[row, 0] == data.schema.positive_class
        for mask in (outer_indices[fold] == index for index in range(len(outer))):
            thresholds.append(select_threshold(config, probabilities[mask], is_positive[mask]))
    return np.array(thresholds)


def select_threshold(config: ThresholdConfig, probabilities: Array, is_positive: Array) -> float:
    positives, negatives = np.sort(probabilities[is_positive]), np.sort(probabilities[~is_positive])
    if not len(positives) or not len(negatives):
        return 0.5
    if config.sensitivity is None:
        return _select_balanced_threshold(positives, negatives)
    # Conformal rank: a new positive is equally likely to fall into each of the n + 1 intervals between n positives.
    max_misses = math.floor((1 - config.sensitivity) * (len(positives) + 1) + 1e-9)
    return float(positives[max(max_misses, 1) - 1])


def _select_balanced_threshold(positives: Array, negatives: Array) -> float:
    """Return the threshold nearest the prevalence among those within one standard error of the best balanced accuracy.

    The prevalence is optimal for calibrated probabilities, and the empirical optimum on few rows is mostly noise.
    """
    prevalence, values = len(positives) / (len(positives) + len(negatives)), np.union1d(positives, negatives)
    candidates = np.append((values[1:] + values[:-1]) / 2, prevalence)
    sensitivity = 1 - np.searchsorted(positives, candidates) / len(positives)
    specificity = np.searchsorted(negatives, candidates) / len(negatives)
    std_errors = np.sqrt(
        sensitivity * (1 - sensitivity) / len(positives) + specificity * (1 - specificity) / len(negatives)
    )
    best = np.argmax(sensitivity + specificity)
    near_best = candidates[sensitivity + specificity >= sensitivity[best] + specificity[best] - std_errors[best]]
    return float(near_best[np.abs(near_best - prevalence).argmin()])
