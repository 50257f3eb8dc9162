"""The interface of a resampling scheme. Other modules branch on these attributes, never on a scheme's name."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

from ..runtime.options import ConfigSection
from ..runtime.records import Array
from .groups import GroupIndex


class RowOrder(Enum):
    SHUFFLED = auto()  # would leak future values of a time series
    CHRONOLOGICAL = auto()  # requires a time series
    ANY = auto()


class SplitSummary(NamedTuple):
    """The values available to a scheme's description in the methods paragraph."""

    fold_count: int
    train_description: str  # of a fold's training and validation rows
    test_row_count: float  # mean per fold
    has_classes: bool


@dataclass(frozen=True)
class Scheme:
    config_class: type[ConfigSection]  # its `key` is the scheme's name
    count_folds: Callable[[GroupIndex, Any], int]  # takes the groups and the config
    generate_roles: Callable[[GroupIndex, Any, int], Iterator[Array]]  # per fold and group; the int is a seed
    describe: Callable[[Any, SplitSummary], str]
    row_order: RowOrder = RowOrder.SHUFFLED
    is_pooled: bool = True  # rows have equal weight; otherwise folds do, which gives the most stable ranking
    is_exhaustive: bool = False  # one fold per group
    scores_final_model: bool = False  # on holdout rows, so selecting by it would leak them
    count_sizes: Callable[[Any], int] | None = None  # of a learning curve; its folds ascend by size

    @property
    def can_rank(self) -> bool:
        return not self.scores_final_model and self.count_sizes is None

    @property
    def has_many_folds(self) -> bool:
        return self.is_exhaustive or not self.is_pooled
