"""Building one MLflow run per fold as a plain record, and writing such runs through the client to any store."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
from mlflow.entities import Metric, Param, Run
from mlflow.utils.mlflow_tags import MLFLOW_USER

from ..metrics.definitions import METRICS, compute_group_means, compute_losses, list_metrics
from ..report.tables import build_prediction_columns, to_csv_lines
from ..resampling import SCHEMES
from ..runtime import serialization
from ..runtime.records import Array, Dataset, FoldSelection, Predictions, SchemeResult, StopReason
from .store import FORMAT_TAG, PARENT_TAG, Store

NETWORK_FILE, PREDICTIONS_FILE = "network.safetensors", "predictions.csv"
THREAD_COUNT, MAX_TARGETS_SHOWN = 8, 4

Result = TypeVar("Result")


@dataclass(frozen=True)
class FoldRun:
    name: str
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]
    files: dict[str, bytes]


def build_fold_runs(data: Dataset, scheme: str, result: SchemeResult, parent: Run) -> Iterator[FoldRun]:
    tags = {
        PARENT_TAG: parent.info.run_id,
        MLFLOW_USER: parent.info.user_id,
        FORMAT_TAG: str(serialization.FORMAT_VERSION),
    }
    predictions, fit_result = result.predictions, result.fit_result
    metric_names = [name for name in list_metrics(data.schema) if not METRICS[name].is_class_balanced]
    metrics = {
        name: METRICS[name].from_loss(compute_group_means(predictions.fold, compute_losses(predictions, name)))
        for name in metric_names
    }
    if predictions.threshold is not None:
        metrics["threshold"] = compute_group_means(predictions.fold, predictions.threshold)
    if result.curve_sizes:
        metrics["training_rows"] = np.repeat(np.round(result.curve_sizes), result.fold_count // len(result.curve_sizes))
    if history := fit_result.history:
        metrics |= {"epoch": np.median(history.best_epochs, axis=1), "train_loss": history.losses[..., 0].mean(axis=1)}
        metrics["validation_loss"] = history.losses[..., 1].mean(axis=1)
    starts = np.searchsorted(predictions.fold, np.arange(len(fit_result.seeds) + 1))
    # A fold of several rows has no single prediction; its predictions file lists them all.
    is_single_row = (np.diff(starts) == 1) & SCHEMES[scheme].is_exhaustive
    row_metrics, row_params = _get_row_values(data, predictions, starts[:-1]) if is_single_row.any() else ({}, {})
    metrics |= {name: np.where(is_single_row, values, np.nan) for name, values in row_metrics.items()}
    header, *lines = to_csv_lines(build_prediction_columns(data, result))
    line_offsets = (starts * len(data.schema.targets)).tolist()
    metric_rows = np.column_stack(list(metrics.values())).tolist()
    model_files, retained_folds = fit_result.models.serialize_folds(), set(fit_result.model_folds.tolist())
    for fold, choice in enumerate(fit_result.selections or [FoldSelection()] * len(fit_result.seeds)):
        stop_reason = StopReason(history.stop_reasons[fold].max() if history else StopReason.SOLVED).name.lower()
        files = {PREDICTIONS_FILE: b"\n".join([header, *lines[line_offsets[fold] : line_offsets[fold + 1]], b""])}
        if fold in retained_folds:
            files[NETWORK_FILE] = next(model_files)
        finite_metrics = {
            name: value for name, value in zip(metrics, metric_rows[fold], strict=True) if math.isfinite(value)
        }
        params = {"scheme": scheme, "fold": str(fold + 1), "seed": str(fit_result.seeds[fold])}
        params |= {f"chosen.{key}": value for key, value in choice.settings.items()}
        params |= {name: texts[fold][:500] for name, texts in row_params.items() if is_single_row[fold]}
        yield FoldRun(
            f"{scheme} {fold + 1}",
            params,
            finite_metrics
            | {f"share.{name.replace(',', '')}": weight for name, weight in choice.blend_weights.items()},
            tags | {"heldout.stop": stop_reason},
            files,
        )


def _get_row_values(
    data: Dataset, predictions: Predictions, starts: Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return the metrics and the params that describe each fold's first held-out row, whose index is in `starts`."""
    row_metrics, row_params = {"row": data.row_numbers[predictions.row[starts]]}, {}
    if data.row_labels:
        row_params["name"] = np.array(data.row_labels, object)[predictions.row[starts]]
    if data.schema.classes:
        classes = np.array(data.schema.classes, object)
        row_params |= {
            "observed": classes[predictions.observed[starts, 0].astype(int)],
            "predicted": classes[predictions.predicted_classes[starts]],
        }
        return row_metrics, row_params
    for index, suffix in enumerate(_get_target_suffixes(data)):
        row_metrics |= {
            f"observed{suffix}": predictions.observed[starts, index],
            f"predicted{suffix}": predictions.predicted[starts, index],
        }
    return row_metrics, row_params


def get_fold_columns(data: Dataset) -> list[str]:
    """Return the default columns of the MLflow UI's table of fold runs."""
    prefix, suffixes = (
        ("params", [""]) if data.schema.classes else ("metrics", _get_target_suffixes(data)[:MAX_TARGETS_SHOWN])
    )
    value_columns = [f"{prefix}.`{name}{suffix}`" for suffix in suffixes for name in ("observed", "predicted")]
    row_columns = ["metrics.`row`", "params.`name`"] if data.row_labels else ["metrics.`row`"]
    return [f"metrics.`{data.schema.task.loss}`", *row_columns, *value_columns, "metrics.`epoch`", "params.`seed`"]


def _get_target_suffixes(data: Dataset) -> list[str]:
    names = data.schema.target_names
    return [""] if len(names) == 1 else [f"_{number}" for number in range(1, len(names) + 1)]


def write_with_client(
    store: Store, experiment_id: str, parent_id: str, runs: Iterable[FoldRun], on_progress: Callable[[int], None]
) -> None:
    """Write `runs`, resuming an interrupted attempt. `on_progress` receives the number of runs written."""
    finished = _delete_invalid_runs(store, experiment_id, parent_id)
    pending = (run for run in runs if run.name not in finished)
    on_progress(done_count := len(finished))
    for _ in _map_in_threads(lambda run: _write_run(store, experiment_id, run), pending):
        on_progress(done_count := done_count + 1)
    _delete_invalid_runs(store, experiment_id, parent_id)  # a request that was retried may have created its run twice


def _delete_invalid_runs(store: Store, experiment_id: str, parent_id: str) -> set[str | None]:
    """Delete the unfinished and duplicate fold runs of `parent_id`, and return the names of the remaining ones."""
    finished: set[str | None] = set()
    children: list[Run] = store.search_runs(experiment_id, f"tags.`{PARENT_TAG}` = '{parent_id}'")
    for run in children:
        if run.info.status == "FINISHED" and run.info.run_name not in finished:
            finished.add(run.info.run_name)
        else:
            store.client.delete_run(run.info.run_id)
    return finished


def _write_run(store: Store, experiment_id: str, run: FoldRun) -> None:
    info = store.client.create_run(experiment_id, tags=run.tags, run_name=run.name).info
    metrics = [Metric(name, value, info.start_time, 0) for name, value in run.metrics.items()]
    store.client.log_batch(info.run_id, metrics, [Param(*pair) for pair in run.params.items()])
    _upload_files(store, info.artifact_uri, run.files)
    store.client.set_terminated(info.run_id)


def repair_fold_runs(store: Store, experiment_id: str, parent_id: str, runs: Iterable[FoldRun]) -> int:
    """Upload each logged fold run's files that are missing or have the wrong size. Return the repaired run count."""
    children = store.search_runs(experiment_id, f"tags.`{PARENT_TAG}` = '{parent_id}'")
    uris = {child.info.run_name: child.info.artifact_uri for child in children}

    def repair_run(run: FoldRun) -> bool:
        sizes = {entry.path: entry.file_size for entry in store.open_repository(uris[run.name]).list_artifacts()}
        damaged_files = {name: content for name, content in run.files.items() if sizes.get(name) != len(content)}
        if damaged_files:
            _upload_files(store, uris[run.name], damaged_files)
        return bool(damaged_files)

    return sum(_map_in_threads(repair_run, (run for run in runs if run.name in uris)))


def _map_in_threads(function: Callable[[FoldRun], Result], runs: Iterator[FoldRun]) -> Iterator[Result]:
    """Map `function` over `runs` in batches, so that the files of all the runs are never in memory at once."""
    with ThreadPoolExecutor(THREAD_COUNT) as pool:
        while batch := list(islice(runs, 25 * THREAD_COUNT)):
            yield from pool.map(function, batch)


def _upload_files(store: Store, uri: str, files: dict[str, bytes]) -> None:
    """Upload `files` directly to `uri`. `MlflowClient.log_artifacts` would first fetch the whole run to find it."""
    with TemporaryDirectory(dir=store.temp_dir) as directory:
        for name, content in files.items():
            Path(directory, name).write_bytes(content)
        store.open_repository(uri).log_artifacts(directory)
