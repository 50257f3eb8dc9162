"""Partial least squares."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..core.settings import FinalConfig, Settings
from ..execution.runner import Runner
from ..metrics.autocorrelation import to_target_matrix
from ..metrics.definitions import compute_group_means
from ..resampling.inner import InnerConfig, build_nested_folds
from ..runtime.errors import format_count
from ..runtime.models.encoding import to_model_scale
from ..runtime.models.networks import StackedNetworks
from ..runtime.models.wrapped import to_log_probabilities
from ..runtime.records import (
    Array,
    Dataset,
    FitResult,
    Folds,
    FoldSelection,
    Schema,
    SubmodelKind,
    is_train_or_validation,
)
from ..runtime.tasks import CLASSIFICATION, Task
from .calibration import CalibratedLearner
from .learner import Cost, Learner, RegisteredLearner
from .network.cost import estimate_resources
from .network.spec import NetworkSpec, build_linear_spec
from .network.stack import fit_networks

MAX_COMPONENTS = 20  # upper bound of each fold's search
FOLDS_PER_BATCH = 50  # outer folds whose inner models are in memory at once


@dataclass(frozen=True)
class PlsLearner(RegisteredLearner):
    spec: NetworkSpec  # if `components` is None, each fold selects its own count
    inner: InnerConfig

    @classmethod
    def from_settings(cls, settings: Settings) -> "PlsLearner":
        model = settings.model
        spec = build_linear_spec(settings.compute.device, model.scaling, model.components, method="pls")
        return cls(settings.seed, spec, settings.get_section(InnerConfig))

    def adapt_to_schema(self, schema: Schema) -> Learner:
        """Add calibration for classification: regression on one-hot targets gives scores, not probabilities."""
        return CalibratedLearner(self.seed, self, self.inner) if schema.task == CLASSIFICATION else self

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        settings = self.spec.model.to_dotted_dict("components", "scaling")
        settings |= {"train.method": "pls", "compute.device": self.spec.device}
        return (
            settings | self.inner.to_dotted_dict() if task == CLASSIFICATION or self._selects_components else settings
        )

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        cost = estimate_resources(self._get_spec(schema), schema, row_count).cost
        return replace(cost, seconds=cost.seconds * (1 + self.inner.folds)) if self._selects_components else cost

    def get_final_settings(self, final: FinalConfig) -> dict[str, Any]:
        return final.to_dotted_dict("starts") if self._selects_components else {}

    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        fit_result = fit_networks(self._get_spec(data.schema), data, folds, self.derive_seeds(folds), runner)
        return (
            _truncate_components(fit_result, self._select_components(data, folds, runner))
            if self._selects_components
            else fit_result
        )

    def fit_final(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        """Fit with the median of the component counts selected per start, because a single selection is noisy."""
        fit_result = fit_networks(self._get_spec(data.schema), data, folds[:1], self.derive_seeds(folds[:1]), runner)
        if not self._selects_components:
            return fit_result
        return _truncate_components(
            fit_result, np.quantile(self._select_components(data, folds, runner), [0.5], method="lower")
        )

    def describe_model(self, schema: Schema) -> str:
        description = "partial least squares discriminant analysis" if schema.classes else "partial least squares"
        if self._selects_components:
            return description
        return (
            f"{description} with "
            f"{format_count(min(self.spec.model.components or 0, schema.encoded_width), 'component')}"
        )

    def describe_method(self, schema: Schema) -> str:
        if not self._selects_components:
            return ""
        return (
            f"Inside each fold, {self.inner.folds} inner folds of its training rows chose the fewest components, of at "
            f"most {self._get_spec(schema).model.components}, whose error was within one standard error of the best."
        )

    @property
    def _selects_components(self) -> bool:
        return self.spec.model.components is None

    def _get_spec(self, schema: Schema) -> NetworkSpec:
        return self.spec.with_updates(
            {"components": self.spec.model.components or min(MAX_COMPONENTS, schema.encoded_width)}
        )

    def _select_components(self, data: Dataset, folds: Folds, runner: Runner) -> Array:
        """Return the `[F]` component counts selected by inner cross-validation."""
        batches = (folds[start : start + FOLDS_PER_BATCH] for start in range(0, len(folds), FOLDS_PER_BATCH))
        return np.concatenate(
            [self._select_batch_components(data, batch, runner.with_subtitle("components")) for batch in batches]
        )

    def _select_batch_components(self, data: Dataset, outer: Folds, runner: Runner) -> Array:
        """Return a component count per `outer` fold. One inner fit also yields the models for all smaller counts."""
        schema = data.schema
        inner, outer_index = build_nested_folds(
            data, outer, self.inner, self.derive_seeds(outer).tolist(), f"{outer.scheme} components"
        )
        models = fit_networks(self._get_spec(schema), data, inner, self.derive_seeds(inner), runner).models
        fold, row = inner.get_held_out_indices()
        targets = to_target_matrix(schema, data.targets) if schema.classes else to_model_scale(schema, data.targets)
        # Weight the targets equally: divide each by its std on the outer fold's training and validation rows.
        scale = np.array([targets[is_train_or_validation(roles)].std(axis=0) for roles in outer.roles])[
            outer_index[fold]
        ]
        losses = []
        for candidate in models.get_submodels(SubmodelKind.COMPONENTS):
            outputs = candidate.compute_paired_outputs(data.inputs, fold, row)
            if schema.classes:  # undo the softmax
                outputs = (
                    to_log_probabilities(outputs)
                    - to_log_probabilities(outputs).mean(axis=1, keepdims=True)
                    + 1 / schema.output_count
                )
            losses.append(
                compute_group_means(fold, np.square((outputs - targets[row]) / np.where(scale, scale, 1)).mean(axis=1))
            )
        return np.array([_apply_one_se_rule(np.array(losses)[:, outer_index == index]) for index in range(len(outer))])


def _truncate_components(fit_result: FitResult, counts: Array) -> FitResult:
    """Return `fit_result` with each fold's model truncated to `counts [F]` components."""
    assert isinstance(fit_result.models, StackedNetworks) and fit_result.models.pls_path is not None
    weights = fit_result.models.pls_path[np.arange(len(counts)), counts - 1, None]
    choices = tuple(FoldSelection({"model.components": str(components)}) for components in counts)
    return replace(fit_result, models=replace(fit_result.models, weights=weights), selections=choices)


def _apply_one_se_rule(losses: Array) -> int:
    """Return the smallest component count within one standard error of the best. `losses` is `[components, folds]`."""
    means = losses.mean(axis=1)
    limit = means.min() + losses[means.argmin()].std(ddof=1) / np.sqrt(losses.shape[1])
    return int(np.argmax(~(means > limit))) + 1
