"""A NumPy interpreter for graphs, used to validate an export and to compute a workbook's cached cell values."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ..runtime.records import Array, Schema
from .graph import Node, Op, sort_topologically

UNKNOWN, MISSING = -1, -2  # the codes for an unknown level and for a missing value

_NUMPY_OPS: dict[Op, Callable[..., Array]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.MAX: np.maximum,
    Op.MIN: np.minimum,
    Op.GREATER: lambda left, right: 1.0 * (left > right),
    Op.EQUAL: lambda left, right: 1.0 * (left == right),
    Op.ABS: np.abs,
    Op.EXP: np.exp,
    Op.LOG: np.log,
    Op.SQRT: np.sqrt,
    Op.TANH: np.tanh,
    Op.TOTAL: lambda values: values.sum(axis=1, keepdims=True),
    Op.LARGEST: lambda values: values.max(axis=1, keepdims=True),
    Op.JOIN: lambda *parts: np.hstack(parts),
}


def evaluate_graph(outputs: Sequence[Node], schema: Schema, inputs: Array) -> dict[Node, Array]:
    """Return every node's values for `inputs [n, C]`."""
    numbers, results = inputs[:, ~schema.is_category], dict[Node, Array]()
    for node in sort_topologically(outputs):
        args = [results[arg] for arg in node.args]
        match node.op:
            case Op.NUMBERS:
                results[node] = np.nan_to_num(numbers)
            case Op.KNOWN:
                results[node] = 1.0 * ~np.isnan(numbers)
            case Op.LEVEL:
                results[node] = np.nan_to_num(inputs[:, [node.value]], nan=MISSING)
            case Op.CONSTANT:
                results[node] = node.value[None]
            case Op.PRODUCT:
                results[node] = args[0] @ node.value
            case Op.TAKE:
                results[node] = args[0][:, node.value]
            case Op.TREES:
                results[node] = replace(node.value, returns_logits=False)(args[0])
            case _:
                results[node] = _NUMPY_OPS[node.op](*args)
    return results
