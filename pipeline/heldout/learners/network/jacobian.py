"""The Jacobian of a batch of multilayer perceptrons, stored in factored form.

The derivative of value (t, n) by the weight from input a to unit j of a layer is `delta[j, t, n] * layer_input[a, n]`.
Most products with J are far cheaper on those factors than on J itself.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from ...runtime.models.mlp import ACTIVATIONS, Mlp
from ...runtime.records import Array
from .arrays import Tensor, get_forward_ops, get_namespace, matmul, take_columns, to_tensor_like
from .batch import Batch, log_softmax

PAIRWISE_THRESHOLD = 150  # weight count times output count from which `compute_gram` uses pair products


@dataclass(frozen=True)
class Jacobian:
    mlp: Mlp
    layer_inputs: list[Tensor]  # for each layer [B, fan-in, N]
    deltas: list[Tensor]  # for each layer [B, units, K, N]

    def __getitem__(self, index: Tensor) -> "Jacobian":
        return Jacobian(
            self.mlp, [layer_input[index] for layer_input in self.layer_inputs], [delta[index] for delta in self.deltas]
        )

    def build_transpose(self) -> Tensor:
        """Return J' as a dense `[B, P, K * N]` tensor."""
        first = self.deltas[0]
        xp, (batch_size, _, output_count, row_count), start = get_namespace(first), first.shape, 0
        transposed = xp.empty(
            (batch_size, self.mlp.weight_count, output_count, row_count), dtype=first.dtype, device=first.device
        )
        for (units, fan_in), delta, layer_input in zip(self.mlp.shapes, self.deltas, self.layer_inputs, strict=True):
            block = transposed[:, start : start + units * fan_in].reshape(
                batch_size, units, fan_in, output_count, row_count
            )
            xp.multiply(delta[:, :, None], layer_input[:, None, :, None], out=block)
            start += units * fan_in
        return _flatten_axes(transposed, 2)

    def compute_jvp(self, direction: Tensor) -> Tensor:
        """Return the Jacobian-vector product J v, `[B, K, N]`, where v is `direction`."""
        layers = zip(self.mlp.split_layers(direction), self.layer_inputs, self.deltas, strict=True)
        return sum((matmul(v, layer_input)[:, :, None] * delta).sum(1) for v, layer_input, delta in layers)

    def compute_vjp(self, values: Tensor) -> Tensor:
        """Return the vector-Jacobian product J' r, `[B, P]`, where r is `values`."""
        pairs = zip(self.deltas, self.layer_inputs, strict=True)
        layers = [
            _flatten_axes(matmul(_sum_over_outputs(delta * values[:, None]), layer_input.mT), 1)
            for delta, layer_input in pairs
        ]
        return get_namespace(values).concatenate(layers, axis=1)

    def compute_kernel(self, variance: Tensor) -> Tensor:
        """Return J diag(variance) J', `[B, K * N, K * N]`. All weights of one layer input must share a variance."""
        batch_size, _, output_count, row_count = self.deltas[0].shape
        total: Tensor = None
        for layer_variance, layer_input, delta in zip(
            self.mlp.split_layers(variance), self.layer_inputs, self.deltas, strict=True
        ):
            flat = _flatten_axes(delta, 2)
            term = matmul(flat.mT, flat).reshape(batch_size, output_count, row_count, output_count, row_count)
            term *= matmul((layer_input * layer_variance[:, 0, :, None]).mT, layer_input)[:, None, :, None]
            total = term if total is None else get_namespace(term).add(total, term, out=total)
        return total.reshape(batch_size, output_count * row_count, -1)

    def compute_gram(self) -> Tensor:
        """Return J'J, `[B, P, P]`."""
        if len(self.layer_inputs) != 2 or self.mlp.weight_count * self.mlp.output_count < PAIRWISE_THRESHOLD:
            transposed = self.build_transpose()
            return matmul(transposed, transposed.mT)
        # With one hidden layer, its block is sum(delta_j delta_k x_a x_b), symmetric in both pairs: the product of
        # the two triangles holds every distinct entry for a quarter of the work.
        delta, layer_input, size = self.deltas[0], self.layer_inputs[0], self.mlp.weight_count
        hidden_block = matmul(_sum_over_outputs(_compute_pair_products(delta)), _compute_pair_products(layer_input).mT)
        output_rows = _compute_outer_products(self.deltas[1], self.layer_inputs[1])
        blocks = [
            hidden_block,
            matmul(output_rows, _compute_outer_products(delta, layer_input).mT),
            matmul(output_rows, output_rows.mT),
        ]
        flat = get_namespace(output_rows).concatenate([_flatten_axes(block, 1) for block in blocks], axis=1)
        return take_columns(flat, to_tensor_like(_compute_gram_indices(*self.mlp.shapes[0], size), flat)).reshape(
            -1, size, size
        )


def linearise_network(mlp: Mlp, weights: Tensor, batch: Batch) -> tuple[Jacobian, Tensor]:
    """Return J and residuals r `[B, K, N]` such that the loss after a step dw is about a constant plus |r - J dw|^2."""
    xp = get_namespace(weights)
    *layer_inputs, outputs = mlp.forward(weights, batch.inputs, get_forward_ops(weights))
    identity = xp.eye(mlp.output_count, dtype=outputs.dtype, device=outputs.device)[..., None]
    if batch.is_classifier:
        # The deviance's curvature in the logits is diag(p) - pp' = LL', with L = (I - p1') diag(sqrt p).
        p = xp.exp(log_softmax(outputs))
        sqrt_p = xp.sqrt(p.clip(min=1e-12))
        delta = (identity - p[:, :, None]) * (sqrt_p * batch.weight)[:, None]
        residuals = (batch.targets - p) / sqrt_p * batch.weight
    else:
        delta = identity * batch.weight[:, None]
        residuals = (batch.targets - outputs) * batch.weight
    deltas = [delta]
    for layer, layer_input in zip(mlp.split_layers(weights)[:0:-1], layer_inputs[:0:-1], strict=True):
        backpropagated = matmul(layer.mT, _flatten_axes(deltas[0], 2))[:, :-1].reshape(len(layer), -1, *delta.shape[2:])
        deltas.insert(0, backpropagated * ACTIVATIONS[mlp.activation].derivative(xp, layer_input[:, :-1, None]))
    return Jacobian(mlp, layer_inputs, deltas), residuals


def _flatten_axes(values: Tensor, axis: int) -> Tensor:
    """Merge all axes from `axis` onwards into one."""
    return values.reshape(*values.shape[:axis], -1)


def _compute_outer_products(delta: Tensor, layer_input: Tensor) -> Tensor:
    pairs = delta[:, :, None] * layer_input[:, None, :, None]
    return pairs.reshape(len(delta), delta.shape[1] * layer_input.shape[1], -1)


def _compute_pair_products(values: Tensor) -> Tensor:
    """Return values[:, i] * values[:, j] for all i <= j, in the order of triu_indices."""
    xp, count, start = get_namespace(values), values.shape[1], 0
    shape = (len(values), _count_pairs(count), *values.shape[2:])
    pairs = xp.empty(shape, dtype=values.dtype, device=values.device)
    for first in range(count):
        xp.multiply(values[:, first, None], values[:, first:], out=pairs[:, start : start + count - first])
        start += count - first
    return pairs


def _count_pairs(count: int) -> int:
    return count * (count + 1) // 2


def _sum_over_outputs(values: Tensor) -> Tensor:
    """Sum `values [B, any, K, N]` over K, without a copy if K is 1."""
    return values[:, :, 0] if values.shape[2] == 1 else values.sum(2)


@cache
def _compute_gram_indices(unit_count: int, fan_in: int, size: int) -> Array:
    """Return the index of each entry of J'J in the concatenated blocks of `Jacobian.compute_gram`."""

    def index_pairs(count: int) -> Array:
        first, second = np.triu_indices(count)
        indices = np.empty((count, count), int)
        indices[first, second] = indices[second, first] = np.arange(len(first))
        return indices

    hidden_size, output_size, pair_count = unit_count * fan_in, size - unit_count * fan_in, _count_pairs(fan_in)
    hidden = (index_pairs(unit_count)[:, None, :, None] * pair_count + index_pairs(fan_in)[:, None]).reshape(
        hidden_size, hidden_size
    )
    cross = _count_pairs(unit_count) * pair_count + np.arange(output_size * hidden_size).reshape(
        output_size, hidden_size
    )
    output = cross.max() + 1 + np.arange(output_size * output_size).reshape(output_size, output_size)
    return np.block([[hidden, cross.T], [cross, output]]).ravel()
