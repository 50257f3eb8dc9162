"""Logging a study: one parent run for the configuration, and one child run per fold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from mlflow.entities import Experiment, Metric, Param, Run, RunTag

from ..config.keys import USER_CODE_KEYS, has_scope, list_setting_keys, set_nested
from ..config.resolved import find_unused_keys, get_effective_settings
from ..config.yaml_io import to_yaml
from ..core.formatting import format_argument
from ..core.scopes import Scope, select_values
from ..core.seeds import compute_fingerprint, get_package_version
from ..core.settings import Settings
from ..deployment.build_model import assemble_model
from ..evaluation.scores import Scores
from ..evaluation.study import Study
from ..execution.runner import ProgressCallback
from ..report.files import build_report_files, write_scheme_result
from ..runtime import serialization
from ..runtime.models.networks import StackedNetworks
from ..runtime.records import Array, Dataset, FinalResult, SchemeResult
from ..runtime.tasks import TASKS
from . import bulk, views
from .artifacts import CONFIG_FILE, get_run_artifacts
from .bundle import save_pyfunc
from .checksums import write_checksums
from .disclosure import describe_disclosure, restrict_overrides, restrict_study, round_input_statistics
from .folds import FoldRun, build_fold_runs, repair_fold_runs, write_with_client
from .lineage import Lineage
from .local import MODEL_DIRECTORY
from .location import get_experiment_name
from .run_labels import assign_run_name, label_earlier_runs, label_run
from .store import DATA_FILE, DATA_TAG, FINAL_FILE, FORMAT_TAG, KEY_TAG, Store
from .versions import repair_versions_of_run

BUILD_TAG = "heldout.build"


@dataclass(frozen=True)
class LoggedRun:
    run: Run
    notes: tuple[str, ...] = ()  # for the user


def open_experiment(store: Store, settings: Settings, data: Dataset) -> list[str]:
    """Create or validate the experiment. Return the notices about data that would be sent outside the project."""
    with store.lock:
        experiment = store.get_or_create_experiment(get_experiment_name(settings), data.schema.target_names)
    return describe_disclosure(store.locate_experiment(experiment), settings)


def log_study(
    store: Store,
    study: Study,
    scores: dict[str, Scores],
    name: str,
    lineage: Lineage,
    on_progress: ProgressCallback,
    report: Mapping[str, str] | None = None,
) -> LoggedRun:
    """Log `study`, reusing the files in `report` if the disclosure settings allow it.

    The run is FINISHED only once it is complete. A retry logs the rest, and a repeat only repairs damaged artifacts.
    """
    experiment_title, name = get_experiment_name(study.settings), name[:200]
    tags = {
        KEY_TAG: _compute_study_key(study),
        BUILD_TAG: _compute_build_key(study),
        FORMAT_TAG: str(serialization.FORMAT_VERSION),
    }
    tags |= {DATA_TAG: study.data.metadata.fingerprint} | lineage.tags
    with store.lock:
        experiment = store.get_or_create_experiment(experiment_title, study.data.schema.target_names)
        existing_runs = find_study_runs(store, study)
        original_data, study = study.data, restrict_study(study, store.locate_experiment(experiment).is_in_project)
        if study.data.row_labels != original_data.row_labels or not study.settings.tracking.log_data:
            report = None
        if finished := [run for run in existing_runs if run.info.status == "FINISHED"]:
            run = finished[0]
            was_damaged = _repair_run(store, run, study, scores, report)
            assign_run_name(store, experiment_title, run, name)
            notes = (f"Repaired the damaged files of run {run.info.run_id[:8]}.",) if was_damaged else ()
            return LoggedRun(store.client.get_run(run.info.run_id), notes)
        run = (
            existing_runs[-1] if existing_runs else store.client.create_run(experiment.experiment_id, None, tags, name)
        )
        run_id = run.info.run_id
        directory = _write_artifacts(store, study, scores, report)
        for file_name, text in lineage.files.items():  # without checksums, because a repair cannot recreate them
            serialization.write_atomic(directory / file_name, text)
        get_run_artifacts(store, run).upload(directory)
        folds_experiment = _log_folds(store, study, run, on_progress) if study.settings.tracking.fold_runs else None
        # Log the metrics last, so that a partly logged run never ranks first in a sorted table.
        metrics = [Metric(key, value, run.info.start_time, 0) for key, value in _flatten_metrics(scores)]
        metrics += [
            Metric(key, value, run.info.start_time, row_count) for key, value, row_count in _get_curve_points(scores)
        ]
        params = [Param(key, value[:6000]) for key, value in _build_params(study).items()]
        store.client.log_batch(
            run_id,
            metrics,
            params,
            [RunTag(views.NOTE_TAG, views.build_run_note(study, scores, folds_experiment, run))],
        )
        run = store.client.get_run(run_id)
        label_run(store, run, study.data)
        label_earlier_runs(store, experiment_title)
        assign_run_name(store, experiment_title, run, name)
        views.save_comparison_view(store, experiment, study.data.schema.task)
        # MLflow shows the time between a run's start and its end as its duration.
        store.client.set_terminated(run_id, end_time=run.info.start_time + round(1000 * study.train_seconds))
    return LoggedRun(store.client.get_run(run_id))


def find_study_runs(store: Store, study: Study, include_other_builds: bool = False) -> list[Run]:
    """Return the runs that have the key of `study`, finished or not, newest first."""
    experiment = store.client.get_experiment_by_name(get_experiment_name(study.settings))
    runs = (
        store.search_runs(experiment.experiment_id, f"tags.`{KEY_TAG}` = '{_compute_study_key(study)}'")
        if experiment
        else []
    )
    build_key = _compute_build_key(study)
    return [run for run in runs if include_other_builds or run.data.tags.get(BUILD_TAG) == build_key]


def build_run_name(settings: Settings, data: Dataset, overrides: Mapping[str, Any]) -> str:
    """Return the recipe's name, followed by the `overrides` that affect the model, its data or its seeds."""
    key_pattern = re.compile(
        r"(split_)?seed|threshold\.\w+|data\.(features|ignore|exclude|positive|log|group|horizon|(input_)?lags)"
    )
    unused_keys = find_unused_keys(settings, [data.schema.task], overrides)
    included = {
        key: value
        for key, value in restrict_overrides(overrides, data).items()
        if value is not None
        and key not in unused_keys
        and (key_pattern.fullmatch(key) or has_scope(key, Scope.LEARNER))
    }
    parts = [settings.recipe]
    if estimator := included.pop("model.estimator._target_", None):
        parts.append(estimator.rpartition(".")[2])
    return " ".join([*parts, *(f"{key}={format_argument(value)}" for key, value in included.items())])


def _dump_portable_settings(study: Study) -> dict[str, Any]:
    """Return the settings without those that are unused, are machine-specific or may contain a password."""
    values = study.settings.model_dump(mode="json")
    for key in find_unused_keys(study.settings, TASKS, list_setting_keys()):
        section, name = key.split(".")
        del values[section][name]
    values = {section: members for section, members in values.items() if members != {}}
    for key in select_values(study.settings, Scope.MACHINE):
        set_nested(values, key, None)
    return values


def _compute_study_key(study: Study) -> str:
    settings = study.settings
    steps: list[SchemeResult | FinalResult] = [*(study.results[name] for name in sorted(study.results)), study.final]
    results = [part for step in steps for part in (step.key, _get_fit_signature(step))]
    report_settings: dict[str, Any] = {}
    for key, value in select_values(settings, Scope.REPORT).items():
        set_nested(report_settings, key, value)
    if settings.intervals.adaptive:  # the default is left out, so that the runs of 0.1.0 are still found
        del report_settings["intervals"]["adaptive"]
    return compute_fingerprint(study.data.metadata.fingerprint, report_settings, settings.tracking.fold_runs, *results)


def _get_fit_signature(step: SchemeResult | FinalResult) -> Array:
    """Return values that differ between two fits, as on two machines. Not all models serialize deterministically."""
    models = step.fit_result.models
    return models.weights if isinstance(models, StackedNetworks) else step.train_error


def _compute_build_key(study: Study) -> str:
    """Hash the artifacts' other dependencies: the code version, the prepared dataset and the disclosure settings."""
    disclosure = [study.settings.data.row_names, study.settings.tracking.log_data]
    return compute_fingerprint(
        get_package_version(), study.final.package_version, serialization.to_bytes(study.data), disclosure
    )


def _write_artifacts(store: Store, study: Study, scores: dict[str, Scores], report: Mapping[str, str] | None) -> Path:
    directory, log_data = Path(mkdtemp(dir=store.temp_dir)), study.settings.tracking.log_data
    report = report or build_report_files(study, scores, show_inputs=log_data)
    for name, content in {**report, CONFIG_FILE: to_yaml(_dump_portable_settings(study))}.items():
        serialization.write_atomic(directory / name, content)
    serialization.save_record(study.final, directory / FINAL_FILE)
    for scheme, result in study.results.items():
        write_scheme_result(study.data, result, directory / "schemes" / scheme)
    model = assemble_model(study)
    if log_data:
        serialization.save_record(study.data, directory / DATA_FILE)
    else:
        model = round_input_statistics(model)
    save_pyfunc(model, directory / MODEL_DIRECTORY)
    write_checksums(directory)
    return directory


def _repair_run(
    store: Store, run: Run, study: Study, scores: dict[str, Scores], report: Mapping[str, str] | None
) -> bool:
    """Replace the damaged artifacts of the run, its folds and its versions. Return True if there were any."""
    artifacts = get_run_artifacts(store, run)
    repair_count = 0
    if not artifacts.is_intact():
        artifacts.upload(_write_artifacts(store, study, scores, report))
        repair_count += 1
    if experiment := store.client.get_experiment_by_name(_get_folds_experiment_name(study)):
        repair_count += repair_fold_runs(
            store, experiment.experiment_id, run.info.run_id, _create_fold_runs(study, run)
        )
    return repair_count + repair_versions_of_run(store, run) > 0


def _get_folds_experiment_name(study: Study) -> str:
    # A separate experiment, because a thousand child runs would push every other parent run off the UI's first page.
    return f"{get_experiment_name(study.settings)}/folds"


def _create_fold_runs(study: Study, parent: Run) -> Iterator[FoldRun]:
    return chain.from_iterable(build_fold_runs(study.data, *pair, parent) for pair in study.results.items())


def _log_folds(store: Store, study: Study, run: Run, on_progress: ProgressCallback) -> Experiment:
    experiment = store.get_or_create_experiment(_get_folds_experiment_name(study), study.data.schema.target_names)
    parent_id, runs = run.info.run_id, _create_fold_runs(study, run)
    if store.location.file and bulk.is_bulk_supported(store.location, experiment):
        bulk.write_fold_runs(store.location.file, experiment, parent_id, runs)
    else:
        total = sum(result.fold_count for result in study.results.values())
        write_with_client(
            store,
            experiment.experiment_id,
            parent_id,
            runs,
            lambda done_count: on_progress("logging folds", done_count, total),
        )
    views.save_folds_view(store, experiment, study, run)
    return experiment


def _flatten_metrics(scores: dict[str, Scores]) -> Iterator[tuple[str, float]]:
    parts = ("neighbours", "new_groups", "whole_file")
    nested_scores = {
        f"{step}_{part}": step_scores[part]
        for step, step_scores in scores.items()
        for part in parts
        if part in step_scores
    }
    for step, step_scores in (scores | nested_scores).items():
        for name, value in step_scores.items():
            if name.startswith("train_"):
                yield f"train_{step}_{name.removeprefix('train_')}", value
            elif isinstance(value, int | float):
                yield f"{step}_{name}", float(value)
        targets = step_scores.get("targets", {})
        for target, key in zip(targets, _build_target_keys(list(targets)), strict=True):
            yield from ((f"{step}/{key}/{name}", value) for name, value in targets[target].items())


def _build_target_keys(names: list[str]) -> list[str]:
    """Return a unique key for each of `names`, using only characters that are valid in a metric name."""
    keys = [re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")[:100] for name in names]
    return [key if key and keys.count(key) == 1 else f"target{number}" for number, key in enumerate(keys, 1)]


def _get_curve_points(scores: dict[str, Scores]) -> Iterator[tuple[str, float, int]]:
    """Yield (key, value, step) per learning-curve point. The step is the training row count, which MLflow plots."""
    for scheme, scheme_scores in scores.items():
        for point in scheme_scores.get("sizes", {}).values():
            yield from (
                (f"{scheme}_by_rows_{name}", value, point["rows"]) for name, value in point.items() if name != "rows"
            )


def _build_params(study: Study) -> dict[str, str]:
    values = get_effective_settings(study.settings, study.data.schema.task)
    for section in USER_CODE_KEYS:
        if source := values.pop(f"{section}.source", None):
            values[f"{section}.fingerprint"] = compute_fingerprint(source)[:12]
    return {key: format_argument(value) for key, value in values.items() if value is not None}
