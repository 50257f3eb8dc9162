"""A wrapper that fits preprocessing steps inside each fold and applies them before any learner."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..core.settings import Settings
from ..execution.runner import Runner
from ..runtime.errors import UserError
from ..runtime.models.encoding import encode_targets, to_input_scale
from ..runtime.models.single import FoldModelList
from ..runtime.models.wrapped import PreprocessedModel
from ..runtime.records import Column, Dataset, FitResult, Folds, Schema
from ..runtime.tasks import Task
from ..runtime.transforms import TRANSFORMS
from ..runtime.transforms.transform import Transform, TransformOptions
from .learner import Cost, Learner
from .per_fold import FIT_OVERHEAD_SECONDS, PerFoldLearner
from .wrapper import LearnerWrapper

BYTES_PER_COLUMN = 40  # of the schemas that are stored with each fold's model


@dataclass(frozen=True)
class PreprocessedLearner(LearnerWrapper, PerFoldLearner):
    steps: tuple[str, ...]
    options: TransformOptions

    @classmethod
    def wrap_learner(cls, learner: Learner, steps: tuple[str, ...], settings: Settings) -> Learner:
        options = {
            section.key: settings.get_section(section) for step in steps for section in TRANSFORMS[step].config_sections
        }
        return cls(learner.seed, learner, steps, options) if steps else learner

    def adapt_to_schema(self, schema: Schema) -> Learner:
        for step in self.steps:
            if schema.task not in TRANSFORMS[step].tasks:
                raise UserError(f"The step {step} in preprocess does not suit {schema.task.name}. Remove it.")
        self._describe_steps(schema)
        return replace(self, learner=self.learner.adapt_to_schema(self._get_output_schema(schema)))

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        step_settings = {
            key: value for section in self.options.values() for key, value in section.to_dotted_dict().items()
        }
        return self.learner.get_used_settings(task) | {"preprocess": list(self.steps)} | step_settings

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        return self._add_step_costs(
            self.learner.estimate_cost(self._get_output_schema(schema), row_count), schema, row_count
        )

    def estimate_final_cost(self, schema: Schema, row_count: float, start_count: int) -> Cost:
        return self._add_step_costs(
            self.learner.estimate_final_cost(self._get_output_schema(schema), row_count, start_count), schema, row_count
        )

    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        steps, transformed = self._fit_transforms(train_data)
        fit_result = self.learner.fit(transformed, fold, runner)
        return replace(fit_result, models=PreprocessedModel(train_data.schema, steps, fit_result.models))

    def fit_starts(self, train_data: Dataset, starts: Folds, runner: Runner) -> FitResult:
        steps, transformed = self._fit_transforms(train_data)
        fit_result = self.learner.fit_final(transformed, starts, runner)
        models = (
            PreprocessedModel(train_data.schema, steps, fit_result.models[start : start + 1])
            for start in range(len(fit_result.models))
        )
        return replace(fit_result, models=FoldModelList(train_data.schema, tuple(models)))

    def describe_model(self, schema: Schema) -> str:
        return self.learner.describe_model(self._get_output_schema(schema))

    def describe_method(self, schema: Schema) -> str:
        steps = ", then ".join(self._describe_steps(schema))
        text = f"Preprocessing was fitted inside each fold, without its held-out rows: {steps}."
        return f"{text} {self.learner.describe_method(self._get_output_schema(schema))}".strip()

    def _fit_transforms(self, train_data: Dataset) -> tuple[tuple[Transform, ...], Dataset]:
        schema, steps = train_data.schema, []
        targets = (
            train_data.targets if schema.classes else encode_targets(schema, train_data.targets, train_data.inputs).T
        )
        data = replace(
            train_data, schema=_strip_schema(schema), inputs=to_input_scale(schema, train_data.inputs), targets=targets
        )
        for name, output_schema in zip(self.steps, list(self._iter_schemas(schema))[1:], strict=True):
            steps.append(step := TRANSFORMS[name].fit(data, self.options))
            inputs, targets = step.apply(data.inputs), step.apply_to_targets(data.targets)
            data = replace(data, schema=output_schema, inputs=inputs, targets=targets)
        return tuple(steps), data

    def _iter_schemas(self, schema: Schema) -> Iterator[Schema]:
        """Yield the input schema of each step, then the output schema of the last."""
        yield (schema := _strip_schema(schema))
        for step in self.steps:
            yield (schema := replace(schema, inputs=TRANSFORMS[step].get_output_columns(schema, self.options)))

    def _get_output_schema(self, schema: Schema) -> Schema:
        return list(self._iter_schemas(schema))[-1]

    def _describe_steps(self, schema: Schema) -> list[str]:
        pairs = zip(self.steps, self._iter_schemas(schema), strict=False)
        return [TRANSFORMS[step].describe_transform(step_schema, self.options) for step, step_schema in pairs]

    def _add_step_costs(self, cost: Cost, schema: Schema, row_count: float) -> Cost:
        pairs = zip(self.steps, self._iter_schemas(schema), strict=False)
        param_count = sum(
            TRANSFORMS[step].count_stored_values(step_schema, self.options) for step, step_schema in pairs
        )
        seconds = cost.seconds + FIT_OVERHEAD_SECONDS + 1e-8 * row_count * param_count
        return Cost(
            seconds, cost.stored_bytes + 8 * param_count + BYTES_PER_COLUMN * len(schema.inputs), cost.model_count
        )


def _strip_schema(schema: Schema) -> Schema:
    """Return `schema` for data that is already log-transformed.

    Target names are cleared, so that no target is differenced against an input a second time.
    """
    inputs = tuple(Column(column.name, column.levels, lag=column.lag) for column in schema.inputs)
    return Schema(inputs, tuple(Column("", target.levels) for target in schema.targets), horizon=schema.horizon)
