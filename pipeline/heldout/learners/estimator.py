"""Any scikit-learn estimator or pipeline, cloned and seeded for each fold."""

from dataclasses import dataclass
from typing import Any

from ..core.settings import EstimatorConfig, Settings
from ..resampling.inner import InnerConfig
from ..runtime.errors import UserError
from ..runtime.models.estimator import SklearnPredictor, wrap_user_errors
from ..runtime.models.user_code import resolve_target
from ..runtime.records import Array, Schema, UserModule
from ..runtime.tasks import CLASSIFICATION, Task
from .calibration import CalibratedLearner
from .learner import Cost, Learner
from .tabular import TabularLearner

# An arbitrary estimator's cost is unknown until it is fitted.
ASSUMED_SECONDS_PER_VALUE, ASSUMED_MODEL_BYTES = 2e-5, 2.5e6


@dataclass(frozen=True)
class SklearnLearner(TabularLearner):
    standardises = False

    config: EstimatorConfig
    inner: InnerConfig

    @classmethod
    def from_settings(cls, settings: Settings) -> "SklearnLearner":
        if settings.model.estimator is None:
            raise UserError("train.method=estimator needs model.estimator._target_, as in recipe=estimator.")
        return cls(settings.seed, settings.model.estimator, settings.get_section(InnerConfig))

    def adapt_to_schema(self, schema: Schema) -> Learner:
        from sklearn.base import is_classifier, is_regressor

        estimator, task = self._build_estimator(), schema.task
        with wrap_user_errors(self.config.target, "is not a scikit-learn estimator"):
            is_supported = is_classifier(estimator) if task == CLASSIFICATION else is_regressor(estimator)
        if not is_supported:
            expected, example = ("classifier", "SVC") if task == CLASSIFICATION else ("regressor", "SVR")
            raise UserError(
                f"This target needs a {expected}, such as sklearn.svm.{example}, and {self.config.target} is not one."
            )
        if task == CLASSIFICATION and not hasattr(estimator, "predict_proba"):
            return CalibratedLearner(self.seed, self, self.inner)
        return self

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("sklearn",)

    @property
    def may_store_training_data(self) -> bool:
        return True  # as nearest neighbours and support vector machines do

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        settings = {"train.method": "estimator", "model.estimator": self.config.model_dump(mode="json")}
        return settings | self.inner.to_dotted_dict() if task == CLASSIFICATION else settings

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        return Cost(0.01 + ASSUMED_SECONDS_PER_VALUE * row_count * schema.encoded_width, ASSUMED_MODEL_BYTES)

    def fit_predictor(self, x: Array, y: Array, task: Task, seed: int) -> SklearnPredictor:
        from sklearn.multioutput import MultiOutputRegressor
        from sklearn.utils import get_tags

        estimator = self._build_estimator()
        parameters = estimator.get_params()
        unseeded = [name for name, value in parameters.items() if name.endswith("random_state") and value is None]
        estimator.set_params(**{name: (seed + offset) % 2**32 for offset, name in enumerate(unseeded)})
        for index, splitter in enumerate(parameters.values(), len(unseeded)):
            # A splitter such as KFold(shuffle=True) is not an estimator, so get_params omits its random_state.
            if hasattr(splitter, "split") and getattr(splitter, "random_state", 0) is None:
                splitter.random_state = (seed + index) % 2**32  # `_build_estimator` returned a copy
        # Request one-vs-rest scores instead of one-vs-one. Predictions are unchanged.
        estimator.set_params(**{name: "ovr" for name in parameters if name.endswith("decision_function_shape")})
        if task == CLASSIFICATION:
            targets = y.argmax(axis=1)
        else:
            targets = y[:, 0] if y.shape[1] == 1 else y
        if targets.ndim > 1 and not get_tags(estimator).target_tags.multi_output:
            estimator = MultiOutputRegressor(estimator)
        with wrap_user_errors(self.config.target, "failed to fit"):
            estimator.fit(x, targets)
        user_module = UserModule(self.config.target, self.config.source, {}) if self.config.source else None
        return SklearnPredictor(estimator, y.shape[1], x.size, user_module)

    def describe_model(self, schema: Schema) -> str:
        return "the estimator " + " ".join(repr(self._build_estimator()).split())

    def _build_estimator(self) -> Any:
        from sklearn.base import clone

        config = self.config
        with wrap_user_errors(config.target, "cannot be built"):
            arguments = _instantiate_config(config.arguments)
            if config.instance is not None:
                return clone(config.instance).set_params(**arguments)
            step_params = {name: arguments.pop(name) for name in list(arguments) if "__" in name}
            estimator = resolve_target(config.target, config.source)(*arguments.pop("_args_", ()), **arguments)
            return estimator.set_params(**step_params)


def _instantiate_config(value: Any) -> Any:
    """Recursively instantiate `_target_` entries in `value` as Hydra does, but without string interpolation."""
    if isinstance(value, list):
        return [_instantiate_config(item) for item in value]
    if not isinstance(value, dict):
        return value
    members = {name: _instantiate_config(member) for name, member in value.items()}
    if "_target_" not in members:
        return members
    return resolve_target(members.pop("_target_"), None)(*members.pop("_args_", ()), **members)
