"""The entry point that MLflow calls when it loads a logged model."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException

from .. import serialization
from ..errors import UserError
from .model import ServingModel


class _JsonSafeFrame(pd.DataFrame):
    """A DataFrame whose `to_dict` replaces NaN with None, because MLflow's server encodes the result as JSON."""

    def to_dict(self, *args: Any, **kwargs: Any) -> Any:
        return self.astype(object).where(self.notna(), None).to_dict(*args, **kwargs)


class _PyfuncModel:
    def __init__(self, model: ServingModel) -> None:
        self.model = model

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> Any:
        try:
            frame = self.model.predict_frame(model_input)
        except UserError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None
        return _JsonSafeFrame(frame) if frame.isna().any(axis=None) else frame


def _load_pyfunc(path: str) -> _PyfuncModel:
    return _PyfuncModel(serialization.load_record(ServingModel, path))
