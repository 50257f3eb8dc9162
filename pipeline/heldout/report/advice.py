"""The recommended next action, derived from the comparisons with the baselines."""

from dataclasses import dataclass
from typing import Any

from ..core.scopes import Scope, get_scope
from ..core.settings import FRAME_PATH
from ..deployment.promotion_policy import describe_holdout_bias, has_failed_holdout
from ..evaluation.scores import Scores, get_conservative_scores
from ..evaluation.study import FINAL, Study
from ..learners.linear import LinearLearner
from ..metrics.comparison import Verdict
from ..metrics.definitions import compute_mean_loss
from ..metrics.optimism import compare_with_naive, get_conservative
from ..resampling import SCHEMES, replace_slow_schemes
from ..runtime.errors import format_count, format_list, format_override

MIN_RECALL = 0.5  # below this, the advice warns that most rows of the class are missed


@dataclass(frozen=True)
class Advice:
    text: str
    command: str | None = None  # runs a better configuration; if set, `text` ends with it
    is_usable: bool = False


def build_advice(study: Study, scores: dict[str, Scores]) -> Advice:
    metrics, rows_text = scores[study.primary_scheme], format_count(int((~study.data.is_holdout).sum()), "row")
    conservative, task = get_conservative_scores(metrics) or metrics, study.data.schema.task
    bias = describe_holdout_bias(study.results, study.primary_scheme)
    if has_failed_holdout(study.results, study.primary_scheme):
        text = (
            "The rows that were set aside were predicted clearly worse than the others. Find out how they differ "
            "before you rely on the final model."
        )
        return Advice(f"{bias} {text}" if bias else text)
    if bias:
        return Advice(f"{bias} Find out how those rows differ before you rely on it.")
    has_skill, reason = metrics["versus_naive"] == Verdict.BETTER, _find_reason_for_linear(study, metrics)
    if reason:
        overrides, is_usable = _build_linear_overrides(study), has_skill and metrics["versus_linear"] != Verdict.WORSE
        if not _has_low_sensitivity(study, conservative, "linear_sensitivity"):
            return _build_command_advice(study, f"Use {task.linear_name} instead, as {reason}", overrides, is_usable)
        text = (
            f"Use {task.linear_name} instead, as {reason}, with a threshold that finds more of "
            f"'{conservative['positive']}'"
        )
        return _build_command_advice(study, text, overrides | _build_balanced_overrides(study), is_usable)
    if scores[FINAL]["diverged"]:
        return Advice("The final model diverged in training, so do not use it.")
    if not has_skill:
        text = f"No skill has been shown, so do not rely on the final model, trained on all {rows_text}."
        if "blend" in scores[FINAL]:
            return Advice(text)
        overrides = _build_recipe_overrides(study, "auto") | {"schemes": replace_slow_schemes(study.settings.schemes)}
        if study.settings.decide.scheme not in (None, *overrides["schemes"]):
            overrides["decide.scheme"] = None
        return _build_command_advice(study, f"{text} To try other kinds of model", overrides)
    if _has_low_sensitivity(study, conservative, "sensitivity"):
        text = f"Its probabilities are of use, but its calls miss most of '{conservative['positive']}'. To find more"
        return _build_command_advice(study, text, _build_balanced_overrides(study), is_usable=True)
    if low_recall := [name for name, stats in conservative.get("classes", {}).items() if stats["recall"] < MIN_RECALL]:
        names = format_list(f"'{name}'" for name in low_recall)
        return Advice(f"Use the final model's probabilities with care: its calls miss most of {names}.", is_usable=True)
    bias_note = "the folds trained on fewer, so the estimate leans pessimistic"
    if SCHEMES[study.primary_scheme].scores_final_model and conservative is metrics:
        bias_note = "that figure comes from test rows that it never saw"
    return Advice(f"Use the final model, trained on all {rows_text}; {bias_note}.", is_usable=True)


def _find_reason_for_linear(study: Study, scores: Scores) -> str | None:
    """Return the reason to prefer the linear baseline, or None if there is none."""
    predictions = get_conservative(study.full_size_results[study.primary_scheme])[1]
    margin = study.settings.decide.margin
    has_skill = scores["versus_naive"] == Verdict.BETTER
    linear_has_skill = compare_with_naive(predictions.as_linear, study.metric, margin) == Verdict.BETTER
    if scores["versus_linear"] == Verdict.WORSE and (has_skill or linear_has_skill):
        return "it predicts better"
    if not linear_has_skill or scores["versus_linear"] == Verdict.BETTER:
        return None
    if not has_skill:
        return "it has shown skill and this set-up has not"
    loss, linear_loss = (
        compute_mean_loss(candidate, study.metric) for candidate in (predictions, predictions.as_linear)
    )
    is_simpler = (study.data.schema.encoded_width + 1) * study.data.schema.output_count < study.final.model.complexity
    return "it predicts as well and is simpler" if is_simpler and linear_loss <= loss * (1 + margin) else None


def _has_low_sensitivity(study: Study, scores: Scores, key: str) -> bool:
    return not study.settings.threshold.is_learned and scores.get(key, 1.0) < MIN_RECALL


def _build_balanced_overrides(study: Study) -> dict[str, Any]:
    return dict.fromkeys(study.settings.threshold.active_rules) | {"threshold.balanced": True}


def _build_linear_overrides(study: Study) -> dict[str, Any]:
    train_size, validation_size, _ = study.full_size_results[study.primary_scheme].split_sizes
    solver = LinearLearner.build_baseline(study.settings, study.data.schema, train_size + validation_size).solver
    return _build_recipe_overrides(study, "ridge" if solver == "ridge" else "linear")


def _build_recipe_overrides(study: Study, recipe: str) -> dict[str, Any]:
    """Return overrides that select `recipe` and clear any preprocessing and search inherited from params.yaml."""
    overrides: dict[str, Any] = {"recipe": recipe}
    if study.settings.data.path == FRAME_PATH and study.settings.recipe == "estimator":
        overrides["estimator"] = None
    if study.settings.preprocess:
        overrides["preprocess"] = []
    if study.settings.search:
        overrides["search"] = None
    return overrides


def _build_command_advice(study: Study, text: str, overrides: dict[str, Any], is_usable: bool = False) -> Advice:
    if study.settings.data.path == FRAME_PATH:
        keywords = [f"{key}={value!r}" for key, value in overrides.items() if "." not in key]
        if nested := {key: value for key, value in overrides.items() if "." in key}:
            keywords.append(f"settings={nested!r}")
        command = f"evaluate(..., {', '.join(keywords)})"
    else:
        retained = dict(study.cli_overrides)
        if "recipe" in overrides:  # command-line learner overrides apply only to the previous recipe
            retained = {
                key: value
                for key, value in retained.items()
                if Scope.LEARNER not in get_scope(type(study.settings), key)
            }
        dropped_schemes = set(SCHEMES) - set(overrides.get("schemes", SCHEMES))
        retained = {key: value for key, value in retained.items() if key.partition(".")[0] not in dropped_schemes}
        command = " ".join(["heldout run", *(format_override(*pair) for pair in (retained | overrides).items())])
    return Advice(f"{text}: {command}", command, is_usable)
