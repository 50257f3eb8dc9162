"""Least squares and ridge regression, and logistic regression for classification."""

from dataclasses import dataclass, replace
from typing import Any

from ..core.settings import Settings
from ..execution.runner import Runner
from ..resampling.inner import InnerConfig
from ..runtime.records import Dataset, FitResult, Folds, Schema
from ..runtime.tasks import CLASSIFICATION, Task
from .learner import Cost, Learner, RegisteredLearner
from .network.cost import estimate_resources
from .network.spec import NetworkSpec, build_linear_spec
from .network.stack import fit_networks
from .search import Candidate, SearchLearner

DEFAULT_PENALTY = 1.0  # keeps the weights finite where classes are separable
PENALTY_GRID = (1000.0, 100.0, 25.0, 6.0, 1.5, 0.4, 0.1, 0.01)  # searched by ridge in classification
LOGISTIC_PARAMS = {
    "method": "lm",
    "epochs": 50,
    "start": "small",
    "mu": 0.01,
    "mu_down": 0.1,
    "mu_up": 10.0,
    "mu_max": 1e4,
    "min_gradient": 1e-6,
}
# Above this many unknowns a Levenberg-Marquardt step takes seconds, so Adam is used instead.
MAX_LM_UNKNOWNS = 2000
ADAM_PARAMS = {"method": "adam", "epochs": 100, "precision": "float32", "learning_rate": 0.003, "batch_size": 64}


@dataclass(frozen=True)
class LinearLearner(RegisteredLearner):
    solver: str
    scaling: str
    device: str
    inner: InnerConfig
    penalty: float | None = None  # the L2 penalty of logistic regression
    clip: float | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "LinearLearner":
        method, device = settings.train.method, settings.compute.device
        return cls(settings.seed, method, settings.model.scaling, device, settings.get_section(InnerConfig))

    @classmethod
    def build_baseline(cls, settings: Settings, schema: Schema, row_count: float) -> "LinearLearner":
        """Return least squares, or ridge if the input count exceeds `row_count / 2`, where the former is unstable."""
        solver = "ridge" if schema.task != CLASSIFICATION and schema.encoded_width > row_count / 2 else "least_squares"
        return cls(settings.seed, solver, "standard", settings.compute.device, settings.get_section(InnerConfig))

    def adapt_to_schema(self, schema: Schema) -> Learner:
        if schema.task != CLASSIFICATION or self.solver != "ridge":
            return self
        candidates = (Candidate({"penalty": penalty}, replace(self, penalty=penalty)) for penalty in PENALTY_GRID)
        return SearchLearner(self.seed, tuple(candidates), self.inner, prefers_simple=False)

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        settings = {"train.method": self.solver, "model.scaling": self.scaling, "compute.device": self.device}
        if task != CLASSIFICATION:
            return settings
        return (
            settings | self.inner.to_dotted_dict()
            if self.solver == "ridge"
            else settings | {"train.method": "logistic_regression"}
        )

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        return estimate_resources(self._build_spec(schema, row_count), schema, row_count).cost

    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        return fit_networks(
            self._build_spec(data.schema, len(data.row_numbers)), data, folds, self.derive_seeds(folds), runner
        )

    def describe_model(self, schema: Schema) -> str:
        if schema.task == CLASSIFICATION:
            return f"logistic regression with a {'ridge' if self.penalty else 'unit ridge'} penalty"
        return "ridge regression tuned by leave-one-out in each fold" if self.solver == "ridge" else "least squares"

    def _build_spec(self, schema: Schema, row_count: float) -> NetworkSpec:
        train_params: dict[str, Any] = {"method": self.solver}
        if schema.task == CLASSIFICATION:
            train_params = LOGISTIC_PARAMS | {"decay": self.penalty or DEFAULT_PENALTY}
            if min(schema.encoded_width + 1, row_count) * schema.output_count > MAX_LM_UNKNOWNS:
                train_params |= ADAM_PARAMS
        spec = build_linear_spec(self.device, self.scaling, **train_params).with_updates({"clip": self.clip})
        return replace(spec, penalises_bias=self.penalty is None)
