"""A model's input columns as graph nodes."""

from dataclasses import dataclass, replace

import numpy as np

from ..runtime.models.encoding import get_one_hot_mask
from ..runtime.records import Array, Schema
from ..runtime.transforms.transform import get_numeric_indices
from .graph import Node, Op, apply_op, concat_nodes, select_where


@dataclass(frozen=True)
class Columns:
    numbers: Node  # finite but meaningless where a value is missing
    known: Node | None  # 1 where a value is present; None once no value can be missing
    codes: tuple[Node, ...]  # one for each categorical input

    def fill_missing(self, values: Array | Node) -> Node:
        return self.numbers if self.known is None else select_where(self.known, self.numbers, values)

    def apply_logs(self, schema: Schema) -> "Columns":
        log_indices = np.flatnonzero([column.log for column in schema.inputs if not column.levels])
        if not len(log_indices):
            return self
        return replace(
            self,
            numbers=replace_columns(self.numbers, log_indices, apply_safe_log(self.numbers[log_indices])).with_name(
                "logged"
            ),
        )

    def to_input_scale(self, schema: Schema) -> "Columns":
        """Apply the log transforms, and subtract the latest lag from the lags of a differenced series."""
        columns, indices = self.apply_logs(schema), get_numeric_indices(schema)
        if not schema.is_differenced.any():
            return columns
        latest = to_numeric_indices(schema, schema.latest_lag_indices[indices])
        mask = 1.0 * schema.is_differenced[indices]
        known = columns.known and columns.known * (1 - (1 - columns.known[latest]) * mask)
        return Columns((columns.numbers - columns.numbers[latest] * mask).with_name("differenced"), known, self.codes)

    def encode_one_hot(self, schema: Schema) -> tuple[Node, Node | None]:
        """Return the one-hot encoded inputs in the order of `encode_inputs`, and their mask of known values."""
        categories = [column for column in schema.inputs if column.levels]
        one_hot = [
            apply_op(Op.EQUAL, code, np.arange(len(column.levels)))
            for code, column in zip(self.codes, categories, strict=True)
        ]
        order = np.argsort(np.argsort(get_one_hot_mask(schema), kind="stable"))
        scaled = self.to_input_scale(schema)
        values = concat_nodes([scaled.numbers, *one_hot])[order].with_name("encoded")
        if scaled.known is None or not scaled.known.width:
            return values, None
        always_known = [scaled.known[[0]] * np.zeros(block.width) + 1.0 for block in one_hot]
        return values, concat_nodes([scaled.known, *always_known])[order].with_name("encoded_known")


def to_numeric_indices(schema: Schema, indices: Array) -> Array:
    """Convert indices into all inputs to indices into the numeric inputs."""
    return np.searchsorted(get_numeric_indices(schema), indices)


def apply_safe_log(values: Node) -> Node:
    """Return the logarithm, clamped to stay finite for missing values and for rows that get no prediction."""
    return apply_op(Op.LOG, apply_op(Op.MAX, values, 1e-300))


def replace_columns(node: Node, indices: Array, values: Node) -> Node:
    if np.array_equal(indices, np.arange(node.width)):
        return values
    order = np.arange(node.width)
    order[indices] = node.width + np.arange(len(indices))
    return concat_nodes([node, values])[order]
