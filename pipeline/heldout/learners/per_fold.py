"""Learners that fit one fold at a time. They never receive the fold's held-out rows, which prevents leakage."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..core.seeds import compute_fingerprint
from ..execution.chunks import WorkItem, limit_to_one_thread
from ..execution.runner import Runner
from ..runtime.models.single import FoldModelList
from ..runtime.records import (
    Array,
    Dataset,
    FitResult,
    Folds,
    FoldSelection,
    Schema,
    TrainingHistory,
    is_train_or_validation,
)
from .history import merge_histories
from .learner import Cost, Learner

MAX_STORED_BYTES = 50e6  # of models per scheme; the remaining folds store only their seed and predictions
CHUNK_SECONDS, MIN_CHUNK_COUNT = 2.0, 16
FIT_OVERHEAD_SECONDS = 0.01  # extra time per fit when it is not batched


@dataclass(frozen=True)
class PerFoldLearner(Learner):
    @abstractmethod
    def fit_fold(self, train_data: Dataset, fold: Folds, runner: Runner) -> FitResult:
        """Fit one model to `train_data`. `fold` marks which of its rows are validation rows."""

    def fit_starts(self, train_data: Dataset, starts: Folds, runner: Runner) -> FitResult:
        """Fit the final model. Wrappers override this to pass all `starts` to the wrapped learner."""
        return self.fit_fold(train_data, starts[:1], runner)

    def fit(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        row_count = int(is_train_or_validation(folds.roles[-1]).sum())
        cost = self.estimate_cost(data.schema, row_count)
        retained = (
            np.linspace(len(folds) - 1, 0, self._count_retained_models(cost, len(folds)))[::-1].round().astype(int)
        )
        is_retained = np.isin(np.arange(len(folds)), retained)
        if len(folds) == 1 and not runner.scheduler:  # run directly, so that nested work can use all cores
            with limit_to_one_thread(self.libraries):
                return FoldChunk(self, data, folds, is_retained).fit(runner)
        chunk_size = max(1, min(int(CHUNK_SECONDS / cost.seconds), len(folds) // MIN_CHUNK_COUNT))
        slices = [slice(start, start + chunk_size) for start in range(0, len(folds), chunk_size)]
        chunks = [FoldChunk(self, data, folds[part], is_retained[part]) for part in slices]
        key_parts = (repr(self), repr(data.schema), folds.scheme, folds.numbers, folds.roles)
        key = compute_fingerprint(*key_parts, data.inputs, data.targets, data.group_ids, data.usable_after)
        fit_result = _merge_results(data.schema, runner.run_chunks(key, chunks, len(folds) * cost.seconds))
        return fit_result if is_retained.all() else replace(fit_result, retained_folds=retained)

    def fit_final(self, data: Dataset, folds: Folds, runner: Runner) -> FitResult:
        with limit_to_one_thread(self.libraries):
            fit_result = self.fit_starts(*_select_train_rows(data, folds), runner)
        return replace(fit_result, held_out_outputs=None)

    def estimate_stored_bytes(self, cost: Cost, fold_count: int) -> float:
        return self._count_retained_models(cost, fold_count) * cost.stored_bytes

    @staticmethod
    def _count_retained_models(cost: Cost, fold_count: int) -> int:
        return min(fold_count, max(1, int(MAX_STORED_BYTES / cost.stored_bytes)))


@dataclass(frozen=True)
class FoldChunk(WorkItem[FitResult]):
    result_type = FitResult

    learner: PerFoldLearner
    data: Dataset
    folds: Folds
    is_retained: Array  # [F] whether each fold's model is stored

    def __len__(self) -> int:
        return len(self.folds)

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.learner.libraries

    def run(self) -> FitResult:
        return self.fit(Runner(is_inline=True))

    def fit(self, runner: Runner) -> FitResult:
        schema, results = self.data.schema, []
        for index, is_retained in enumerate(self.is_retained):
            fold = self.folds[index : index + 1]
            fit_result = self.learner.fit_fold(*_select_train_rows(self.data, fold), runner)
            outputs = fit_result.models.compute_outputs(self.data.inputs[fold.get_held_out_indices()[1]])[0]
            models = FoldModelList(schema, (fit_result.models,) if is_retained else ())
            results.append(replace(fit_result, models=models, held_out_outputs=outputs))
        return _merge_results(schema, results)


def _select_train_rows(data: Dataset, folds: Folds) -> tuple[Dataset, Folds]:
    """Restrict `data` and `folds` to the training and validation rows of the first fold."""
    row_mask = is_train_or_validation(folds.roles[0])
    return data.select_rows(row_mask), replace(folds, roles=folds.roles[:, row_mask])


def _merge_results(schema: Schema, results: list[FitResult]) -> FitResult:
    histories: list[TrainingHistory | None] = [result.history for result in results]
    choices: tuple[FoldSelection, ...] = tuple(choice for result in results for choice in result.selections)
    return FitResult(
        FoldModelList(schema, tuple(model for result in results for model in result.models.models)),  # type: ignore[attr-defined]
        np.concatenate([result.seeds for result in results]),
        merge_histories(histories, [len(result.seeds) for result in results]),
        held_out_outputs=np.concatenate([result.held_out_outputs for result in results]),
        selections=choices,
    )
