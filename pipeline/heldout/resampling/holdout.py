"""The holdout scheme: test rows that are excluded from all other schemes and from training the final model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..core.seeds import create_rng
from ..core.settings import HoldoutConfig, Settings
from ..runtime.errors import UserError
from ..runtime.records import Array, Dataset, SplitRole
from .groups import GroupIndex, compute_split_size
from .scheme import RowOrder, Scheme, SplitSummary


def mark_holdout_rows(data: Dataset, settings: Settings) -> Dataset:
    """Mark the test rows, unless a test file has supplied them."""
    if HoldoutConfig.key not in settings.schemes:
        return data
    if not data.is_holdout.any():
        groups = GroupIndex.from_dataset(data)
        order = np.arange(len(groups))
        if groups.time_steps is None:
            order = groups.shuffle_stratified(order, create_rng(settings.split_seed, "holdout"))
        test = order[-max(2, compute_split_size(len(groups), settings.holdout.share)) :]
        data = replace(data, is_holdout=np.isin(groups.group_ids, test))
    if data.schema.horizon:
        # No training target may lie after the origin of the first test forecast.
        groups, retained = GroupIndex.from_dataset(data), data.is_holdout.copy()
        assert groups.usable_after is not None
        retained[groups.row_indices] = groups.usable_after[groups.group_ids] < data.group_ids[data.is_holdout].min()
        data = data.select_rows(retained)
    if min(len(np.unique(data.group_ids[mask])) for mask in (data.is_holdout, ~data.is_holdout)) < 2:
        raise UserError("holdout needs at least two rows or groups to test on and two to train on.")
    return data


def generate_roles(groups: GroupIndex, config: HoldoutConfig, seed: int) -> Iterator[Array]:
    """Yield one fold that trains on all `groups`, which exclude the holdout rows."""
    yield np.full(len(groups), SplitRole.TRAIN, np.int8)


def describe_scheme(config: HoldoutConfig, summary: SplitSummary) -> str:
    return f"The final model was scored on {summary.test_row_count:.0f} rows that no other step saw."


SCHEME = Scheme(
    HoldoutConfig, lambda groups, config: 1, generate_roles, describe_scheme, RowOrder.ANY, scores_final_model=True
)
