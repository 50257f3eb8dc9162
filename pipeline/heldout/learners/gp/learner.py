"""The Gaussian process learner."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from ...core.settings import Settings
from ...runtime.errors import UserError
from ...runtime.models.gp import GaussianProcessPredictor
from ...runtime.options import ConfigSection
from ...runtime.records import Array, Schema
from ...runtime.tasks import CLASSIFICATION, Task
from ..learner import Cost
from ..tabular import TabularLearner

MAX_ROWS = 5000  # a fit allocates several n x n matrices and takes O(n^3) time
NEWTON_STEPS = 3  # per class and hyperparameter optimisation step


class GpConfig(ConfigSection):
    key = "gp"

    steps: Annotated[int, Field(ge=1, le=1000)]
    tuning_rows: Annotated[int, Field(ge=10, le=MAX_ROWS)]
    selective: bool


@dataclass(frozen=True)
class GaussianProcessLearner(TabularLearner):
    config_class = GpConfig

    options: GpConfig
    clip_margin: float | None

    @classmethod
    def from_settings(cls, settings: Settings) -> "GaussianProcessLearner":
        return cls(settings.seed, settings.get_section(GpConfig), settings.model.clip)

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("scipy.optimize",)

    @property
    def clip(self) -> float | None:
        return self.clip_margin

    @property
    def may_store_training_data(self) -> bool:
        return True

    def get_used_settings(self, task: Task) -> dict[str, Any]:
        return {"train.method": "gp", "model.clip": self.clip_margin} | self.options.to_dotted_dict()

    def estimate_cost(self, schema: Schema, row_count: float) -> Cost:
        if row_count > MAX_ROWS:
            raise UserError(
                f"A Gaussian process takes up to {MAX_ROWS:,} training rows, and there are {row_count:,.0f}. "
                "Use recipe=boost or a network."
            )
        latent_count = 1 if len(schema.classes) == 2 else schema.output_count
        solve_count = latent_count * (NEWTON_STEPS if schema.classes else 1)

        def estimate_step_seconds(size: float) -> float:
            return solve_count * (2e-11 * size**3 + 1.2e-8 * size**2 + 1e-4) + 1e-10 * size**2 * schema.encoded_width

        seconds = min(self.options.steps, 30) * estimate_step_seconds(
            min(row_count, self.options.tuning_rows)
        ) + estimate_step_seconds(row_count)
        return Cost(seconds, 8 * (row_count + 8) * (schema.encoded_width + latent_count))

    def fit_predictor(self, x: Array, y: Array, task: Task, seed: int) -> GaussianProcessPredictor:
        from .tuning import fit_gaussian_process  # only training needs SciPy

        tuning_indices = np.sort(np.random.default_rng(seed).permutation(len(x))[: self.options.tuning_rows])
        if task == CLASSIFICATION:
            target_sets = [y[:, 1:] if y.shape[1] == 2 else y]
        else:
            target_sets = np.split(y, y.shape[1], axis=1)
        steps, selective = self.options.steps, self.options.selective
        fitted = [
            fit_gaussian_process(x, targets, task == CLASSIFICATION, tuning_indices, steps, selective)
            for targets in target_sets
        ]
        kernels, dual = zip(*fitted, strict=True)
        return GaussianProcessPredictor(x, kernels, np.stack(dual), task == CLASSIFICATION)

    def describe_model(self, schema: Schema) -> str:
        return "a Gaussian process with a linear and a Matern 5/2 kernel, and a length scale for each input"

    def describe_method(self, schema: Schema) -> str:
        text = "Its hyperparameters maximised the marginal likelihood under log-normal priors"
        text += f", on at most {self.options.tuning_rows:,} of the training rows"
        if schema.task == CLASSIFICATION:
            text += ", with a logistic likelihood in Laplace's approximation"
        return f"{text}."
