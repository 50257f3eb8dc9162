"""Selecting an export format by file suffix."""

import re
from importlib import import_module
from importlib.metadata import version
from pathlib import Path

from ..core.workbooks import AUTHOR, validate_workbook_overwrite
from ..runtime.errors import UserError
from ..runtime.inference.model import ServingModel
from ..runtime.models.tabular import Predictor
from ..runtime.records import FoldModels
from .model_graph import build_model_graph

WRITER_MODULES = {".onnx": "onnx_file", ".m": "matlab_file", ".xlsx": "workbook"}


def render_export(model: ServingModel, metadata: dict[str, str], path: Path, force: bool = False) -> bytes:
    """Return the contents of `path`. Without `force`, raise if that would replace anything but an earlier export."""
    suffix = path.suffix.lower()
    if suffix not in WRITER_MODULES:
        raise UserError(f"Cannot write {path.name}: end its name in {', '.join(WRITER_MODULES)}.")
    try:
        writer = import_module(f"{__package__}.{WRITER_MODULES[suffix]}")
    except ModuleNotFoundError as error:
        raise UserError(
            f'Writing {path.suffix} needs {error.name}. In a clone of heldout, run: pip install ".[export]"'
        ) from None
    if not force:
        if suffix == ".xlsx":
            validate_workbook_overwrite(path, writer.SHEETS, "model")
        else:
            _validate_overwrite(path)
    return writer.serialize_graph(
        build_model_graph(model, metadata | {"Written by": f"{AUTHOR} {version('heldout')}"}), path.stem
    )


def contains_training_data(value: object) -> bool:
    """Return True if a fitted model, or any model nested in it, stores the inputs of its training rows."""
    if isinstance(value, Predictor):
        return value.stores_training_data
    if isinstance(value, FoldModels):
        return contains_training_data(tuple(vars(value).values()))
    return isinstance(value, tuple) and any(map(contains_training_data, value))


def _validate_overwrite(path: Path) -> None:
    content = path.read_bytes() if path.is_file() else b""
    if content and not re.search(rf"Written by..{AUTHOR}".encode(), content, re.DOTALL):
        raise UserError(f"{path.name} exists, and is no model that heldout wrote. Choose another name, or use --force.")
