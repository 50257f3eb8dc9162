"""Inner folds for nested cross-validation, so that model selection never uses an outer fold's test rows."""

from collections.abc import Iterable
from typing import Annotated

import numpy as np
from pydantic import Field

from ..runtime.errors import UserError
from ..runtime.options import ConfigSection
from ..runtime.records import Array, Dataset, Folds, SplitRole, is_train_or_validation
from . import kfold, rolling
from .groups import GroupIndex

VALIDATION_FRACTION, ROLLING_START = 0.25, 0.5


class InnerConfig(ConfigSection):
    key = "inner"

    folds: Annotated[int, Field(ge=2, le=100)]


def build_inner_folds(train_data: Dataset, config: InnerConfig, seed: int) -> Folds:
    """Return grouped k-fold splits of `train_data`, or rolling ones for a time series. `seed` is the outer fold's."""
    groups = GroupIndex.from_dataset(train_data)
    if groups.time_steps is None:
        roles = kfold.generate_roles(
            groups, kfold.KfoldConfig(folds=config.folds, repeats=1, validation=VALIDATION_FRACTION), seed
        )
    else:
        roles = rolling.generate_roles(
            groups, rolling.RollingConfig(folds=config.folds, start=ROLLING_START, validation=VALIDATION_FRACTION), seed
        )
    try:
        return groups.build_folds(f"inner {seed}", roles)
    except UserError:
        raise UserError(
            f"A fold trains on only {len(groups)} rows or groups, too few to split again for a search, a blend or a "
            "calibration. Use more folds, so that each keeps more, or a recipe such as gp that needs no inner folds."
        ) from None


def build_nested_folds(
    data: Dataset, outer: Folds, config: InnerConfig, seeds: Iterable[int], name: str
) -> tuple[Folds, Array]:
    """Return the inner folds of all `outer` folds as one set called `name`, and each one's outer fold index."""
    roles, numbers, outer_indices = [], [], []
    for index, (fold_roles, number, seed) in enumerate(zip(outer.roles, outer.numbers.tolist(), seeds, strict=True)):
        train_mask = is_train_or_validation(fold_roles)
        inner = build_inner_folds(data.select_rows(train_mask), config, seed)
        roles.append(np.full((len(inner), len(train_mask)), SplitRole.UNUSED, np.int8))
        roles[-1][:, train_mask] = inner.roles
        numbers.append(number * config.folds + inner.numbers)
        outer_indices += [index] * len(inner)
    return Folds(name, np.concatenate(roles), np.concatenate(numbers)), np.array(outer_indices)
