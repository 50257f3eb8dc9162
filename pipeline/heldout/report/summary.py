"""The text summary of a study: findings, warnings and score tables."""

from itertools import groupby

import numpy as np

from ..core.formatting import format_number
from ..evaluation.scores import Scores, get_conservative_scores
from ..evaluation.study import Study
from ..metrics.comparison import Verdict
from ..metrics.definitions import METRICS
from ..resampling import SCHEMES
from ..runtime.errors import format_count, format_override
from ..runtime.records import DatasetMetadata, Schema
from .advice import build_advice
from .classification import describe_recalls

_ABBREVIATIONS = ("rmse", "mse", "mae", "r2", "auc")
_VERDICT_PHRASES: dict[str, str] = {
    Verdict.BETTER: "beats",
    Verdict.WORSE: "is worse than",
    Verdict.EQUAL: "is practically equal to",
    Verdict.INCONCLUSIVE: "is not shown to beat",
}
_METRIC_NOTES = {
    "log_loss": ", which scores the probabilities and not the calls",
    "brier": ", which scores the probabilities and not the calls",
    "auc": ", which scores the order of the probabilities and not the calls",
}


def build_summary(study: Study, scores: dict[str, Scores]) -> list[str]:
    """Return the findings, followed by the advice."""
    return [*describe_findings(study, scores), build_advice(study, scores).text]


def describe_findings(study: Study, scores: dict[str, Scores]) -> list[str]:
    """Return sentences on the expected error, the comparison with the baselines and any learning curve."""
    metrics = scores[study.primary_scheme]
    curve_lines = [_describe_learning_curve(study, entry) for entry in scores.values() if "sizes" in entry]
    test_lines = [
        f"The rows that were set aside (holdout) say to expect {_describe_error(study.data.schema, scores[scheme])}."
        for scheme in study.results
        if SCHEMES[scheme].scores_final_model and scheme != study.primary_scheme
    ]
    test_lines += [
        f"On all {entry['whole_file']['rows']:,} rows of the test file, including those that overlap the training "
        f"rows, expect {_describe_error(study.data.schema, entry['whole_file'])}."
        for entry in scores.values()
        if "whole_file" in entry
    ]
    return [
        _describe_performance(study, metrics),
        _describe_verdicts(study, metrics),
        *_describe_new_groups(study, metrics),
        *test_lines,
        *curve_lines,
    ]


def _describe_new_groups(study: Study, scores: Scores) -> list[str]:
    new_groups = scores.get("new_groups")
    if not (new_groups and new_groups["clearly_worse"]):
        return []
    name = new_groups["grouped_by"]
    return [
        f"That holds for the known values of '{name}', and the model predicts no others. For a new '{name}', expect "
        f"{_describe_error(study.data.schema, new_groups)}. To model those, set {format_override('data.group', name)}."
    ]


def _describe_performance(study: Study, scores: Scores) -> str:
    schema, blocked = study.data.schema, get_conservative_scores(scores)
    prefix = "On new rows" if schema.horizon is None else f"Forecasting {format_count(schema.horizon, 'step')} ahead"
    if schema.horizon is None and study.data.metadata.group_columns:
        prefix = "On new groups"
    if not blocked:
        return f"{prefix}, expect {_describe_error(schema, scores)}."
    if name := blocked.get("grouped_by"):
        hint = f" If new rows will have no other values, set {format_override('data.categories', [name])}."
        return (
            f"For a new '{name}', expect {_describe_error(schema, blocked)}. The rows of each are alike, so they were "
            f"held out together. Only for a known '{name}', expect {_describe_error(schema, scores)}."
        ) + (hint if name in schema.input_names else "")
    return (
        f"{prefix}, expect {_describe_error(schema, blocked)}. That is with neighbours in {blocked['order']} held out "
        f"together, because they are alike. Only for rows that lie among the old ones, expect "
        f"{_describe_error(schema, scores)}."
    )


def _describe_verdicts(study: Study, scores: Scores) -> str:
    conservative, (key, label) = get_conservative_scores(scores) or scores, get_display_metric(study)
    value, naive, linear = (format_number(conservative[prefix + key]) for prefix in ("", "naive_", "linear_"))
    if key == "rmse":
        subject = (
            f"With an RMSE of {value} SD over all targets, this set-up" if "targets" in conservative else "This set-up"
        )
        naive, linear = f"RMSE {naive}", f"RMSE {linear}"
    else:
        subject = f"Judged by {label}{_METRIC_NOTES.get(key, '')}, this set-up ({value})"
    return (
        f"{subject} {_VERDICT_PHRASES[scores['versus_naive']]} {study.primary_predictions.naive_name} ({naive}), "
        f"and {_VERDICT_PHRASES[scores['versus_linear']]} {study.data.schema.task.linear_name} ({linear})."
    )


def get_display_metric(study: Study) -> tuple[str, str]:
    """Return the score key and the label with which to display the deciding metric: RMSE instead of MSE."""
    if study.metric == "mse":
        return "rmse", "RMSE"
    return study.metric, METRICS[study.metric].label


def _describe_learning_curve(study: Study, scores: Scores) -> str:
    smaller = scores["sizes"][scores["fewer_rows"]]
    (*_, largest) = scores["sizes"].values()
    (key, label) = get_display_metric(study)
    outcomes = {
        Verdict.BETTER: "so more rows would probably help",
        Verdict.EQUAL: "so more rows would hardly help",
        Verdict.INCONCLUSIVE: "which chance could explain, so it is not shown that more rows would help",
        Verdict.WORSE: "so more rows of this kind would not help",
    }
    return (
        f"Going from {smaller['rows']:,} to {largest['rows']:,} training rows took the {label} from "
        f"{format_number(smaller[key])} to {format_number(largest[key])}, {outcomes[scores['versus_fewer_rows']]}."
    )


def _describe_error(schema: Schema, scores: Scores) -> str:
    if schema.classes:
        return (
            f"it to find {describe_recalls(scores)}, so that {schema.targets[0].name} is predicted correctly "
            f"{scores['accuracy']:.1%} of the time ({scores['accuracy_low']:.1%} to {scores['accuracy_high']:.1%})"
        )
    by_target = scores.get("targets", {schema.targets[0].name: scores})
    errors = [
        f"{format_number(stats['rmse'])} in {name} (95% interval {format_number(stats['rmse_low'])} to "
        f"{format_number(stats['rmse_high'])})"
        for name, stats in list(by_target.items())[:4]
    ]
    return "a typical error (RMSE) of " + " and ".join(errors) + (", among others" if len(by_target) > 4 else "")


def collect_warnings(study: Study, scores: dict[str, Scores]) -> list[str]:
    lines = [
        f"{format_count(metrics['diverged'], 'network')} diverged in {name}. Each is scored with the last sound "
        "weights that it kept. Lower train.learning_rate, or look for extreme values in the data."
        for name, metrics in scores.items()
        if metrics["diverged"]
    ]
    if study.data.schema.classes:
        return [*lines, *_check_sensitivity_target(study)]
    predictions, level = study.full_size_results[study.row_scheme].predictions, study.settings.intervals.level
    sample_size = len(np.unique(predictions.group_id))
    noun = "held-out row" if sample_size == len(np.unique(predictions.row)) else "held-out group"
    if level > sample_size / (sample_size + 1) + 1e-9:
        lines.append(
            f"{format_count(sample_size, noun)} support prediction intervals of at most "
            f"{sample_size / (sample_size + 1):.1%}, not the {level:.1%} of intervals.level."
        )
    if study.used_settings.get("train.error_units") == "original" and study.data.targets.std(axis=0).max() < 0.01:
        lines.append(
            "With train.error_units=original, as in MATLAB, targets this small stop training early. "
            "Set it to scaled, or use smaller units."
        )
    return lines


def _check_sensitivity_target(study: Study) -> list[str]:
    """Return a warning if there are too few positive rows to support threshold.sensitivity."""
    data, required = study.data, study.settings.threshold.sensitivity
    positive_count = int((data.targets[~data.is_holdout, 0] == data.schema.positive_class).sum())
    if required is None or required <= positive_count / (positive_count + 1) + 1e-9:
        return []
    return [
        f"{format_count(positive_count, 'positive row')} support a sensitivity of at most "
        f"{positive_count / (positive_count + 1):.1%}, not the {required:.1%} of threshold.sensitivity."
    ]


def format_metric_name(metric: str) -> str:
    return metric.upper() if metric in _ABBREVIATIONS else metric.replace("_", " ")


def build_score_table(study: Study, scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header, then a row for each scheme and target."""
    primary, *others = study.data.schema.task.reported_metrics
    headings = [format_metric_name(name) for name in (primary, *others)]
    table = [["scheme", "folds", headings[0], "95% interval", *headings[1:]]]
    by_scheme = {scheme: scores[scheme] for scheme in study.results}
    if blocked := get_conservative_scores(scores[study.primary_scheme]):
        by_scheme[f"new {blocked['grouped_by']}" if "grouped_by" in blocked else "neighbours together"] = blocked
    for scheme, metrics in by_scheme.items():
        by_target = {f"{scheme}, {name}": stats for name, stats in metrics.get("targets", {}).items()}
        for name, stats in (by_target | {f"{scheme}, together (in SDs)" if by_target else scheme: metrics}).items():
            interval = f"{format_number(stats[f'{primary}_low'])} to {format_number(stats[f'{primary}_high'])}"
            cells = [
                format_number(stats[metric], 4 if metric == "mse" else 3) if metric in stats else ""
                for metric in others
            ]
            table.append([name, f"{metrics['folds']:,}", format_number(stats[primary], 4), interval, *cells])
    return table


def describe_relative_errors(study: Study, scores: dict[str, Scores]) -> str:
    """Describe the mean and maximum relative error of the predictions that the summary is based on."""
    metrics = scores[study.primary_scheme]
    metrics = get_conservative_scores(metrics) or metrics
    if "mean_relative_error" not in metrics:
        return ""
    return (
        f"There, the mean relative error is {metrics['mean_relative_error']:.1%}, and the largest is "
        f"{metrics['max_relative_error']:.1%}."
    )


def build_curve_table(study: Study, scores: dict[str, Scores]) -> list[list[str]]:
    """Return a header, then a row for each training size. Empty without a learning curve."""
    key, label = get_display_metric(study)
    rows = [
        [
            f"{size['rows']:,}",
            format_number(size[key], 4),
            f"{format_number(size[f'{key}_low'])} to {format_number(size[f'{key}_high'])}",
        ]
        for metrics in scores.values()
        for size in metrics.get("sizes", {}).values()
    ]
    return [["training rows", label, "95% interval"], *rows] if rows else []


def describe_starts(study: Study, scores: dict[str, Scores]) -> str:
    """Describe how much the predictions of the final model's random starts differ."""
    final, schema = scores["final"], study.data.schema
    if final["starts"] == 1:
        return "The final model was fitted once."
    unit = "SD" if len(schema.targets) > 1 else f"in {schema.targets[0].name}"
    if schema.classes:
        unit = "in probability"
    selection_note = (
        "it is their mean" if len(study.final.fit_result.models) == 1 else "the one nearest the mean was kept"
    )
    return (
        f"The final model's {final['starts']} starts differ from their mean prediction by "
        f"{format_number(final['spread'])} {unit} (RMS); {selection_note}."
    )


def build_column_table(metadata: DatasetMetadata) -> list[list[str]]:
    """Return a header, then each column's role and type. Over 30 consecutive similar columns collapse to one row."""
    table = [["column", "role", "type", ""]]
    for (role, kind, detail), group in groupby(metadata.columns, lambda use: (use.role, use.kind, use.detail)):
        names = [use.name for use in group]
        names = [f"{names[0]} to {names[-1]} ({len(names):,} columns)"] if len(names) > 30 else names
        table += [[name, role, kind, detail] for name in names]
    return table
