"""The abstract base classes of all learners."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..core.seeds import derive_seed
from ..core.settings import FinalConfig, Settings
from ..execution.runner import Runner
from ..runtime.errors import UserError
from ..runtime.options import ConfigSection
from ..runtime.records import Array, Dataset, FitResult, Folds, Schema
from ..runtime.tasks import TASKS, Task


@dataclass(frozen=True)
class Cost:
    """The estimated time and storage of fitting one fold, computed from the data's shape alone."""

    seconds: float  # on one core
    stored_bytes: float
    model_count: int = 1

    def multiply_by(self, factor: int) -> "Cost":
        return Cost(self.seconds * factor, self.stored_bytes * factor, self.model_count * factor)


@dataclass(frozen=True)
class Learner(ABC):
    """A training algorithm. Its fields are exactly the settings that it uses, so equal learners fit equal models."""

    seed: int

    @abstractmethod
    def get_used_settings(self, task: Task) -> dict[str, Any]:
        """Return the effective settings by dotted key. They are logged, and a change to one reruns the stage."""

    @abstractmethod
    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        """Return the cost for `row_count` training and validation rows. Raise UserError if a size limit is exceeded."""

    @abstractmethod
    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        """Fit one model per fold, using only that fold's training and validation rows."""

    @abstractmethod
    def describe_model(self, schema: Schema) -> str:
        """Return the phrase that completes the sentence "We predicted y, using ..."."""

    def describe_method(self, schema: Schema) -> str:
        """Return any additional sentences for the methods paragraph."""
        return ""

    def adapt_to_schema(self, schema: Schema) -> "Learner":
        """Return the learner for `schema.task`, usually `self`. Raise UserError if `schema` is unsupported."""
        return self

    @property
    def libraries(self) -> tuple[str, ...]:
        """The modules to import before fitting, so that their thread pools can be limited."""
        return ()

    @property
    def fits_many_candidates(self) -> bool:
        """Whether each fold selects among many candidate models, which makes a thousand folds too slow."""
        return False

    @property
    def may_store_training_data(self) -> bool:
        """Whether a fitted model can contain the inputs of its training rows."""
        return False

    @property
    def uses_validation(self) -> bool:
        """Whether it uses a fold's validation rows for early stopping. Other learners train on them."""
        return False

    @property
    def trains_on_validation(self) -> bool:
        return not self.uses_validation

    def fit_final(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        """Fit the final model on all rows. `folds` differ only in their validation rows; an override may use each."""
        return self.fit(data, folds[:1], runner)

    def get_final_settings(self, final: FinalConfig) -> dict[str, Any]:
        return {}

    def estimate_final_cost(self, schema: Schema, row_count: float, start_count: int) -> Cost:
        return self.estimate_cost(schema, row_count)

    def estimate_stored_bytes(self, cost: Cost, fold_count: int) -> float:
        """Return the size of the stored models of `fold_count` folds, given the `cost` of one fold."""
        return cost.stored_bytes * fold_count

    def derive_seeds(self, folds: Folds) -> Array:
        return np.array([derive_seed(self.seed, folds.scheme, int(number)) for number in folds.numbers])


@dataclass(frozen=True)
class RegisteredLearner(Learner):
    """A learner that train.method can select, as opposed to one that wraps other learners."""

    config_class: ClassVar[type[ConfigSection] | None] = None  # its own config section, if any
    tasks: ClassVar[tuple[Task, ...]] = TASKS

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: Settings) -> Learner:
        """Build the learner. Raise UserError if `settings` conflict."""

    def adapt_to_schema(self, schema: Schema) -> Learner:
        if schema.task not in self.tasks:
            raise UserError(f"{type(self).__name__} does not support {schema.task.name}. Choose another recipe.")
        return self
