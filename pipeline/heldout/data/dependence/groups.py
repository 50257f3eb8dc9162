"""Assigning each row a group ID, from data.group and from the dependence that is detected in the file."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ...core.settings import DataConfig
from ...runtime.errors import UserError, format_count, format_list
from ...runtime.parsing.cells import clean_cell
from ...runtime.records import Array, ColumnRole, Dataset, TestRows
from ..name_hints import NameHint, get_name_hint
from ..roles import RoleAssignment
from ..table import MIN_GROUPS, Table
from ..type_inference import ColumnKind, encode_levels
from . import duplicates, replicates
from .encoded_table import EncodedTable, find_connected_components, label_identical_rows
from .interpolation import find_interpolated_rows

DISABLE_SETTING = "data.group_duplicates=false"
MIN_UNAFFECTED_RATIO = 0.7  # the size of a class without interpolated rows, over that of one with them


def group_rows(
    data: Dataset, tables: list[Table], roles: RoleAssignment, encoded: EncodedTable, settings: DataConfig
) -> Dataset:
    subject = _find_subject(tables, roles) if settings.group is None and settings.group_duplicates else None
    if roles.groups:
        data = _group_by_columns(data, tables, roles, settings)
    elif subject:
        data = _group_by_subject(data, *subject)
    if not settings.group_duplicates:
        return data
    has_groups = bool(roles.groups or subject)
    rows = np.flatnonzero(data.has_target)
    for labels, description in _find_related_rows(encoded.subset(rows), has_groups) if len(rows) else ():
        data = _merge_groups(data, rows, labels, description)
    return _drop_overlapping_test_rows(data)


def drop_interpolated_rows(data: Dataset, encoded: EncodedTable) -> Dataset:
    """Clear the targets of synthetic rows, because each leaks information between itself and its two source rows."""
    rows = np.flatnonzero(data.has_target & ~data.is_holdout)
    if not data.schema.classes and not encoded.is_continuous[encoded.is_target].any():
        return data  # interpolation would have given the target many values
    classes = data.targets[rows, 0].astype(int) if data.schema.classes else np.zeros(len(rows), int)
    is_interpolated = np.zeros(len(data.row_numbers), bool)
    is_interpolated[rows] = find_interpolated_rows(encoded.subset(rows), classes)
    if not is_interpolated.any():
        return data
    # Smoothly related columns give collinear rows too, but in every class. Oversampling skips the largest class.
    class_sizes = np.bincount(classes)
    is_affected = np.bincount(classes, is_interpolated[rows]) > 0
    if class_sizes[~is_affected].max(initial=0) < MIN_UNAFFECTED_RATIO * class_sizes[is_affected].max():
        raise UserError(
            f"{format_count(int(is_interpolated.sum()), 'row')}, such as data row "
            f"{data.row_numbers[is_interpolated][0]}, lie on the straight line between two others. If they were made "
            "by interpolation or oversampling, they leak: give data.path the table without them. If they are real, "
            f"set {DISABLE_SETTING}."
        )
    data = data.record_dropped_rows(is_interpolated, "that had been interpolated between two others").add_notes(
        f"Left out {format_count(int(is_interpolated.sum()), 'row')} on the straight line between two others, as "
        f"oversampling by SMOTE makes them. To keep them, set {DISABLE_SETTING}."
    )
    return replace(data, targets=np.where(is_interpolated[:, None], np.nan, data.targets))


def get_configured_group_ids(data: Dataset, tables: list[Table], roles: RoleAssignment, settings: DataConfig) -> Array:
    """Return each row's group ID under data.group: the index of the group's first row."""
    columns = []
    for column in roles.groups:
        missing_tokens = (*settings.global_missing_tokens, *column.missing)
        codes = encode_levels(
            concatenate_cells(tables, column.name), missing_tokens, column.name in settings.categories
        )
        if (is_missing := np.isnan(codes) & data.has_target).any():
            row = int(is_missing.argmax())
            location = tables[0].locate_row(row) if row < len(tables[0]) else tables[1].locate_row(row - len(tables[0]))
            raise UserError(f"{location}, has no '{column.name}'. data.group needs a value in every row.")
        columns.append(codes)
    return label_identical_rows(np.column_stack(columns))


def _find_subject(tables: list[Table], roles: RoleAssignment) -> tuple[str, Array] | None:
    """Return a repeating ID column's name and group IDs. Prefer subjects to samples, then more groups to fewer."""
    candidates = []
    for name in (name for name, profile in roles.profiles.items() if profile.kind == ColumnKind.ID):
        if name in (column.name for column in roles.targets):
            continue
        codes, hint = encode_levels(concatenate_cells(tables, name)), get_name_hint(name)
        _validate_id_is_filled(tables[0], name, codes[: len(tables[0])], hint)
        labels = label_identical_rows(np.where(np.isnan(codes), -1 - np.arange(len(codes)), codes)[:, None])
        # A test file may restart its sample numbers, but would not reuse a subject ID for another subject.
        tested_labels = labels if hint == NameHint.SUBJECT else labels[: len(tables[0])]
        if MIN_GROUPS <= (distinct_count := len(np.unique(tested_labels))) < len(tested_labels):
            candidates.append(((hint != NameHint.SUBJECT, hint != NameHint.SAMPLE, -distinct_count), name, labels))
    return min(candidates, key=lambda candidate: candidate[0])[1:] if candidates else None


def _validate_id_is_filled(table: Table, name: str, codes: Array, hint: NameHint | None) -> None:
    is_blank = np.isnan(codes)
    if hint in (NameHint.SUBJECT, NameHint.SAMPLE) and not is_blank[0] and is_blank[1:][~is_blank[:-1]].mean() > 0.8:
        raise UserError(
            f"{table.locate_row(int(is_blank.argmax()))}, has no '{name}', which seems to stand only on the first "
            "row of each block. Fill it down, with any other column written so. If the blanks are real, set "
            '"data.group=[]".'
        )


def concatenate_cells(tables: list[Table], name: str) -> Array:
    return np.concatenate([table[name].astype(object) for table in tables])


def _group_by_columns(data: Dataset, tables: list[Table], roles: RoleAssignment, settings: DataConfig) -> Dataset:
    group_ids, is_scored = get_configured_group_ids(data, tables, roles, settings), data.has_target
    if (is_shared := np.isin(group_ids, group_ids[data.is_holdout & is_scored]) & ~data.is_holdout & is_scored).any():
        group_label = format_list(clean_cell(tables[0][column.name][is_shared.argmax()]) for column in roles.groups)
        raise UserError(f"The group '{group_label}' is in both files, so the test is not independent.")
    names = " and ".join(f"'{column.name}'" for column in roles.groups)
    groups_text = format_count(len(np.unique(group_ids[is_scored])), "group")
    return replace(data, group_ids=group_ids).add_notes(f"Rows stay together in {groups_text} of {names}.")


def _group_by_subject(data: Dataset, name: str, group_ids: Array) -> Dataset:
    columns = tuple(
        replace(use, role=ColumnRole.GROUP, detail="", exclusion_reason=None)
        if use.name == name and use.role != ColumnRole.INPUT
        else use
        for use in data.metadata.columns
    )
    group_count = len(np.unique(group_ids))
    return replace(data, group_ids=group_ids, metadata=replace(data.metadata, columns=columns)).add_notes(
        f"'{name}' is an ID that repeats, so rows stay together in {format_count(group_count, 'group')} of it. "
        f'To group by another column, name it in data.group. To part them, set {DISABLE_SETTING}, or "data.group=[]" '
        "and name it in data.features if it is an input."
    )


def _find_related_rows(encoded: EncodedTable, has_groups: bool) -> Iterator[tuple[Array | None, str]]:
    yield duplicates.find_duplicate_rows(encoded), "are copies of each other"
    yield duplicates.find_duplicate_inputs(encoded), "have the same inputs"
    if has_groups:
        return  # similar but distinct rows of two subjects are independent samples
    yield duplicates.find_duplicate_measurements(encoded), "agree in their fine-grained inputs"
    for labels in replicates.find_near_duplicates(encoded):
        yield labels, "are nearly identical, as replicate scans of one sample are"
    yield replicates.find_same_target_replicates(encoded), "have the same target and like inputs, as replicate scans do"


def _merge_groups(data: Dataset, rows: Array, labels: Array | None, description: str) -> Dataset:
    """Merge the groups whose rows share a label. `labels` maps each of `rows` to the index of one row of its set."""
    if labels is None:
        return data
    old_ids = data.group_ids[rows]
    new_ids = find_connected_components(len(data.group_ids), old_ids, old_ids[labels])[old_ids]
    sizes = np.unique(new_ids, return_counts=True)[1]
    if len(sizes) == len(np.unique(old_ids)):
        return data
    # Labels that cut across the groups, as a design shared by all subjects does, would merge them all.
    if len(sizes) < MIN_GROUPS or (sizes.max() > len(rows) / 2 > np.bincount(old_ids).max()):
        return data
    if data.schema.classes and _match_classes(new_ids, data.targets[rows, 0]):
        return data
    group_ids, set_sizes = data.group_ids.copy(), np.bincount(labels)
    group_ids[rows] = new_ids
    return replace(data, group_ids=group_ids).add_notes(
        f"{format_count(int(set_sizes[set_sizes > 1].sum()), 'row')}, in "
        f"{format_count(int((set_sizes > 1).sum()), 'set')}, {description}, so each set stays together. To part them, "
        f"set {DISABLE_SETTING}."
    )


def _match_classes(group_ids: Array, classes: Array) -> bool:
    """Return True if there are about as many groups as classes, since well separated classes also form clusters."""
    return len(np.unique(group_ids)) < 1.5 * len(np.unique(classes))


def _drop_overlapping_test_rows(data: Dataset) -> Dataset:
    is_train = ~data.is_holdout & data.has_target
    is_overlapping = data.is_holdout & np.isin(data.group_ids, data.group_ids[is_train])
    if not is_overlapping.any():
        return data
    if np.array_equal(is_overlapping, data.is_holdout):
        raise UserError(
            "Every test row repeats a row of the main file or shares its subject, so the test is not independent. "
            f"If that is meant, set {DISABLE_SETTING}."
        )
    is_scored = is_overlapping & data.has_target
    overlapping = TestRows(
        data.inputs[is_scored], data.targets[is_scored], data.row_numbers[is_scored], data.group_ids[is_scored]
    )
    data = replace(data, overlapping_rows=overlapping).record_dropped_rows(
        is_scored, "of the test file that overlapped the training rows"
    )
    return data.select_rows(~is_overlapping).add_notes(
        f"Left out {format_count(int(is_overlapping.sum()), 'test row')} of a sample or subject that the main file "
        "has too. The error on the whole test file is given too."
    )
