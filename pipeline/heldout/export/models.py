"""Fitted models as graphs. Each converter mirrors a class in models/, and returns outputs on the model's scale."""

from functools import singledispatch

import numpy as np

from ..runtime.errors import UserError
from ..runtime.models.gp import GaussianProcessPredictor, Kernel
from ..runtime.models.mlp import Mlp
from ..runtime.models.networks import StackedNetworks
from ..runtime.models.per_target import PerTargetModels
from ..runtime.models.single import FoldModelList
from ..runtime.models.tabular import ConstantPredictor, Predictor, TabularModel
from ..runtime.models.trees import TreeEnsemble
from ..runtime.models.wrapped import MIN_PROBABILITY, BlendedModel, CalibratedModel, PreprocessedModel
from ..runtime.records import FoldModels, Schema
from .columns import Columns, to_numeric_indices
from .graph import Node, Op, apply_op, concat_nodes, select_where
from .steps import apply_step, invert_step, transform_schema

CUSTOM_CODE_MESSAGE = (
    "Your own module or estimator cannot be exported, as only Python can run it. The registered model serves it in "
    "MLflow, and every other recipe can be written as .onnx."
)


@singledispatch
def convert_model(model: FoldModels, columns: Columns) -> Node:
    raise UserError(CUSTOM_CODE_MESSAGE)


@convert_model.register
def _convert_model_list(model: FoldModelList, columns: Columns) -> Node:
    return convert_model(model.models[0], columns)


@convert_model.register
def _convert_per_target(model: PerTargetModels, columns: Columns) -> Node:
    return concat_nodes([convert_model(member, columns) for member in model.members])


@convert_model.register
def _convert_networks(model: StackedNetworks, columns: Columns) -> Node:
    schema, architecture = model.schema, model.architecture
    if architecture.module:
        raise UserError(CUSTOM_CODE_MESSAGE)
    values, known = columns.encode_one_hot(schema)
    if model.input_low is not None and model.input_high is not None:
        values = values.clip(model.input_low[0], model.input_high[0])
    scaled = (values - model.input_centre[0]) * model.input_inverse_scale[0]
    scaled = (scaled if known is None else scaled * known).with_name("scaled")
    mlp, total = Mlp(schema.encoded_width, architecture.hidden, schema.output_count, architecture.activation), None
    for weights in model.weights[0]:
        x, (*hidden, output_layer) = scaled, mlp.split_layers(weights.astype(float))
        for layer in hidden:
            x = _apply_activation(x @ layer[:, :-1].T + layer[:, -1], mlp.activation).with_name("hidden")
        x = x @ output_layer[:, :-1].T + output_layer[:, -1]
        x = _apply_softmax(x.with_name("scores")) if schema.classes else x
        total = (x if total is None else total + x).with_name("network")
    assert total is not None
    return _add_anchors(
        total / model.weights.shape[1] * model.target_scale[0] + model.target_centre[0], schema, columns
    )


def _apply_activation(values: Node, activation: str) -> Node:
    if activation == "tanh":
        return apply_op(Op.TANH, values)
    if activation == "logistic":
        return apply_op(Op.TANH, values * 0.5) * 0.5 + 0.5
    positive = apply_op(Op.MAX, values, 0.0)
    return positive if activation == "relu" else positive + apply_op(Op.EXP, apply_op(Op.MIN, values, 0.0)) - 1.0


def _apply_softmax(logits: Node) -> Node:
    exponentials = apply_op(Op.EXP, logits - apply_op(Op.LARGEST, logits)).with_name("odds")
    return exponentials / apply_op(Op.TOTAL, exponentials)


def get_anchor_indices(schema: Schema) -> np.ndarray:
    """Return the index of each target's latest lag among the numeric inputs. Empty if there are no target lags."""
    names = [column.name for column in schema.inputs]
    if schema.horizon is None or schema.targets[0].name not in names:
        return np.empty(0, int)
    return to_numeric_indices(schema, np.array([names.index(name) for name in schema.target_names]))


def _add_anchors(outputs: Node, schema: Schema, columns: Columns) -> Node:
    indices = get_anchor_indices(schema)
    return outputs + columns.apply_logs(schema).numbers[indices] if len(indices) else outputs


@convert_model.register
def _convert_tabular(model: TabularModel, columns: Columns) -> Node:
    (values, known), scaling = columns.encode_one_hot(model.schema), model.scaler
    if isinstance(model.predictor, ConstantPredictor):
        scaled = values[[0]] * np.zeros(len(model.predictor.value)) + model.predictor.value
    else:
        values = (
            values[scaling.column_indices]
            if known is None
            else select_where(known[scaling.column_indices], values[scaling.column_indices], scaling.fill_value)
        )
        values = (values.clip(scaling.low, scaling.high) - scaling.centre) * scaling.inverse_scale
        scaled = _convert_predictor(model.predictor, values.with_name("scaled"))
    return _add_anchors(scaled * model.target_scale + model.target_centre, model.schema, columns)


def _convert_predictor(predictor: Predictor, x: Node) -> Node:
    if isinstance(predictor, TreeEnsemble):
        total = Node(Op.TREES, predictor.leaves.shape[1], (x,), predictor)
        return _apply_softmax(total) if predictor.returns_logits else total
    if not isinstance(predictor, GaussianProcessPredictor):
        raise UserError(CUSTOM_CODE_MESSAGE)
    pairs = zip(predictor.kernels, predictor.dual_coefficients, strict=True)
    latent = concat_nodes([_build_gp_mean(kernel, x, predictor.train_inputs, dual) for kernel, dual in pairs])
    if not predictor.is_classifier:
        return latent
    if latent.width == 1:
        latent = latent * np.array([-1.0, 1.0])
    sigmoid = apply_op(Op.DIVIDE, 1.0, apply_op(Op.EXP, apply_op(Op.MIN, 0 - latent, 300.0)) + 1.0).with_name("odds")
    return sigmoid / apply_op(Op.TOTAL, sigmoid)


def _build_gp_mean(kernel: Kernel, x: Node, train_inputs: np.ndarray, dual: np.ndarray) -> Node:
    left, right = (x / kernel.length_scales).with_name("in_length_scales"), train_inputs / kernel.length_scales
    squared_distances = left @ (-2 * right.T) + apply_op(Op.TOTAL, left * left) + np.square(right).sum(axis=1)
    r = apply_op(Op.SQRT, apply_op(Op.MAX, squared_distances, 0.0) * 5.0).with_name("distance")
    matern = ((r + r * r / 3.0 + 1.0) * apply_op(Op.EXP, 0 - r)).with_name("likeness")
    linear_term = x @ (train_inputs.T @ dual * (kernel.linear_variance / x.width)) + dual.sum(axis=0)
    return (matern @ (kernel.matern_variance * dual) + linear_term).with_name("process")


@convert_model.register
def _convert_preprocessed(model: PreprocessedModel, columns: Columns) -> Node:
    schema, transformed = model.schema, columns.to_input_scale(model.schema)
    for step in model.steps:
        transformed, schema = apply_step(step, transformed, schema), transform_schema(step, schema)
    outputs = convert_model(model.inner, transformed)
    for step in reversed(model.steps):
        outputs = invert_step(step, outputs)
    return _add_anchors(outputs, model.schema, columns)


@convert_model.register
def _convert_calibrated(model: CalibratedModel, columns: Columns) -> Node:
    logits = apply_op(Op.LOG, apply_op(Op.MAX, convert_model(model.inner, columns), MIN_PROBABILITY))
    return _apply_softmax((logits * model.slope + model.offsets).with_name("calibrated"))


@convert_model.register
def _convert_blend(model: BlendedModel, columns: Columns) -> Node:
    total, *others = (
        convert_model(member, columns) * weight for member, weight in zip(model.members, model.weights, strict=True)
    )
    for other in others:
        total = (total + other).with_name("blend")
    return total
