"""The configure stage: compose conf/ and params.yaml into outputs/config.yaml."""

import json
from pathlib import Path

from ..config.compose import load_project_settings
from ..config.keys import flatten_keys, set_nested
from ..config.yaml_io import read_yaml, to_yaml
from ..core.scopes import Scope, select_values
from ..core.seeds import get_package_version
from ..core.settings import Settings
from ..evaluation.cost_estimate import validate_log_data
from ..evaluation.study import FINAL, get_fit_settings
from ..runtime.errors import UserError
from ..runtime.secrets import has_credentials, redact_uri
from ..runtime.serialization import write_atomic
from .console import print_lines
from .project import VERSION_KEY, Project


def run(project: Project) -> None:
    settings = load_project_settings(project.root)
    _validate_dvc_dependencies(project, settings)
    validate_log_data(settings)
    values, params = settings.model_dump(mode="json"), flatten_keys(read_yaml(project.root / "params.yaml"))
    for key, value in select_values(settings, Scope.SECRET).items():  # DVC copies the file to dvc.lock and remotes
        set_nested(values, key, value and redact_uri(value))
        if has_credentials(str(params.get(key))):
            print_lines(
                f"{key} in params.yaml contains a password, and git commits that file. Use an environment variable."
            )
    # dvc.yaml names these, so each training stage reruns for exactly the settings that it reads.
    values["fitting"] = {step: get_fit_settings(settings, step) for step in (*settings.schemes, FINAL)}
    # Whenever this stage runs under another version, DVC then reruns all the others too.
    values["data"][VERSION_KEY] = get_package_version()
    write_atomic(project.config_file, to_yaml(values))
    # DVC parses this file about 40 times per run, which as YAML would take 10% of a small study's time.
    write_atomic(project.config_file.with_suffix(".json"), json.dumps(values, indent=2))


def _validate_dvc_dependencies(project: Project, settings: Settings) -> None:
    """Raise if `settings` use a file that is not a stage dependency, because DVC would not detect edits to it."""
    for key, path in (("data.target_path", settings.data.target_path), ("holdout.path", settings.holdout.path)):
        # Only the directory is resolved: with cache.type=symlink, the file itself is a link into DVC's cache.
        if path and not (project.root / path).parent.resolve().is_relative_to((project.root / "data").resolve()):
            raise UserError(f"Move {Path(path).name} into data/ and set {key} to match, so that DVC sees it change.")
    for code in (settings.model.module, settings.model.estimator):
        if code and code.source and not code.target.startswith("modules."):
            raise UserError(f"Move the file of {code.target} into modules/, so that DVC sees it change.")
    if not isinstance(read_yaml(project.root / "params.yaml").get("schemes"), list):
        raise UserError("params.yaml must list the schemes, as in `schemes: [loocv]`, because DVC reads them there.")
