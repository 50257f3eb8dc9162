"""Formatting the scores of a model on new rows as a table and sentences."""

from ..core.formatting import format_number
from ..evaluation.scores import Scores
from ..runtime.errors import format_count, format_list
from ..runtime.records import Schema
from ..runtime.tasks import ERROR_LABELS
from .summary import format_metric_name

MAX_ERROR_RATIO = 1.5  # a model "still holds" if its error's upper bound is within this multiple of the expected error
_CLASSIFICATION_METRICS = ("log_loss", "accuracy", "sensitivity", "specificity", "auc", "brier")


def build_check_table(scores: Scores, schema: Schema) -> list[list[str]]:
    """Return a header, then each metric's value on the new rows and its expected value, with confidence intervals."""
    table = [["", "new rows", "95% interval", "promised", "95% interval"]]
    for name, actual, expected in _pair_with_expected(scores, schema):
        for key in _CLASSIFICATION_METRICS if schema.classes else ("rmse", "mae"):
            if key in actual and key in expected:
                table.append(
                    [
                        format_metric_name(key) + name,
                        *_format_with_interval(actual, key),
                        *_format_with_interval(expected, key),
                    ]
                )
    return table


def describe_check(scores: Scores, schema: Schema, model_name: str) -> list[str]:
    """Return sentences on skipped rows, interval coverage and input drift. The last one is the verdict."""
    lines = [f"Left out {format_count(row_count, 'row')} {reason}." for reason, row_count in scores["left_out"].items()]
    if scores["unknown_class"]:
        lines.append(
            f"The model does not know the class of {format_count(scores['unknown_class'], 'row')}. The accuracy and "
            "the verdict count those as errors, and the other metrics leave them out."
        )
    if "covered" in scores:
        lines.append(
            f"The {scores['interval_level']:.0%} prediction intervals covered {scores['covered']:.0%} of them."
        )
    shifts = [_describe_shift(shift) for shift in scores["shifted"]]
    lines.append(f"Inputs that have shifted: {format_list(shifts, 5)}." if shifts else "No input has clearly shifted.")
    return [*lines, _describe_verdict(scores, schema, model_name)]


def _pair_with_expected(scores: Scores, schema: Schema) -> list[tuple[str, Scores, Scores]]:
    """Return (label suffix, actual scores, expected scores) for each target."""
    if len(schema.targets) == 1:
        return [("", scores, scores["promised"])]
    expected = scores["promised"]["targets"]
    return [(f" of {name}", actual, expected[name]) for name, actual in scores["targets"].items() if name in expected]


def _format_with_interval(scores: Scores, key: str) -> tuple[str, str]:
    return format_number(
        scores[key]
    ), f"{format_number(scores[f'{key}_low'])} to {format_number(scores[f'{key}_high'])}"


def _describe_shift(shift: Scores) -> str:
    if shift["level"] is None:
        return f"{shift['input']} (its mean from {format_number(shift['then'])} to {format_number(shift['now'])})"
    return f"{shift['input']} ({shift['level']} from {shift['then']:.0%} to {shift['now']:.0%} of the rows)"


def _describe_verdict(scores: Scores, schema: Schema, model_name: str) -> str:
    key, label = schema.task.error_metric, ERROR_LABELS[schema.task.error_metric]
    if scores["unknown_class"]:
        key = label = "accuracy"
    name, actual, expected = max(
        _pair_with_expected(scores, schema), key=lambda pair: pair[1][key] / max(pair[2][key], 1e-300)
    )
    rows_text = format_count(scores["rows"], "new row")
    comparison = (
        f"on {rows_text} the {label}{name} is {format_number(actual[key])}, against the promised "
        f"{format_number(expected[key])}"
    )
    if scores["not_predicted"] > scores["rows"]:
        return f"{model_name} no longer holds: it cannot predict most of the new rows. Add them and train again."
    if not scores["holds"]:
        return (
            f"{model_name} no longer holds: {comparison}, and chance does not explain that. Add the rows and train "
            "again."
        )
    if scores["unknown_class"]:
        lower_bound = format_number(actual["accuracy_low"])
        return f"{model_name} is not shown to have worsened: {comparison}, but it could be as low as {lower_bound}."
    if actual[f"{key}_high"] <= MAX_ERROR_RATIO * expected[key]:
        return f"{model_name} still holds: {comparison}."
    return (
        f"{model_name} is not shown to have worsened: {comparison}, but it could be up to "
        f"{format_number(actual[f'{key}_high'])}."
    )
