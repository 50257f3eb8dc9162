"""Graphs for the rules in `runtime/inference/model.py` that withhold a row's prediction or flag the row."""

import numpy as np

from ..runtime.inference.applicability_domain import ApplicabilityDomain
from ..runtime.inference.missing_value_bounds import GRID_SIZE, get_trial_values
from ..runtime.inference.model import MAX_MISSING_VALUE_WIDTH, ServingModel
from ..runtime.records import Array, Schema
from .columns import Columns
from .graph import Node, Op, apply_op, concat_nodes, select_where
from .interpreter import MISSING, UNKNOWN
from .models import convert_model, get_anchor_indices


def build_usable(model: ServingModel, columns: Columns, raw_outputs: Node) -> Node:
    """Return 0 for a row that gets no prediction, else 1. `raw_outputs` is the output on the model's scale."""
    schema = model.schema
    assert columns.known is not None
    conditions = [apply_op(Op.EQUAL, code, UNKNOWN) for code in columns.codes]
    log_indices = np.flatnonzero([column.log for column in schema.inputs if not column.levels])
    if len(log_indices):
        conditions.append(columns.known[log_indices] * (1 - apply_op(Op.GREATER, columns.numbers[log_indices], 0.0)))
    if len(indices := get_anchor_indices(schema)):  # a forecast is relative to these inputs
        conditions.append(1 - columns.known[indices])
    return 1 - apply_op(Op.LARGEST, concat_nodes([*conditions, _build_is_withheld(model, columns, raw_outputs)]))


def build_flag(model: ServingModel, columns: Columns) -> Node:
    """Return 1 for a row whose `outside_range` in `heldout predict` is not empty, else 0."""
    schema, order = model.schema, _get_input_order(model.schema)
    values, missing_mask = concat_nodes([columns.numbers, *columns.codes]), _build_missing_mask(schema, columns)
    low, high = (bounds[order] for bounds in model.get_flag_bounds())
    is_outside = apply_op(Op.GREATER, low, values) + apply_op(Op.GREATER, values, high)
    is_blank = concat_nodes(
        [1 - _get_known_mask(columns), *(apply_op(Op.EQUAL, code, MISSING) for code in columns.codes)]
    )
    conditions = [missing_mask, is_outside * (1 - is_blank)]
    if model.domain:
        conditions.append(_build_is_out_of_domain(model.domain, columns.to_input_scale(schema)))
    return apply_op(Op.LARGEST, concat_nodes(conditions))


def build_class_index(probabilities: Node, schema: Schema, threshold: float | None) -> Node:
    if threshold is not None and schema.positive_class is not None:
        is_below = apply_op(Op.GREATER, threshold, probabilities[[schema.positive_class]])
        return 1 - is_below if schema.positive_class else is_below
    is_max = apply_op(Op.EQUAL, probabilities, apply_op(Op.LARGEST, probabilities))
    return probabilities.width - apply_op(Op.LARGEST, is_max * np.arange(probabilities.width, 0, -1))


def _build_is_withheld(model: ServingModel, columns: Columns, raw_outputs: Node) -> Node:
    """Return 1 if an input that was never missing in training is missing, and could change the prediction too much.

    The graph has one copy of the model for each trial value, which covers one missing input. A row that would need
    more copies is withheld without the trial.
    """
    schema, order = model.schema, _get_input_order(model.schema)
    inputs, missing_mask = [schema.inputs[index] for index in order], _build_missing_mask(schema, columns)
    is_complete = np.array([column.name in model.complete_columns for column in inputs])
    is_testable = np.array([len(column.levels) <= GRID_SIZE and not column.is_differenced for column in inputs])
    has_new_missing = apply_op(Op.LARGEST, missing_mask * (1.0 * is_complete))
    if not (is_complete & is_testable).any():
        return has_new_missing
    lower, upper = raw_outputs, raw_outputs
    trials = [
        np.resize(get_trial_values(schema.inputs[index], model.input_min[index], model.input_max[index]), GRID_SIZE)
        for index in order
    ]
    for values in np.transpose(trials):
        outputs = convert_model(model.final_model, _fill_missing(columns, missing_mask, values)).with_name("trial")
        lower = apply_op(Op.MIN, lower, outputs).with_name("lowest")
        upper = apply_op(Op.MAX, upper, outputs).with_name("highest")
    is_untested = apply_op(Op.GREATER, apply_op(Op.TOTAL, missing_mask * (2.0 - is_testable)), 1.0)
    return has_new_missing * apply_op(Op.MAX, is_untested, _build_is_uninformative(model, raw_outputs, lower, upper))


def _build_is_uninformative(model: ServingModel, raw_outputs: Node, lower: Node, upper: Node) -> Node:
    schema = model.schema
    if not schema.classes:
        return apply_op(Op.LARGEST, apply_op(Op.GREATER, upper - lower, MAX_MISSING_VALUE_WIDTH * model.target_std))
    if model.threshold is not None:
        return 1 - apply_op(Op.EQUAL, *(build_class_index(bound, schema, model.threshold) for bound in (lower, upper)))
    is_top_class = apply_op(Op.EQUAL, build_class_index(raw_outputs, schema, None), np.arange(raw_outputs.width))
    return 1 - apply_op(
        Op.GREATER, apply_op(Op.TOTAL, lower * is_top_class), apply_op(Op.LARGEST, upper * (1 - is_top_class))
    )


def _fill_missing(columns: Columns, missing_mask: Node, values: Array) -> Columns:
    offset = columns.numbers.width
    codes = (
        select_where(missing_mask[[offset + index]], values[offset + index], code)
        for index, code in enumerate(columns.codes)
    )
    if not offset:
        return Columns(columns.numbers, columns.known, tuple(codes))
    return Columns(columns.fill_missing(values[:offset]).with_name("trial_numbers"), None, tuple(codes))


def _build_missing_mask(schema: Schema, columns: Columns) -> Node:
    """Return 1 for each missing input, ordered by `_get_input_order`. In a checkbox column, blank means false."""
    categories = [column for column in schema.inputs if column.levels]
    blanks = [
        apply_op(Op.EQUAL, code, MISSING) * float(len(column.levels) > 1)
        for code, column in zip(columns.codes, categories, strict=True)
    ]
    return concat_nodes([1 - _get_known_mask(columns), *blanks]).with_name("gaps")


def _build_is_out_of_domain(domain: ApplicabilityDomain, columns: Columns) -> Node:
    z_scores = ((columns.numbers - domain.mean) * domain.inverse_scale * _get_known_mask(columns)).with_name(
        "standardised"
    )
    projection = z_scores @ domain.axes.T
    residual, scores = z_scores - projection @ domain.axes, projection / domain.axis_std
    centres = domain.centres
    squared_distances = scores @ (-2 * centres.T) + apply_op(Op.TOTAL, scores * scores) + np.square(centres).sum(axis=1)
    is_near = apply_op(Op.LARGEST, 1 - apply_op(Op.GREATER, squared_distances, np.square(domain.radii)))
    has_large_residual = apply_op(Op.GREATER, apply_op(Op.TOTAL, residual * residual), domain.max_residual**2)
    return apply_op(Op.MAX, 1 - is_near, has_large_residual).with_name("far")


def _get_known_mask(columns: Columns) -> Node:
    assert columns.known is not None
    return columns.known


def _get_input_order(schema: Schema) -> Array:
    """Return the indices of the numeric inputs, followed by those of the categories."""
    return np.argsort(schema.is_category, kind="stable")
