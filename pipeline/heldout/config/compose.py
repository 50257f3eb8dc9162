"""Composing Settings. Overrides are merged into conf/ as plain data, so their text is never interpolated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from ..core.settings import HoldoutConfig, Settings
from ..learners import build_learner
from ..resampling import replace_slow_schemes
from ..resampling.rolling import RollingConfig
from ..runtime.errors import UserError
from .hydra_config import get_template_directory, load_config, load_defaults
from .keys import build_unknown_key_error, flatten_keys, is_known_key, set_nested
from .search import parse_search_space, validate_search_applies
from .user_code import resolve_estimator, resolve_user_class
from .validation import AllSettings, validate_consistency
from .yaml_io import read_yaml

Overrides = Mapping[str, Any]  # by dotted key


def load_project_settings(root: Path, overrides: Overrides | None = None) -> Settings:
    """Merge the packaged conf/, the project's conf/, params.yaml and `overrides`, in increasing precedence."""
    params = {key: value for key, value in flatten_keys(read_yaml(root / "params.yaml")).items() if value is not None}
    return _compose_settings(root / "conf", root, params | dict(overrides or {}))


def load_default_settings(overrides: Overrides, root: Path | None = None) -> Settings:
    """Merge `overrides` into the packaged conf/. User modules are resolved under `root`."""
    return _compose_settings(get_template_directory() / "conf", root or Path.cwd(), flatten_keys(overrides))


def add_default_schemes(overrides: Overrides, has_test_rows: bool) -> dict[str, Any]:
    """Return `overrides` with the default `schemes` for a new study, unless that key is already set."""
    if "schemes" in overrides:
        return dict(overrides)
    schemes = [RollingConfig.key] if overrides.get("data.time") else list(load_default_settings({}).schemes)
    if has_test_rows:
        schemes.append(HoldoutConfig.key)
    if build_learner(load_default_settings({**overrides, "schemes": schemes})).fits_many_candidates:
        schemes = replace_slow_schemes(schemes)
    return {"schemes": schemes, **overrides}


def restore_settings(stored: Mapping[str, Any]) -> Settings:
    """Rebuild Settings from the serialized `stored`. A setting that was added later takes its default."""
    values = load_defaults()
    values["model"]["clip"] = None  # the format 1 behaviour; later runs store their value
    for key, value in stored.items():
        values[key] = values[key] | value if isinstance(values.get(key), dict) else value
    return _validate_settings(values)


def _validate_settings(values: dict[str, Any]) -> Settings:
    try:
        settings = AllSettings.model_validate(values)
        validate_consistency(settings)
    except ValidationError as exception:
        error = exception.errors()[0]
        key = ".".join(part for part in error["loc"][:2] if isinstance(part, str))
        if error["type"] == "extra_forbidden":
            raise build_unknown_key_error(key) from None
        if error["type"] == "missing":
            raise UserError(f"The setting {key} is missing from conf/config.yaml.") from None
        if error["type"] == "value_error":
            raise UserError(f"{error['ctx']['error']}.") from None
        reason = error["msg"].replace("Input", "it").replace("Tuple", "it").replace("String", "it")
        raise UserError(f"{key} cannot be {error['input']!r}: {reason.split(' after validation')[0]}.") from None
    return settings


def _compose_settings(conf_directory: Path, root: Path, overrides: dict[str, Any]) -> Settings:
    recipe = overrides.pop("recipe", None)
    values = load_config(conf_directory.resolve(), None if recipe is None else str(recipe))
    if (target_key := "model.estimator._target_") in overrides and overrides[target_key] != flatten_keys(values).get(
        target_key
    ):
        set_nested(values, "model.estimator", {})  # the recipe's arguments were for another class
    for key, value in overrides.items():
        if not is_known_key(key):
            raise build_unknown_key_error(key)
        set_nested(values, key, value)
    model, directories = values.get("model") or {}, (root, get_template_directory())
    if model.get("module"):
        model["module"] = resolve_user_class(model["module"], "model.module", directories)
    if model.get("estimator") is not None:
        model["estimator"] = resolve_estimator(model["estimator"], directories)
    values["search"] = parse_search_space(values)
    settings = _validate_settings(values)
    _validate_overrides_apply(settings, overrides)
    validate_search_applies(settings)
    return settings


def _validate_overrides_apply(settings: Settings, overrides: Overrides) -> None:
    """Raise UserError for an override that would be ignored. Values from conf/ are generic and are not checked."""
    if settings.data.time is None:
        inapplicable = dict.fromkeys(
            ("data.horizon", "data.lags", "data.input_lags", "data.season"), "data.time is not set"
        )
    else:
        inapplicable = dict.fromkeys(
            ("data.group_duplicates", "data.check_order"), "a series is always held out in time order"
        )
    if settings.holdout.has_test_data:
        inapplicable["holdout.share"] = "the test rows are named"
    for key, reason in inapplicable.items():
        if overrides.get(key) is not None and overrides[key] != flatten_keys(load_defaults())[key]:
            raise UserError(f"{key} cannot apply, because {reason}.")
