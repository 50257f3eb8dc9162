"""K-fold cross-validation, stratified by class and optionally repeated."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from ..core.seeds import create_rng
from ..runtime.options import ConfigSection, Fraction
from ..runtime.records import Array
from .groups import GroupIndex, compute_split_size
from .scheme import Scheme, SplitSummary


class KfoldConfig(ConfigSection):
    key = "kfold"

    folds: Annotated[int, Field(ge=2)]
    repeats: Annotated[int, Field(ge=1, le=10_000)]
    validation: Fraction


def count_folds(groups: GroupIndex, config: KfoldConfig) -> int:
    return min(config.folds, len(groups)) * config.repeats


def generate_roles(groups: GroupIndex, config: KfoldConfig, seed: int) -> Iterator[Array]:
    fold_count = min(config.folds, len(groups))
    for repeat in range(config.repeats):
        rng = create_rng(seed, "kfold", repeat)
        order = rng.permutation(len(groups))
        order = order[np.argsort(groups.strata[order], kind="stable")]
        for fold in range(fold_count):
            test = order[fold::fold_count]
            remaining = np.delete(np.arange(len(groups)), test)
            yield groups.assign_roles(
                groups.shuffle_stratified(remaining, rng), compute_split_size(len(remaining), config.validation), test
            )


def describe_scheme(config: KfoldConfig, summary: SplitSummary) -> str:
    repeat_clause = f", repeated {config.repeats} times," if config.repeats > 1 else ""
    return (
        f"Cross-validation with {summary.fold_count // config.repeats} folds{repeat_clause} had "
        f"{summary.train_description} in each fold."
    )


SCHEME = Scheme(KfoldConfig, count_folds, generate_roles, describe_scheme)
