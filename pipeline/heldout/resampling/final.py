"""The final model's folds, which use all rows and have no test split. Pilot networks use the validation splits."""

from collections.abc import Iterator

import numpy as np

from ..core.seeds import create_rng
from ..core.settings import FinalConfig
from ..runtime.records import Array
from .groups import GroupIndex, compute_split_size


def generate_roles(groups: GroupIndex, config: FinalConfig, seed: int) -> Iterator[Array]:
    for start in range(config.starts):
        order = np.arange(len(groups))
        if groups.time_steps is None:
            order = groups.shuffle_stratified(order, create_rng(seed, "final", start))
        yield groups.assign_roles(order, compute_split_size(len(groups), config.validation) if len(groups) > 1 else 0)
