"""The base class of learners that wrap one other learner and delegate their properties to it."""

from dataclasses import dataclass
from typing import Any

from ..core.settings import FinalConfig
from .learner import Learner


@dataclass(frozen=True)
class LearnerWrapper(Learner):
    learner: Learner

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.learner.libraries

    @property
    def fits_many_candidates(self) -> bool:
        return self.learner.fits_many_candidates

    @property
    def may_store_training_data(self) -> bool:
        return self.learner.may_store_training_data

    @property
    def uses_validation(self) -> bool:
        return self.learner.uses_validation

    @property
    def trains_on_validation(self) -> bool:
        return self.learner.trains_on_validation

    def get_final_settings(self, final: FinalConfig) -> dict[str, Any]:
        return self.learner.get_final_settings(final)
