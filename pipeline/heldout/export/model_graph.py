"""The format-independent form of an exported model: its inputs, its computation graph and its provenance."""

from dataclasses import dataclass, replace

import numpy as np

from ..runtime.errors import UserError
from ..runtime.inference.model import FLAG_COLUMN, ServingModel
from ..runtime.models.encoding import MAX_LOG_VALUE
from ..runtime.models.predict import predict
from ..runtime.parsing.cells import is_marked_missing, parse_missing_ranges, parse_number, read_levels
from ..runtime.records import Array, Column, Schema
from .columns import Columns, replace_columns
from .graph import Node, Op, apply_op, sort_topologically
from .interpreter import MISSING, UNKNOWN, evaluate_graph
from .models import convert_model
from .reliability import build_class_index, build_flag, build_usable

CHECK_ROW_COUNT, TOLERANCE = 40, 1e-6


@dataclass(frozen=True)
class ModelGraph:
    model: ServingModel
    metadata: dict[str, str]  # human-readable: the run, the data's fingerprint and the expected error
    predicted: Node  # the targets in original units, or the class probabilities
    usable: Node  # 0 for a row that gets no prediction
    flag: Node  # 1 for a row that is out of range, incomplete or outside the applicability domain
    class_index: Node | None  # 0-based; None unless the task is classification

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def outputs(self) -> list[Node]:
        return [self.predicted, *filter(None, [self.class_index]), self.usable, self.flag]

    @property
    def output_names(self) -> list[str]:
        """The column names of `predicted`, as in the output of `heldout predict`."""
        name = self.schema.targets[0].name
        return [f"{name}_p_{level}" for level in self.schema.classes] or self.schema.target_names

    def validate_no_trees(self, suffix: str) -> None:
        if any(node.op == Op.TREES for node in sort_topologically(self.outputs)):
            raise UserError(
                f"This model holds trees, which {suffix} cannot. Write it as .onnx, or export a network, a linear "
                "model, PLS or a Gaussian process."
            )

    def build_level_codes(self, column: Column) -> dict[str, int]:
        """Return each accepted spelling of a level of `column`, with its code. Any other text is UNKNOWN."""
        names = (*column.levels, *column.codes, "", "NA", "N/A", "NaN", *column.missing, *self.schema.missing)
        texts = [*dict.fromkeys(text for name in names for text in (name, name.lower(), name.upper(), name.title()))]
        codes = np.nan_to_num(read_levels(np.array(texts, object), column, self.schema.missing), nan=MISSING)
        return {text: int(code) for text, code in zip(texts, codes, strict=True) if code != UNKNOWN}


def build_model_graph(model: ServingModel, metadata: dict[str, str]) -> ModelGraph:
    schema, columns = model.schema, _build_input_columns(model.schema)
    raw_outputs = predicted = convert_model(model.final_model, columns)
    if len(log_indices := np.flatnonzero([target.log for target in schema.targets])):
        predicted = replace_columns(
            predicted, log_indices, apply_op(Op.EXP, apply_op(Op.MIN, predicted[log_indices], MAX_LOG_VALUE))
        )
    is_unchanged, predicted = predicted is raw_outputs, replace(predicted, name="predicted")
    usable = build_usable(model, columns, predicted if is_unchanged else raw_outputs).with_name("usable")
    class_index = (
        build_class_index(predicted, schema, model.threshold).with_name("class_number") if schema.classes else None
    )
    graph = ModelGraph(
        model, metadata, predicted, usable, build_flag(model, columns).with_name(FLAG_COLUMN), class_index
    )
    _validate_predictions(graph)
    return graph


def _build_input_columns(schema: Schema) -> Columns:
    numeric = [column for column in schema.inputs if not column.levels]
    numbers, known = Node(Op.NUMBERS, len(numeric), name="numbers"), Node(Op.KNOWN, len(numeric), name="known")
    sentinels = [_parse_missing_numbers((*schema.missing, *column.missing)) for column in numeric]
    for sentinel in sorted({sentinel for per_column in sentinels for sentinel in per_column}):
        column_mask = 1.0 * np.array([sentinel in per_column for per_column in sentinels])
        known = (known * (1 - apply_op(Op.EQUAL, numbers, sentinel) * column_mask)).with_name("known")
    ranges = [parse_missing_ranges((*schema.missing, *column.missing)) for column in numeric]
    for bounds in sorted({bounds for per_column in ranges for bounds in per_column}):
        is_outside = apply_op(Op.GREATER, bounds[0], numbers) + apply_op(Op.GREATER, numbers, bounds[1])
        known = (
            known * (1 - (1 - is_outside) * (1.0 * np.array([bounds in per_column for per_column in ranges])))
        ).with_name("known")
    codes = (
        Node(Op.LEVEL, 1, value=index, name="level") for index, column in enumerate(schema.inputs) if column.levels
    )
    return Columns(numbers, known, tuple(codes))


def _parse_missing_numbers(missing_tokens: tuple[str, ...]) -> list[float]:
    """Return the numbers that `missing_tokens` declare missing, parsed with either decimal separator."""
    numbers = np.array(
        [parse_number(token, separator) for token in missing_tokens for separator in ("point", "comma")], float
    )
    return numbers[is_marked_missing(numbers, missing_tokens)].tolist()


def build_example_row(model: ServingModel) -> Array:
    """Return `[1, C]`: the midpoint of each numeric range, and the first level of each category."""
    midpoints = np.clip(
        [float(f"{value:.4g}") for value in (model.input_min + model.input_max) / 2], model.input_min, model.input_max
    )
    return np.where(model.schema.is_category, model.input_min, midpoints)[None]


def _validate_predictions(graph: ModelGraph) -> None:
    """Raise UserError unless `graph` and its model give the same predictions on random rows."""
    model, rng = graph.model, np.random.default_rng(0)
    rows = model.input_min + (model.input_max - model.input_min) * rng.random((CHECK_ROW_COUNT, len(model.input_min)))
    rows = np.where(model.schema.is_category, rows.round(), rows)
    rows[rng.random(rows.shape) < 0.05] = np.nan
    values = evaluate_graph(graph.outputs, model.schema, rows)
    usable = values[graph.usable][:, 0] == 1
    actual, expected = values[graph.predicted][usable], predict(model.final_model, rows[usable])[0]
    if not np.allclose(actual, expected, rtol=TOLERANCE, atol=TOLERANCE * np.abs(expected).max(initial=0)):
        raise UserError("This model's export would not give the same predictions, so nothing was written.")
