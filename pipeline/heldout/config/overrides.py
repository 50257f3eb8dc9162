"""Parsing KEY=VALUE arguments, with Hydra's grammar for values and sweeps."""

import re
from collections.abc import Sequence
from itertools import product
from math import prod
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from ..runtime.errors import UserError

MAX_CONFIGS = 1000

# Keys with free-text values, such as C6H6(GT) or my file.csv, which Hydra's grammar would reject or alter.
TEXT_KEYS = {
    *(f"data.{name}" for name in ("path", "target", "features", "ignore", "categories", "log", "missing")),
    *(f"data.{name}" for name in ("positive", "group", "time", "sheet", "separator", "target_path")),
    *(
        "spectrum.first",
        "spectrum.last",
        "holdout.path",
        "holdout.features",
        "holdout.target",
        "tracking.uri",
        "tracking.artifacts",
        "tracking.experiment",
        "compute.scheduler",
    ),
}


def parse_sweep(arguments: Sequence[str]) -> list[dict[str, Any]]:
    """Return one dictionary of overrides for each combination of the values in `arguments`."""
    grid = dict(map(_parse_argument, arguments))
    if empty_keys := [key for key, values in grid.items() if not values]:
        raise UserError(f"The sweep of {empty_keys[0]} has no values.")
    if (total := prod(map(len, grid.values()))) > MAX_CONFIGS:
        raise UserError(f"This sweep has {total:,} configurations; the limit is {MAX_CONFIGS:,}. Sweep fewer values.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def parse_overrides(arguments: Sequence[str]) -> dict[str, Any]:
    first, *others = parse_sweep(arguments)
    if others:
        raise UserError("Only `heldout run` takes several values for a setting. Write a list as KEY=[A,B].")
    return first


def _parse_argument(argument: str) -> tuple[str, list[Any]]:
    key, separator, text = argument.lstrip("+").partition("=")
    if not separator or not text:
        raise UserError(f"'{argument}' is not a setting. Write KEY=VALUE, such as recipe=linear.")
    if key == "data.missing" and text.startswith("{"):
        return key, [_parse_missing_tokens(text)]
    values = _parse_text_values(text) if key in TEXT_KEYS else _parse_hydra_values(key, text)
    if key.startswith("search.") and len(values) > 1:
        return key, [values]  # 2,5 and range(1,9) are one search, and not a sweep of searches
    return key, values


def _parse_text_values(text: str) -> list[Any]:
    if text == "null":
        return [None]
    if text[0] in "['\"":
        try:
            return YAML(typ="base").load(f"[{text}]")
        except YAMLError:
            pass  # a name such as [Na+] mmol
    return [text]


def _parse_missing_tokens(text: str) -> dict[str, Any]:
    try:
        # YAML needs the space, and Hydra does not.
        missing_tokens = YAML(typ="base").load(re.sub(r":(?=[-\d\[])", ": ", text))
    except YAMLError:
        missing_tokens = None
    if not isinstance(missing_tokens, dict) or "" in missing_tokens.values():
        raise UserError(f"data.missing={text} cannot be read. Write it as {{glucose: 0, 'dose (mg)': [-9, -99]}}.")
    return missing_tokens


def _parse_hydra_values(key: str, text: str) -> list[Any]:
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Transformer
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if not override.is_sweep_override():
            return [override.value()]
        values = override.sweep_iterator(Transformer.identity)
        return [getattr(value, "text", value) for value, _ in zip(values, range(MAX_CONFIGS + 1), strict=False)]
    except HydraException:
        raise UserError(f"The value of {key}={text} cannot be read. A list is [A,B], and a sweep is A,B.") from None
