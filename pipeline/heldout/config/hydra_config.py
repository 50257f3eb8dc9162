"""Composing a conf/ directory with Hydra."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from ..runtime.errors import UserError, format_suggestion
from .keys import flatten_keys, set_nested
from .yaml_io import read_yaml

DEFAULT_RECIPE = "mlp"

_config_cache: dict[tuple[Any, ...], dict[str, Any]] = {}  # keyed by recipe and file contents, so edits invalidate it


def get_template_directory() -> Path:
    """Return the directory of the default conf/, dvc.yaml and params.yaml: in the package, or the checkout's root."""
    package = Path(__file__).resolve().parents[1]
    return package / "template" if (package / "template" / "dvc.yaml").exists() else package.parents[1]


def load_defaults() -> dict[str, Any]:
    values = read_yaml(get_template_directory() / "conf" / "config.yaml")
    return {key: value for key, value in values.items() if key != "defaults"}  # Hydra's defaults list


def load_config(conf_directory: Path, recipe: str | None) -> dict[str, Any]:
    files = frozenset((path.relative_to(conf_directory), path.read_bytes()) for path in conf_directory.rglob("*.yaml"))
    if (recipe, files) not in _config_cache:
        _config_cache[recipe, files] = _compose_config(conf_directory, recipe)
    return deepcopy(_config_cache[recipe, files])


def _compose_config(conf_directory: Path, recipe: str | None) -> dict[str, Any]:
    import hydra
    from hydra.errors import HydraException
    from omegaconf import OmegaConf, open_dict
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    packaged = get_template_directory() / "conf"
    recipes = sorted(
        {path.stem for directory in (conf_directory, packaged) for path in (directory / "recipe").glob("*.yaml")}
    )
    if recipe not in (None, *recipes):
        raise UserError(f"There is no recipe '{recipe}' in conf/recipe/. {format_suggestion(str(recipe), recipes)}")
    try:
        with _isolate_hydra(), hydra.initialize_config_dir(str(conf_directory), version_base="1.3"):
            config = hydra.compose(
                "config", _build_hydra_overrides(conf_directory, packaged, recipe), return_hydra_config=True
            )
        with open_dict(config):
            selected_recipe = config.pop("hydra").runtime.choices.recipe
        raw_values: Any = OmegaConf.to_container(config)
        merged = load_defaults()
        for name, value in flatten_keys(raw_values).items():
            set_nested(merged, name, value)
        values: Any = OmegaConf.to_container(OmegaConf.create(merged), resolve=True)
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise UserError(f"conf/ cannot be read: {error}") from None
    if "recipe" in values:
        raise UserError(f"conf/recipe/{selected_recipe}.yaml must begin with the line `# @package _global_`.")
    return values | {"recipe": selected_recipe}


def _build_hydra_overrides(conf_directory: Path, packaged: Path, recipe: str | None) -> list[str]:
    """Return overrides that select `recipe`. A project's recipe file replaces the packaged one without merging."""
    from hydra.core.override_parser.types import Quote, QuotedString

    quoted_uri = QuotedString(f"file://{packaged.as_posix()}", Quote.single).with_quotes()
    search_path = f"hydra.searchpath=[{quoted_uri}]"
    defaults_list = read_yaml(conf_directory / "config.yaml").get("defaults") or []
    if not any(isinstance(entry, dict) and "recipe" in entry for entry in defaults_list):
        return [search_path, f"+recipe='{recipe or DEFAULT_RECIPE}'"]
    return [search_path, f"recipe='{recipe}'"] if recipe else [search_path]


@contextmanager
def _isolate_hydra() -> Iterator[None]:
    """Clear Hydra's global singleton and restore it on exit, because the caller may be a Hydra application."""
    from hydra.core.global_hydra import GlobalHydra

    singleton = GlobalHydra.instance()
    previous, singleton.hydra = singleton.hydra, None
    try:
        yield
    finally:
        GlobalHydra.instance().hydra = previous
