"""The records that flow through the pipeline: Dataset -> Folds -> FitResult -> Predictions.

Letters in shapes: n rows, C input columns, D encoded inputs, T targets, K outputs (targets or classes),
F folds, M members of an ensemble, P weights, H held-out predictions.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, StrEnum, auto
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from .serialization import Record, to_bytes
from .tasks import CLASSIFICATION, FORECASTING, REGRESSION, Task

Array = np.ndarray

FIRST_VERSION = "0.1.0"  # the default for records that were stored without a package version


@dataclass(frozen=True)
class Column(Record):
    name: str
    levels: tuple[str, ...] = ()  # category or class names; values are indices into this tuple
    log: bool = False
    lag: int | None = None  # forecasting: the number of time steps between this value and the target
    is_differenced: bool = False  # for a trending series: whether the column's latest lag is subtracted
    # These fields affect only parsing. They are excluded from the repr, which is hashed into checkpoint keys.
    missing: tuple[str, ...] = field(default=(), repr=False)  # missing-value tokens for this column only
    codes: tuple[str, ...] = field(default=(), repr=False)  # each level's code, if the file has value labels
    detection_limit: str | None = field(default=None, repr=False)  # substitution rule for cells such as <0.05
    is_duration: bool = field(default=False, repr=False)  # whether cells such as 27:18 are read as seconds

    @property
    def label(self) -> str:
        return f"{self.name}[t-{self.lag}]" if self.lag else self.name


@dataclass(frozen=True)
class TimeGrid(Record):
    step: float  # in the time column's units, or for dates in seconds
    weekmask: str = ""  # working days from Monday, such as 1111100; empty if the grid has no calendar
    opening_hours: tuple[float, float] | None = None  # start time of day and duration, both in seconds
    is_serial_days: bool = False  # whether times are serial day numbers, as in spreadsheet dates

    storage_keys: ClassVar = {"weekmask": "weekdays", "is_serial_days": "counts_days"}


@dataclass(frozen=True)
class Schema(Record):
    """The input and target columns of a model, and the options for parsing them."""

    inputs: tuple[Column, ...]
    targets: tuple[Column, ...]
    missing: tuple[str, ...] = ()  # user-defined missing-value tokens for all columns
    horizon: int | None = None  # None unless the task is forecasting
    time: str | None = None  # forecasting: the time column, or None to use the row order
    date_layout: str | None = None  # the date format of the time column
    series_columns: tuple[str, ...] = field(default=(), repr=False)  # columns that identify each series
    positive_class: int | None = field(default=None, repr=False)  # class index, in binary classification
    time_grid: TimeGrid | None = field(default=None, repr=False)  # if None, each distinct time is one step
    has_partial_targets: bool = field(default=False, repr=False)  # whether some rows lack some of the targets

    storage_keys: ClassVar = {"series_columns": "series", "positive_class": "positive"}

    @property
    def classes(self) -> tuple[str, ...]:
        return self.targets[0].levels

    @property
    def task(self) -> Task:
        if self.classes:
            return CLASSIFICATION
        return REGRESSION if self.horizon is None else FORECASTING

    @property
    def target_names(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def input_names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.inputs))

    @property
    def is_category(self) -> Array:
        """`[C]` mask of the categorical inputs."""
        return np.array([bool(column.levels) for column in self.inputs], bool)

    @property
    def is_differenced(self) -> Array:
        """`[C]` mask of the differenced inputs."""
        return np.array([column.is_differenced for column in self.inputs], bool)

    @property
    def latest_lag_indices(self) -> Array:
        """`[C]`: for each input, the index of the first input that comes from the same column."""
        first_indices: dict[str, int] = {}
        return np.array([first_indices.setdefault(column.name, index) for index, column in enumerate(self.inputs)], int)

    @cached_property
    def encoded_width(self) -> int:
        return sum(len(column.levels) or 1 for column in self.inputs)

    @property
    def output_count(self) -> int:
        return len(self.classes) or len(self.targets)

    def predict_classes(self, probabilities: Array, threshold: Array | float | None) -> Array:
        """Convert `[n, K]` probabilities to `[n]` class indices, by `threshold` if it applies and else by argmax."""
        if threshold is None or self.positive_class is None:
            return probabilities.argmax(axis=1)
        return np.where(
            probabilities[:, self.positive_class] >= threshold, self.positive_class, 1 - self.positive_class
        )


class ColumnRole(StrEnum):
    TARGET = "target"
    INPUT = "input"
    GROUP = "group"
    TIME = "time"
    EXCLUDED = "left out"


class ExclusionReason(StrEnum):
    """Why a column is excluded from the inputs."""

    ASKED = "asked"
    USELESS = "useless"  # the column is empty or constant
    GUESSED = "guessed"  # inferred from the column's name or values


@dataclass(frozen=True)
class ColumnUsage(Record):
    name: str
    role: ColumnRole
    kind: str
    detail: str = ""
    exclusion_reason: ExclusionReason | None = None

    storage_keys: ClassVar = {"exclusion_reason": "omission"}


@dataclass(frozen=True)
class DatasetMetadata(Record):
    """How a data file was parsed and which columns and rows were used, for the user to review."""

    source: str = ""
    columns: tuple[ColumnUsage, ...] = ()
    notes: tuple[str, ...] = ()
    fingerprint: str = ""  # hash of the whole table and its targets, independent of the selected inputs
    complete_columns: tuple[str, ...] = ()  # columns in use that have no missing values
    decimal_comma_columns: tuple[str, ...] = ()
    package_version: str = FIRST_VERSION
    exclusion_labels: tuple[str, ...] = ()  # descriptions of the rows that the user excluded
    excluded_rows: tuple[int, ...] = ()
    missing_target_count: int = 0  # further rows dropped for a missing target
    dropped_rows: tuple[tuple[str, tuple[int, ...]], ...] = ()  # row numbers dropped automatically, by reason
    file_hashes: tuple[tuple[str, str], ...] = ()  # each data file's setting and MD5, which is DVC's hash of it

    storage_keys: ClassVar = {
        "complete_columns": "complete",
        "decimal_comma_columns": "with_commas",
        "package_version": "made_with",
        "exclusion_labels": "excluded",
        "missing_target_count": "without_target",
    }

    @property
    def group_columns(self) -> list[str]:
        return [usage.name for usage in self.columns if usage.role == ColumnRole.GROUP]


@dataclass(frozen=True)
class TestRows(Record):
    inputs: Array  # [m, C]
    targets: Array  # [m, T]
    row_numbers: Array  # [m]
    group_ids: Array  # [m]

    storage_keys: ClassVar = {"row_numbers": "rows", "group_ids": "units"}


@dataclass(frozen=True)
class Dataset(Record):
    schema: Schema
    inputs: Array  # [n, C] in the user's units, NaN where missing
    targets: Array  # [n, T] NaN where a row has only some of them
    row_numbers: Array  # [n] 1-based data row numbers in the file
    group_ids: Array  # [n] folds never split a group: related rows, a time step, or a single row
    is_holdout: Array  # [n] rows that only the holdout scheme uses
    row_labels: tuple[str, ...] = ()  # each row's label, if the file has any
    metadata: DatasetMetadata = field(default_factory=DatasetMetadata)
    order_names: tuple[str, ...] = ()  # descriptions of the row orders that may be autocorrelated
    order_ranks: Array | None = None  # [n, orders] each row's rank in each order; -1 for the rows of a test file
    stream_ids: Array | None = None  # [n] for interleaved sequences: rows are adjacent only within a stream
    baseline_names: tuple[str, ...] = ()  # forecasting: descriptions of the naive forecasts
    baseline_forecasts: Array | None = None  # [n, baselines, T]
    usable_after: Array | None = None  # [n] forecasting: the row may be used only to forecast later time steps
    series_ids: Array | None = None  # [n] forecasting: the series of each row
    grouping_columns: tuple[str, ...] = ()  # the columns whose rows share an offset in the target
    grouping_ids: Array | None = None  # [n, groupings]; -1 for a test file's rows of a new group
    overlapping_rows: TestRows | None = None  # test-file rows that share a group with training rows

    storage_keys: ClassVar = {
        "row_numbers": "rows",
        "group_ids": "units",
        "is_holdout": "set_aside",
        "row_labels": "names",
        "metadata": "reading",
        "order_names": "orders",
        "order_ranks": "places",
        "stream_ids": "strands",
        "baseline_names": "baselines",
        "baseline_forecasts": "simple_forecasts",
        "grouping_columns": "groupings",
        "grouping_ids": "group_ids",
        "overlapping_rows": "overlapping",
    }

    @property
    def has_target(self) -> Array:
        return ~np.isnan(self.targets).all(axis=1)

    def describe_row(self, index: int) -> str:
        description = f"row {self.row_numbers[index]}"
        label = self.row_labels[index] if self.row_labels else ""
        return f"{description} ({label})" if label else description

    def add_notes(self, *notes: str) -> "Dataset":
        return replace(self, metadata=replace(self.metadata, notes=(*self.metadata.notes, *notes)))

    def record_dropped_rows(self, mask: Array, reason: str) -> "Dataset":
        """Return a copy whose metadata lists the rows in `mask` as dropped, for the methods paragraph."""
        dropped = (*self.metadata.dropped_rows, (reason, tuple(self.row_numbers[mask].tolist())))
        return replace(self, metadata=replace(self.metadata, dropped_rows=dropped))

    def append_test_rows(self, test: TestRows) -> "Dataset":
        """Return a dataset with `test` appended as holdout rows. Optional fields are not copied."""
        return Dataset(
            self.schema,
            np.vstack([self.inputs, test.inputs]),
            np.vstack([self.targets, test.targets]),
            np.append(self.row_numbers, test.row_numbers),
            np.append(self.group_ids, self.group_ids.max() + 1 + test.group_ids),
            np.append(self.is_holdout, np.ones(len(test.row_numbers), bool)),
        )

    def select_rows(self, rows: Array) -> "Dataset":
        arrays: dict[str, Any] = {name: value[rows] for name, value in vars(self).items() if isinstance(value, Array)}
        return replace(
            self, row_labels=tuple(np.array(self.row_labels, object)[rows]) if self.row_labels else (), **arrays
        )


class SplitRole(IntEnum):
    UNUSED = 0
    TRAIN = 1
    VALIDATION = 2
    TEST = 3


def is_train_or_validation(roles: Array) -> Array:
    """Return a mask of the rows that a fold uses for training or validation."""
    return (roles == SplitRole.TRAIN.value) | (roles == SplitRole.VALIDATION.value)


@dataclass(frozen=True)
class Folds:
    scheme: str
    roles: Array  # [F, n] each row's SplitRole in each fold
    numbers: Array  # [F] 1-based; a fold's seed is derived from its scheme and number

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: slice | Array) -> "Folds":
        return Folds(self.scheme, self.roles[index], self.numbers[index])

    def get_held_out_indices(self) -> tuple[Array, Array]:
        """Return the fold index and row index of every held-out prediction, `[H]` each, sorted by fold."""
        fold, row = np.nonzero(self.roles == SplitRole.TEST.value)
        return fold, row


@dataclass(frozen=True)
class UserModule(Record):
    """A user's torch.nn.Module. Its source is stored too, so that later edits to the file do not break saved models."""

    target: str
    source: str | None  # None if it comes from an installed package
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Architecture(Record):
    hidden: tuple[int, ...] = ()
    activation: str = "tanh"
    module: UserModule | None = None


class SubmodelKind(Enum):
    MEMBERS = auto()  # of an ensemble
    COMPONENTS = auto()  # the same PLS model with 1, 2, ... components


class FoldModels(Record, ABC):
    """The models of F folds. Outputs are on the model scale, which is logarithmic for targets with `log` set."""

    schema: Schema

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: slice | Array) -> Self: ...

    @abstractmethod
    def compute_outputs(self, inputs: Array) -> Array:
        """Evaluate every model on every row of `inputs [n, C]`. Return `[F, n, K]`."""

    @abstractmethod
    def compute_paired_outputs(self, inputs: Array, fold: Array, row: Array) -> Array:
        """Evaluate model `fold[i]` on `inputs[row[i]]`. Return `[H, K]`. `fold` must be sorted."""

    @property
    @abstractmethod
    def complexity(self) -> int:
        """The number of learned parameters in one model."""

    @property
    def libraries(self) -> set[str]:
        """The packages that prediction requires, besides NumPy."""
        return set()

    def get_submodels(self, kind: SubmodelKind) -> list["FoldModels"]:
        """Return the submodels of the given `kind`, or an empty list if there are none."""
        return []

    def serialize_folds(self) -> Iterator[bytes]:
        """Return an iterator over each fold's model, serialized as a separate file."""
        return (to_bytes(self[fold : fold + 1]) for fold in range(len(self)))


class StopReason(IntEnum):
    SOLVED = 0
    VALIDATION = 1
    EPOCHS = 2
    CONVERGED = 3
    DIVERGED = 4


@dataclass(frozen=True)
class TrainingHistory(Record):
    """The training history of each fold's networks."""

    best_epochs: Array  # [F, M] the epoch whose weights were kept
    stop_reasons: Array  # [F, M] StopReason values
    losses: Array  # [F, M, 2] training and validation loss at the best epoch, as computed by the trainer
    curves: Array  # [first few folds, epochs, 2] both losses at every epoch; NaN after training stops

    storage_keys: ClassVar = {"best_epochs": "epochs", "stop_reasons": "stops"}


@dataclass(frozen=True)
class FoldSelection(Record):
    """The hyperparameters and blend weights that one fold selected on its training rows."""

    settings: dict[str, str] = field(default_factory=dict)  # the values that a search selected
    blend_weights: dict[str, float] = field(default_factory=dict)  # by member name

    storage_keys: ClassVar = {"blend_weights": "shares"}


@dataclass(frozen=True)
class FitResult(Record):
    models: FoldModels
    seeds: Array  # [F]
    history: TrainingHistory | None = None
    selections: tuple[FoldSelection, ...] = ()  # [F], or empty
    retained_folds: Array | None = None  # fold index of each model, if the models were too large to retain all
    held_out_outputs: Array | None = None  # [H, K] discarded after scoring

    storage_keys: ClassVar = {"selections": "choices", "retained_folds": "kept", "held_out_outputs": "outputs"}

    @property
    def model_folds(self) -> Array:
        return np.arange(len(self.seeds)) if self.retained_folds is None else self.retained_folds

    def get_held_out_outputs(self, data: Dataset, folds: Folds) -> Array:
        """Return the `[H, K]` held-out outputs on the model scale."""
        return (
            self.models.compute_paired_outputs(data.inputs, *folds.get_held_out_indices())
            if self.held_out_outputs is None
            else self.held_out_outputs
        )

    @property
    def diverged_count(self) -> int:
        return int((self.history.stop_reasons == StopReason.DIVERGED).sum()) if self.history else 0

    def select_fold(self, fold: int) -> "FitResult":
        return self.slice_folds(fold, fold + 1)

    def slice_folds(self, start: int, stop: int) -> "FitResult":
        """Return the folds in `range(start, stop)`, renumbered from 0."""
        fold_slice = slice(start, stop)
        history = self.history
        model_slice = slice(*np.searchsorted(self.model_folds, [start, stop]))
        if history:
            history = TrainingHistory(
                history.best_epochs[fold_slice],
                history.stop_reasons[fold_slice],
                history.losses[fold_slice],
                history.curves,
            )
        retained = None if self.retained_folds is None else self.retained_folds[model_slice] - start
        return FitResult(
            self.models[model_slice], self.seeds[fold_slice], history, self.selections[fold_slice], retained
        )


@dataclass(frozen=True)
class Predictions(Record):
    """Held-out predictions of the model and its baselines, sorted by fold, in the user's units."""

    schema: Schema
    fold: Array  # [H] index into the folds
    row: Array  # [H] index into the dataset
    group_id: Array  # [H]
    block: Array  # [H] errors are averaged per block; the variance between blocks gives the standard error
    observed: Array  # [H, T] NaN where a row lacks a target
    predicted: Array  # [H, K] values or class probabilities
    naive: Array  # [H, K] the mean, the class frequencies or the best naive forecast
    linear: Array  # [H, K]
    test_train_ratio: float  # test rows / training rows, which measures the dependence between blocks
    is_pooled: bool  # True if rows have equal weight, False if folds do
    folds_fingerprint: str
    baseline_name: str | None = None  # forecasting: description of the forecast in `naive`
    order_rank: Array | None = None  # [H] blocked cross-validation: each row's rank in the row order
    stream_id: Array | None = None  # [H] blocked cross-validation: each row's stream, if any
    threshold: Array | None = None  # [H] decision threshold of each prediction's fold
    linear_threshold: Array | None = None  # [H] the linear baseline's threshold, selected by the same rule
    grouping_column: str | None = None  # blocked cross-validation: the column whose groups are held out

    storage_keys: ClassVar = {
        "group_id": "unit",
        "test_train_ratio": "overlap",
        "is_pooled": "pooled",
        "baseline_name": "baseline",
        "order_rank": "place",
        "stream_id": "strand",
        "grouping_column": "grouped_by",
    }

    @property
    def block_description(self) -> str | None:
        """A description of the rows that blocked cross-validation holds out together. None for ordinary folds."""
        if self.grouping_column is not None:
            return f"the rows of each '{self.grouping_column}'"
        return None if self.order_rank is None else "neighbours"

    @property
    def is_ordered(self) -> bool:
        """Whether the errors of adjacent rows are autocorrelated, so that only whole blocks are independent."""
        return self.schema.horizon is not None or self.order_rank is not None

    @property
    def predicted_classes(self) -> Array:
        """`[H]` predicted class indices."""
        return self.schema.predict_classes(self.predicted, self.threshold)

    @property
    def as_naive(self) -> "Predictions":
        return replace(self, predicted=self.naive, threshold=None)

    @property
    def as_linear(self) -> "Predictions":
        return replace(self, predicted=self.linear, threshold=self.linear_threshold)

    @property
    def naive_name(self) -> str:
        return self.baseline_name or self.schema.task.naive_name

    def select_rows(self, mask: Array) -> "Predictions":
        arrays: dict[str, Any] = {name: value[mask] for name, value in vars(self).items() if isinstance(value, Array)}
        return replace(self, **arrays)

    def select_folds(self, folds: Array) -> "Predictions":
        """Return the predictions of `folds`, with the folds renumbered from 0. `folds` must be sorted."""
        selected = self.select_rows(np.isin(self.fold, folds))
        return replace(selected, fold=np.searchsorted(folds, selected.fold))


@dataclass(frozen=True)
class BlockedResult(Record):
    """The result of blocked cross-validation, which holds out adjacent rows or whole groups together."""

    description: str  # of the row order or the grouping
    fit_result: FitResult
    predictions: Predictions
    is_applicable: bool = True  # False if the folds simulate unseen categories, which the model does not predict

    storage_keys: ClassVar = {"description": "order", "fit_result": "fits", "is_applicable": "is_binding"}


@dataclass(frozen=True)
class SchemeResult(Record):
    fit_result: FitResult
    predictions: Predictions
    train_error: Array  # [first few folds] MSE or log loss on the rows that the fold trained on
    split_sizes: tuple[float, float, float]  # mean training, validation and test row counts per fold
    key: str  # hash of the data and settings that produced this result
    blocked: BlockedResult | None = None  # the applicable blocked result with the largest error
    package_version: str = FIRST_VERSION
    curve_sizes: tuple[float, ...] = ()  # learning curve: training plus validation row count at each point
    other_blocked: tuple[BlockedResult, ...] = ()
    full_test_predictions: Predictions | None = None  # whole test file, if it overlaps the training rows

    storage_keys: ClassVar = {
        "fit_result": "fits",
        "split_sizes": "sizes",
        "blocked": "neighbours",
        "package_version": "made_with",
        "curve_sizes": "curve",
        "full_test_predictions": "whole_file",
    }

    @property
    def all_blocked(self) -> tuple[BlockedResult, ...]:
        return (self.blocked, *self.other_blocked) if self.blocked else self.other_blocked

    @property
    def fold_count(self) -> int:
        return len(self.fit_result.seeds)

    def select_curve_point(self, index: int) -> "SchemeResult":
        """Return the folds of learning-curve point `index` (-1 is the full size), or `self` if there is no curve."""
        if not self.curve_sizes:
            return self
        fold_count = self.fold_count // len(self.curve_sizes)
        start = index % len(self.curve_sizes) * fold_count
        predictions = self.predictions.select_folds(np.arange(start, start + fold_count))
        return replace(
            self,
            fit_result=self.fit_result.slice_folds(start, start + fold_count),
            predictions=predictions,
            curve_sizes=(),
        )


@dataclass(frozen=True)
class FinalResult(Record):
    fit_result: FitResult
    selected_index: int
    train_error: Array  # [starts]
    distance: Array  # [starts] RMS distance of each start's predictions from their mean
    key: str
    package_version: str = FIRST_VERSION
    threshold: float | None = None

    storage_keys: ClassVar = {"fit_result": "fits", "selected_index": "chosen", "package_version": "made_with"}

    @property
    def model(self) -> FoldModels:
        return self.fit_result.models[self.selected_index : self.selected_index + 1]
