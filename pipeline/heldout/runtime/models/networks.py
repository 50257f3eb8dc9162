"""Many networks or linear models, stored as stacked arrays for vectorized inference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from safetensors.numpy import save

from .. import serialization
from ..records import Architecture, Array, FoldModels, Schema, SubmodelKind
from .encoding import encode_inputs, get_target_offset, scale_inputs
from .mlp import Mlp
from .predict import softmax

VALUES_PER_BATCH = 500_000  # small enough to stay in the processor's cache


@dataclass(frozen=True)
class StackedNetworks(FoldModels, tag="models.networks.Networks"):
    """The networks of F folds, each with its own fold's input and target scaling."""

    schema: Schema
    architecture: Architecture
    weights: Array  # [F, M, P]
    input_centre: Array  # [F, D]
    input_inverse_scale: Array  # [F, D] zero for an input that was constant or unseen in the fold
    target_centre: Array  # [F, K]
    target_scale: Array  # [F, K]
    input_low: Array | None = None  # [F, D] inputs are clipped to these bounds, to limit extrapolation
    input_high: Array | None = None
    pls_path: Array | None = None  # [F, components, P] for PLS, the weights with 1, 2, ... components

    storage_keys: ClassVar = {"input_inverse_scale": "input_gain", "pls_path": "path"}

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: slice | Array) -> Self:
        arrays: dict[str, Any] = {name: value[index] for name, value in vars(self).items() if isinstance(value, Array)}
        return replace(self, **arrays)

    @property
    def complexity(self) -> int:
        if self.pls_path is not None:  # the complexity of PLS is proportional to its component count
            component_counts = (self.pls_path == self.weights).all(axis=2).argmax(axis=1) + 1
            return round(component_counts.mean()) * self.schema.output_count
        return self.weights[0].size

    @property
    def libraries(self) -> set[str]:
        return {"torch"} if self.architecture.module else set()

    def get_submodels(self, kind: SubmodelKind) -> list[FoldModels]:
        stacked = self.weights if kind == SubmodelKind.MEMBERS else self.pls_path
        if stacked is None:
            return []
        return [replace(self, weights=stacked[:, [index]], pls_path=None) for index in range(stacked.shape[1])]

    def serialize_folds(self) -> Iterator[bytes]:
        arrays, header = serialization.split_record(self)  # the shared header is encoded once
        for fold in range(len(self)):
            yield save({name: array[fold : fold + 1] for name, array in arrays.items()}, header)

    def compute_outputs(self, inputs: Array) -> Array:
        encoded = encode_inputs(self.schema, inputs)[None]
        outputs = [self[batch]._average_members(encoded) for batch in self._split_batches(len(self), len(inputs))]
        return np.concatenate(outputs) + get_target_offset(self.schema, inputs)

    def compute_paired_outputs(self, inputs: Array, fold: Array, row: Array) -> Array:
        encoded = encode_inputs(self.schema, inputs)
        outputs = np.empty((len(row), self.schema.output_count))
        folds, starts, sizes = np.unique(fold, return_index=True, return_counts=True)
        for size in np.unique(sizes):
            same_size = np.flatnonzero(sizes == size)
            for batch in self._split_batches(len(same_size), size):
                indices = starts[same_size[batch], None] + np.arange(size)
                rows = encoded[:, row[indices]].transpose(1, 0, 2)
                outputs[indices] = self[folds[same_size[batch]]]._average_members(rows)
        return outputs + get_target_offset(self.schema, inputs)[row]

    def _split_batches(self, fold_count: int, row_count: int) -> list[slice]:
        max_width = max(self.schema.encoded_width, *self.architecture.hidden, 1)
        batch_size = max(1, VALUES_PER_BATCH // max(1, row_count * max_width))
        return [slice(start, start + batch_size) for start in range(0, fold_count, batch_size)]

    def _average_members(self, encoded: Array) -> Array:
        if self.input_low is not None and self.input_high is not None:
            encoded = encoded.clip(self.input_low[..., None], self.input_high[..., None])
        scaled = scale_inputs(encoded, self.input_centre, self.input_inverse_scale)
        member_count = self.weights.shape[1]
        outputs = sum(self._forward(self.weights[:, member], scaled) for member in range(member_count)) / member_count
        return (outputs * self.target_scale[..., None] + self.target_centre[..., None]).transpose(0, 2, 1)

    def _forward(self, weights: Array, scaled: Array) -> Array:
        schema, architecture = self.schema, self.architecture
        if architecture.module:
            from .user_module import ModuleStack  # lazy import: only user modules need torch

            outputs = ModuleStack(architecture.module, schema.encoded_width, schema.output_count).predict(
                weights, scaled
            )
        else:
            mlp = Mlp(schema.encoded_width, architecture.hidden, schema.output_count, architecture.activation)
            outputs = mlp.forward(weights.astype(float), scaled)[-1]
        return softmax(outputs) if schema.classes else outputs
