"""A stack of multilayer perceptrons with flat weights. A linear model is one without hidden layers.

The forward pass takes its array library as an argument: NumPy or torch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..records import Array


class Activation(NamedTuple):
    apply: Callable[[Any, Any], Any]  # takes the array library and the pre-activation
    derivative: Callable[[Any, Any], Any]  # takes the array library and the activation


ACTIVATIONS = {
    "tanh": Activation(lambda xp, z: xp.tanh(z), lambda xp, a: 1 - a * a),
    # Computed with tanh, because the last bit of torch's sigmoid depends on a value's index in the batch.
    "logistic": Activation(lambda xp, z: 0.5 * xp.tanh(0.5 * z) + 0.5, lambda xp, a: a * (1 - a)),
    "relu": Activation(lambda xp, z: z.clip(min=0), lambda xp, a: xp.sign(a)),
    "elu": Activation(lambda xp, z: z.clip(min=0) + xp.exp(z.clip(max=0)) - 1, lambda xp, a: (a + 1).clip(max=1)),
}


@dataclass(frozen=True)
class Mlp:
    input_count: int
    hidden: tuple[int, ...]
    output_count: int
    activation: str

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (units, fan-in). The last column of a layer is the bias."""
        return [(units, fan_in + 1) for fan_in, units in pairwise((self.input_count, *self.hidden, self.output_count))]

    @property
    def weight_count(self) -> int:
        return sum(units * fan_in for units, fan_in in self.shapes)

    def split_layers(self, weights: Any) -> list[Any]:
        """Split `weights [..., P]` into one `[..., units, fan-in]` view per layer."""
        layers, start = [], 0
        for units, fan_in in self.shapes:
            layers.append(weights[..., start : start + units * fan_in].reshape(*weights.shape[:-1], units, fan_in))
            start += units * fan_in
        return layers

    def forward(self, weights: Any, inputs: Any, xp: Any = np) -> list[Any]:
        """Return each layer's input, then the outputs `[B, K, rows]`. `inputs [B, D + 1, rows]` ends in a bias row."""
        *hidden, last = self.split_layers(weights)
        activations = [inputs]
        for layer in hidden:
            activated = ACTIVATIONS[self.activation].apply(xp, xp.matmul(layer, activations[-1]))
            activations.append(xp.concatenate([activated, inputs[:, -1:]], axis=1))
        return [*activations, xp.matmul(last, activations[-1])]

    def init_weights(self, rng: np.random.Generator, method: str) -> Array:
        """Return random initial weights `[P]`."""
        weights = rng.standard_normal(self.weight_count)
        layers = self.split_layers(weights)
        for layer in layers:
            layer *= (0.3 if method == "small" else 1.0) / np.sqrt(max(layer.shape[1] - 1, 1))
        if method == "nguyen_widrow" and self.input_count:
            for layer in layers[:-1]:
                layer[:] = _init_nguyen_widrow(rng, layer.shape[0], layer.shape[1] - 1)
            layers[-1][:] = rng.uniform(-1, 1, layers[-1].shape)
        return weights

    def expand_weights(self, weights: Array, is_used: Array) -> Array:
        """Return `weights` expanded to all encoded inputs, with zeros for the inputs where `is_used` is False."""
        first, *others = self.split_layers(weights)
        expanded = np.zeros((*first.shape[:-1], len(is_used) + 1), weights.dtype)
        expanded[..., np.append(is_used, True)] = first
        return np.concatenate([layer.reshape(*weights.shape[:-1], -1) for layer in (expanded, *others)], axis=-1)


def _init_nguyen_widrow(rng: np.random.Generator, units: int, fan_in: int) -> Array:
    """Return random weight rows of equal norm, with biases that distribute the units' active regions over [-1, 1]."""
    norm = 1.4 * units ** (1 / fan_in)
    directions = rng.uniform(-1, 1, (units, fan_in))
    rows = norm * directions / np.linalg.norm(directions, axis=1, keepdims=True)
    offsets = np.linspace(-1, 1, units) if units > 1 else np.zeros(1)
    return np.column_stack([rows, norm * offsets * np.sign(rows[:, 0])])
