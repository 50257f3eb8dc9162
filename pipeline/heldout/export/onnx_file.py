"""Export to ONNX, with one input for each raw column and one output for each target."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..core.seeds import compute_fingerprint
from ..runtime.errors import UserError
from ..runtime.inference.model import FLAG_COLUMN
from ..runtime.models.trees import TreeEnsemble
from ..runtime.records import Array
from .graph import Node, Op, sort_topologically
from .interpreter import UNKNOWN
from .model_graph import ModelGraph

IR_VERSION, OPSETS = 8, {"": 17, "ai.onnx.ml": 2}  # supported by runtimes since 2022
DOUBLE, FLOAT, STRING, INT64 = TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.STRING, TensorProto.INT64
_ONNX_OPS = {
    Op.ADD: "Add",
    Op.SUBTRACT: "Sub",
    Op.MULTIPLY: "Mul",
    Op.DIVIDE: "Div",
    Op.MAX: "Max",
    Op.MIN: "Min",
    Op.ABS: "Abs",
    Op.EXP: "Exp",
    Op.LOG: "Log",
    Op.SQRT: "Sqrt",
    Op.TANH: "Tanh",
}


def serialize_graph(graph: ModelGraph, name: str) -> bytes:
    schema, builder = graph.schema, _OnnxBuilder(graph)
    values = builder.convert_graph(graph.outputs)
    usable = builder.add_op("Cast", values[graph.usable], to=TensorProto.BOOL)
    predicted = builder.add_op("Where", usable, values[graph.predicted], builder.add_constant(np.nan))
    outputs = dict.fromkeys(graph.output_names, DOUBLE)
    for index, output in enumerate(outputs):
        builder.add_op("Gather", predicted, builder.add_constant(index), axis=1, output=output)
    if graph.class_index:
        class_index = builder.add_op("Where", usable, values[graph.class_index], builder.add_constant(-1.0))
        class_index = builder.add_op(
            "Gather", builder.add_op("Cast", class_index, to=INT64), builder.add_constant(0), axis=1
        )
        labels = {"keys_int64s": range(schema.output_count), "values_strings": schema.classes, "default_string": ""}
        builder.add_op("LabelEncoder", class_index, domain="ai.onnx.ml", output=schema.targets[0].name, **labels)
        outputs = {schema.targets[0].name: STRING} | outputs
    flag = builder.add_op("Cast", values[graph.flag], to=TensorProto.BOOL)
    builder.add_op("Gather", flag, builder.add_constant(0), axis=1, output=FLAG_COLUMN)
    outputs[FLAG_COLUMN] = TensorProto.BOOL
    inputs = {column.label: STRING if column.levels else DOUBLE for column in schema.inputs}
    if collisions := [label for label in inputs if label in outputs]:
        raise UserError(f"The input '{collisions[0]}' has the name of an output, which ONNX does not allow. Rename it.")
    input_infos, output_infos = (
        [helper.make_tensor_value_info(label, dtype, ["rows"]) for label, dtype in dtypes.items()]
        for dtypes in (inputs, outputs)
    )
    model = helper.make_model(
        helper.make_graph(builder.nodes, "heldout", input_infos, output_infos, [*builder.constants.values()]),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*pair) for pair in OPSETS.items()],
        producer_name="heldout",
        producer_version=version("heldout"),
    )
    helper.set_model_props(model, graph.metadata)
    return model.SerializeToString()


class _OnnxBuilder:
    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.constants: dict[str, TensorProto] = {}  # by content hash, since trial values repeat the weights

    def add_op(self, op_type: str, *inputs: str, output: str = "", **attributes: Any) -> str:
        # Generated names start with a space, so they cannot collide with a column name.
        self.nodes.append(helper.make_node(op_type, inputs, [output or f" value {len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def add_constant(self, value: Array | float | list[int]) -> str:
        array = np.asarray(value)
        array = array.astype(np.int64 if array.dtype.kind == "i" else float)
        if (key := compute_fingerprint(array)) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f" constant {len(self.constants)}")
        return self.constants[key].name

    def convert_graph(self, outputs: Sequence[Node]) -> dict[Node, str]:
        values: dict[Node, str] = {}
        for node in sort_topologically(outputs):
            values[node] = self._convert_node(node, [values[arg] for arg in node.args])
        return values

    def _convert_node(self, node: Node, args: list[str]) -> str:
        inputs = self.graph.schema.inputs
        match node.op:
            case Op.NUMBERS | Op.KNOWN:
                raw = self.add_op(
                    "Concat", *(self._to_column(column.label) for column in inputs if not column.levels), axis=1
                )
                known = self.add_op("Not", self.add_op("IsNaN", raw))
                if node.op == Op.KNOWN:
                    return self.add_op("Cast", known, to=DOUBLE)
                return self.add_op("Where", known, raw, self.add_constant(0.0))
            case Op.LEVEL:
                codes = self.graph.build_level_codes(inputs[node.value])
                attributes: dict[str, Any] = {
                    "keys_strings": list(codes),
                    "values_int64s": list(codes.values()),
                    "default_int64": UNKNOWN,
                }
                code = self.add_op("LabelEncoder", inputs[node.value].label, domain="ai.onnx.ml", **attributes)
                return self._to_column(self.add_op("Cast", code, to=DOUBLE))
            case Op.CONSTANT:
                return self.add_constant(node.value[None])
            case Op.GREATER | Op.EQUAL:
                return self.add_op("Cast", self.add_op(node.op.title(), *args), to=DOUBLE)
            case Op.TOTAL:
                return self.add_op("ReduceSum", *args, self.add_constant([1]))
            case Op.LARGEST:
                return self.add_op("ReduceMax", *args, axes=[1])
            case Op.PRODUCT:
                return self.add_op("MatMul", *args, self.add_constant(node.value))
            case Op.TAKE:
                return self.add_op("Gather", *args, self.add_constant(node.value), axis=1)
            case Op.JOIN:
                return self.add_op("Concat", *args, axis=1)
            case Op.TREES:
                return self._convert_trees(node.value, args[0])
        return self.add_op(_ONNX_OPS[node.op], *args)

    def _to_column(self, vector: str) -> str:
        return self.add_op("Unsqueeze", vector, self.add_constant([1]))

    def _convert_trees(self, trees: TreeEnsemble, x: str) -> str:
        """Traverse all trees one level at a time, with each leaf as its own child.

        ONNX's tree ensemble operator is not used, because it accumulates in float32.
        """
        split_count, leaf_count = len(trees.feature), len(trees.leaves)
        roots, children = (
            np.where(indices < 0, split_count + ~indices, indices) for indices in (trees.roots, trees.children)
        )
        children = np.vstack([children, split_count + np.arange(leaf_count).repeat(2).reshape(-1, 2)])
        zeros = self.add_op(
            "Cast", self.add_op("ReduceSum", self.add_op("Sub", x, x), self.add_constant([1])), to=INT64
        )
        current = self.add_op("Add", zeros, self.add_constant(roots[None]))
        x = self.add_op("Cast", self.add_op("Cast", x, to=FLOAT), to=DOUBLE)  # round to float32, as in training
        tables = [np.pad(trees.feature, (0, leaf_count)), np.pad(trees.threshold, (0, leaf_count)), *children.T]
        feature, threshold, left, right = map(self.add_constant, tables) if split_count else [""] * 4
        while (roots < split_count).any():
            value = self.add_op("GatherElements", x, self.add_op("Gather", feature, current), axis=1)
            is_above = self.add_op("Greater", value, self.add_op("Gather", threshold, current))
            current = self.add_op(
                "Where", is_above, self.add_op("Gather", right, current), self.add_op("Gather", left, current)
            )
            roots = np.unique(children[roots])
        leaf_values = self.add_op(
            "Gather", self.add_constant(trees.leaves), self.add_op("Sub", current, self.add_constant(split_count))
        )
        return self.add_op("ReduceSum", leaf_values, self.add_constant([1]), keepdims=0)
