"""Fitting the networks of all folds: split them into chunks, run the chunks, and restore the fold order."""

import numpy as np

from ...core.seeds import compute_fingerprint
from ...execution.runner import Runner
from ...runtime.models.encoding import encode_inputs, encode_targets
from ...runtime.models.networks import StackedNetworks
from ...runtime.records import Array, Dataset, FitResult, Folds, SplitRole, TrainingHistory
from ..history import trim_empty_epochs
from .cost import compute_chunk_size, estimate_resources
from .spec import NetworkSpec


def fit_networks(
    spec: NetworkSpec, data: Dataset, folds: Folds, seeds: Array, runner: Runner, last_epochs: Array | None = None
) -> FitResult:
    """Fit the networks of every fold. `last_epochs [F]`, if given, overrides `spec.train.epochs` per fold."""
    from .chunk import NetworkChunk, has_curve, merge_results  # only training needs SciPy

    schema, member_count = data.schema, spec.model.members
    inputs, targets = encode_inputs(schema, data.inputs), encode_targets(schema, data.targets, data.inputs)
    last_epochs = np.full(len(folds), spec.train.epochs) if last_epochs is None else last_epochs

    row_count = np.isin(
        folds.roles[-1], [SplitRole.TRAIN] if spec.stops_early else [SplitRole.TRAIN, SplitRole.VALIDATION]
    ).sum()
    network_count, estimate = len(folds) * member_count, estimate_resources(spec, schema, int(row_count))
    networks_per_chunk = compute_chunk_size(estimate, network_count, spec.device)
    chunks = []
    for start in range(0, network_count, networks_per_chunk):
        fold, member = np.divmod(np.arange(start, min(start + networks_per_chunk, network_count)), member_count)
        roles = folds.roles[fold[0] : fold[-1] + 1]
        chunks.append(NetworkChunk(schema, spec, inputs, targets, roles, fold, member, seeds[fold], last_epochs[fold]))
    key = compute_fingerprint(repr(schema), repr(spec), inputs, targets, folds.roles, seeds, last_epochs)
    merged = merge_results(runner.run_chunks(key, chunks, network_count * estimate.cost.seconds))

    order, trained = np.lexsort((merged.member, merged.fold)).reshape(len(folds), member_count), merged.trained
    scaling = {name: array[order[:, 0]] for name, array in vars(merged.scaling).items()}
    if spec.model.clip is None:
        del scaling["input_low"], scaling["input_high"]
    path = None if trained.path is None else trained.path[order[:, 0]]
    curves = trained.curves[np.argsort(merged.fold[has_curve(merged.fold, merged.member)])]
    return FitResult(
        StackedNetworks(schema, spec.architecture, trained.weights[order], pls_path=path, **scaling),
        seeds,
        TrainingHistory(trained.epochs[order], trained.stops[order], trained.losses[order], trim_empty_epochs(curves)),
    )
