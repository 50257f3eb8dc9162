"""heldout init"""

import re
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ..config.compose import add_default_schemes, load_default_settings
from ..config.hydra_config import get_template_directory
from ..config.keys import flatten_keys, has_scope, set_nested
from ..config.overrides import parse_overrides
from ..config.yaml_io import read_yaml, to_yaml
from ..core.scopes import Scope
from ..core.settings import DATA_FILE_KEYS
from ..evaluation.cost_estimate import build_plan
from ..runtime.errors import UserError, format_list, quote_argument
from ..runtime.secrets import has_credentials
from ..tracking.dvc_files import POINTER_SUFFIX, add_data_files, describe_untracked_files
from ..tracking.environment import REQUIREMENTS_FILE, format_heldout_requirement, format_pin
from ..tracking.git import run_git
from ..workflows.console import print_lines
from ..workflows.prepare import describe_dataset, describe_plan, prepare_dataset

TEMPLATE_PATTERNS = ("conf/**/*.yaml", "modules/*.py", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore")
PINNED_PACKAGES = ("torch", "numpy", "mlflow", "dvc")


def init_project(directory: Path, arguments: list[str]) -> None:
    overrides = apply_default_schemes(parse_overrides(arguments))
    if "data.path" in overrides and "data.target" not in overrides:
        raise UserError("Name the column to predict with data.target=COLUMN.")
    for values in (overrides, *map(read_yaml, (get_template_directory() / "conf").rglob("*.yaml"))):
        _validate_no_credentials(flatten_keys(values))
    if re.search("[{}]", str(directory.resolve())):
        raise UserError(
            f"DVC cannot run in {directory.resolve()}, because its path has {{ or }}. Choose another directory."
        )
    if shutil.which("git") is None:
        raise UserError("DVC needs git, which is not installed.")
    for key in DATA_FILE_KEYS:
        if overrides.get(key):
            overrides[key] = str(Path(overrides[key]).expanduser())
    # Read the data first, so that an error leaves no partly created project.
    data_root = Path.cwd() if "data.path" in overrides else get_template_directory()
    settings = load_default_settings(overrides)
    data = prepare_dataset(data_root, settings)
    summary = [*describe_dataset(data), describe_plan(build_plan(data, settings))]

    overrides["schemes"] = list(settings.schemes)
    files, data_paths = _create_project_files(overrides, directory)
    if conflicts := [name for name in files if (directory / name).exists() or (directory / name).is_symlink()]:
        raise UserError(
            f"{directory} already has {format_list(conflicts, 4)}, and init overwrites nothing. Choose a new directory."
        )
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    _init_repository(directory, [name for name in files if name not in data_paths], data_paths)
    if not str(directory.resolve()).isascii():
        summary.append(
            "DVC cannot use `dvc exp run --temp` or `--queue` here, as the directory's path is not plain ASCII."
        )
    if "[" in str(directory):  # PowerShell's cd would treat it as a wildcard
        print_lines(*summary, "", f"The project is ready. Next, change to {directory} and run:", "  dvc repro")
    else:
        print_lines(
            *summary, "", "The project is ready. Next:", f"  cd {quote_argument(str(directory))}", "  dvc repro"
        )


def apply_default_schemes(overrides: dict[str, Any]) -> dict[str, Any]:
    has_test_rows = any(overrides.get(f"holdout.{key}") for key in ("path", "features", "target"))
    return add_default_schemes(overrides, has_test_rows)


def _validate_no_credentials(values: dict[str, Any]) -> None:
    for key, value in values.items():
        if has_scope(key, Scope.SECRET) and has_credentials(str(value)):
            raise UserError(
                f"{key} contains a password, and would be committed. Leave the password out. For tracking.uri, set "
                "the environment variable MLFLOW_TRACKING_URI instead."
            )


def _create_project_files(overrides: dict[str, Any], directory: Path) -> tuple[dict[str, bytes], list[str]]:
    """Return the files to write by their relative paths, and the paths of the project's data files."""
    template = get_template_directory()
    patterns = (
        TEMPLATE_PATTERNS if "data.path" in overrides else (*TEMPLATE_PATTERNS, "data/auto-mpg.csv", "data/README.md")
    )
    paths = [path for pattern in patterns for path in template.glob(pattern)]
    files = {path.relative_to(template).as_posix(): path.read_bytes() for path in paths}
    # Remove the rule that commits the example's data, because a new project tracks it with DVC.
    files[".gitignore"] = re.sub(rb"!/data/auto-mpg\.csv\s*\n", b"", files[".gitignore"])
    params = read_yaml(template / "params.yaml", keep_comments=True)
    # Reset every value: in a clone of heldout, params.yaml has the settings of the clone's own study.
    for key in flatten_keys(params):
        set_nested(params, key, None)
    set_nested(params, "data.path", load_default_settings({}).data.path)
    for key, value in overrides.items():
        if key in DATA_FILE_KEYS and value:
            source = Path(value)
            value = "data/" + re.sub(r"[$\\]", "_", source.name)  # DVC would read ${...} as a variable
            if value in files:
                value = f"data/{key.replace('.', '-')}-{Path(value).name}"
            if source.resolve() != (directory / value).resolve():
                files[value] = source.read_bytes()
                if source.absolute().is_relative_to(directory.absolute()):  # the original must not be committed either
                    pattern = re.sub(
                        r"([][*?\\ ])", r"\\\1", source.absolute().relative_to(directory.absolute()).as_posix()
                    )
                    files[".gitignore"] += f"/{pattern}\n".encode()
        set_nested(params, key, value)
    # Without the package's source to depend on, the stages depend on its version.
    stages = (template / "dvc.yaml").read_text(encoding="utf-8").replace("code: pipeline", "code: requirements.txt")
    requirements = [
        "# Install with `pip install -r requirements.txt`. After an upgrade, run `dvc repro --force`.",
        *format_heldout_requirement(),
        *(format_pin(name, version(name)) for name in PINNED_PACKAGES),
    ]
    texts = {
        "params.yaml": to_yaml(params),
        "dvc.yaml": stages,
        REQUIREMENTS_FILE: "\n".join([*requirements, ""]),
        "mlruns/.gitkeep": "",
    }
    data_paths = [path for key, path in flatten_keys(params).items() if key in DATA_FILE_KEYS and path]
    return files | {name: text.encode() for name, text in texts.items()}, list(dict.fromkeys(data_paths))


def _init_repository(directory: Path, project_paths: list[str], data_paths: list[str]) -> None:
    """Track the data with DVC, and in a new repository make the first commit, which `dvc exp run` needs."""
    is_new = not (directory / ".git").exists()
    if is_new:
        run_git(directory, "init")
    try:
        add_data_files(directory, data_paths)
    except UserError as error:  # as when git already tracks the file
        print_lines(*(list(describe_untracked_files(directory.resolve(), data_paths)) or [str(error)]))
    if not is_new:
        return
    paths = [*project_paths, *(path + POINTER_SUFFIX for path in data_paths)]
    author = []
    if not run_git(directory, "config", "user.email"):
        author = ["-c", "user.name=heldout", "-c", "user.email=heldout@localhost"]
    for command in (["--literal-pathspecs", "add", "--", *paths], [*author, "commit", "-m", "Start a heldout project"]):
        if run_git(directory, *command) is None:
            print_lines("git could not make the first commit. `dvc repro` works without one; `dvc exp run` needs one.")
            return
