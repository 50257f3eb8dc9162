"""The final model as an MLflow pyfunc that needs no pickle and no heldout."""

import shutil
import sys
import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema

from ..core.seeds import get_code_fingerprint
from ..runtime import serialization
from ..runtime.inference.model import ServingModel
from .environment import format_pin
from .local import MODEL_FILE
from .store import suppress_mlflow_error

RUNTIME_DIRECTORY = Path(__file__).parents[1] / "runtime"
PACKAGE_PREFIX = "heldout_model_"


def save_pyfunc(model: ServingModel, directory: Path) -> None:
    # A unique package name, so that the bundled code and an installed heldout do not shadow each other.
    package = f"{PACKAGE_PREFIX}{get_code_fingerprint()[:12]}"
    libraries = sorted({"mlflow", "numpy", "pandas", "pydantic", "safetensors", *model.final_model.libraries})
    with TemporaryDirectory() as temp_name, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*input example")  # it would put a row of the user's data in the model
        temp_dir = Path(temp_name)
        shutil.copytree(RUNTIME_DIRECTORY, temp_dir / package, ignore=shutil.ignore_patterns("__pycache__"))
        serialization.save_record(model, temp_dir / Path(MODEL_FILE).name)
        mlflow.pyfunc.save_model(
            str(directory),
            loader_module=f"{package}.inference.pyfunc",
            data_path=str(temp_dir / Path(MODEL_FILE).name),
            code_paths=[str(temp_dir / package)],
            signature=_build_signature(model),
            metadata={"inputs": model.required_columns},
            pip_requirements=[format_pin(library, version(library)) for library in libraries],
        )


def check_pyfunc_predicts(directory: Path, row: dict[str, object], target_name: str) -> None:
    """Predict `row` with the bundled code of the model in `directory`, and leave none of that code imported."""
    search_path, previous_modules = list(sys.path), _pop_bundled_modules()
    try:
        with TemporaryDirectory() as temp_dir:  # a copy, because importing writes __pycache__
            copy = shutil.copytree(directory, Path(temp_dir, "model"))
            loaded = mlflow.pyfunc.load_model(str(copy), suppress_warnings=True)
            with suppress_mlflow_error("INVALID_PARAMETER_VALUE"):  # a forecast needs more than one row
                if target_name not in loaded.predict(pd.DataFrame([row])):
                    raise ValueError(f"the prediction has no column '{target_name}'")
    finally:
        _pop_bundled_modules()
        sys.modules.update(previous_modules)
        sys.path[:] = search_path


def _pop_bundled_modules() -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith(PACKAGE_PREFIX)}


def _build_signature(model: ServingModel) -> ModelSignature:
    # No input schema: MLflow would reject extra whitespace or a numeric header before the model could parse it.
    mlflow_types = {"f": "double", "i": "long", "b": "boolean", "O": "string"}
    empty_inputs = np.empty((0, len(model.schema.inputs)))
    outputs = model.predict(empty_inputs, np.isnan(empty_inputs))
    return ModelSignature(
        outputs=Schema([ColSpec(mlflow_types[values.dtype.kind], name) for name, values in outputs.items()])
    )
