"""A learning curve: the same test rows are predicted from training sets of increasing size."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from ..core.seeds import create_rng
from ..runtime.errors import UserError, format_list
from ..runtime.options import ConfigSection, Fraction, to_tuple
from ..runtime.records import Array, SplitRole, is_train_or_validation
from . import kfold, rolling
from .groups import GroupIndex, compute_split_size
from .scheme import RowOrder, Scheme, SplitSummary

ROLLING_START = 0.5
MIN_GROUPS, MAX_FIRST_FRACTION = 3, 0.7


def _validate_fractions(fractions: tuple[float, ...]) -> tuple[float, ...]:
    if min(fractions) > MAX_FIRST_FRACTION:
        raise ValueError(
            f"curve.shares needs one of {MAX_FIRST_FRACTION} or less, or the sizes are too alike to compare"
        )
    return tuple(sorted(set(fractions)))


class CurveConfig(ConfigSection):
    key = "curve"

    shares: Annotated[
        tuple[Fraction, ...],
        BeforeValidator(to_tuple),
        Field(min_length=1, max_length=20),
        AfterValidator(_validate_fractions),
    ]
    folds: Annotated[int, Field(ge=2)]
    repeats: Annotated[int, Field(ge=1, le=1000)]
    validation: Fraction


def count_sizes(config: CurveConfig) -> int:
    return len(config.shares) + 1


def count_folds(groups: GroupIndex, config: CurveConfig) -> int:
    scheme, base_config = _get_base_scheme(groups, config)
    return count_sizes(config) * scheme.count_folds(groups, base_config)


def generate_roles(groups: GroupIndex, config: CurveConfig, seed: int) -> Iterator[Array]:
    """Yield the folds by ascending size. Training sets are nested, and a time series keeps its latest steps."""
    scheme, base_config = _get_base_scheme(groups, config)
    for fraction in (*config.shares, 1.0):
        for fold, base_roles in enumerate(scheme.generate_roles(groups, base_config, seed)):
            available = np.flatnonzero(is_train_or_validation(base_roles))
            size, rng = compute_split_size(len(available), fraction), create_rng(seed, "curve", fold)
            if size < MIN_GROUPS:
                raise UserError(f"{fraction:.0%} of a fold's rows or groups is only {size}. Raise curve.shares.")
            retained = (
                groups.shuffle_stratified(available, rng)[:size] if groups.time_steps is None else available[-size:]
            )
            yield groups.assign_roles(
                retained, compute_split_size(size, config.validation), base_roles == SplitRole.TEST.value
            )


def _get_base_scheme(groups: GroupIndex, config: CurveConfig) -> tuple[Scheme, ConfigSection]:
    if groups.time_steps is None:
        return kfold.SCHEME, kfold.KfoldConfig(folds=config.folds, repeats=config.repeats, validation=config.validation)
    return rolling.SCHEME, rolling.RollingConfig(folds=config.folds, start=ROLLING_START, validation=config.validation)


def describe_scheme(config: CurveConfig, summary: SplitSummary) -> str:
    repeat_clause = f" ({config.repeats} rounds of {config.folds})" if summary.fold_count > config.folds else ""
    return (
        f"For a learning curve, {summary.fold_count} folds{repeat_clause}, each with {summary.train_description}, "
        f"were also trained on {format_list((f'{fraction:.0%}' for fraction in config.shares), 20)} of those rows, "
        "and scored on the same test rows."
    )


SCHEME = Scheme(CurveConfig, count_folds, generate_roles, describe_scheme, RowOrder.ANY, count_sizes=count_sizes)
