"""Shared by the MATLAB and Excel exports: step descriptions, and infix expressions with minimal parentheses."""

from collections.abc import Container

from .graph import Node, Op

ARITHMETIC_OPS = (Op.ADD, Op.SUBTRACT, Op.MULTIPLY, Op.DIVIDE)
_PRECEDENCE = {Op.ADD: 1, Op.SUBTRACT: 1, Op.MULTIPLY: 2, Op.DIVIDE: 2, Op.PRODUCT: 2}

STEP_DESCRIPTIONS = {
    "numbers": "The inputs that are numbers, with zeros in the gaps",
    "known": "1 where a value is known",
    "level": "A category's level, counted from 0; -1 is unknown and -2 is missing",
    "logged": "With logarithms taken",
    "encoded": "With a column of ones and zeros for each level",
    "scaled": "Held within any limits, then centred and scaled as in training",
    "hidden": "A hidden layer",
    "scores": "A score for each class",
    "network": "The output, added to that of any earlier network",
    "components": "The principal components",
    "power_transformed": "After a power transform",
    "power_undone": "With the target's power transform undone",
    "gaps_bridged": "The spectrum, with straight lines across its gaps",
    "snv": "The standard normal variate",
    "msc": "After multiplicative scatter correction",
    "imputed": "With each gap filled from the other inputs",
    "distance": "From each training row",
    "likeness": "The Matern 5/2 kernel",
    "process": "The Gaussian process's mean",
    "predicted": "In the target's own units, or each class's probability",
    "differenced": "With the lags of a trending series as differences from the latest one",
    "gaps": "1 for a missing input: first the numbers, then the categories",
    "trial_numbers": "With a trial value for a missing number; the model's steps follow again",
    "trial": "The output at a trial value",
    "far": "1 for a row that is far from all training rows",
    "outside_range": "1 for a row that is out of range, incomplete or far from all training rows",
    "usable": "0 for a row that gets no prediction",
    "class_number": "The class that is called, counted from 0",
}


def format_infix(
    node: Node, args: list[str], named_nodes: Container[Node], symbols: tuple[str, str, str, str]
) -> str | None:
    """Return `node` in infix notation, or None if it is not arithmetic. `symbols` is ordered like ARITHMETIC_OPS."""
    if node.op not in ARITHMETIC_OPS:
        return None
    operands = []
    for side, (arg, text) in enumerate(zip(node.args, args, strict=True)):
        has_lower_precedence = arg not in named_nodes and _PRECEDENCE.get(arg.op, 3) < _PRECEDENCE[node.op] + side
        operands.append(f"({text})" if has_lower_precedence or text.startswith("-") else text)
    return symbols[ARITHMETIC_OPS.index(node.op)].join(operands)
