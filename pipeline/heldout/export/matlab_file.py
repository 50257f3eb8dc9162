"""Export to a MATLAB function that needs no toolbox. The computation comes first, and the constants last."""

import re
from collections.abc import Iterable, Iterator
from textwrap import wrap

import numpy as np

from ..core.formatting import format_number
from ..runtime.errors import UserError
from ..runtime.inference.model import FLAG_COLUMN
from ..runtime.records import Array
from .formulas import STEP_DESCRIPTIONS, format_infix
from .graph import Node, Op, name_steps, sort_topologically
from .interpreter import UNKNOWN
from .model_graph import ModelGraph

_KEYWORDS = (
    "break case catch classdef continue do else elseif end endfor endif endwhile for function global if otherwise "
    "parfor persistent return spmd switch try until while"
)
_BUILTINS_USED = "abs cellstr double error exp ismember isnan isnumeric log max min nan ones size sqrt strtrim sum tanh"
_GENERATED_NAMES = "X level_codes learned_numbers struct w"
RESERVED_NAMES = frozenset(f"{_KEYWORDS} {_BUILTINS_USED} {_GENERATED_NAMES}".split())
_IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,62}")
NUMBERS_PER_LINE = 5
MAX_INLINE_INDICES = 8  # a longer list of column indices is stored as a constant


def serialize_graph(graph: ModelGraph, name: str) -> bytes:
    graph.validate_no_trees(".m")
    if not _IDENTIFIER.fullmatch(name) or name in RESERVED_NAMES:
        raise UserError(
            f"MATLAB cannot have a function called '{name}'. Name the file with letters, digits and _, starting with "
            "a letter, as in predict_yield.m."
        )
    writer = _FunctionWriter(graph)
    results = f"[label, probability, {FLAG_COLUMN}]" if graph.class_index else f"[y, {FLAG_COLUMN}]"
    matrix_args = ["X"] if writer.numeric_indices else []
    arguments = ", ".join([*matrix_args, *writer.category_args.values()])
    body = list(writer.generate_body())
    lines = [
        f"function {results} = {name}({arguments})",
        *(f"% {_replace_unprintable(line)}".rstrip() for line in writer.generate_help()),
        "",
        *body,
        "end",
        *(_LEVEL_CODES_SOURCE if writer.category_args else ()),
        "",
        "function w = learned_numbers()",
        "w = struct();",
        *(f"w.{key} = {text};" for text, key in writer.constants.items()),
        "end",
    ]
    return "\n".join([*lines, ""]).encode()


_LEVEL_CODES_SOURCE = (
    "",
    "function code = level_codes(texts, names, codes)",
    "if isnumeric(texts)",
    "    error('Give a category as text, as in {''1''; ''2''}.');",
    "end",
    "texts = strtrim(cellstr(texts));",
    "[found, place] = ismember(texts(:), names);",
    f"code = {UNKNOWN} * ones(size(found));",
    "code(found) = codes(place(found));",
    "end",
)


class _FunctionWriter:
    def __init__(self, graph: ModelGraph) -> None:
        self.graph, inputs = graph, graph.schema.inputs
        indexed = {node.args[0] for node in sort_topologically(graph.outputs) if node.op == Op.TAKE}
        self.steps, self.constants = name_steps(graph.outputs, indexed), dict[str, str]()
        self.numeric_indices = [index for index, column in enumerate(inputs) if not column.levels]
        # The _text suffix prevents a column name from colliding with a generated variable.
        stems = {
            input_index: re.sub(r"[^A-Za-z0-9]+", "_", input_column.label).strip("_")[:40]
            for input_index, input_column in enumerate(inputs)
        }
        self.category_args: dict[int, str] = {}
        for index in (index for index, column in enumerate(inputs) if column.levels):
            arg_name = f"{stems[index]}_text"
            is_available = _IDENTIFIER.fullmatch(arg_name) and arg_name not in self.category_args.values()
            self.category_args[index] = arg_name if is_available else f"text{index + 1}"

    def generate_help(self) -> Iterator[str]:
        model, schema = self.graph.model, self.graph.schema
        order_note = "" if len(schema.targets) == 1 else " as the columns of y"
        yield f"Predicts {', '.join(schema.target_names)}{order_note}, for one sample in each row."
        if self.numeric_indices:
            yield from ("", "The columns of X, and their ranges in training. NaN is a missing value.")
        for number, index in enumerate(self.numeric_indices, 1):
            low, high = format_number(model.input_min[index], 4), format_number(model.input_max[index], 4)
            yield f"  {number}. {schema.inputs[index].label}: {low} to {high}"
        for index, arg_name in self.category_args.items():
            column = schema.inputs[index]
            yield from ("", f"{arg_name} is {column.label}, as a cell array of text. '' is a missing value.")
            yield from wrap(f"Its levels are: {', '.join(column.levels)}.", 100)
        yield ""
        if schema.classes:
            yield from wrap(f"The columns of probability are: {', '.join(schema.classes)}.", 100)
        yield "A row with an unknown level, an impossible value, or a missing input that matters too much gives NaN."
        yield from (f"{FLAG_COLUMN} is 1 for a row that is out of range, incomplete or far from all training rows.", "")
        for key, text in self.graph.metadata.items():
            yield from wrap(f"{key}: {text}", 100, subsequent_indent="  ")

    def generate_body(self) -> Iterator[str]:
        graph = self.graph
        if self.numeric_indices:
            yield f"if size(X, 2) ~= {len(self.numeric_indices)}"
            yield f"    error('X needs {len(self.numeric_indices)} columns, and one row for each sample.');"
            yield from ("end", "X = double(X);")
        yield "w = learned_numbers();"
        for node, name in self.steps.items():
            if node.name in STEP_DESCRIPTIONS:
                yield f"% {STEP_DESCRIPTIONS[node.name]}."
            if node.op == Op.NUMBERS:
                yield from (f"{name} = X;", f"{name}(isnan(X)) = 0;")
            else:
                yield f"{name} = {self._format_formula(node, name)};"
        predicted, usable = self.steps[graph.predicted], self.steps[graph.usable]
        result = "probability" if graph.class_index else "y"
        yield from (f"{result} = {predicted};", f"{result}({usable} == 0, :) = NaN;")
        if graph.class_index:
            yield f"classes = {_format_cell_array(graph.schema.classes)}';"
            yield from (f"label = classes({self.steps[graph.class_index]} + 1);", f"label({usable} == 0) = {{''}};")

    def _format_operand(self, node: Node, step_name: str) -> str:
        return self.steps.get(node) or self._format_formula(node, step_name)

    def _format_formula(self, node: Node, step_name: str) -> str:
        args = [self._format_operand(arg, step_name) for arg in node.args]
        match node.op:
            case Op.KNOWN:
                return "double(~isnan(X))"
            case Op.LEVEL:
                codes = self.graph.build_level_codes(self.graph.schema.inputs[node.value])
                names = self._store_constant(step_name, _format_cell_array(codes))
                numbers = self._store_constant(step_name, _format_matrix(np.array([*codes.values()])))
                return f"level_codes({self.category_args[node.value]}, {names}, {numbers})"
            case Op.CONSTANT:
                return (
                    _format_scalar(node.value[0])
                    if node.width == 1
                    else self._store_constant(step_name, _format_matrix(node.value))
                )
            case Op.GREATER | Op.EQUAL:
                return f"double({args[0]} {'>' if node.op == Op.GREATER else '=='} {args[1]})"
            case Op.TOTAL:
                return f"sum({args[0]}, 2)"
            case Op.LARGEST:
                return f"max({args[0]}, [], 2)"
            case Op.PRODUCT:
                left = args[0] if node.args[0] in self.steps else f"({args[0]})"
                return f"{left} * {self._store_constant(step_name, _format_matrix(node.value))}"
            case Op.TAKE:
                indices = _format_matrix(node.value + 1) if node.width > 1 else str(node.value[0] + 1)
                return (
                    f"{args[0]}(:, "
                    f"{indices if node.width <= MAX_INLINE_INDICES else self._store_constant(step_name, indices)})"
                )
            case Op.JOIN:
                return f"[{', '.join(args)}]"
        return format_infix(node, args, self.steps, (" + ", " - ", " .* ", " ./ ")) or f"{node.op}({', '.join(args)})"

    def _store_constant(self, step_name: str, literal: str) -> str:
        """Return a reference to `literal`. Equal constants are stored once, since trial values repeat the weights."""
        if literal not in self.constants:
            self.constants[literal] = (
                f"{step_name}_c{sum(key.startswith(f'{step_name}_c') for key in self.constants.values()) + 1}"
            )
        return f"w.{self.constants[literal]}"


def _format_scalar(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _format_matrix(values: Array) -> str:
    rows = [[*map(_format_scalar, row)] for row in np.atleast_2d(values).tolist()]
    per_line = NUMBERS_PER_LINE * (4 if values.dtype.kind == "i" else 1)
    lines = (
        ", ...\n     ".join(", ".join(row[start : start + per_line]) for start in range(0, len(row), per_line))
        for row in rows
    )
    return "[" + ";\n    ".join(lines) + "]"


def _format_cell_array(texts: Iterable[str]) -> str:
    return "{" + ", ".join("'" + _replace_unprintable(text).replace("'", "''") + "'" for text in texts) + "}"


def _replace_unprintable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)
