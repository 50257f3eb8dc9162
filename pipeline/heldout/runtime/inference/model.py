"""The deployable model: maps raw columns to predictions with intervals or class probabilities, and warning flags."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from ..errors import UserError, format_count, format_list
from ..models.encoding import to_user_scale
from ..parsing.cells import RowLocator, clean_cell, parse_number, series_to_cells
from ..records import Array, FoldModels, Schema
from ..serialization import Record
from .applicability_domain import ApplicabilityDomain, get_numeric_inputs, is_out_of_domain
from .input_parsing import ParsedRows, TrainingProfile, find_columns, read_rows
from .jackknife import IntervalCalibration, compute_prediction_interval
from .missing_value_bounds import compute_missing_value_bounds

FLAG_COLUMN = "outside_range"
OUT_OF_DOMAIN_FLAG = "far from all training rows"
MAX_MISSING_VALUE_WIDTH = 6.0  # in target standard deviations; a wider interval is less informative than the range


@dataclass(frozen=True)
class ServingModel(Record):
    final_model: FoldModels
    input_min: Array  # [C] each input's range in the training rows; for a category, its first and last index
    input_max: Array
    file_columns: tuple[str, ...]  # the training file's column names, applied to input that has no header
    calibration: IntervalCalibration | None = None
    domain: ApplicabilityDomain | None = None
    complete_columns: tuple[str, ...] = ()  # columns without missing values in training
    decimal_comma_columns: tuple[str, ...] = ()  # in the training file
    target_std: Array = field(default_factory=lambda: np.ones(1))  # [K] on the model's scale
    threshold: float | None = None  # the minimum probability at which the positive class is predicted
    is_non_negative: Array | None = None  # [T] whether intervals are clipped at zero
    max_change: Array | None = None  # [C] of a differenced column between its lags, on the model's scale

    storage_keys: ClassVar = {
        "final_model": "final",
        "input_min": "low",
        "input_max": "high",
        "domain": "territory",
        "complete_columns": "complete",
        "decimal_comma_columns": "with_commas",
        "target_std": "target_spread",
        "is_non_negative": "never_negative",
        "max_change": "largest_change",
    }

    @property
    def schema(self) -> Schema:
        return self.final_model.schema

    @property
    def required_columns(self) -> list[str]:
        return [*self.schema.input_names, *self.schema.series_columns, *filter(None, [self.schema.time])]

    def predict_frame(self, frame: Any) -> Any:
        """Return the predictions for `frame` as a pandas DataFrame with the same index."""
        import pandas as pd

        is_one_record = isinstance(frame, dict) and all(np.ndim(value) == 0 for value in frame.values())
        frame = pd.DataFrame([frame] if is_one_record or isinstance(frame, pd.Series) else frame)
        names = [clean_cell(name) for name in frame.columns]
        if list(frame.columns) == list(range(len(names))) and not set(self.required_columns) <= set(names):
            names = self.infer_column_names(len(names))
        columns = {
            name: series_to_cells(frame.iloc[:, index])
            for name, index in find_columns(self.required_columns, names).items()
        }
        rows = self.parse_columns(columns, lambda row: f"Row {row + 1}")
        return pd.DataFrame(self.predict(rows.inputs, rows.missing_mask, rows.ambiguous_mask), index=frame.index)

    def infer_column_names(self, column_count: int) -> list[str]:
        """Name headerless columns after the training file's: all columns, the non-targets, or the required ones."""
        non_targets = [name for name in self.file_columns if name not in self.schema.target_names]
        for names in (
            self.file_columns,
            non_targets,
            [name for name in self.file_columns if name in self.required_columns],
        ):
            if len(names) == column_count and set(self.required_columns) <= set(names):
                return list(names)
        raise UserError(
            f"These rows have no header and {format_count(column_count, 'column')}, while the training file had "
            f"{len(self.file_columns)}. Add a header that names the model's inputs."
        )

    def parse_columns(
        self, columns: Mapping[str, Array], locate_row: RowLocator, decimal: str | None = None
    ) -> ParsedRows:
        profile = TrainingProfile(
            self.schema, self.input_min, self.input_max, self.complete_columns, self.decimal_comma_columns
        )
        return read_rows(profile, columns, locate_row, decimal)

    def predict(self, inputs: Array, missing_mask: Array, ambiguous_mask: Array | None = None) -> dict[str, Array]:
        """Return the output columns. Missing inputs widen the interval; a withheld prediction is NaN or None."""
        schema = self.schema
        outputs = self.final_model.compute_outputs(inputs)[0]
        # The held-out residuals account for missing values only in columns that had some in training.
        newly_missing = missing_mask & np.isin([column.name for column in schema.inputs], self.complete_columns)
        down, up = compute_missing_value_bounds(
            self.final_model,
            inputs,
            outputs,
            newly_missing | (missing_mask & np.isnan(inputs)),
            *self._get_trial_bounds(inputs),
        )
        is_unknown = (inputs < 0) & schema.is_category
        is_withheld = is_unknown.any(axis=1) | (newly_missing.any(axis=1) & self._is_uninformative(outputs, down, up))
        flags = {
            FLAG_COLUMN: self._build_flags(
                inputs, missing_mask, np.zeros_like(missing_mask) if ambiguous_mask is None else ambiguous_mask
            )
        }
        if schema.classes:
            name = schema.targets[0].name
            labels = _restore_label_types(schema.classes)[schema.predict_classes(outputs, self.threshold)]
            probabilities = np.where(is_withheld[:, None], np.nan, outputs)
            if is_withheld.any():
                labels = labels.astype(object)
                labels[is_withheld] = None
            return {
                name: labels,
                **{f"{name}_p_{level}": probabilities[:, index] for index, level in enumerate(schema.classes)},
            } | flags
        values = {"": outputs}
        if self.calibration:
            low, high = compute_prediction_interval(self.calibration, inputs, outputs)
            values |= {"_low": low - down, "_high": high + up}
        values = {
            suffix: np.where(is_withheld[:, None], np.nan, to_user_scale(schema, array))
            for suffix, array in values.items()
        }
        if self.calibration and self.is_non_negative is not None:
            floor = np.where(self.is_non_negative, np.minimum(values[""], 0), -np.inf)
            values["_low"] = np.maximum(values["_low"], floor)
        names = enumerate(schema.target_names)
        return {name + suffix: array[:, target] for target, name in names for suffix, array in values.items()} | flags

    def get_flag_bounds(self) -> tuple[Array, Array]:
        """Return the `[C]` bounds beyond which a value is flagged. The level of a differenced input has none."""
        is_unbounded = self.schema.is_differenced | np.isnan(self.input_min)
        return np.where(is_unbounded, -np.inf, self.input_min), np.where(is_unbounded, np.inf, self.input_max)

    def _get_trial_bounds(self, inputs: Array) -> tuple[Array, Array]:
        """Return the `[n, C]` bounds of a missing value: the training range, or a change from the last value."""
        low, high = (np.broadcast_to(bound, inputs.shape) for bound in (self.input_min, self.input_max))
        if self.max_change is None:
            return low, high
        is_relative = self.schema.is_differenced & ~np.isnan(inputs)
        is_log = np.array([column.log for column in self.schema.inputs])
        changes = (-self.max_change, self.max_change)
        bounds = (np.where(is_log, inputs * np.exp(change * is_log), inputs + change) for change in changes)
        return np.where(is_relative, next(bounds), low), np.where(is_relative, next(bounds), high)

    def _is_uninformative(self, outputs: Array, down: Array, up: Array) -> Array:
        if not self.schema.classes:
            return (down + up > MAX_MISSING_VALUE_WIDTH * self.target_std).any(axis=1)
        if self.threshold is not None:
            return self.schema.predict_classes(outputs - down, self.threshold) != self.schema.predict_classes(
                outputs + up, self.threshold
            )
        is_top_class = outputs.argmax(axis=1)[:, None] == np.arange(outputs.shape[1])
        return (outputs - down)[is_top_class] <= np.where(is_top_class, 0, outputs + up).max(axis=1)

    def _build_flags(self, inputs: Array, missing_mask: Array, ambiguous_mask: Array) -> Array:
        """Return a string for each row that lists its out-of-range, unknown and missing inputs."""
        low, high = self.get_flag_bounds()
        is_outside, names = (inputs < low) | (inputs > high), np.array([column.name for column in self.schema.inputs])
        flags = np.full(len(inputs), "", object)
        if self.domain:
            flags[is_out_of_domain(self.domain, get_numeric_inputs(self.schema, inputs))] = OUT_OF_DOMAIN_FLAG
        for row in np.flatnonzero((is_outside | missing_mask | ambiguous_mask).any(axis=1)):
            reasons = [*(f"{name} (missing)" for name in names[missing_mask[row]]), *names[is_outside[row]]]
            reasons += [f"{name} (missing or None)" for name in names[ambiguous_mask[row]]]
            flags[row] = format_list(dict.fromkeys(reasons), 5)
        return flags


def _restore_label_types(classes: Sequence[str]) -> Array:
    """Return `classes` as an array of booleans or integers if all parse as such, else of strings."""
    if classes == ("False", "True"):
        return np.array([False, True])
    are_integers = all(
        clean_cell(parse_number(level, "point")) == level and level.lstrip("-").isdigit() for level in classes
    )
    return np.array([int(level) for level in classes]) if are_integers else np.array(classes, object)
