"""Leave-one-out cross-validation, by row or by group."""

from collections.abc import Iterator

import numpy as np

from ..core.seeds import create_rng
from ..runtime.options import ConfigSection, Fraction
from ..runtime.records import Array
from .groups import GroupIndex, compute_split_size
from .scheme import Scheme, SplitSummary


class LoocvConfig(ConfigSection):
    key = "loocv"

    validation: Fraction


def count_folds(groups: GroupIndex, config: LoocvConfig) -> int:
    return len(groups)


def generate_roles(groups: GroupIndex, config: LoocvConfig, seed: int) -> Iterator[Array]:
    class_indices = [np.flatnonzero(groups.strata == stratum) for stratum in np.unique(groups.strata)]
    for group in range(len(groups)):
        rng = create_rng(seed, "loocv", group)
        # Leaving a row out makes its class rarer, which biases the prediction against it. Dropping one of every
        # other class too gives each fold the same class counts.
        dropped = [
            rng.choice(indices)
            for indices in class_indices
            if groups.strata[indices[0]] != groups.strata[group] and len(indices) > 1
        ]
        remaining = np.delete(np.arange(len(groups)), [group, *dropped])
        validation_count = compute_split_size(len(remaining), config.validation)
        yield groups.assign_roles(groups.shuffle_stratified(remaining, rng), validation_count, np.array([group]))


def describe_scheme(config: LoocvConfig, summary: SplitSummary) -> str:
    text = f"Leave-one-out cross-validation had {summary.fold_count} folds of {summary.train_description}"
    if summary.has_classes:
        text += ", with one row of every other class dropped to keep the class shares fixed"
    return f"{text}."


SCHEME = Scheme(LoocvConfig, count_folds, generate_roles, describe_scheme, is_exhaustive=True)
