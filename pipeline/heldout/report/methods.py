"""A methods paragraph for a paper, generated from the settings that the study used."""

from collections.abc import Iterator
from importlib.metadata import version

import numpy as np

from ..evaluation.study import Study
from ..metrics.definitions import METRICS
from ..metrics.optimism import is_clearly_worse
from ..resampling import SCHEMES
from ..resampling.inner import InnerConfig
from ..resampling.scheme import SplitSummary
from ..runtime.errors import format_count, format_list
from ..runtime.records import Schema

MAX_LISTED_INPUTS, MAX_LISTED_ROWS = 10, 50
MAX_ROW_NUMBERS = 200
_SCALING_PHRASES = {"standard": "standardised", "range": "scaled to lie between -1 and 1", "centre": "centred"}
_DETECTION_LIMIT_PHRASES = {"half": "half that limit", "limit": "the limit", "zero": "zero", "missing": "missing"}


def build_methods_paragraph(study: Study) -> str:
    schema = study.data.schema
    sentences = [
        f"We predicted {format_list(schema.target_names)} from {_describe_inputs(schema)} in "
        f"{format_count(len(study.data.row_numbers), 'row')}, using {study.learner.describe_model(schema)}.",
        *_describe_excluded_rows(study),
        *_describe_value_handling(study),
        _describe_lags(study),
        study.learner.describe_method(schema),
        *_describe_encoding(study),
        *(_describe_scheme(study, scheme) for scheme in study.results),
        _describe_groups(study),
        _describe_threshold(study),
        *_describe_blocked_validations(study),
        f"On the same test rows we scored {study.primary_predictions.naive_name} and {schema.task.linear_name}.",
        _describe_comparisons(study),
        _describe_final_model(study),
        *_describe_choices(study),
        f"The analysis used heldout {version('heldout')} with seed {study.settings.seed} and split seed "
        f"{study.settings.split_seed}.",
    ]
    return " ".join(filter(None, sentences))


def _describe_inputs(schema: Schema) -> str:
    names = [name for name in schema.input_names if name not in schema.target_names]
    text = format_count(len(names), "input")
    if 0 < len(names) <= MAX_LISTED_INPUTS:
        text += f" ({format_list(names, MAX_LISTED_INPUTS)})"
    if len(names) == len(schema.input_names):
        return text
    past = "its own past" if len(schema.targets) == 1 else "their own past"
    return f"{past} and {text}" if names else past


def _describe_excluded_rows(study: Study) -> Iterator[str]:
    metadata = study.data.metadata
    if metadata.exclusion_labels:
        labels = format_list(metadata.exclusion_labels, MAX_LISTED_ROWS)
        yield f"We excluded {format_count(len(metadata.exclusion_labels), 'further row')}: {labels}."
    for reason, rows in metadata.dropped_rows:
        yield (
            f"We left out {format_count(len(rows), 'further row')} {reason} (data rows "
            f"{format_list(rows, MAX_ROW_NUMBERS)})."
        )
    if metadata.missing_target_count:
        yield f"We left out {format_count(metadata.missing_target_count, 'further row')} without a target."


def _describe_value_handling(study: Study) -> Iterator[str]:
    schema, config = study.data.schema, study.settings.data
    tokens = [*config.global_missing_tokens]
    tokens += [
        f"{token} in {name}" for name, column_tokens in config.column_missing_tokens.items() for token in column_tokens
    ]
    if tokens:
        yield f"We read {format_list(token.removesuffix(' in *') for token in tokens)} as missing."
    if config.detection_limit:
        yield f"Values below a detection limit were taken as {_DETECTION_LIMIT_PHRASES[config.detection_limit]}."
    if log_names := dict.fromkeys(column.name for column in (*schema.targets, *schema.inputs) if column.log):
        units_note = ", and report errors in the original units" if any(target.log for target in schema.targets) else ""
        yield f"We modelled the logarithm of {format_list(log_names)}{units_note}."


def _describe_lags(study: Study) -> str:
    schema, config = study.data.schema, study.settings.data
    if schema.horizon is None:
        return ""
    lag_phrases = [f"{format_count(config.lags, 'past value')} of the target"] if config.lags else []
    if set(schema.input_names) - set(schema.target_names):
        lag_phrases.append(f"the latest {format_count(config.input_lags, 'value')} of each input")
    horizon_text = f"{format_count(schema.horizon, 'step')} ahead" if schema.horizon else "at the step of its inputs"
    text = (
        f"With rows in the order of {schema.time or 'the file'}, the change from the last known value was predicted "
        f"{horizon_text}, from {' and '.join(lag_phrases)}. The first rows supplied only lags."
    )
    if trending := dict.fromkeys(column.name for column in schema.inputs if column.is_differenced):
        text += f" Because of a trend, the lags of {format_list(trending)} entered as differences from the latest one."
        text += " Each fold tested for that trend in its own training rows."
    return text


def _describe_encoding(study: Study) -> Iterator[str]:
    data, settings = study.data, study.used_settings
    if "model.scaling" in settings:
        yield f"Inputs were {_SCALING_PHRASES[settings['model.scaling']]} on each fold's training rows alone."
    if any(column.levels for column in data.schema.inputs):
        yield "Categories were coded as indicators."
    missing_mask, is_category = np.isnan(data.inputs), data.schema.is_category
    if row_count := int(missing_mask[:, ~is_category].any(axis=1).sum()):
        method = "" if study.settings.preprocess else " with the mean of its training rows"
        yield f"Numbers were missing in {format_count(row_count, 'row')}, and each fold filled them in{method}."
    if row_count := int(missing_mask[:, is_category].any(axis=1).sum()):
        yield f"In {format_count(row_count, 'row')} a category was blank, and set no indicator."
    if (clip := settings.get("model.clip")) is not None:
        yield f"New inputs were held within their training range, widened by {clip:.0%} of it on each side."


def _describe_comparisons(study: Study) -> str:
    text = f"Comparisons rest on the {METRICS[study.metric].label}"
    if SCHEMES[study.primary_scheme].scores_final_model:
        return f"{text}."
    return f"{text}, with Nadeau and Bengio's (2003) correction for overlapping training sets."


def _describe_scheme(study: Study, scheme: str) -> str:
    result = study.full_size_results[scheme]
    train_size, validation_size, test_size = result.split_sizes
    train_text = f"about {train_size + validation_size:.0f} training rows"
    if study.learner.uses_validation:
        train_text = f"about {train_size:.0f} training and {validation_size:.0f} validation rows"
    outline = SplitSummary(result.fold_count, train_text, test_size, bool(study.data.schema.classes))
    return SCHEMES[scheme].describe(getattr(study.settings, scheme), outline)


def _describe_groups(study: Study) -> str:
    data = study.data
    names = " and ".join(data.metadata.group_columns)
    if data.schema.horizon is not None:
        return f"Each {names} was a series with its own lags and baseline." if names else ""
    group_count = len(np.unique(data.group_ids))
    if group_count == len(data.row_numbers):
        return ""
    subject = f"Rows with the same {names}" if names else "Copies and replicates of a sample"
    return f"{subject} were never parted, which left {format_count(group_count, 'group')}."


def _describe_threshold(study: Study) -> str:
    schema, rule = study.data.schema, study.settings.threshold
    if schema.positive_class is None:
        return ""
    text = f"A row was called positive ({schema.classes[schema.positive_class]}) from a probability"
    if not rule.is_learned:
        return f"{text} of {rule.probability or 0.5:g}."
    objective = "balanced accuracy" if rule.balanced else f"a sensitivity of {rule.sensitivity:g}"
    return (
        f"{text} that each fold chose for {objective}, on {study.settings.get_section(InnerConfig).folds} inner folds "
        "of its own rows."
    )


def _describe_blocked_validations(study: Study) -> Iterator[str]:
    result = study.full_size_results[study.primary_scheme]
    for blocked in result.all_blocked:
        fold_count, name = len(blocked.fit_result.seeds), blocked.predictions.grouping_column
        outcome = "did not raise the error clearly"
        if is_clearly_worse(blocked.predictions, result.predictions):
            outcome = "raised the error clearly" + (", so we judge by it" if blocked is result.blocked else "")
        if name is None:
            yield (
                f"Because errors followed {blocked.description}, we also held out {fold_count} stretches of "
                f"neighbouring rows in turn, each with an unused margin; this {outcome}."
            )
        else:
            yield (
                f"Because rows with the same {name} shared an offset, we also held them out together in {fold_count} "
                f"folds; this {outcome}."
            )


def _describe_choices(study: Study) -> Iterator[str]:
    for choice in study.final.fit_result.select_fold(study.final.selected_index).selections:
        if choice.settings:
            yield f"It chose {format_list(f'{key}={value}' for key, value in choice.settings.items())}."
        if choice.blend_weights:
            weights = sorted(choice.blend_weights.items(), key=lambda pair: -pair[1])
            yield f"It was a blend of {format_list(f'{name} ({weight:.0%})' for name, weight in weights if weight)}."


def _describe_final_model(study: Study) -> str:
    text, start_count = "The final model was fitted to all rows", len(study.final.train_error)
    if study.data.is_holdout.any():
        text += " but the test rows"
    if study.learner.uses_validation:
        text += f", for the median best epoch of {study.settings.final.starts} pilot networks"
    return text + (
        f"; of {start_count} starts, we kept the one nearest their mean prediction." if start_count > 1 else "."
    )
