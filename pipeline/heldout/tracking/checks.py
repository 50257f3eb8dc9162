"""Logging the checks of a registered version on new rows, as runs in a separate experiment."""

from mlflow.entities import Metric, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.utils.mlflow_tags import MLFLOW_USER

from ..evaluation.scores import Scores
from ..runtime.errors import format_count
from ..runtime.records import Schema
from . import views
from .lineage import get_user_name
from .run_labels import METRIC_SUFFIXES, SUMMARY_KEY, PrimaryMetric
from .store import Store

CHECK_TAG, VERSION_TAG = "heldout.check", "version"
LATEST_CHECK_TAG, ALARM_TAG = "latest check", "alarm"  # model version tags


def log_check(
    store: Store, version: ModelVersion, schema: Schema, scores: Scores, source: str, key: str, sentences: list[str]
) -> str | None:
    """Log a check, unless one with `key` exists. Return the summary of the version's latest failed check, if any."""
    with store.lock:
        experiment = store.get_or_create_experiment(f"{version.name}/checks", schema.target_names)
        if not store.search_runs(experiment.experiment_id, f"tags.`{CHECK_TAG}` = '{key}'"):
            _create_check_run(store, experiment.experiment_id, version, schema, scores, source, key, sentences)
            views.save_checks_view(store, experiment, VERSION_TAG, schema.task.error_metric)
        # Both tags derive from all logged checks, so rescoring is idempotent and a later check cannot clear an alarm.
        query = f"tags.`{VERSION_TAG}` = '{version.version}' AND attributes.status = 'FINISHED'"
        runs = store.search_runs(experiment.experiment_id, query)
        failed_runs = [run for run in runs if not run.data.metrics["holds"]]
        for tag, tagged_runs in ((LATEST_CHECK_TAG, runs), (ALARM_TAG, failed_runs)):
            if tagged_runs:
                store.client.set_model_version_tag(
                    version.name, str(version.version), tag, _format_summary(tagged_runs[0])
                )
    return _format_summary(failed_runs[0]) if failed_runs else None


def _create_check_run(
    store: Store,
    experiment_id: str,
    version: ModelVersion,
    schema: Schema,
    scores: Scores,
    source: str,
    key: str,
    sentences: list[str],
) -> None:
    metric_name = schema.task.error_metric
    metric_values = {name: value for name, value in scores.items() if isinstance(value, int | float)}
    metric_values[f"promised_{metric_name}"] = scores["promised"][metric_name]
    primary_metric = PrimaryMetric(
        metric_name, "", tuple(scores[metric_name + suffix] for suffix in METRIC_SUFFIXES), len(schema.targets) > 1
    )
    outcome = "no alarm" if scores["holds"] else "no longer holds"
    if scores["unknown_class"]:
        outcome = f"{scores['unknown_class']:,} of an unknown class, accuracy {scores['accuracy']:.0%}, {outcome}"
    tags = {
        VERSION_TAG: str(version.version),
        SUMMARY_KEY: f"{primary_metric.text}, {format_count(scores['rows'], 'row')}, {outcome}",
        views.NOTE_TAG: views.escape_markdown(" ".join(sentences)),
        MLFLOW_USER: get_user_name(),
    }
    info = store.client.create_run(experiment_id, tags=tags, run_name=source[:200]).info
    metrics = [Metric(name, float(value), info.start_time, 0) for name, value in metric_values.items()]
    store.client.log_batch(info.run_id, metrics)
    store.client.set_terminated(info.run_id)
    store.client.set_tag(info.run_id, CHECK_TAG, key)  # last, so that an interrupted attempt is repeated


def _format_summary(check: Run) -> str:
    return f"{check.info.run_name}: {check.data.tags[SUMMARY_KEY]}"
