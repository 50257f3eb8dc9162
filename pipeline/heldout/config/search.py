"""The hyperparameter search space: each key under `search` lists the candidate values of another setting."""

from math import prod
from typing import Any

from ..core.scopes import Scope
from ..core.settings import Settings
from ..learners import build_learner
from ..runtime.errors import UserError
from ..runtime.options import is_in_section, to_tuple
from ..runtime.tasks import REGRESSION
from .keys import USER_CODE_KEYS, build_unknown_key_error, flatten_keys, has_scope, is_known_key

MAX_CANDIDATES = 500


def parse_search_space(values: dict[str, Any]) -> dict[str, list[Any]]:
    """Return the candidate lists of the nested `values["search"]` by dotted key."""
    if not isinstance(section := values.get("search") or {}, dict):
        raise UserError('search needs a setting and its values, as in "search.model.hidden=[[2],[5],[20]]".')
    space = {
        key: list(to_tuple(candidates)) for key, candidates in flatten_keys(section).items() if candidates is not None
    }
    for key, candidates in space.items():
        _validate_search_key(key, values)
        if len(candidates) < 2:
            raise UserError(f"search.{key} needs a list of two values or more. To fix it at one, set {key}.")
    if (total := prod(map(len, space.values()))) > MAX_CANDIDATES:
        raise UserError(f"This search has {total:,} candidates, and the limit is {MAX_CANDIDATES}. List fewer values.")
    return space


def validate_search_applies(settings: Settings) -> None:
    """Raise UserError if a searched setting is not used by the recipe or its preprocessing."""
    used = build_learner(settings).get_used_settings(REGRESSION)
    for key in settings.search:
        if f"search.{key}" not in used:
            raise UserError(f"search.{key} cannot apply, because this recipe and its preprocessing do not use {key}.")


def _validate_search_key(key: str, values: dict[str, Any]) -> None:
    if key == "recipe":
        raise UserError('search.recipe cannot apply. Use recipe=auto, or "search.train.method=[ridge,gp,boost]".')
    if not is_known_key(key):
        raise build_unknown_key_error(key)
    if not has_scope(key, Scope.LEARNER) or key.partition(".")[0] in ("search", "inner"):
        raise UserError(f"search.{key} cannot apply: only the settings of a model or of preprocessing can be searched.")
    for section in USER_CODE_KEYS:
        if key in (section, f"{section}._target_"):
            raise UserError(f"search.{key} cannot apply: search the arguments of one class, or compare several runs.")
        if is_in_section(key, section) and not values["model"].get(section.partition(".")[2]):
            raise UserError(f"search.{key} cannot apply, because {section} is not set.")
