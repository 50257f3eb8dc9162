"""Settings that name a user-defined class: a torch module, or a scikit-learn estimator."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..runtime.errors import UserError

EXAMPLE_TARGETS = {"model.module": "modules.residual.Residual; see recipe=custom", "model.estimator": "sklearn.svm.SVR"}


def resolve_user_class(section: Any, key: str, directories: Sequence[Path]) -> dict[str, Any]:
    """Return the target and arguments of `section`, and the source of its file if that is in one of `directories`."""
    target = section.get("_target_") if isinstance(section, dict) else None
    if not isinstance(target, str) or "." not in target:
        raise UserError(f"{key} needs a `_target_` such as {EXAMPLE_TARGETS[key]}.")
    relative_path = Path(*target.split(".")[:-1]).with_suffix(".py")
    file = next((directory / relative_path for directory in directories if (directory / relative_path).is_file()), None)
    if file is None and target.startswith("modules."):
        raise UserError(f"{key}._target_ is {target}, but there is no file {relative_path}.")
    arguments = {name: value for name, value in section.items() if name != "_target_"}
    return {"target": target, "source": file and file.read_text(encoding="utf-8-sig"), "arguments": arguments}


def resolve_estimator(value: Any, directories: Sequence[Path]) -> dict[str, Any]:
    """Resolve `value`: a `_target_` section from conf/ or the command line, or an instance from the Python API."""
    if isinstance(value, type):
        raise UserError(f"The estimator is the class {value.__name__}. Pass an instance of it: {value.__name__}().")
    if hasattr(value, "get_params"):
        return {"target": " ".join(repr(value).split()), "instance": value}
    return resolve_user_class(value, "model.estimator", directories)
