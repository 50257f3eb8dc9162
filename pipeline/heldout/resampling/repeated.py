"""Repeated random splits into training, validation and test sets (Monte Carlo cross-validation)."""

from collections.abc import Iterator
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from ..core.seeds import create_rng
from ..runtime.options import ConfigSection, Fraction
from ..runtime.records import Array
from .groups import GroupIndex, compute_split_size
from .scheme import Scheme, SplitSummary


class RepeatedConfig(ConfigSection):
    key = "repeated"

    runs: Annotated[int, Field(ge=2, le=100_000)]
    validation: Fraction
    test: Fraction

    @model_validator(mode="after")
    def _validate_fractions(self) -> Self:
        if self.validation + self.test >= 1:
            raise ValueError("repeated.validation and repeated.test leave no rows to train on: lower one of them")
        return self


def count_folds(groups: GroupIndex, config: RepeatedConfig) -> int:
    return config.runs


def generate_roles(groups: GroupIndex, config: RepeatedConfig, seed: int) -> Iterator[Array]:
    test_count = compute_split_size(len(groups), config.test)
    validation_count = compute_split_size(len(groups), config.validation)
    for run in range(config.runs):
        order = groups.shuffle_stratified(np.arange(len(groups)), create_rng(seed, "repeated", run))
        yield groups.assign_roles(order[:-test_count], validation_count, order[-test_count:])


def describe_scheme(config: RepeatedConfig, summary: SplitSummary) -> str:
    return (
        f"Test errors were averaged over {summary.fold_count} random splits into {summary.train_description} "
        f"and {summary.test_row_count:.0f} test rows."
    )


SCHEME = Scheme(RepeatedConfig, count_folds, generate_roles, describe_scheme, is_pooled=False)
