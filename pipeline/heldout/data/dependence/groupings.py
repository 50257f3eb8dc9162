"""Detecting grouping columns from their values, regardless of their names. Each scheme holds their groups out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from statistics import NormalDist

import numpy as np

from ...runtime.records import Array, Dataset
from ..name_hints import NameHint, get_name_hint, split_words
from ..roles import RoleAssignment
from ..table import Table
from ..type_inference import ColumnKind, encode_levels
from .encoded_table import EncodedTable, sample_indices
from .group_effects import compute_group_effect, compute_level_means
from .groups import concatenate_cells

SIGNIFICANCE = 0.002  # for the whole table
MIN_LEVELS = 6  # fewer are the levels of a factor
MIN_DOSE_LEVELS = 10  # for whole numbers that are spaced as doses are
MIN_QUANTITY_LEVELS = 16  # for fractions, and for a column that is named like a quantity or a treatment
MIN_ROWS_PER_LEVEL = 1.5
MAX_SIZE_VARIATION = 0.6  # coefficient of variation of the group sizes
# Of the intraclass correlation. A repeated measurement value defines a group only at a high ICC.
MIN_CODE_ICC, MIN_QUANTITY_ICC = 0.15, 0.6
MAX_GROUPINGS = 3  # each costs ten fits in every scheme
MAX_CANDIDATES, MAX_ROWS, MAX_COVARIATES, MAX_OUTPUTS, MAX_ONE_HOT_LEVELS = 40, 20_000, 30, 5, 12


@dataclass(frozen=True)
class Candidate:
    name: str
    levels: Array  # [n] from 0
    values: Array | None  # each level's number, if the column could be a numeric input

    @property
    def is_quantity(self) -> bool:
        """Whether its values are fractions, or are as unevenly frequent as measurements are."""
        if self.values is None:
            return False
        sizes = np.bincount(self.levels)[: len(self.values)]
        return bool((self.values % 1).any() or sizes.std() > MAX_SIZE_VARIATION * sizes.mean())


def detect_groupings(data: Dataset, tables: list[Table], roles: RoleAssignment, encoded: EncodedTable) -> Dataset:
    """Add the columns whose rows share an offset. They depend on the whole file, and not on the choice of inputs."""
    table = tables[0]
    in_main_file = data.row_numbers <= len(table)
    rows, cluster_ids = data.row_numbers[in_main_file] - 1, data.group_ids[in_main_file]
    encoded, targets = encoded.subset(rows), data.targets[in_main_file]
    usable = (each for each in _find_candidates(table, roles, encoded, rows) if _can_hold_out(each, data, targets))
    candidates = [*islice(usable, MAX_CANDIDATES)]
    if not candidates:
        return data
    outputs = _encode_outputs(targets, len(data.schema.classes))
    design, term_columns = _build_design(encoded)
    min_z = NormalDist().inv_cdf(1 - SIGNIFICANCE / len(candidates) / outputs.shape[1])
    accepted: list[Candidate] = []
    while candidates and len(accepted) < MAX_GROUPINGS:
        # A property of a known group, such as a subject's age, must not count that group's rows as independent.
        clusterings = [cluster_ids, *(grouping.levels for grouping in accepted)]
        scores = [
            _score_candidate(each, clusterings, outputs, design[:, term_columns != each.name]) for each in candidates
        ]
        ranked = sorted(
            (pair for pair in zip(scores, candidates, strict=True) if pair[0] > min_z), key=lambda pair: -pair[0]
        )
        accepted += [candidate for _, candidate in ranked[:1]]
        candidates = [candidate for _, candidate in ranked[1:]]
    if not accepted:
        return data
    grouping_ids = np.column_stack([_assign_group_ids(grouping, tables, data.row_numbers - 1) for grouping in accepted])
    return replace(data, grouping_columns=tuple(grouping.name for grouping in accepted), grouping_ids=grouping_ids)


def _assign_group_ids(grouping: Candidate, tables: list[Table], rows: Array) -> Array:
    """Return the main file's levels, followed by those of a test file's rows, with -1 for a group that is new."""
    codes = encode_levels(concatenate_cells(tables, grouping.name))[rows]
    levels = dict(zip(codes, grouping.levels, strict=False))
    return np.array([*grouping.levels, *(levels.get(code, -1) for code in codes[len(grouping.levels) :])])


def _find_candidates(table: Table, roles: RoleAssignment, encoded: EncodedTable, rows: Array) -> Iterator[Candidate]:
    """Yield the columns that have enough repeated values, non-numeric columns first."""
    target_names = {target.name for target in roles.targets}
    indices = {name: index for index, name in enumerate(encoded.names) if encoded.is_number[index]}
    for name in sorted(table.names, key=lambda name: name in indices):
        if name in target_names or roles.profiles[name].kind not in (
            ColumnKind.NUMBER,
            ColumnKind.CATEGORY,
            ColumnKind.ID,
            ColumnKind.NAME,
        ):
            continue
        if {name, *target_names} == set(encoded.names):  # the only input is the factor under study
            continue
        cells = encoded.values[:, indices[name]] if name in indices else encode_levels(table[name])[rows]
        is_known = ~np.isnan(cells)
        values = np.unique(cells[is_known])
        if is_known.mean() < 0.8 or is_known.sum() < MIN_ROWS_PER_LEVEL * len(values):
            continue
        # Replicates are often numbered in the order of their results, so there the name breaks the tie.
        is_number = (
            name in indices
            and roles.profiles[name].kind == ColumnKind.NUMBER
            and get_name_hint(name) != NameHint.COUNTER
        )
        if len(values) >= _get_min_levels(name, values if is_number else None):
            # The rows without a value form one further group.
            yield Candidate(name, np.searchsorted(values, cells), values if is_number else None)


def _get_min_levels(name: str, values: Array | None) -> int:
    has_quantity_name = get_name_hint(name) in (NameHint.INPUT, NameHint.TIME)
    if get_name_hint(split_words(name).rpartition(" ")[2]) in (NameHint.SUBJECT, NameHint.SAMPLE, NameHint.ENTITY):
        has_quantity_name = False  # such as temp_sensor
    if has_quantity_name or (values is not None and (values % 1).any()):
        return MIN_QUANTITY_LEVELS
    return MIN_DOSE_LEVELS if values is not None and _are_spaced_like_doses(values) else MIN_LEVELS


def _are_spaced_like_doses(values: Array) -> bool:
    """Return True if sorted whole numbers have even or widening gaps. Codes are about consecutive, or irregular."""
    return bool(np.ptp(values) > 1.3 * len(values) and (np.diff(values, 2) >= 0).all())


def _can_hold_out(candidate: Candidate, data: Dataset, targets: Array) -> bool:
    """Return False if some class occurs in fewer than two groups, so that a fold could not learn it."""
    classes = range(len(data.schema.classes))
    return all(len(np.unique(candidate.levels[targets[:, 0] == index])) > 1 for index in classes)


def _encode_outputs(targets: Array, class_count: int) -> Array:
    """Return `[n, outputs]`: the targets, or a one-hot encoding of the most frequent classes, omitting at least one."""
    if not class_count:
        return targets[:, :MAX_OUTPUTS]
    ranked_classes = np.argsort(-np.bincount(targets[:, 0].astype(int)), kind="stable")
    return 1.0 * (targets == ranked_classes[: min(class_count - 1, MAX_OUTPUTS)])


def _build_design(encoded: EncodedTable) -> tuple[Array, Array]:
    """Return `[n, P]` standardised terms of the possible inputs, and the name of each term's column."""
    terms, term_columns = [np.zeros(len(encoded.values))], [""]
    inputs = np.flatnonzero(~encoded.is_target)
    for index in inputs[sample_indices(len(inputs), MAX_COVARIATES)] if len(inputs) else ():
        cells = encoded.values[:, index]
        if encoded.is_number[index]:
            masked = np.ma.masked_invalid(cells)
            standardised = ((masked - masked.mean()) / masked.std()).filled(0.0)
            new_terms = [standardised, np.square(standardised.clip(-3, 3)) / 2]
        else:
            levels = np.unique(cells)
            new_terms = [1.0 * (cells == level) for level in levels] if len(levels) <= MAX_ONE_HOT_LEVELS else []
        terms += new_terms
        term_columns += [encoded.names[index]] * len(new_terms)
    return np.column_stack(terms), np.array(term_columns, object)


def _score_candidate(candidate: Candidate, clusterings: list[Array], outputs: Array, design: Array) -> float:
    """Return the largest z-score of the candidate's offsets, with the rows of a known cluster counted once."""
    min_correlation = MIN_QUANTITY_ICC if candidate.is_quantity else MIN_CODE_ICC
    scores = [0.0]
    for output in outputs.T:
        is_usable = ~np.isnan(output)
        if candidate.values is not None:
            is_usable &= candidate.levels < len(candidate.values)
        rows = np.flatnonzero(is_usable)[:MAX_ROWS]
        levels = candidate.levels[rows]
        keys = (clusters[rows] * len(candidate.levels) + levels for clusters in clusterings)
        cluster_ids = min((np.unique(key, return_inverse=True)[1] for key in keys), key=np.max)
        means = compute_level_means(cluster_ids, np.column_stack([levels, output[rows], design[rows]]))
        # A singleton level is no evidence of a shared offset, and is often an outlier.
        cluster_levels = means[:, 0].round().astype(int)
        is_repeated = np.bincount(cluster_levels)[cluster_levels] > 1
        present, levels = np.unique(cluster_levels[is_repeated], return_inverse=True)
        if len(present) >= MIN_LEVELS and is_repeated.mean() >= 0.5:
            values = None if candidate.values is None else candidate.values[present]
            z, correlation = compute_group_effect(levels, means[is_repeated, 1], means[is_repeated, 2:], values)
            scores.append(z if correlation >= min_correlation else 0.0)
    return max(scores)
