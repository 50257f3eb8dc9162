"""What each setting affects. Masking, result keys, staleness and the logged settings all derive from this.

A scope is `Annotated` metadata on a field of `Settings`. Fields of that section inherit it unless they declare one.
"""

from collections.abc import Iterator
from enum import Flag, auto
from functools import cache
from typing import Any

from pydantic import BaseModel

from ..runtime.options import is_in_section


class Scope(Flag):
    DATA = auto()  # changes the prepared dataset
    FOLDS = auto()  # changes how the rows are split
    FIT = auto()  # changes what any learner fits
    LEARNER = auto()  # changes a fit only if the learner lists it in `get_used_settings`
    REPORT = auto()  # changes what is derived from the results: scores, verdicts and prediction intervals
    TRACKING = auto()  # changes what is logged, or under which name
    MACHINE = auto()  # selects where work runs or is stored; changes no result and is never logged

    # Modifiers
    OWN_STEP = auto()  # applies only to the step (a scheme, or `final`) that its section is named after
    SECRET = auto()  # may contain credentials
    ROW_LABELS = auto()  # may contain row labels, such as a patient's name


@cache
def get_scopes(settings_type: type[BaseModel]) -> dict[str, Scope]:
    """Return every setting's scope by its dotted key."""
    return dict(_iterate_scopes(settings_type, "", Scope(0)))


def get_scope(settings_type: type[BaseModel], key: str) -> Scope:
    """Return the scope of `key`, which may lie inside a setting, as model.estimator.C does. Empty if it is unknown."""
    return next((scope for name, scope in get_scopes(settings_type).items() if is_in_section(key, name)), Scope(0))


def select_values(settings: BaseModel, scope: Scope) -> dict[str, Any]:
    """Return the JSON values, by dotted key, of the settings that have any flag of `scope`."""
    values, selected = settings.model_dump(mode="json"), {}
    for key, declared_scope in get_scopes(type(settings)).items():
        if declared_scope & scope:
            section, _, name = key.rpartition(".")
            selected[key] = values[section][name] if section else values[name]
    return selected


def _iterate_scopes(section: type[BaseModel], prefix: str, inherited: Scope) -> Iterator[tuple[str, Scope]]:
    for name, field in section.model_fields.items():
        scope = next((item for item in field.metadata if isinstance(item, Scope)), inherited)
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _iterate_scopes(field.annotation, f"{prefix}{name}.", scope)
        else:
            yield prefix + name, scope
