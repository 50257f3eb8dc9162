"""Rolling-origin evaluation: train on the past, validate on its latest part, and test on the next block."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ..runtime.options import ConfigSection, Fraction
from ..runtime.records import Array
from .groups import GroupIndex, compute_split_size
from .scheme import RowOrder, Scheme, SplitSummary


class RollingConfig(ConfigSection):
    key = "rolling"

    folds: Annotated[int, Field(ge=2)]
    start: Fraction
    validation: Fraction


def count_folds(groups: GroupIndex, config: RollingConfig) -> int:
    return min(config.folds, len(_get_test_groups(groups, config)))


def generate_roles(groups: GroupIndex, config: RollingConfig, seed: int) -> Iterator[Array]:
    for test in np.array_split(_get_test_groups(groups, config), count_folds(groups, config)):
        past = groups.find_known_before(test[0])
        yield groups.assign_roles(past, compute_split_size(len(past), config.validation), test)


def _get_test_groups(groups: GroupIndex, config: RollingConfig) -> Array:
    return np.arange(min(compute_split_size(len(groups), config.start), len(groups) - 2), len(groups))


def describe_scheme(config: RollingConfig, summary: SplitSummary) -> str:
    return f"A rolling origin gave {summary.fold_count} folds, each trained only on targets known at its origin."


SCHEME = Scheme(RollingConfig, count_folds, generate_roles, describe_scheme, RowOrder.CHRONOLOGICAL)
