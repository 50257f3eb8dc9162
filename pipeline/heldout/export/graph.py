"""A model as a small graph of operations on rows of numbers.

Every value is finite, because the formats handle NaN differently. A missing value is a zero plus a 0 in a mask.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import Any

import numpy as np

from ..runtime.records import Array

MAX_MAGNITUDE = 1e150  # replaces infinity, and can be squared without overflow


class Op(StrEnum):
    NUMBERS = auto()  # the numeric inputs, with 0 for missing values
    KNOWN = auto()  # 1 where a numeric input is not missing
    LEVEL = auto()  # the level code of the categorical input at index `value`
    CONSTANT = auto()  # `value [width]`, the same for every row
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    MAX = auto()
    MIN = auto()
    GREATER = auto()  # 1 or 0
    EQUAL = auto()
    ABS = auto()
    EXP = auto()
    LOG = auto()
    SQRT = auto()
    TANH = auto()
    TOTAL = auto()  # the sum of each row
    LARGEST = auto()
    PRODUCT = auto()  # the matrix product with `value`
    TAKE = auto()  # the columns at the indices `value`
    JOIN = auto()
    TREES = auto()  # the sum of the leaf values of the tree ensemble `value`


@dataclass(frozen=True, eq=False)
class Node:
    """A `[rows, width]` value. In arithmetic, a width of 1 is broadcast to the other operand's width."""

    __array_ufunc__ = None  # makes NumPy defer `array * node` to this class

    op: Op
    width: int
    args: tuple["Node", ...] = ()
    value: Any = None
    name: str = ""  # if set, the node is written as its own step

    def with_name(self, name: str) -> "Node":
        """Return a copy named `name`, or this node if it already has a name."""
        return self if self.name else replace(self, name=name)

    def __add__(self, other: "Operand") -> "Node":
        return self if _is_identity_operand(other, 0, self) else apply_op(Op.ADD, self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return self if _is_identity_operand(other, 0, self) else apply_op(Op.SUBTRACT, self, other)

    def __rsub__(self, other: "Operand") -> "Node":
        return apply_op(Op.SUBTRACT, other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return self if _is_identity_operand(other, 1, self) else apply_op(Op.MULTIPLY, self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return self if _is_identity_operand(other, 1, self) else apply_op(Op.DIVIDE, self, other)

    def __matmul__(self, matrix: Array) -> "Node":
        return Node(Op.PRODUCT, matrix.shape[1], (self,), _make_finite(matrix))

    def __getitem__(self, columns: Sequence[int] | Array) -> "Node":
        indices = np.array(columns, int)
        if np.array_equal(indices, np.arange(self.width)):
            return self
        if self.op == Op.CONSTANT:
            return to_node(self.value[indices])
        return Node(Op.TAKE, len(indices), (self,), indices)

    def clip(self, low: "Operand", high: "Operand") -> "Node":
        return apply_op(Op.MIN, apply_op(Op.MAX, self, low), high)


Operand = Node | Array | float


def to_node(values: Operand) -> Node:
    if isinstance(values, Node):
        return values
    return Node(Op.CONSTANT, np.size(values), value=_make_finite(np.ravel(values)))


def apply_op(op: Op, *operands: Operand) -> Node:
    args = tuple(map(to_node, operands))
    widths = [arg.width for arg in args]
    return Node(op, 1 if op in (Op.TOTAL, Op.LARGEST) else min(widths) and max(widths), args)  # 0 if any width is 0


def concat_nodes(nodes: Sequence[Node]) -> Node:
    non_empty = tuple(node for node in nodes if node.width)
    return non_empty[0] if len(non_empty) == 1 else Node(Op.JOIN, sum(node.width for node in non_empty), non_empty)


def select_where(condition: Node, if_true: Operand, if_false: Operand) -> Node:
    return condition * if_true + (1 - condition) * if_false


def sort_topologically(outputs: Sequence[Node]) -> list[Node]:
    """Return every node that `outputs` depend on, each after its arguments."""
    visited: dict[Node, None] = {}
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(outputs))]  # blends exceed the recursion limit
    while stack:
        node, args = stack[-1]
        if (arg := next((arg for arg in args if arg not in visited), None)) is not None:
            stack.append((arg, iter(arg.args)))
            continue
        stack.pop()
        if node is not None:
            visited[node] = None
    return list(visited)


def _make_finite(values: Array) -> Array:
    return np.nan_to_num(values.astype(float)).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def _is_identity_operand(operand: Operand, identity: float, node: Node) -> bool:
    return not isinstance(operand, Node) and np.size(operand) <= node.width and bool(np.all(operand == identity))


def name_steps(outputs: Sequence[Node], required: set[Node]) -> dict[Node, str]:
    """Return a unique name for each node that is written as its own step, in topological order. Others are inlined."""
    nodes, name_counts, names = sort_topologically(outputs), Counter[str](), {}
    use_counts = Counter(arg for node in nodes for arg in node.args)
    for node in nodes:
        if node.op != Op.CONSTANT and (node.name or use_counts[node] > 1 or node in required or node in outputs):
            stem = node.name or "step"
            name_counts[stem] += 1
            names[node] = stem if name_counts[stem] == 1 and node.name else f"{stem}_{name_counts[stem]}"
    return names
