"""Which parts of the user's table may go to a store."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..core.settings import Settings
from ..data.exclusions import describe_exclusions
from ..evaluation.study import Study
from ..runtime.inference.model import ServingModel
from ..runtime.records import Array, Dataset
from ..runtime.secrets import redact_uri
from .location import StoreLocation

EXCLUDE_KEY = "data.exclude"


def describe_disclosure(location: StoreLocation, settings: Settings) -> list[str]:
    """Return the sentences that say what is sent to a store outside the project. Empty for the project's own."""
    if location.is_in_project:
        return []
    destination = location.artifact_root if location.file and location.contains(str(location.file)) else location.uri
    inputs = "and every row's input values (tracking.log_data=false keeps those out)."
    if not settings.tracking.log_data:
        inputs = "but not the table of input values (tracking.log_data=false)."
    labels = "Row labels are not sent, unless data.row_names names their column."
    if settings.data.row_names:
        labels = f"It also gets the row labels in '{settings.data.row_names}' (data.row_names)."
    return [
        f"The store at {redact_uri(str(destination))} is outside this project. It gets the settings, models and "
        f"report, every row's target and held-out predictions, {inputs}",
        labels,
    ]


def restrict_study(study: Study, is_store_in_project: bool) -> Study:
    """Return the study as it may be logged."""
    data = study.data
    if not (is_store_in_project or study.settings.data.row_names):
        data = _remove_row_labels(data)
    settings = study.settings.replace_values({EXCLUDE_KEY: _list_excluded_rows(data)})
    return replace(study, data=data, settings=settings, cli_overrides=restrict_overrides(study.cli_overrides, data))


def restrict_overrides(overrides: Mapping[str, Any], data: Dataset) -> dict[str, Any]:
    """Return `overrides` with data.exclude as row numbers, because its names may come from any column."""
    return {
        key: _list_excluded_rows(data) if key == EXCLUDE_KEY and value else value for key, value in overrides.items()
    }


def round_input_statistics(model: ServingModel) -> ServingModel:
    """Return the model with its input ranges and quantiles rounded, because unrounded they are values of rows."""
    span = np.where(model.schema.is_category, 0, model.input_max - model.input_min)
    model = replace(model, input_min=_round_down(model.input_min, span), input_max=-_round_down(-model.input_max, span))
    if not (model.calibration and (scale_model := model.calibration.residual_scale)):
        return model
    quantiles = scale_model.input_scores.quantiles
    rounded = replace(
        scale_model.input_scores, quantiles=_round_down(quantiles, np.ptp(quantiles, axis=1, keepdims=True))
    )
    return replace(
        model, calibration=replace(model.calibration, residual_scale=replace(scale_model, input_scores=rounded))
    )


def _round_down(values: Array, span: Array) -> Array:
    """Round to two significant digits of `span`, or of the value if that is smaller, so that signs are kept."""
    scale = np.minimum(span, np.abs(values))
    step = 10.0 ** (np.floor(np.log10(np.where(scale > 0, scale, 1))) - 1)
    return np.where(scale > 0, np.minimum(np.floor(values / step) * step, values), values)


def _list_excluded_rows(data: Dataset) -> list[str]:
    return [f"row{number}" for number in data.metadata.excluded_rows]


def _remove_row_labels(data: Dataset) -> Dataset:
    metadata = data.metadata
    excluded = tuple(f"row {number}" for number in metadata.excluded_rows)
    labelled_note = describe_exclusions(metadata.exclusion_labels)
    notes = tuple(describe_exclusions(excluded) if note == labelled_note else note for note in metadata.notes)
    return replace(data, row_labels=(), metadata=replace(metadata, exclusion_labels=excluded, notes=notes))
