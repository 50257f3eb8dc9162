"""Evaluating candidate members of a blend on the inner folds of one outer fold."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...execution.runner import Runner
from ...metrics.autocorrelation import to_target_matrix
from ...runtime.errors import UserError
from ...runtime.models.encoding import to_model_scale
from ...runtime.records import Array, Dataset, Folds
from ...runtime.transforms.transform import compute_mean_and_std
from ..learner import Learner

PRUNING_FOLD_COUNT, MIN_PRUNING_ROWS = 2, 30  # inner folds and rows evaluated before a member can be pruned
PRUNING_ERROR_RATIO = 2.5  # prune above this multiple of the best member's MSE on those folds
MAX_FIT_SECONDS = 30.0  # compared with the estimated cost, never with measured time


class BlendMember(NamedTuple):
    name: str
    learner: Learner
    proxy: Learner  # a cheaper approximation of `learner`, for the inner folds


@dataclass
class MemberTrials:
    train_data: Dataset
    folds: Folds
    runner: Runner
    members: list[BlendMember] = field(default_factory=list)
    residuals: list[Array] = field(default_factory=list)  # [H, K] per member; regression targets are standardised

    def evaluate_member(self, member: BlendMember) -> float:
        """Return the mean squared error of `member`, or infinity if it exceeds a size limit or is pruned."""
        try:
            member = BlendMember(
                member.name, *(learner.adapt_to_schema(self.train_data.schema) for learner in member[1:])
            )
            if (
                self.members
                and member.proxy.estimate_cost(self.train_data.schema, len(self.train_data.row_numbers)).seconds
                > MAX_FIT_SECONDS
            ):
                return np.inf
        except UserError:
            return np.inf
        if member in self.members:
            return float(np.square(self.residuals[self.members.index(member)]).mean())
        residuals = self._compute_residuals(member.proxy, self.folds[:PRUNING_FOLD_COUNT])
        best_error = min((np.square(other[: len(residuals)]).mean() for other in self.residuals), default=np.inf)
        if len(residuals) >= MIN_PRUNING_ROWS and np.square(residuals).mean() > PRUNING_ERROR_RATIO * best_error:
            return np.inf
        if len(self.folds) > PRUNING_FOLD_COUNT:
            residuals = np.concatenate(
                [residuals, self._compute_residuals(member.proxy, self.folds[PRUNING_FOLD_COUNT:])]
            )
        if not np.isfinite(residuals).all():
            return np.inf
        self.members.append(member)
        self.residuals.append(residuals)
        return float(np.square(residuals).mean())

    @property
    def min_error(self) -> float:
        return min(float(np.square(residuals).mean()) for residuals in self.residuals)

    def _compute_residuals(self, learner: Learner, folds: Folds) -> Array:
        schema, targets = self.train_data.schema, self.train_data.targets
        outputs = learner.fit(self.train_data, folds, self.runner).get_held_out_outputs(self.train_data, folds)
        row = folds.get_held_out_indices()[1]
        if schema.classes:
            return outputs - to_target_matrix(schema, targets[row])
        values = to_model_scale(schema, targets)
        return (outputs - values[row]) / compute_mean_and_std(values)[1]
