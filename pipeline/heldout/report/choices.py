"""Reporting what nested cross-validation selected in each fold: hyperparameter values and blend weights."""

from ..evaluation.scores import Scores
from ..evaluation.study import FINAL, Study
from ..runtime.errors import format_list
from .classification import describe_threshold

MIN_DISPLAY_WEIGHT = 0.005


def build_search_table(study: Study, scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header, then a row for each selected hyperparameter value. Empty without a search."""
    fold_scores, final_counts = scores[study.primary_scheme], scores[FINAL].get("chosen", {})
    rows = []
    for key, counts in fold_scores.get("chosen", {}).items():
        for value in counts | final_counts.get(key, {}):
            in_final = "yes" if value in final_counts.get(key, {}) else ""
            rows.append([key, value, f"{counts.get(value, 0):,} of {fold_scores['folds']:,}", in_final])
    return [["setting", "value", "folds that chose it", "in the final model"], *rows] if rows else []


def build_blend_table(study: Study, scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header, then a row for each member with a non-negligible weight. Empty without a blend."""
    fold_weights, weights = scores[study.primary_scheme].get("blend", {}), scores[FINAL].get("blend", {})
    rows = [
        [name, f"{weights.get(name, 0):.0%}", f"{fold_weights.get(name, 0):.0%}"]
        for name in weights | fold_weights
        if max(weights.get(name, 0), fold_weights.get(name, 0)) >= MIN_DISPLAY_WEIGHT
    ]
    return [["member", "weight in the final model", "mean weight in the folds"], *rows] if rows else []


def describe_choices(study: Study, scores: dict[str, Scores]) -> list[str]:
    fold_scores = scores[study.primary_scheme]
    final_scores = scores[FINAL]
    sentences = describe_threshold(study, scores)
    for key, (value,) in final_scores.get("chosen", {}).items():
        fold_count = fold_scores.get("chosen", {}).get(key, {}).get(value, 0)
        sentences.append(
            f"The final model chose {key}={value}, as did {fold_count:,} of {fold_scores['folds']:,} folds."
        )
    if weights := final_scores.get("blend"):
        members = (f"{weight:.0%} {name}" for name, weight in weights.items() if weight >= MIN_DISPLAY_WEIGHT)
        sentences.append(f"The final model is a blend of {format_list(members)}.")
    return sentences
