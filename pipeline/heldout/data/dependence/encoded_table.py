"""A numeric encoding of a file's columns that depends neither on the file format nor on which columns are inputs."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...core.seeds import compute_fingerprint
from ...core.settings import DataConfig
from ...runtime.errors import UserError
from ...runtime.parsing.cells import get_level_key, is_marked_missing
from ...runtime.records import Array, Column
from ..roles import RoleAssignment, get_missing_tokens
from ..table import Table
from ..type_inference import ColumnKind


@dataclass(frozen=True)
class EncodedTable:
    """The columns that could be inputs, and the targets."""

    names: list[str]
    values: Array  # [n, M] numbers with NaN for missing values, or a hash of each text value
    is_number: Array  # [M]
    is_target: Array  # [M]
    digests: list[str]  # of all the file's columns except row counters

    def subset(self, rows: Array) -> "EncodedTable":
        return replace(self, values=self.values[rows])

    @cached_property
    def is_continuous(self) -> Array:
        """`[M]`: True for numeric columns with many distinct values, such as measurements but not design factors."""
        distinct_counts = (np.diff(np.sort(self.values, axis=0), axis=0) > 0).sum(axis=0) + 1
        return self.is_number & (distinct_counts >= np.clip(len(self.values) / 8, 8, 21))


def encode_table(tables: list[Table], roles: RoleAssignment, settings: DataConfig) -> EncodedTable:
    kinds = {name: profile.kind for name, profile in roles.profiles.items()}
    numeric_columns = tuple(name for name, kind in kinds.items() if kind == ColumnKind.NUMBER)
    tables = [replace(table, numeric_columns=numeric_columns) for table in tables]
    column_tokens, targets = get_missing_tokens(tables[0], settings), {column.name for column in roles.targets}
    columns, is_number, digests = {}, [], []
    for name in (name for name, kind in kinds.items() if kind != ColumnKind.COUNTER or name in targets):
        values = _try_parse_numbers(tables, Column(name, is_duration=roles.profiles[name].is_duration))
        if kinds[name] != ColumnKind.COUNTER:
            digests.append(
                compute_fingerprint(_hash_cells(tables, name) if values is None else np.nan_to_num(values, nan=-np.inf))
            )
        if kinds[name] not in (ColumnKind.NUMBER, ColumnKind.CATEGORY) and name not in targets:
            continue
        missing_tokens = (*settings.global_missing_tokens, *column_tokens.get(name, ()))
        if values is None:
            values = _try_parse_numbers(tables, Column(name, missing=missing_tokens, detection_limit="limit"))
        is_number.append(values is not None)
        if values is None:
            columns[name] = _hash_cells(tables, name)
        else:
            columns[name] = np.where(is_marked_missing(values, missing_tokens), np.nan, values)
    is_target = np.array([name in targets for name in columns])
    return EncodedTable(
        [*columns], np.column_stack([*columns.values()]), np.array(is_number), is_target, sorted(digests)
    )


def _try_parse_numbers(tables: list[Table], column: Column) -> Array | None:
    with suppress(UserError):
        return np.concatenate([table.parse_numbers(column) for table in tables])
    return None


def _hash_cells(tables: list[Table], name: str) -> Array:
    cells = [cell for table in tables for cell in table[name].tolist()]
    codes = {cell: float(int(compute_fingerprint(get_level_key(cell))[:12], 16)) for cell in set(cells)}
    return np.array([codes.get(cell, 0.0) for cell in cells])


def label_identical_rows(values: Array) -> Array:
    """Return, for each row of `values [n, M]`, the index of the first identical row."""
    first_indices: dict[bytes, int] = {}
    rows = np.ascontiguousarray(np.nan_to_num(values, nan=-np.inf))
    return np.array([first_indices.setdefault(cells.tobytes(), row) for row, cells in enumerate(rows)])


def find_connected_components(node_count: int, sources: Array, targets: Array) -> Array:
    """Return the lowest node index in each node's component, given the edges `sources[i]` to `targets[i]`."""
    labels = np.arange(node_count)
    while not np.array_equal(labels[sources], labels[targets]):
        lowest = np.minimum(labels[sources], labels[targets])
        for ends in (labels[sources], labels[targets]):
            np.minimum.at(labels, ends, lowest)
        while not np.array_equal(labels[labels], labels):
            labels = labels[labels]
    return labels


def sample_indices(size: int, max_count: int) -> Array:
    """Return at most `max_count` evenly spaced indices in `range(size)`."""
    return np.unique(np.linspace(0, size - 1, min(size, max_count)).round().astype(int))


def is_significant_count(observed: int, expected: float) -> bool:
    """Return True if `observed` is at least 5 times `expected` and its Poisson tail probability is below 0.002."""
    if observed < max(1, 5 * expected):
        return False
    # At five times the mean, the tail's terms shrink at least fivefold each, which bounds it by its first.
    first_term = observed * np.log(expected + 1e-300) - expected - np.log(np.arange(1, observed + 1)).sum()
    return bool(1.25 * np.exp(first_term) < 0.002)


def has_enough_groups(labels: Array) -> bool:
    """Return True if `labels` has 6 multi-row groups that cover 10% of the rows, or 3 that cover 30%."""
    sizes = np.bincount(labels)
    group_count, fraction = (sizes > 1).sum(), np.mean(sizes[labels] > 1)
    return bool((group_count >= 6 and fraction >= 0.1) or (group_count >= 3 and fraction >= 0.3))
