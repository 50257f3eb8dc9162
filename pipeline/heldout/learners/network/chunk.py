"""A work item that trains a batch of networks, from encoded rows to weights."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ...execution.chunks import WorkItem
from ...runtime.errors import UserError
from ...runtime.models.encoding import scale_inputs
from ...runtime.models.mlp import Mlp
from ...runtime.records import Array, Schema, SplitRole
from ..history import MAX_CURVE_COUNT, concatenate_curves
from ..scaling import Scaling, fit_scaling
from . import direct, levenberg_marquardt
from .arrays import Tensor
from .batch import Batch, TrainingResult
from .spec import NetworkSpec
from .stopping import StoppingMonitor

if TYPE_CHECKING:  # torch is slow to import, so it is imported only when training needs it
    from ...runtime.models.user_module import ModuleStack


@dataclass(frozen=True)
class ChunkResult:
    """Trained networks in arbitrary order. Only the first MAX_CURVE_COUNT folds store loss curves."""

    fold: Array
    member: Array
    trained: TrainingResult
    scaling: Scaling


@dataclass(frozen=True)
class NetworkChunk(WorkItem[ChunkResult]):
    result_type = ChunkResult

    schema: Schema
    spec: NetworkSpec
    inputs: Array  # [D, n] encoded
    targets: Array  # [K, n] encoded
    roles: Array  # [folds, n] from this chunk's first fold to its last
    fold: Array  # [B] ascending
    member: Array  # [B]
    seed: Array  # [B] the seed of each network's fold
    last_epoch: Array  # [B]

    def __len__(self) -> int:
        return len(self.fold)

    @property
    def device(self) -> str:
        return self.spec.device

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.spec.libraries

    def run(self) -> ChunkResult:
        with np.errstate(all="ignore"):  # on overflow, a step is rejected or the network is marked as diverged
            return _train_chunk(self)


def _train_chunk(chunk: NetworkChunk) -> ChunkResult:
    roles = chunk.roles[chunk.fold - chunk.fold[0]]
    validation_mask = roles == SplitRole.VALIDATION.value
    train_mask = roles == SplitRole.TRAIN.value
    if not chunk.spec.stops_early:
        train_mask, validation_mask = train_mask | validation_mask, np.zeros_like(validation_mask)
    lengths = [
        (_compute_padded_length(train_count), _compute_padded_length(validation_count))
        for train_count, validation_count in zip(train_mask.sum(1), validation_mask.sum(1), strict=True)
    ]
    results = []
    for group in _group_indices(lengths):
        results += _train_equal_lengths(chunk, group, train_mask[group], validation_mask[group])
    return merge_results(results)


def merge_results(results: list[ChunkResult]) -> ChunkResult:
    def concatenate_fields(records: list[Any]) -> dict[str, Any]:
        arrays = [name for name, value in vars(records[0]).items() if isinstance(value, Array) and name != "curves"]
        return {name: np.concatenate([getattr(record, name) for record in records]) for name in arrays}

    curves = concatenate_curves([result.trained.curves for result in results])
    trained = TrainingResult(curves=curves, **concatenate_fields([result.trained for result in results]))
    return ChunkResult(
        trained=trained,
        scaling=Scaling(**concatenate_fields([result.scaling for result in results])),
        **concatenate_fields(results),
    )


def has_curve(fold: Array, member: Array) -> Array:
    return (fold < MAX_CURVE_COUNT) & (member == 0)


def _train_equal_lengths(
    chunk: NetworkChunk, indices: Array, train_mask: Array, validation_mask: Array
) -> list[ChunkResult]:
    splits = [_gather_rows(chunk, row_mask) for row_mask in (train_mask, validation_mask) if row_mask.any()]
    scaling = fit_scaling(chunk.schema, *splits[0], chunk.spec.model.scaling, chunk.spec.model.clip)
    # A network has weights only for the inputs that vary in its own training rows, so not even its size
    # depends on a held-out row. A user-defined module is opaque, so it receives all inputs.
    is_used = (scaling.input_inverse_scale != 0) | bool(chunk.spec.model.module)
    results = []
    for group in _group_indices(columns.tobytes() for columns in is_used):
        group_scaling, columns = Scaling(*(array[group] for array in vars(scaling).values())), is_used[group[0]]
        group_splits = (
            splits if len(group) == len(is_used) else [(x[group], y[group], mask[group]) for x, y, mask in splits]
        )
        trained = _train_batch(
            chunk,
            indices[group],
            columns,
            *(_build_batch(chunk, group_scaling, columns, *split) for split in group_splits),
        )
        fold, member = chunk.fold[indices[group]], chunk.member[indices[group]]
        curves = trained.curves[has_curve(fold, member)].astype(np.float32)
        results.append(ChunkResult(fold, member, replace(trained, curves=curves), group_scaling))
    return results


def _train_batch(
    chunk: NetworkChunk, indices: Array, is_used: Array, batch: Batch, validation: Batch | None = None
) -> TrainingResult:
    model, settings, output_count = chunk.spec.model, chunk.spec.train, chunk.schema.output_count
    mlp = Mlp(int(is_used.sum()), model.hidden, output_count, chunk.spec.architecture.activation)
    if chunk.spec.is_iterative:
        trained = _train_iteratively(chunk, indices, mlp, batch, validation)
    else:
        trained = direct.fit_linear_models(settings.method, batch, model.components or 1)
    if is_used.all():
        return trained
    path = None if trained.path is None else mlp.expand_weights(trained.path, is_used)
    return replace(trained, weights=mlp.expand_weights(trained.weights, is_used), path=path)


def _train_iteratively(
    chunk: NetworkChunk, indices: Array, mlp: Mlp, batch: Batch, validation: Batch | None
) -> TrainingResult:
    spec, stack = chunk.spec, _build_stack(chunk.spec, mlp)
    generators = [np.random.default_rng([chunk.seed[index], chunk.member[index]]) for index in indices]
    weights = _to_tensor(np.stack([stack.init_weights(rng, str(spec.train.start)) for rng in generators]), spec)
    monitor = StoppingMonitor(weights, chunk.last_epoch[indices], spec.train.patience, spec.tolerance)
    if spec.train.method == "lm":
        levenberg_marquardt.train_networks(mlp, weights, batch, validation, monitor, spec)
    else:
        from . import adam

        adam.train_networks(stack, weights, batch, validation, monitor, spec.train, generators)
    return monitor.get_result()


def _build_stack(spec: NetworkSpec, mlp: Mlp) -> "Mlp | ModuleStack":
    if spec.model.module is None:
        return mlp
    from ...runtime.models.user_module import ModuleStack

    return ModuleStack(spec.model.module, mlp.input_count, mlp.output_count)


def _to_tensor(values: Array, spec: NetworkSpec) -> Tensor:
    values = np.ascontiguousarray(values, spec.train.precision)
    if not spec.needs_torch:
        return values
    import torch

    if spec.device != "cpu" and not torch.cuda.is_available():
        raise UserError(f"compute.device is {spec.device}, but torch finds no GPU. Use compute.device=cpu.")
    return torch.tensor(values, device=spec.device)


def _gather_rows(chunk: NetworkChunk, row_mask: Array) -> tuple[Array, Array, Array]:
    """Return the inputs `[B, D, N]` and targets `[B, K, N]` of the rows in `row_mask`, and a `[B, N]` mask.

    Padding repeats the first selected row, and is False in the mask.
    """
    counts = row_mask.sum(1)
    mask = np.arange(_compute_padded_length(counts.max())) < counts[:, None]
    index = np.repeat(row_mask.argmax(1)[:, None], mask.shape[1], axis=1)
    index[mask] = np.nonzero(row_mask)[1]
    inputs, targets = (values.take(index, axis=1).transpose(1, 0, 2).copy() for values in (chunk.inputs, chunk.targets))
    return inputs, targets, mask


def _build_batch(
    chunk: NetworkChunk, scaling: Scaling, is_used: Array, inputs: Array, targets: Array, mask: Array
) -> Batch:
    settings, is_classifier = chunk.spec.train, bool(chunk.schema.classes)
    scaled = scale_inputs(
        inputs.clip(scaling.input_low[..., None], scaling.input_high[..., None]),
        scaling.input_centre,
        scaling.input_inverse_scale,
    )
    scale = scaling.target_scale[..., None]
    arrays = (
        scaled if is_used.all() else scaled[:, np.append(is_used, True)],
        (targets - scaling.target_centre[..., None]) / scale,
        mask[:, None] * (scale if settings.error_units == "original" else np.ones_like(scale)),
        mask.sum(1) * (1 if is_classifier else targets.shape[1]),
    )
    x, y, weight, count = (_to_tensor(array, chunk.spec) for array in arrays)
    return Batch(x, y, weight, count, is_classifier)


def _compute_padded_length(row_count: int) -> int:
    """Round `row_count` up to a length shared by similar folds. Padding affects rounding, so it is per fold."""
    step = max(8, 1 << max(0, int(row_count).bit_length() - 5))
    return -(-int(row_count) // step) * step


def _group_indices(keys: Iterable[object]) -> list[Array]:
    """Return one array of indices for each distinct value in `keys`."""
    indices_by_key = defaultdict(list)
    for index, key in enumerate(keys):
        indices_by_key[key].append(index)
    return [np.array(group) for group in indices_by_key.values()]
