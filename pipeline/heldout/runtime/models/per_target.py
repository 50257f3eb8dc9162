"""Separate models for several targets, which were not all measured on the same rows."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..records import Array, FoldModels, Schema


@dataclass(frozen=True)
class PerTargetModels(FoldModels, tag="models.per_target.PerTargetModels"):
    schema: Schema
    members: tuple[FoldModels, ...]  # for each target, the models of the same folds

    def __len__(self) -> int:
        return len(self.members[0])

    def __getitem__(self, index: slice | Array) -> Self:
        return replace(self, members=tuple(member[index] for member in self.members))

    def compute_outputs(self, inputs: Array) -> Array:
        return np.concatenate([member.compute_outputs(inputs) for member in self.members], axis=-1)

    def compute_paired_outputs(self, inputs: Array, fold: Array, row: Array) -> Array:
        return np.concatenate([member.compute_paired_outputs(inputs, fold, row) for member in self.members], axis=-1)

    @property
    def complexity(self) -> int:
        return sum(member.complexity for member in self.members)

    @property
    def libraries(self) -> set[str]:
        return {library for member in self.members for library in member.libraries}
