"""Models that are fitted one fold at a time, and lists of such models."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from ..records import Array, FoldModels, Schema, SubmodelKind


@dataclass(frozen=True)
class SingleFoldModel(FoldModels):
    schema: Schema

    @abstractmethod
    def predict(self, inputs: Array) -> Array:
        """Map `inputs [n, C]` to `[n, K]` outputs on the model scale."""

    def __len__(self) -> int:
        return 1

    def __getitem__(self, index: slice | Array) -> Self:
        return self

    def compute_outputs(self, inputs: Array) -> Array:
        return (self.predict(inputs) if len(inputs) else np.empty((0, self.schema.output_count)))[None]

    def compute_paired_outputs(self, inputs: Array, fold: Array, row: Array) -> Array:
        return self.compute_outputs(inputs[row])[0]


@dataclass(frozen=True)
class FoldModelList(FoldModels, tag="models.single.Several"):
    schema: Schema
    models: tuple[FoldModels, ...] = ()

    storage_keys: ClassVar = {"models": "each"}

    def __len__(self) -> int:
        return len(self.models)

    def __getitem__(self, index: slice | Array) -> Self:
        return replace(self, models=tuple(self.models[fold_index] for fold_index in np.arange(len(self))[index]))

    def compute_outputs(self, inputs: Array) -> Array:
        return np.concatenate([model.compute_outputs(inputs) for model in self.models])

    def compute_paired_outputs(self, inputs: Array, fold: Array, row: Array) -> Array:
        folds, starts = np.unique(fold, return_index=True)
        pairs = zip(folds, np.split(row, starts[1:]), strict=True)
        return np.concatenate([self.models[fold_index].compute_outputs(inputs[rows])[0] for fold_index, rows in pairs])

    @property
    def complexity(self) -> int:
        return round(float(np.mean([model.complexity for model in self.models])))

    @property
    def libraries(self) -> set[str]:
        return {library for model in self.models for library in model.libraries}

    def get_submodels(self, kind: SubmodelKind) -> list[FoldModels]:
        by_fold = [model.get_submodels(kind) for model in self.models]
        if len(set(map(len, by_fold))) > 1:  # a search selected different settings in different folds
            return []
        return [replace(self, models=submodels) for submodels in zip(*by_fold, strict=True)]


@dataclass(frozen=True)
class MixedSchemaModelList(FoldModelList, tag="models.single.MixedModels"):
    """Fold models with different schemas. Selecting a single fold returns its model unwrapped, with its own schema."""

    def __getitem__(self, index: slice | Array) -> Any:
        selected = super().__getitem__(index)
        return selected.models[0] if len(selected) == 1 else selected
