"""Conversion between the user's units and the model's. Encoding is stateless; scaling is fitted in each fold."""

from dataclasses import replace

import numpy as np

from ..records import Array, Schema

MAX_LOG_VALUE = 70.0  # keeps an extreme prediction, and the variance of its squared error, finite


def encode_inputs(schema: Schema, inputs: Array) -> Array:
    """Log-transform and one-hot encode `inputs [n, C]` to `[D, n]`. An unknown or missing level is all zeros."""
    blocks = []
    if schema.is_differenced.any():
        inputs, schema = to_input_scale(schema, inputs), _clear_log_flags(schema)
    for column, values in zip(schema.inputs, inputs.T, strict=True):
        if column.levels:
            blocks.append(values == np.arange(len(column.levels))[:, None])
        else:
            blocks.append((np.log(values) if column.log else values)[None])
    return np.concatenate(blocks, dtype=float)


def apply_log_transform(schema: Schema, inputs: Array) -> Array:
    """Return a copy of `inputs [n, C]` with the logarithm of each column that has `log` set."""
    is_log = np.array([column.log for column in schema.inputs], bool)
    return np.log(inputs, out=np.array(inputs, float, order="C"), where=is_log)


def to_input_scale(schema: Schema, inputs: Array) -> Array:
    """Log-transform `inputs [n, C]`, then subtract its column's latest lag from each differenced input."""
    values = apply_log_transform(schema, inputs)
    if (is_differenced := schema.is_differenced).any():
        values[:, is_differenced] -= values[:, schema.latest_lag_indices[is_differenced]]
    return values


def _clear_log_flags(schema: Schema) -> Schema:
    return replace(schema, inputs=tuple(replace(column, log=False) for column in schema.inputs))


def get_one_hot_mask(schema: Schema) -> Array:
    """Return a `[D]` mask of the encoded inputs that are one-hot columns."""
    return np.array([bool(column.levels) for column in schema.inputs for _ in column.levels or [None]])


def encode_targets(schema: Schema, targets: Array, inputs: Array) -> Array:
    """Encode `targets [n, T]` to `[K, n]`."""
    if schema.classes:
        return (targets[:, 0] == np.arange(len(schema.classes))[:, None]).astype(float)
    return np.ascontiguousarray((to_model_scale(schema, targets) - get_target_offset(schema, inputs)).T)


def get_target_offset(schema: Schema, inputs: Array) -> Array:
    """Return the `[n, T]` offset that the model predicts changes from: the last known value in forecasting, else 0."""
    names = [column.name for column in schema.inputs]
    if schema.horizon is None or schema.targets[0].name not in names:
        return np.zeros((len(inputs), schema.output_count))
    return to_model_scale(schema, inputs[:, [names.index(name) for name in schema.target_names]])


def to_model_scale(schema: Schema, values: Array) -> Array:
    """Return `values [..., T]` with the logarithm of each target that has `log` set."""
    return np.log(values, out=values.astype(float), where=[target.log for target in schema.targets])


def to_user_scale(schema: Schema, values: Array) -> Array:
    is_log = [target.log for target in schema.targets]
    return np.exp(values.clip(max=MAX_LOG_VALUE), out=values.copy(), where=is_log) if any(is_log) else values


def scale_inputs(encoded: Array, centre: Array, inverse_scale: Array) -> Array:
    """Scale `[B, D, rows]` and append a bias row of ones, giving `[B, D + 1, rows]`. NaN is imputed as `centre`."""
    scaled = np.ones((len(centre), centre.shape[1] + 1, encoded.shape[-1]))
    values = scaled[:, :-1]
    np.subtract(encoded, centre[..., None], out=values)
    values *= inverse_scale[..., None]
    np.copyto(values, 0.0, where=np.isnan(values))
    return scaled
