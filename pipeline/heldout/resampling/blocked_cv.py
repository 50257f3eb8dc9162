"""Blocked cross-validation: a test row's adjacent rows, or the rows of its group, are excluded from training."""

import numpy as np

from ..core.seeds import create_rng
from ..core.settings import Settings
from ..runtime.records import Array, Dataset, Folds
from . import kfold
from .groups import GroupIndex, compute_split_size

SCHEME_NAME = "neighbours"
BLOCK_COUNT = 10
BUFFER_FRACTION = 0.05  # of the rows, unused on each side of a test block


def build_block_folds(data: Dataset, order_index: int, settings: Settings) -> Folds:
    """Return one fold per contiguous block along `data.orders[order_index]`."""
    assert data.order_ranks is not None
    groups = GroupIndex.from_dataset(data)
    order_ranks = np.bincount(groups.group_ids, data.order_ranks[groups.row_indices, order_index]) / np.bincount(
        groups.group_ids
    )
    percentiles = _compute_percentile_ranks(order_ranks)
    block_ids = (percentiles * BLOCK_COUNT).astype(int)
    if any(len(np.unique(block_ids[groups.strata == stratum])) < 4 for stratum in np.unique(groups.strata)):
        # A class concentrated in one part of the file must still occur in training, so block each class separately.
        for stratum in np.unique(groups.strata):
            percentiles[groups.strata == stratum] = _compute_percentile_ranks(order_ranks[groups.strata == stratum])
        block_ids = (percentiles * BLOCK_COUNT).astype(int)
    roles = []
    for block in np.unique(block_ids):
        non_test = np.flatnonzero(
            np.abs(percentiles - (block + 0.5) / BLOCK_COUNT) > 0.5 / BLOCK_COUNT + BUFFER_FRACTION
        )
        shuffled = groups.shuffle_stratified(non_test, create_rng(settings.split_seed, SCHEME_NAME, int(block)))
        roles.append(
            groups.assign_roles(
                shuffled, compute_split_size(len(non_test), settings.final.validation), block_ids == block
            )
        )
    return groups.build_folds(SCHEME_NAME, roles)


def build_group_folds(data: Dataset, settings: Settings) -> Folds:
    """Return grouped k-fold splits. `data.group_ids` must hold the groups to hold out."""
    groups = GroupIndex.from_dataset(data)
    config = kfold.KfoldConfig(folds=BLOCK_COUNT, repeats=1, validation=settings.final.validation)
    return groups.build_folds(SCHEME_NAME, kfold.generate_roles(groups, config, settings.split_seed))


def _compute_percentile_ranks(order_ranks: Array) -> Array:
    return (np.argsort(np.argsort(order_ranks, kind="stable")) + 0.5) / len(order_ranks)
