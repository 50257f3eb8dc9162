"""Building folds. They depend on the rows, the scheme and `split_seed`, never on the recipe or the inputs."""

from collections.abc import Iterable

import numpy as np

from ..core.settings import Settings
from ..runtime.errors import UserError
from ..runtime.records import Dataset, Folds, SplitRole
from . import curve, final, holdout, kfold, loocv, repeated, rolling
from .groups import GroupIndex
from .scheme import Scheme

# Order matters: per-row predictions are reported from the first of these that a study ran.
SCHEMES: dict[str, Scheme] = {
    "loocv": loocv.SCHEME,
    "kfold": kfold.SCHEME,
    "rolling": rolling.SCHEME,
    "repeated": repeated.SCHEME,
    "holdout": holdout.SCHEME,
    "curve": curve.SCHEME,
}

MAX_FOLD_ROWS = 500_000_000  # folds times rows


def get_ranking_schemes(names: Iterable[str]) -> list[str]:
    """Return the schemes in `names` that can rank configurations, lowest variance first."""
    return sorted((name for name in names if SCHEMES[name].can_rank), key=lambda name: SCHEMES[name].is_pooled)


def replace_slow_schemes(names: Iterable[str]) -> list[str]:
    """Return `names` with k-fold replacing each scheme that fits hundreds of models."""
    return list(dict.fromkeys(kfold.KfoldConfig.key if SCHEMES[name].has_many_folds else name for name in names))


def count_folds(data: Dataset, name: str, settings: Settings) -> int:
    fold_count = SCHEMES[name].count_folds(GroupIndex.from_dataset(data), getattr(settings, name))
    if fold_count * len(data.row_numbers) > MAX_FOLD_ROWS:
        raise UserError(
            f"{name} would make {fold_count:,} folds of {len(data.row_numbers):,} rows, and the limit is "
            f"{MAX_FOLD_ROWS:,} folds times rows. With this many rows, "
            '"schemes=[kfold]" is as accurate and far quicker.'
        )
    return fold_count


def compute_test_fraction(data: Dataset, name: str, settings: Settings) -> float:
    """Return the fraction of groups in the test split of the first fold."""
    first_roles = next(
        SCHEMES[name].generate_roles(GroupIndex.from_dataset(data), getattr(settings, name), settings.split_seed)
    )
    return float(np.mean(first_roles == SplitRole.TEST.value))


def build_folds(data: Dataset, name: str, settings: Settings) -> Folds:
    groups, scheme = GroupIndex.from_dataset(data), SCHEMES[name]
    count_folds(data, name, settings)
    folds = groups.build_folds(name, scheme.generate_roles(groups, getattr(settings, name), settings.split_seed))
    if scheme.scores_final_model:
        folds.roles[:, data.is_holdout] = SplitRole.TEST
    return folds


def build_final_folds(data: Dataset, settings: Settings) -> Folds:
    groups = GroupIndex.from_dataset(data)
    return groups.build_folds(settings.final.key, final.generate_roles(groups, settings.final, settings.split_seed))
