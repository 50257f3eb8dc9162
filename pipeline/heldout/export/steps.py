"""Preprocessing steps as graphs. Each mirrors `apply` or `invert` of its class in runtime/transforms/."""

from collections.abc import Callable
from dataclasses import replace
from functools import singledispatch

import numpy as np

from ..runtime.errors import UserError
from ..runtime.records import Array, Column, Schema
from ..runtime.transforms.impute import Impute
from ..runtime.transforms.msc import Msc
from ..runtime.transforms.pca import Pca
from ..runtime.transforms.power import Power, PowerTarget, YeoJohnson
from ..runtime.transforms.savgol import Savgol
from ..runtime.transforms.snv import Snv
from ..runtime.transforms.transform import Transform
from .columns import Columns, replace_columns, to_numeric_indices
from .graph import Node, Op, apply_op, concat_nodes, select_where, to_node
from .interpreter import MISSING

MIN_POWER = 0.01  # fitted exponents are either 0 or far above this


def transform_schema(step: Transform, schema: Schema) -> Schema:
    if not isinstance(step, Pca):
        return schema
    components = (Column("component"),) * step.axes.shape[1]
    return replace(schema, inputs=(*components, *(column for column in schema.inputs if column.levels)))


@singledispatch
def apply_step(step: Transform, columns: Columns, schema: Schema) -> Columns:
    raise UserError(f"The step {type(step).__name__} cannot be exported. The registered model serves it in MLflow.")


def invert_step(step: Transform, outputs: Node) -> Node:
    if not isinstance(step, PowerTarget):
        return outputs
    clipped, curves = outputs.clip(*step.limits), step.yeo_johnson
    sign, power = _get_sign_and_power(clipped, curves)
    magnitude, safe_power = sign * clipped, apply_op(Op.MAX, power, MIN_POWER)
    log_value = select_where(
        apply_op(Op.GREATER, power, MIN_POWER), apply_op(Op.LOG, safe_power * magnitude + 1.0) / safe_power, magnitude
    )
    return (sign * (apply_op(Op.EXP, log_value) - 1.0) * curves.scale + curves.shift).with_name("power_undone")


@apply_step.register
def _apply_power_target(step: PowerTarget, columns: Columns, schema: Schema) -> Columns:
    return columns


@apply_step.register
def _apply_power(step: Power, columns: Columns, schema: Schema) -> Columns:
    if not len(step.column_indices):
        return columns
    z = (columns.fill_missing(step.yeo_johnson.shift) - step.yeo_johnson.shift) / step.yeo_johnson.scale
    sign, power = _get_sign_and_power(z, step.yeo_johnson)
    log_value, safe_power = apply_op(Op.LOG, sign * z + 1.0), apply_op(Op.MAX, power, MIN_POWER)
    magnitude = select_where(
        apply_op(Op.GREATER, power, MIN_POWER), (apply_op(Op.EXP, safe_power * log_value) - 1.0) / safe_power, log_value
    )
    return replace(columns, numbers=(sign * magnitude).with_name("power_transformed"))


def _get_sign_and_power(values: Node, curves: YeoJohnson) -> tuple[Node, Node]:
    """Return each value's sign, and the Yeo-Johnson exponent for that sign."""
    sign = 1 - apply_op(Op.GREATER, 0.0, values) * 2.0
    return sign, sign * (curves.power - 1) + 1.0


@apply_step.register
def _apply_pca(step: Pca, columns: Columns, schema: Schema) -> Columns:
    return Columns(
        ((columns.fill_missing(step.mean) - step.mean) @ step.axes).with_name("components"), None, columns.codes
    )


@apply_step.register
def _apply_snv(step: Snv, columns: Columns, schema: Schema) -> Columns:
    def transform(spectra: Node) -> Node:
        mean = apply_op(Op.TOTAL, spectra) / spectra.width
        centred = spectra - mean
        std = apply_op(Op.SQRT, apply_op(Op.TOTAL, centred * centred) / (spectra.width - 1))
        return (centred / select_where(apply_op(Op.GREATER, std, apply_op(Op.ABS, mean) * 1e-14), std, 1.0)).with_name(
            "snv"
        )

    return _transform_spectrum(transform, to_numeric_indices(schema, step.column_indices), columns)


@apply_step.register
def _apply_msc(step: Msc, columns: Columns, schema: Schema) -> Columns:
    def transform(spectra: Node) -> Node:
        centred = spectra - apply_op(Op.TOTAL, spectra) / spectra.width
        reference = step.reference - step.reference.mean()
        slope = centred @ (reference[:, None] / max(reference @ reference, 1e-300))
        slope = select_where(apply_op(Op.GREATER, apply_op(Op.ABS, slope), 1e-9), slope, 1.0)
        return (centred / slope + step.reference.mean()).with_name("msc")

    return _transform_spectrum(transform, to_numeric_indices(schema, step.column_indices), columns)


@apply_step.register
def _apply_savgol(step: Savgol, columns: Columns, schema: Schema) -> Columns:
    def transform(spectra: Node) -> Node:
        window, points = len(step.weights), np.arange(spectra.width)
        start = (points - window // 2).clip(0, len(points) - window)
        total, *others = (spectra[start + offset] * step.weights[points - start, offset] for offset in range(window))
        for term in others:
            total = (total + term).with_name("savitzky_golay")
        return total

    return _transform_spectrum(transform, to_numeric_indices(schema, step.column_indices), columns)


def _transform_spectrum(transform: Callable[[Node], Node], indices: Array, columns: Columns) -> Columns:
    spectra, known = columns.numbers[indices], columns.known
    if known is not None:
        spectra = _interpolate_missing(spectra, known[indices])
        known = replace_columns(known, indices, apply_op(Op.LARGEST, known[indices]) * np.ones(len(indices)))
    return replace(columns, numbers=replace_columns(columns.numbers, indices, transform(spectra)), known=known)


def _interpolate_missing(spectra: Node, known: Node) -> Node:
    (left, left_index, has_left), (right, right_index, has_right) = (
        _find_nearest_known(spectra, known, direction) for direction in (-1, 1)
    )
    fraction = (np.arange(spectra.width) - left_index) / apply_op(Op.MAX, right_index - left_index, 1.0)
    return select_where(select_where(has_left, fraction * has_right, 1.0), right, left).with_name("gaps_bridged")


def _find_nearest_known(values: Node, known: Node, direction: int) -> tuple[Node, Node, Node]:
    """Return the nearest known value in `direction` (-1 or 1), its index, and whether one exists.

    Each pass doubles the search distance.
    """
    positions = np.arange(values.width)
    index = to_node(positions)
    for exponent in range((values.width - 1).bit_length()):
        shifted = (positions + direction * 2**exponent).clip(0, values.width - 1)
        values = select_where(known, values, values[shifted]).with_name("nearest_value")
        index = select_where(known, index, index[shifted]).with_name("nearest_place")
        known = apply_op(Op.MAX, known, known[shifted]).with_name("nearest_found")
    return values, index, known


@apply_step.register
def _apply_impute(step: Impute, columns: Columns, schema: Schema) -> Columns:
    if columns.known is None or not columns.known.width:
        return columns
    codes = dict(zip(np.flatnonzero(schema.is_category), columns.codes, strict=True))
    values = concat_nodes(
        [columns.numbers, *(apply_op(Op.EQUAL, codes[index], level) for index, level in step.levels.T)]
    )
    known = concat_nodes([columns.known, *(apply_op(Op.GREATER, codes[index], MISSING) for index in step.levels[0])])
    factors, numeric_count = step.factors, len(step.column_indices)
    rank, z_scores = len(factors), (values - step.mean) / step.std * known
    matrix = known @ np.einsum("ri,si->irs", factors, factors).reshape(-1, rank**2) + step.noise * np.eye(rank)
    expected = _solve_linear_system(matrix, z_scores @ factors.T) @ factors[:, :numeric_count]
    filled = columns.fill_missing(expected * step.std[:numeric_count] + step.mean[:numeric_count])
    return Columns(filled.with_name("imputed"), None, columns.codes)


def _solve_linear_system(matrix: Node, rhs: Node) -> Node:
    """Solve each row's positive definite system by Gauss-Jordan elimination."""
    equation_count = rhs.width
    row, column = np.divmod(np.arange(equation_count * (equation_count + 1)), equation_count + 1)
    system = concat_nodes([matrix, rhs])[
        np.where(column < equation_count, row * equation_count + column, equation_count**2 + row)
    ]
    for pivot in range(equation_count):
        factor = (system[row * (equation_count + 1) + pivot] - 1.0 * (row == pivot)) / system[
            [pivot * (equation_count + 2)]
        ]
        system = (system - factor * system[pivot * (equation_count + 1) + column]).with_name("eliminated")
    return system[np.flatnonzero(column == equation_count)]
