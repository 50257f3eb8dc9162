"""Neural networks, trained by Levenberg-Marquardt or Adam."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...core.settings import FinalConfig, Settings
from ...execution.runner import Runner
from ...runtime.errors import UserError, format_count
from ...runtime.records import Array, Dataset, FitResult, Folds, Schema, StopReason
from ...runtime.tasks import CLASSIFICATION, Task
from ..learner import Cost, RegisteredLearner
from .cost import estimate_resources
from .spec import TOLERANCE_WINDOW, NetworkSpec
from .stack import fit_networks

TYPICAL_TRAIN_FRACTION = 0.75  # of a fold's training and validation rows
REGRESSION_DEFAULTS = ("tanh", "small")
# Small tanh units are nearly linear, and classification stops before they saturate, which gives logistic regression.
CLASSIFICATION_DEFAULTS = ("elu", "wide")
OPTIMISER_KEYS = {
    "lm": ("bayes", "mu", "mu_down", "mu_up", "mu_max", "min_gradient"),
    "adam": ("learning_rate", "batch_size"),
}


@dataclass(frozen=True)
class NetworkLearner(RegisteredLearner):
    spec: NetworkSpec

    @classmethod
    def from_settings(cls, settings: Settings) -> "NetworkLearner":
        model, train = settings.model, settings.train
        if model.module and train.method != "adam":
            raise UserError("model.module needs train.method=adam, as in recipe=custom.")
        if train.bayes != "none" and (train.method != "lm" or train.decay == 0):
            raise UserError("train.bayes needs train.method=lm and a train.decay above 0, as in recipe=bayes.")
        spec = NetworkSpec(model, train, settings.compute.device)
        if model.module:
            return cls(settings.seed, spec.with_updates({"hidden": ()}))
        # Without a hidden layer the model is linear and may be meant to extrapolate, so inputs are not clipped.
        return cls(settings.seed, spec if model.hidden else spec.with_updates({"clip": None}))

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        spec = self._resolve_spec(task)
        model_keys, train_keys = ["members", "scaling", "clip"], ["method", "epochs", "patience", "precision", "decay"]
        train_keys += OPTIMISER_KEYS[spec.train.method]
        if spec.model.module:
            model_keys.append("module")
        else:
            model_keys += ["hidden", "activation"] if spec.model.hidden else ["hidden"]
            train_keys.append("start")
        if spec.stops_early:
            train_keys.append("refit")
        if spec.train.bayes != "none":
            train_keys += ["caution", "tolerance"]
        train_keys.append("class_decay" if task == CLASSIFICATION else "error_units")
        return (
            spec.model.to_dotted_dict(*model_keys)
            | spec.train.to_dotted_dict(*train_keys)
            | {"compute.device": spec.device}
        )

    def get_final_settings(self, final: FinalConfig) -> dict[str, Any]:
        if self.uses_validation:
            return final.to_dotted_dict()
        return {"final.starts": self._count_starts(final.starts)}

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.spec.libraries

    @property
    def uses_validation(self) -> bool:
        return self.spec.stops_early

    @property
    def trains_on_validation(self) -> bool:
        return self.spec.train.refit or not self.spec.stops_early

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        fraction = TYPICAL_TRAIN_FRACTION if self.uses_validation else 1.0
        cost = estimate_resources(self.spec, schema, row_count * fraction).cost.multiply_by(self.spec.model.members)
        if self.uses_validation and self.spec.train.refit:
            return replace(cost.multiply_by(2), stored_bytes=cost.stored_bytes)
        return cost

    def estimate_final_cost(self, schema: Schema, row_count: float, start_count: int) -> Cost:
        pilot_count = start_count if self.uses_validation else 0
        cost = estimate_resources(self.spec, schema, row_count).cost
        model_count = self._count_starts(start_count) * self.spec.model.members
        return replace(cost.multiply_by(model_count + pilot_count), stored_bytes=model_count * cost.stored_bytes)

    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        fit_result = fit_networks(self._resolve_spec(data.schema.task), data, folds, self.derive_seeds(folds), runner)
        if not (self.uses_validation and self.spec.train.refit):
            return fit_result
        assert fit_result.history is not None
        return self._refit_networks(data, folds, runner, fit_result, np.median(fit_result.history.best_epochs, axis=1))

    def fit_final(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        """Fit the final networks. With early stopping, train for the median best epoch of validated pilot runs."""
        starts = folds[: self._count_starts(len(folds))]
        if not self.uses_validation:
            return self.fit(data, starts, runner)
        pilot_spec = self._resolve_spec(data.schema.task).with_updates({"members": 1})
        pilots = fit_networks(pilot_spec, data, folds, self.derive_seeds(folds), runner.with_subtitle("pilots"))
        assert pilots.history is not None
        return self._refit_networks(
            data, starts, runner, pilots, np.full(len(starts), np.median(pilots.history.best_epochs))
        )

    def describe_model(self, schema: Schema) -> str:
        model = self._resolve_spec(schema.task).model
        if model.module:
            shape = f"of the class {model.module.target}"
        elif model.hidden:
            units = " and ".join(map(str, model.hidden))
            activation = {"relu": "ReLU", "elu": "ELU"}.get(str(model.activation), model.activation)
            shape = f"with {format_count(len(model.hidden), 'hidden layer')} of {units} {activation} units"
        else:
            shape = "with no hidden layer"
        if model.members > 1:
            return f"the mean of {model.members} neural networks {shape}"
        return f"a neural network {shape}"

    def describe_method(self, schema: Schema) -> str:
        train = self._resolve_spec(schema.task).train
        text = "Levenberg-Marquardt" if train.method == "lm" else f"Adam (learning rate {train.learning_rate:g})"
        if train.bayes != "none":
            text += " with Bayesian regularisation"
            if train.bayes == "inputs":
                text += ", one strength for each input"
        elif train.decay:
            text += f" with a weight penalty of {train.decay:g}"
        stop_rule = f"for up to {train.epochs} epochs"
        if self.spec.tolerance:
            stop_rule += (
                f" or until the training error changed by less than {100 * train.tolerance:g}% in {TOLERANCE_WINDOW} "
                "epochs"
            )
        if self.uses_validation:
            stop_rule = (
                f"until the validation error had not improved for {train.patience} epochs, keeping the best epoch"
            )
            if train.refit:
                stop_rule += ", and then afresh on the training and validation rows for as long"
        return f"Networks were trained by {text}, {stop_rule}."

    def _resolve_spec(self, task: Task) -> NetworkSpec:
        model, train = self.spec.model, self.spec.train
        activation, start = CLASSIFICATION_DEFAULTS if task == CLASSIFICATION else REGRESSION_DEFAULTS
        decay = max(train.decay, train.class_decay) if task == CLASSIFICATION else train.decay
        return self.spec.with_updates(
            {"activation": model.activation or activation}, {"start": train.start or start, "decay": decay}
        )

    def _count_starts(self, requested_count: int) -> int:
        """Return `requested_count`, or 1 for an ensemble (its members are restarts) or a linear model (one minimum)."""
        model = self.spec.model
        return requested_count if (model.hidden or model.module) and model.members == 1 else 1

    def _refit_networks(
        self, data: Dataset, folds: Folds, runner: Runner, pilots: FitResult, epochs: Array
    ) -> FitResult:
        spec = self._resolve_spec(data.schema.task).with_updates(train={"patience": 0})
        last_epochs = np.ceil(epochs).astype(int)
        fit_result = fit_networks(
            spec, data, folds, self.derive_seeds(folds), runner.with_subtitle("all rows"), last_epochs
        )
        assert fit_result.history is not None and pilots.history is not None
        # A diverged pilot run's epoch count is invalid, so propagate the DIVERGED status.
        diverged = (pilots.history.stop_reasons[: len(folds)] == StopReason.DIVERGED).any(axis=1, keepdims=True)
        stops = np.where(diverged, StopReason.DIVERGED, fit_result.history.stop_reasons).astype(np.int8)
        return replace(
            fit_result, history=replace(fit_result.history, curves=pilots.history.curves, stop_reasons=stops)
        )
