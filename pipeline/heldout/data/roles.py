"""Assigning each column its role: target, input, group, time or omitted."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..core.settings import DataConfig
from ..runtime.errors import UserError, format_list, format_override
from ..runtime.records import Column, ColumnRole, ColumnUsage, ExclusionReason
from .identifiers import flag_ambiguous_ids, flag_serial_numbers
from .table import Table
from .type_inference import MAX_LEVELS, ColumnKind, Profile, find_levels, infer_column_profile

MAX_CLASSES = 50
FILE_ORDER = "row"


@dataclass(frozen=True)
class RoleAssignment:
    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    groups: tuple[Column, ...]  # those of data.group
    time: str | None
    label_column: str | None  # the source of the row labels
    profiles: dict[str, Profile]
    uses: tuple[ColumnUsage, ...]
    notes: tuple[str, ...]

    @property
    def numeric_columns(self) -> tuple[str, ...]:
        return tuple(column.name for column in (*self.inputs, *self.targets) if not column.levels)


class _OmissionReason(NamedTuple):
    description: str
    omission: ExclusionReason | None


@dataclass(frozen=True)
class _ColumnOptions:
    """The per-column options from the data settings."""

    settings: DataConfig
    verbatim: set[str]
    log_columns: set[str]
    missing_tokens: dict[str, tuple[str, ...]]

    def get_missing_tokens(self, name: str) -> tuple[str, ...]:
        return (*self.settings.global_missing_tokens, *self.missing_tokens.get(name, ()))

    def build_numeric_column(self, name: str, is_duration: bool = False) -> Column:
        tokens, limit = self.missing_tokens.get(name, ()), self.settings.detection_limit
        return Column(
            name, log=name in self.log_columns, missing=tokens, detection_limit=limit, is_duration=is_duration
        )

    def build_categorical_column(self, table: Table, name: str) -> Column:
        if name in self.log_columns:
            raise UserError(f"data.log names '{name}', which holds categories, not numbers.")
        levels = find_levels(
            table[name], self.get_missing_tokens(name), name in self.verbatim or name in table.categorical_columns
        )
        labels = tuple(table.value_labels.get(name, {}).get(code, code) for code in levels)
        if labels == levels or len(set(labels)) < len(labels):
            return Column(name, levels, missing=self.missing_tokens.get(name, ()))
        return Column(name, labels, missing=self.missing_tokens.get(name, ()), codes=levels)


def assign_roles(table: Table, settings: DataConfig) -> RoleAssignment:
    targets = table.select_columns(settings.target, "data.target")
    verbatim, log_columns = (
        set(table.select_columns(getattr(settings, key), f"data.{key}")) for key in ("categories", "log")
    )
    options = _ColumnOptions(settings, verbatim, log_columns, get_missing_tokens(table, settings))
    profiles = {name: infer_column_profile(table, name, options.get_missing_tokens(name)) for name in table.names}
    if not settings.time:
        profiles = flag_serial_numbers(table, profiles, [*targets])
    if not settings.time and settings.group is None:
        profiles = flag_ambiguous_ids(table, profiles, targets[0])
    groups = [table.require_column(name, "data.group") for name in settings.group or ()]
    uses_file_order = settings.time == FILE_ORDER and not table.find_column(FILE_ORDER)
    time = table.require_column(settings.time, "data.time") if settings.time and not uses_file_order else None
    if conflicts := {*groups, time} & set(targets):
        raise UserError(f"'{conflicts.pop()}' is the target, so it cannot also be data.group or data.time.")
    if time in groups:
        raise UserError(f"'{time}' is data.time, so it cannot also be in data.group.")

    reserved_roles = (
        dict.fromkeys(groups, ColumnRole.GROUP) | {time: ColumnRole.TIME} | dict.fromkeys(targets, ColumnRole.TARGET)
    )
    label_column = _select_label_column(table, settings, profiles)
    reasons = _find_omitted_columns(table, settings, profiles, reserved_roles, verbatim)
    inputs = tuple(
        _build_input_column(table, name, profiles[name], options)
        for name in table.names
        if name not in reasons and name not in reserved_roles
    )
    if not inputs and not (settings.time and settings.lags):
        omitted = format_list(f"'{name}' ({reason.description})" for name, reason in reasons.items())
        raise UserError(f"{table.source} has no usable input. " + (f"Left out: {omitted}." if reasons else ""))
    numeric_columns = tuple(column.name for column in inputs if not column.levels)
    target_columns, notes = _build_target_columns(
        replace(table, numeric_columns=numeric_columns), targets, profiles, options
    )

    used_columns = {column.name: column for column in (*inputs, *target_columns)}
    uses = tuple(
        _describe_column_use(used_columns[name], reserved_roles.get(name, ColumnRole.INPUT))
        if name in used_columns
        else ColumnUsage(
            name,
            reserved_roles.get(name, ColumnRole.EXCLUDED),
            profiles[name].kind,
            *reasons.get(name, _OmissionReason("", None)),
        )
        for name in table.names
    )
    group_columns = tuple(options.build_categorical_column(table, name) for name in groups)
    return RoleAssignment(inputs, target_columns, group_columns, time, label_column, profiles, uses, notes)


def get_missing_tokens(table: Table, settings: DataConfig) -> dict[str, tuple[str, ...]]:
    """Return each column's missing-value tokens, from the file's metadata and from data.missing."""
    tokens = dict(table.declared_missing)
    for selector, configured in settings.column_missing_tokens.items():
        for name in table.select_columns((selector,), "data.missing"):
            codes = [code for code, label in table.value_labels.get(name, {}).items() if label in configured]
            tokens[name] = (*tokens.get(name, ()), *configured, *codes)
    return tokens


def select_ignored_columns(table: Table, settings: DataConfig) -> set[str]:
    return set(
        table.select_columns(
            tuple(name for name in settings.ignore if name not in table.unread_variables), "data.ignore"
        )
    )


def _select_label_column(table: Table, settings: DataConfig, profiles: dict[str, Profile]) -> str | None:
    """Return data.row_names, or else the first column of names, IDs or dates that is not ignored."""
    ignored = select_ignored_columns(table, settings)
    if settings.row_names:
        if (name := table.require_column(settings.row_names, "data.row_names")) in ignored:
            raise UserError(f"data.row_names is '{name}', which data.ignore keeps out of every output. Unset one.")
        return name
    for kind in (ColumnKind.NAME, ColumnKind.ID, ColumnKind.DATE):
        for name, column_profile in profiles.items():
            if column_profile.kind == kind and name not in ignored:
                return name
    return None


def _find_omitted_columns(
    table: Table,
    settings: DataConfig,
    profiles: dict[str, Profile],
    reserved_roles: dict[str | None, ColumnRole],
    verbatim: set[str],
) -> dict[str, _OmissionReason]:
    ignored = select_ignored_columns(table, settings)
    selected = set(table.select_columns(settings.features, "data.features")) if settings.features else None
    # Only an explicit column name overrides the inferred type, because a glob may match an ID by accident.
    explicit_inputs = {table.find_column(name) for name in settings.features or ()} | verbatim
    for name in {table.find_column(name) for name in settings.features or ()} & set(reserved_roles) - {None}:
        if reserved_roles[name] != ColumnRole.TARGET or not settings.time:
            raise UserError(f"'{name}' is the {reserved_roles[name]}, so it cannot also be in data.features.")
    reasons = {}
    for name in (name for name in table.names if name not in reserved_roles):
        kind = profiles[name].kind
        if name in ignored:
            reasons[name] = _OmissionReason("in data.ignore", ExclusionReason.ASKED)
        elif name == table.find_column(settings.row_names or "") and name not in explicit_inputs:
            reasons[name] = _OmissionReason("labels the rows (data.row_names)", ExclusionReason.ASKED)
        elif selected is not None and name not in selected:
            reasons[name] = _OmissionReason("not in data.features", ExclusionReason.ASKED)
        elif kind in (ColumnKind.EMPTY, ColumnKind.CONSTANT):
            reasons[name] = _OmissionReason(
                "no values" if kind == ColumnKind.EMPTY else "one value in every row", ExclusionReason.USELESS
            )
        elif kind not in (ColumnKind.NUMBER, ColumnKind.CATEGORY) and name not in explicit_inputs:
            article = "an" if kind == ColumnKind.ID else "a"
            reasons[name] = _OmissionReason(
                f"looks like {article} {kind}; name it in data.features to use it", ExclusionReason.GUESSED
            )
        elif profiles[name].is_multi_select and name not in explicit_inputs and settings.decimal is None:
            raise UserError(
                f"The commas in '{name}' may separate the choices of a multiple-selection question. If so, set "
                f"{format_override('data.categories', [name])}. If they are decimal commas, set "
                f"{format_override('data.features', ['*', name])}."
            )
        elif profiles[name].warning and name not in explicit_inputs:
            raise UserError(
                f"'{name}' {profiles[name].warning}. If so, add it to data.ignore. If it is an input, name it in "
                f"data.features: {format_override('data.features', ['*', name])} takes it with all the others."
            )
    return reasons


def _build_input_column(table: Table, name: str, profile: Profile, options: _ColumnOptions) -> Column:
    if profile.is_numeric and name not in options.verbatim:
        return options.build_numeric_column(name, profile.is_duration)
    if profile.kind == ColumnKind.DATE and name not in options.verbatim:
        raise UserError(f"'{name}' holds dates, which cannot be an input. To order the rows by it, set data.time.")
    column = options.build_categorical_column(table, name)
    if len(column.levels) > 10 * MAX_LEVELS:
        raise UserError(
            f"'{name}' has {len(column.levels):,} categories, and the limit is {10 * MAX_LEVELS:,}. Leave it out."
        )
    return column


def _build_target_columns(
    table: Table, names: list[str], profiles: dict[str, Profile], options: _ColumnOptions
) -> tuple[tuple[Column, ...], tuple[str, ...]]:
    if empty_names := [name for name in names if profiles[name].kind == ColumnKind.EMPTY]:
        raise UserError(f"The target '{empty_names[0]}' has no values in {table.source}.")
    if conflicts := [name for name in names if name.endswith(("_low", "_high")) and name.rpartition("_")[0] in names]:
        raise UserError(f"The target '{conflicts[0]}' has the name of another target's prediction interval. Rename it.")
    settings, name, notes = options.settings, names[0], []
    task: str | None = settings.task
    if task is None and (not profiles[name].is_numeric or name in options.verbatim):
        task = "classification"
    elif task is None and len(names) == 1:
        values = table.parse_numbers(
            options.build_numeric_column(name, profiles[name].is_duration), settings.global_missing_tokens
        )
        distinct = np.unique(values[~np.isnan(values)])
        if 2 <= len(distinct) <= 10 and (distinct == distinct.round()).all():
            task, other_task = "regression", "classification"
            if len(distinct) == 2 and not settings.time:
                task, other_task = other_task, task
            notes.append(
                f"'{name}' has only {len(distinct)} values, all whole numbers, and was taken for {task}. "
                f"Set data.task={other_task} to change that."
            )
    if task != "classification":
        return tuple(options.build_numeric_column(name, profiles[name].is_duration) for name in names), tuple(notes)
    if len(names) > 1:
        raise UserError(f"Classification takes one target column that names the class, not {format_list(names)}.")
    if settings.time:
        raise UserError(f"'{name}' holds classes, and data.time forecasts only numbers. Unset data.time.")
    column = options.build_categorical_column(table, name)
    if len(column.levels) > MAX_CLASSES:
        raise UserError(
            f"The target '{name}' has {len(column.levels):,} different values ({format_list(column.levels, 3)}), too "
            f"many for classes (the limit is {MAX_CLASSES}). If it is a quantity, write it as plain numbers and leave "
            "data.task unset."
        )
    return (column,), tuple(notes)


def _describe_column_use(column: Column, role: ColumnRole) -> ColumnUsage:
    if column.levels:
        return ColumnUsage(
            column.name,
            role,
            "class" if role == ColumnRole.TARGET else ColumnKind.CATEGORY,
            format_list(column.levels, 6),
        )
    details = ("a duration in seconds" if column.is_duration else "", "as a logarithm" if column.log else "")
    return ColumnUsage(column.name, role, ColumnKind.NUMBER, ", ".join(filter(None, details)))
