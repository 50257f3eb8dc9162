"""Reading and writing YAML 1.2, as DVC does, so that a column called `no` is a string and 1e-5 is a number."""

from copy import deepcopy
from functools import lru_cache
from io import StringIO
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..runtime.errors import UserError


def read_yaml(path: Path, keep_comments: bool = False) -> dict[str, Any]:
    try:
        values = deepcopy(_parse_yaml(path.read_bytes(), keep_comments)) or {}
    except YAMLError as error:
        # Report only the line number and the problem: the line's text may contain a password.
        mark = getattr(error, "problem_mark", None)
        location = f" on line {mark.line + 1}" if mark else ""
        raise UserError(f"{path.name} is not valid YAML{location}: {getattr(error, 'problem', error)}.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path.name} must hold settings as `key: value` lines.")
    return values


@lru_cache
def _parse_yaml(content: bytes, keep_comments: bool) -> Any:
    return YAML(typ="rt" if keep_comments else "safe", pure=True).load(content)


def to_yaml(values: dict[str, Any]) -> str:
    writer, stream = YAML(), StringIO()
    writer.width = 4096
    writer.representer.ignore_aliases = lambda _: True
    writer.representer.add_representer(
        type(None), lambda representer, _: representer.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    writer.dump(values, stream)
    return stream.getvalue()
