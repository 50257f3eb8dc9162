"""Accessing settings by dotted key."""

from collections.abc import Mapping
from typing import Any

from ..core.scopes import Scope, get_scope, get_scopes
from ..runtime.errors import UserError, format_suggestion
from ..runtime.options import is_in_section
from .validation import AllSettings

PER_COLUMN_KEY = "data.missing"  # its keys are the user's column names, which may hold dots
USER_CODE_KEYS = ("model.module", "model.estimator")  # any key under these is an argument of the user's class


def flatten_keys(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        name = f"{prefix}{key}"
        is_section = isinstance(value, Mapping) and name != PER_COLUMN_KEY
        flat |= flatten_keys(value, f"{name}.") if is_section else {name: value}
    return flat


def set_nested(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, name = key.split(".")
    for section in sections:
        if not isinstance(values.get(section), dict):
            values[section] = {}
        values = values[section]
    values[name] = value


def list_setting_keys() -> list[str]:
    return list(get_scopes(AllSettings))


def has_scope(key: str, scope: Scope) -> bool:
    """Return True if the setting `key` has any flag of `scope`."""
    return bool(get_scope(AllSettings, key) & scope)


def is_known_key(key: str) -> bool:
    return key in list_setting_keys() or any(is_in_section(key, section) for section in (*USER_CODE_KEYS, "search"))


def build_unknown_key_error(key: str) -> UserError:
    return UserError(f"There is no setting '{key}'. {format_suggestion(key, list_setting_keys())}")


def split_names_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    """Split `arguments` into run names and KEY=VALUE overrides. A run name may contain `=`, as in `mlp seed=1`."""
    overrides = [argument for argument in arguments if is_known_key(argument.partition("=")[0]) and "=" in argument]
    return [argument for argument in arguments if argument not in overrides], overrides
