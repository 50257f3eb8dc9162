"""Schemes split groups instead of rows, so all rows of a group have the same role in a fold."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..runtime.errors import UserError
from ..runtime.records import Array, Dataset, Folds, SplitRole


@dataclass(frozen=True)
class GroupIndex:
    row_count: int  # including holdout rows
    row_indices: Array  # of the non-holdout rows
    group_ids: Array  # of those rows, from 0
    strata: Array  # each group's majority class; zeros in regression
    time_steps: Array | None  # of each group, in a time series
    usable_after: Array | None  # in a time series, a model trained on the group may forecast only later steps

    @classmethod
    def from_dataset(cls, data: Dataset) -> "GroupIndex":
        row_indices = np.flatnonzero(~data.is_holdout)
        unique_ids, group_ids = np.unique(data.group_ids[row_indices], return_inverse=True)
        class_counts = np.zeros((len(unique_ids), len(data.schema.classes) or 1), int)
        if data.schema.classes:
            np.add.at(class_counts, (group_ids, data.targets[row_indices, 0].astype(int)), 1)
        if data.schema.horizon is None:
            return cls(len(data.row_numbers), row_indices, group_ids, class_counts.argmax(axis=1), None, None)
        usable_after = unique_ids + max(data.schema.horizon, 1) - 1
        if data.usable_after is not None:  # skipped time steps extend the horizon
            np.maximum.at(usable_after, group_ids, data.usable_after[row_indices])
        return cls(len(data.row_numbers), row_indices, group_ids, class_counts.argmax(axis=1), unique_ids, usable_after)

    def __len__(self) -> int:
        return len(self.strata)

    def shuffle_stratified(self, indices: Array, rng: np.random.Generator) -> Array:
        """Return `indices` in a random order in which every slice has about the overall class proportions."""
        order = rng.permutation(indices)
        if not self.strata.any():
            return order
        strata, sort_keys = self.strata[order], np.empty(len(order))
        for stratum in np.unique(strata):
            in_stratum = np.flatnonzero(strata == stratum)
            sort_keys[in_stratum] = (np.arange(len(in_stratum)) + rng.random()) / len(in_stratum)
            sort_keys[in_stratum[0]] = -1  # so that every class occurs in training
        return order[np.argsort(sort_keys, kind="stable")]

    def assign_roles(self, order: Array, validation_count: int, test: Array | None = None) -> Array:
        """Return one fold's role per group: validation for the last `validation_count` of `order`, else training."""
        if len(order) <= validation_count:
            raise UserError(
                f"Too few rows or groups ({len(self)}) to give every fold some to train, validate and test on. "
                "Add data, or lower the scheme's validation and test shares."
            )
        roles = np.zeros(len(self), np.int8)
        roles[order[: len(order) - validation_count]] = SplitRole.TRAIN
        roles[order[len(order) - validation_count :]] = SplitRole.VALIDATION
        if test is not None:
            roles[test] = SplitRole.TEST
        return roles

    def build_folds(self, scheme: str, group_roles: Iterable[Array]) -> Folds:
        """Expand each fold's per-group roles to per-row roles. Holdout rows are UNUSED."""
        row_groups = np.full(self.row_count, len(self))
        row_groups[self.row_indices] = self.group_ids
        roles = np.fromiter(
            (np.append(fold, SplitRole.UNUSED)[row_groups] for fold in group_roles), (np.int8, self.row_count)
        )
        return Folds(scheme, roles, np.arange(1, len(roles) + 1))

    def find_known_before(self, group: int) -> Array:
        """Return the groups of a time series whose target is known when `group` is forecast."""
        assert self.time_steps is not None and self.usable_after is not None
        return np.flatnonzero(self.usable_after < self.time_steps[group])


def compute_split_size(total: int, fraction: float) -> int:
    return max(1, round(total * fraction))
