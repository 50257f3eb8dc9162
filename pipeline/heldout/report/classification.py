"""Sentences and tables for classification results."""

from ..core.formatting import format_number
from ..evaluation.scores import Scores, get_conservative_scores
from ..evaluation.study import FINAL, Study

MAX_LISTED_CLASSES = 6
BINARY_METRICS = {
    "sensitivity": ("sensitivity", "of the positives, the share that is found"),
    "specificity": ("specificity", "of the negatives, the share that is cleared"),
    "ppv": ("PPV", "of the positive calls, the share that is right"),
    "npv": ("NPV", "of the negative calls, the share that is right"),
    "auc": ("AUC", "the chance that a positive outscores a negative"),
    "brier": ("Brier score", "the probabilities' mean squared error; 0 is best"),
    "calibration_slope": ("calibration slope", "1 is best; below it, probabilities are too extreme"),
    "calibration_intercept": ("calibration intercept", "0 is best; above it, probabilities are too low"),
}


def describe_recalls(scores: Scores) -> str:
    """Describe the recall of each class: the positive class first, then by ascending recall."""
    classes = sorted(scores["classes"].items(), key=lambda pair: (pair[0] != scores.get("positive"), pair[1]["recall"]))
    parts = [
        f"{stats['found']:,} of {stats['rows']:,} '{name}' ({stats['recall']:.0%}; {'' if index else '95% interval '}"
        f"{stats['recall_low']:.0%} to {stats['recall_high']:.0%})"
        for index, (name, stats) in enumerate(classes[:MAX_LISTED_CLASSES])
    ]
    if rest := classes[MAX_LISTED_CLASSES:]:
        parts.append(f"at least {int(100 * rest[0][1]['recall'])}% of each other class")
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def build_class_table(study: Study, scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header, then the binary metrics or, for multiclass, each class's recall. Empty for regression."""
    metrics = scores[study.primary_scheme]
    metrics = get_conservative_scores(metrics) or metrics
    if "classes" not in metrics:
        return []
    if "positive" not in metrics:
        rows = [
            [
                name,
                f"{stats['found']:,} of {stats['rows']:,}",
                format_number(stats["recall"]),
                _format_interval(stats, "recall"),
            ]
            for name, stats in metrics["classes"].items()
        ]
        return [["class", "found", "share", "95% interval"], *rows]
    rows = [
        [
            label,
            _format_value(metrics, key),
            _format_interval(metrics, key),
            _format_value(metrics, f"linear_{key}"),
            explanation,
        ]
        for key, (label, explanation) in BINARY_METRICS.items()
    ]
    return [["measure", "this set-up", "95% interval", study.data.schema.task.linear_name, ""], *rows]


def _format_value(scores: Scores, key: str) -> str:
    return f"{scores[key]:.3f}" if key in scores else "undefined"


def _format_interval(scores: Scores, key: str) -> str:
    return f"{scores[f'{key}_low']:.3f} to {scores[f'{key}_high']:.3f}" if f"{key}_low" in scores else ""


def describe_threshold(study: Study, scores: dict[str, Scores]) -> list[str]:
    """Return a sentence with the positive class and the final model's threshold. Empty without a positive class."""
    positive = scores[study.primary_scheme].get("positive")
    if positive is None:
        return []
    threshold = scores[FINAL].get("threshold", 0.5)
    return [f"The positive class is '{positive}', and the final model calls it from a probability of {threshold:.3g}."]
