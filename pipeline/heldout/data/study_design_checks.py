"""Rejecting study designs that would give a wrong result unless the user clarifies them in the settings."""

import re
from collections.abc import Collection

import numpy as np

from ..runtime.errors import UserError, format_list, format_override
from ..runtime.records import Array, Column
from .name_hints import split_words
from .roles import RoleAssignment

MIN_ROWS_WITHOUT_TARGET = 5
MIN_CENSORED_FRACTION = 0.15

_FOLLOW_UP_TIME = re.compile(r"((.* )?(\w*time|survival|follow ?up)( .*)?|((os|pfs|rfs|n) )?(days|weeks|months))")
_EVENT_INDICATOR = re.compile(r"((os|pfs|rfs|vital) )?(fustat|status)|(.* )?(event|cens\w*|dead|death|died)( .*)?")


def validate_baseline_rows(
    roles: RoleAssignment, values: dict[str, Array], explicit_inputs: Collection[str | None]
) -> None:
    """Raise if an input is recorded only on rows without a target, as REDCap exports a subject's baseline fields."""
    has_target = ~np.isnan([values[target.name] for target in roles.targets]).all(axis=0)
    if min((~has_target).sum(), has_target.sum()) < MIN_ROWS_WITHOUT_TARGET:
        return
    names = []
    for column in roles.inputs:
        is_known = ~np.isnan(values[column.name])
        is_misplaced = is_known[~has_target].sum() >= max(MIN_ROWS_WITHOUT_TARGET, 2 * is_known[has_target].sum())
        if is_misplaced and is_known[has_target].mean() < 0.1 and column.name not in explicit_inputs:
            names.append(column.name)
    if names:
        raise UserError(
            f"{format_list(map(repr, names), 4)}: the values stand on rows that have no target, and the rows that "
            "have one are blank. If they are baseline values, fill them down to each subject's other rows. Otherwise "
            f"set {format_override('data.ignore', names)}."
        )


def validate_not_censored(
    roles: RoleAssignment, values: dict[str, Array], explicit_inputs: Collection[str | None]
) -> None:
    """Raise if a time to an event and its event indicator are a target and an input, in either order."""
    for target in roles.targets:
        for column in (column for column in roles.inputs if column.name not in explicit_inputs):
            for time, event in ((target, column), (column, target)):
                if _is_censored_time(time, event, values):
                    raise UserError(
                        f"'{time.name}' looks like a censored time to an event, with '{event.name}' as its indicator. "
                        "heldout has no survival models: regressing such times is biased, and either column leaks the "
                        "other. Make a target for the event by a fixed time, among the rows whose state is then known, "
                        f"and list both columns in data.ignore. If '{column.name}' is an ordinary input, set "
                        f"{format_override('data.features', ['*', column.name])}."
                    )


def _is_censored_time(time: Column, event: Column, values: dict[str, Array]) -> bool:
    is_known = ~np.isnan(values[time.name] + values[event.name])
    times, events = values[time.name][is_known], values[event.name][is_known]
    if time.levels or len(np.unique(events)) not in (2, 3) or len(np.unique(times)) <= 10 or times.min() < 0:
        return False
    # With a fixed follow-up period, one event state covers exactly the rows with the maximum time.
    is_longest = times == times.max()
    if is_longest.mean() >= MIN_CENSORED_FRACTION and np.array_equal(is_longest, events == events[is_longest][0]):
        return True
    is_time = _FOLLOW_UP_TIME.fullmatch(split_words(time.name))
    return bool(is_time and _EVENT_INDICATOR.fullmatch(split_words(event.name)))
