"""Hyperparameter search by nested cross-validation, so that selection does not bias the held-out error."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ..core.formatting import format_argument
from ..core.settings import FinalConfig
from ..execution.runner import Runner
from ..metrics.definitions import METRICS, compute_group_means
from ..resampling.inner import InnerConfig, build_inner_folds
from ..runtime.errors import UserError, format_list
from ..runtime.models.encoding import to_user_scale
from ..runtime.records import Dataset, FitResult, Folds, FoldSelection, Schema
from ..runtime.tasks import Task
from .learner import Cost, Learner
from .per_fold import FIT_OVERHEAD_SECONDS, PerFoldLearner


class Candidate(NamedTuple):
    values: dict[str, Any]  # of the searched settings, by dotted key
    learner: Learner


@dataclass(frozen=True)
class SearchLearner(PerFoldLearner):
    candidates: tuple[Candidate, ...]
    inner: InnerConfig
    prefers_simple: bool = True  # whether to apply the one-standard-error rule

    def adapt_to_schema(self, schema: Schema) -> Learner:
        adapted = (Candidate(values, learner.adapt_to_schema(schema)) for values, learner in self.candidates)
        return replace(self, candidates=tuple(adapted))

    @property
    def libraries(self) -> tuple[str, ...]:
        return tuple(sorted({library for learner in self._learners for library in learner.libraries}))

    @property
    def fits_many_candidates(self) -> bool:
        return True

    @property
    def may_store_training_data(self) -> bool:
        return any(learner.may_store_training_data for learner in self._learners)

    @property
    def uses_validation(self) -> bool:
        return any(learner.uses_validation for learner in self._learners)

    @property
    def trains_on_validation(self) -> bool:
        return all(learner.trains_on_validation for learner in self._learners)

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        search_space = self._search_space
        fixed: dict[str, Any] = {}
        for learner in self._learners:
            fixed |= {key: value for key, value in learner.get_used_settings(task).items() if key not in search_space}
        for key in search_space:
            section, _, argument = key.rpartition(".")
            if section in fixed:  # a constructor argument of a user-defined class
                del fixed[section]["arguments"][argument]
        return fixed | {f"search.{key}": values for key, values in search_space.items()} | self.inner.to_dotted_dict()

    def get_final_settings(self, final: FinalConfig) -> dict[str, Any]:
        return {key: value for learner in self._learners for key, value in learner.get_final_settings(final).items()}

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        costs = [learner.estimate_cost(schema, row_count) for learner in self._learners]
        trial_seconds = sum(self.inner.folds * cost.seconds + FIT_OVERHEAD_SECONDS for cost in costs)
        model_count = self.inner.folds * sum(cost.model_count for cost in costs) + costs[0].model_count
        stored_bytes = max(cost.stored_bytes for cost in costs) + 20 * len(schema.inputs)
        return Cost(trial_seconds + max(cost.seconds for cost in costs), stored_bytes, model_count)

    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        selected = self._select_candidate(train_data, fold, runner)
        return _record_choice(selected, selected.learner.fit(train_data, fold, runner))

    def fit_starts(self, train_data: Dataset, starts: Folds, runner: Runner) -> FitResult:
        selected = self._select_candidate(train_data, starts[:1], runner)
        return _record_choice(selected, selected.learner.fit_final(train_data, starts, runner))

    def describe_model(self, schema: Schema) -> str:
        first, *others = dict.fromkeys(learner.describe_model(schema) for learner in self._learners)
        return f"one of {len(self.candidates)} candidates, such as {first}" if others else first

    def describe_method(self, schema: Schema) -> str:
        search_space = "; ".join(
            f"{key} from {format_list(map(format_argument, values), 20)}" for key, values in self._search_space.items()
        )
        rule = "the lowest error"
        if self.prefers_simple:
            rule = "the simplest candidate within one standard error of the best"
        text = (
            f"Inside each fold, {self.inner.folds} inner folds of its training rows chose {search_space}, taking "
            f"{rule}."
        )
        first, *others = dict.fromkeys(learner.describe_method(schema) for learner in self._learners)
        return text if others else f"{text} {first}".strip()

    @property
    def _learners(self) -> list[Learner]:
        return [candidate.learner for candidate in self.candidates]

    @property
    def _search_space(self) -> dict[str, list[Any]]:
        """The distinct values of each searched setting."""
        distinct: dict[str, dict[str, Any]] = defaultdict(dict)
        for candidate in self.candidates:
            for key, value in candidate.values.items():
                distinct[key][repr(value)] = value
        return {key: list(values.values()) for key, values in distinct.items()}

    def _select_candidate(self, train_data: Dataset, fold: Folds, runner: Runner) -> Candidate:
        folds = build_inner_folds(train_data, self.inner, int(self.derive_seeds(fold)[0]))
        (block, row), loss = folds.get_held_out_indices(), METRICS[train_data.schema.task.loss].loss
        errors, standard_errors, complexities = [], [], []
        for values, learner in self.candidates:
            try:
                fit_result = learner.fit(train_data, folds, runner)
            except UserError as error:
                description = format_list(f"{key}={format_argument(value)}" for key, value in values.items())
                raise UserError(
                    f"The candidate {description} failed on the inner folds, which have fewer rows. {error}"
                ) from None
            losses = loss(
                train_data.targets[row],
                to_user_scale(train_data.schema, fit_result.get_held_out_outputs(train_data, folds)),
            )
            errors.append(np.nan_to_num(losses.mean(), nan=np.inf))
            standard_errors.append(compute_group_means(block, losses).std(ddof=1) / np.sqrt(len(folds)))
            complexities.append(fit_result.models.complexity)
        best_index = int(np.argmin(errors))
        if not self.prefers_simple:
            return self.candidates[best_index]
        eligible = [best_index, *np.flatnonzero(np.array(errors) <= errors[best_index] + standard_errors[best_index])]
        return self.candidates[min(eligible, key=lambda index: (complexities[index], errors[index]))]


def _record_choice(selected: Candidate, fit_result: FitResult) -> FitResult:
    settings = {key: format_argument(value) for key, value in selected.values.items()}
    choices = fit_result.selections or [FoldSelection()] * len(fit_result.seeds)
    return replace(
        fit_result, selections=tuple(replace(choice, settings=settings | choice.settings) for choice in choices)
    )
