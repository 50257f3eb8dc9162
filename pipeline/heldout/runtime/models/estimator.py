"""A fitted scikit-learn estimator. It is stored by skops, which writes arrays and JSON and no pickle."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import packages_distributions
from typing import Any, ClassVar

import numpy as np

from ..errors import UserError
from ..records import Array, UserModule
from .predict import softmax
from .tabular import Predictor
from .user_code import resolve_target


def _serialize_estimator(estimator: Any) -> Array:
    if isinstance(estimator, np.ndarray):
        return estimator
    import skops.io

    with wrap_user_errors(
        type(estimator).__name__, "cannot be stored, as happens if it holds a lambda or an inner function"
    ):
        content = skops.io.dumps(estimator)
        _deserialize_estimator(content)  # round-trip check: skops can dump some objects that it cannot load
    return np.frombuffer(content, np.uint8)


def _deserialize_estimator(content: bytes) -> Any:
    import skops.io

    # A stored model includes executable code, so an allowlist of trusted classes would add no security.
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


@dataclass(frozen=True)
class SklearnPredictor(Predictor, tag="models.estimator.Estimated"):
    estimator: Any = field(metadata={"to_array": _serialize_estimator})  # serialized bytes until first use
    output_count: int
    parameter_count: int  # the true count is unknown, so the size of the training matrix is used
    user_module: UserModule | None = None  # the user's file that defines it

    storage_keys: ClassVar = {"output_count": "outputs", "parameter_count": "size", "user_module": "code"}

    def __call__(self, x: Array) -> Array:
        estimator = self._loaded_estimator
        with wrap_user_errors(type(estimator).__name__, "failed to predict"):
            values = self._predict_probabilities(x) if hasattr(estimator, "classes_") else estimator.predict(x)
            values = np.asarray(values, float).reshape(len(x), self.output_count)
        if not np.isfinite(values).all():
            raise UserError(f"{type(estimator).__name__} predicted a value that is missing or infinite.")
        return values

    @property
    def complexity(self) -> int:
        return self.parameter_count

    @property
    def libraries(self) -> set[str]:
        import skops.io

        packages = {
            name.partition(".")[0]
            for name in skops.io.get_untrusted_types(data=_serialize_estimator(self.estimator).tobytes())
        }
        installed = packages_distributions() if packages - {"sklearn"} else {}
        return {"scikit-learn", "skops", *(name for package in packages for name in installed.get(package, ()))}

    def _predict_probabilities(self, x: Array) -> Array:
        """Return class probabilities or, without `predict_proba`, softmax scores for `CalibratedModel` to calibrate."""
        estimator, probabilities = self._loaded_estimator, np.zeros((len(x), self.output_count))
        if hasattr(estimator, "predict_proba"):
            probabilities[:, estimator.classes_] = estimator.predict_proba(x)
            return probabilities
        if not hasattr(estimator, "decision_function"):
            return softmax(np.eye(self.output_count)[estimator.predict(x)])
        scores = estimator.decision_function(x)
        probabilities[:, estimator.classes_] = softmax(
            np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
        )
        return probabilities

    @cached_property
    def _loaded_estimator(self) -> Any:
        if not isinstance(self.estimator, np.ndarray):
            return self.estimator
        if self.user_module:
            resolve_target(self.user_module.target, self.user_module.source)
        with wrap_user_errors("The stored estimator", "cannot be read here"):
            return _deserialize_estimator(self.estimator.tobytes())


@contextmanager
def wrap_user_errors(name: str, problem: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} {problem}: {type(error).__name__}: {error}") from error
