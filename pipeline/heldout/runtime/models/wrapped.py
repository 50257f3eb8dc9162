"""Models that wrap other models."""

from dataclasses import dataclass, replace

import numpy as np

from ..records import Array, FoldModels, SubmodelKind
from ..transforms.transform import Transform
from .encoding import get_target_offset, to_input_scale
from .predict import softmax
from .single import SingleFoldModel

MIN_PROBABILITY = 1e-12


@dataclass(frozen=True)
class PreprocessedModel(SingleFoldModel, tag="models.wrapped.Prepared"):
    """Preprocessing steps, followed by a model fitted on their output."""

    steps: tuple[Transform, ...]
    inner: FoldModels

    def predict(self, inputs: Array) -> Array:
        values = to_input_scale(self.schema, inputs)
        for step in self.steps:
            values = step.apply(values)
        outputs = self.inner.compute_outputs(values)[0]
        for step in reversed(self.steps):
            outputs = step.invert(outputs)
        return outputs + get_target_offset(self.schema, inputs)

    @property
    def complexity(self) -> int:
        return self.inner.complexity + len(self.steps)

    @property
    def libraries(self) -> set[str]:
        return self.inner.libraries

    def get_submodels(self, kind: SubmodelKind) -> list[FoldModels]:
        return [replace(self, inner=submodel) for submodel in self.inner.get_submodels(kind)]


@dataclass(frozen=True)
class CalibratedModel(SingleFoldModel, tag="models.wrapped.Calibrated"):
    """A classifier calibrated by scaling and shifting its log probabilities before a softmax."""

    inner: FoldModels
    slope: float
    offsets: Array  # [K]

    def predict(self, inputs: Array) -> Array:
        return softmax(self.slope * to_log_probabilities(self.inner.compute_outputs(inputs)[0]) + self.offsets)

    @property
    def complexity(self) -> int:
        return self.inner.complexity

    @property
    def libraries(self) -> set[str]:
        return self.inner.libraries


@dataclass(frozen=True)
class BlendedModel(SingleFoldModel, tag="models.wrapped.Blended"):
    members: tuple[FoldModels, ...]
    weights: Array  # [members, K] each column sums to 1

    def predict(self, inputs: Array) -> Array:
        return (
            np.concatenate([member.compute_outputs(inputs) for member in self.members]) * self.weights[:, None]
        ).sum(axis=0)

    @property
    def complexity(self) -> int:
        return sum(member.complexity for member in self.members)

    @property
    def libraries(self) -> set[str]:
        return {library for member in self.members for library in member.libraries}


def to_log_probabilities(probabilities: Array) -> Array:
    return np.log(probabilities.clip(min=MIN_PROBABILITY))
