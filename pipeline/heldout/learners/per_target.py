"""Fitting a separate model per target, so that each uses all rows where its target is present."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from ..execution.runner import Runner
from ..runtime.errors import UserError
from ..runtime.models.per_target import PerTargetModels
from ..runtime.records import Array, Dataset, FitResult, Folds, FoldSelection, Schema, SplitRole, is_train_or_validation
from ..runtime.tasks import Task
from .learner import Cost, Learner
from .wrapper import LearnerWrapper


@dataclass(frozen=True)
class PerTargetLearner(LearnerWrapper):
    @classmethod
    def wrap_learner(cls, learner: Learner, schema: Schema) -> Learner:
        return cls(learner.seed, learner) if schema.has_partial_targets else learner

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        return self.learner.get_used_settings(task)

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        return self.learner.estimate_cost(_select_target(schema, 0), row_count).multiply_by(len(schema.targets))

    def estimate_final_cost(self, schema: Schema, row_count: float, start_count: int) -> Cost:
        return self.learner.estimate_final_cost(_select_target(schema, 0), row_count, start_count).multiply_by(
            len(schema.targets)
        )

    def estimate_stored_bytes(self, cost: Cost, fold_count: int) -> float:
        return self.learner.estimate_stored_bytes(cost, fold_count)

    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        results = _fit_each_target(self.learner.fit, data, folds, runner)
        outputs = np.column_stack([result.get_held_out_outputs(data, folds) for result in results])
        return replace(_merge_results(data.schema, results), held_out_outputs=outputs)

    def fit_final(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        results = _fit_each_target(self.learner.fit_final, data, folds, runner)
        start_count = min(len(result.seeds) for result in results)  # can differ by target after a search
        return _merge_results(data.schema, [result.slice_folds(0, start_count) for result in results])

    def describe_model(self, schema: Schema) -> str:
        return self.learner.describe_model(_select_target(schema, 0))

    def describe_method(self, schema: Schema) -> str:
        text = "Each target had its own model, fitted and scored on all the rows that have it."
        return f"{text} {self.learner.describe_method(_select_target(schema, 0))}".strip()


def _select_target(schema: Schema, index: int) -> Schema:
    return replace(schema, targets=schema.targets[index : index + 1], has_partial_targets=False)


def _fit_each_target(
    fit: Callable[[Dataset, Folds, Runner], FitResult], data: Dataset, folds: Folds, runner: Runner
) -> list[FitResult]:
    results = []
    for index, name in enumerate(data.schema.target_names):
        is_known = ~np.isnan(data.targets[:, index])
        roles = np.array([_restrict_roles(fold, is_known, data.group_ids, name) for fold in folds.roles])
        # No fold trains on rows that lack the target, so any positive placeholder (valid for log) works.
        targets = np.where(is_known, data.targets[:, index], 1.0)[:, None]
        target_data = replace(data, schema=_select_target(data.schema, index), targets=targets, baseline_forecasts=None)
        results.append(fit(target_data, replace(folds, roles=roles), runner.with_subtitle(name)))
    return results


def _restrict_roles(roles: Array, is_known: Array, group_ids: Array, name: str) -> Array:
    """Return one fold's `roles` with rows that lack the target marked unused. Held-out rows are still predicted."""
    restricted = np.where(is_train_or_validation(roles) & ~is_known, SplitRole.UNUSED, roles).astype(roles.dtype)
    train_groups = np.unique(group_ids[is_train_or_validation(restricted)])
    if len(train_groups) < 2:
        raise UserError(f"Too few rows have '{name}' for every fold to train on some. Predict it in a run of its own.")
    if SplitRole.TRAIN not in restricted or (SplitRole.VALIDATION in roles and SplitRole.VALIDATION not in restricted):
        is_validation = group_ids >= train_groups[-max(1, len(train_groups) // 4)]  # the latest, in a series
        restricted[is_train_or_validation(restricted)] = np.where(is_validation, SplitRole.VALIDATION, SplitRole.TRAIN)[
            is_train_or_validation(restricted)
        ]
    return restricted


def _merge_results(schema: Schema, results: list[FitResult]) -> FitResult:
    retained = reduce(np.intersect1d, (result.model_folds for result in results))
    members = tuple(result.models[np.searchsorted(result.model_folds, retained)] for result in results)
    has_choices = all(result.selections for result in results)
    choices = zip(*(result.selections for result in results), strict=True) if has_choices else ()
    return FitResult(
        PerTargetModels(schema, members),
        results[0].seeds,
        max(results, key=lambda result: result.diverged_count).history,
        tuple(map(_merge_choices, choices)),
        None if len(retained) == len(results[0].seeds) else retained,
    )


def _merge_choices(choices: tuple[FoldSelection, ...]) -> FoldSelection:
    """Merge per-target `choices`: join their settings in target order and average each member's weight."""
    keys = dict.fromkeys(key for choice in choices for key in choice.settings)
    names = dict.fromkeys(name for choice in choices for name in choice.blend_weights)
    return FoldSelection(
        {key: " and ".join(choice.settings.get(key, "none") for choice in choices) for key in keys},
        {name: sum(choice.blend_weights.get(name, 0.0) for choice in choices) / len(choices) for name in names},
    )
