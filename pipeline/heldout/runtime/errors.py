"""The exception for invalid user input, and formatting helpers for error messages."""

import json
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

from .secrets import redact_credentials


class UserError(ValueError):
    """The message names the cause and the fix. Commands print it, without a traceback, and exit with status 2."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_credentials(message))


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    items = [str(name) for name in names]
    return ", ".join(items[:max_count]) + (f" and {len(items) - max_count:,} more" if len(items) > max_count else "")


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match for `name`, or else lists `valid_names`."""
    by_casefold = {option.casefold(): option for option in valid_names}
    matches = get_close_matches(name.casefold(), by_casefold, n=1)
    return (
        f"Did you mean '{by_casefold[matches[0]]}'?"
        if matches
        else f"Choose from: {format_list(by_casefold.values())}."
    )


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def quote_argument(text: str) -> str:
    """Quote `text` as a shell argument. Prefer double quotes, which work in sh, cmd.exe and PowerShell."""
    if re.fullmatch(r"[\w+/][\w.=+/:-]*|-\w", text):
        return text
    if is_safe_in_quotes(text) or os.name == "nt":
        return f'"{text}"'
    return shlex.quote(text)


def is_safe_in_quotes(text: str) -> bool:
    """Return True if no shell expands or escapes any character of `text` inside double quotes."""
    return not re.search(r'["\u201c-\u201e$`%!\n]|\\(?![\w\'])', text)


def format_override(key: str, value: object) -> str:
    """Return KEY=VALUE, quoted as an argument of a heldout command."""
    return quote_argument(f"{key}={_format_value(value)}")


def _format_value(value: object, is_nested: bool = False) -> str:
    if isinstance(value, Mapping):
        return (
            "{"
            + ", ".join(f"{_format_value(key, True)}: {_format_value(item, True)}" for key, item in value.items())
            + "}"
        )
    if isinstance(value, list | tuple):
        return f"[{','.join(_format_value(item, True) for item in value)}]"
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    text = str(value)
    is_plain = re.fullmatch(r"-?\w[\w.+-]*", text) if is_nested else text[0] not in "['\"" and text != "null"
    return text if is_plain else "'" + text.replace("'", "''") + "'"
