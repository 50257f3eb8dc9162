"""Saved table views, links and run descriptions for the MLflow UI.

The views use the UI's internal format, which the browser tests verify.
"""

import json
import re
import time
from typing import Any

from mlflow.entities import Experiment, Run

from ..evaluation.scores import Scores
from ..evaluation.study import Study
from ..report.summary import build_summary, collect_warnings
from ..runtime.tasks import Task
from .folds import get_fold_columns
from .location import to_local_path
from .run_labels import SUMMARY_KEY
from .store import PARENT_TAG, REPORT_FILE, Store

DEFAULT_VIEW, VIEW_TAG, NOTE_TAG = "compare", "mlflow.sharedViewState.", "mlflow.note.content"
LAYOUT_QUERY = "workflowType=machine_learning"  # without it, the UI opens on pages for language models


def format_table_link(experiment_id: str, view: str = DEFAULT_VIEW) -> str:
    return f"#/experiments/{experiment_id}/runs?{LAYOUT_QUERY}&viewStateShareKey={view}"


def format_report_link(run: Run) -> str:
    return f"#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}/artifacts/{REPORT_FILE}?{LAYOUT_QUERY}"


def get_report_location(store: Store, run: Run) -> str:
    """Return the report's URL on a tracking server, else its local path or artifact URI."""
    uri = f"{run.info.artifact_uri}/{REPORT_FILE}"
    return f"{store.server_url}/{format_report_link(run)}" if store.server_url else str(to_local_path(uri) or uri)


def build_run_note(study: Study, scores: dict[str, Scores], folds_experiment: Experiment | None, run: Run) -> str:
    links = [
        f"[Open the report]({format_report_link(run)})",
        f"[Back to all set-ups]({format_table_link(run.info.experiment_id)})",
    ]
    if folds_experiment:
        fold_count = sum(result.fold_count for result in study.results.values())
        links.insert(
            1,
            f"[Open this run's {fold_count} "
            f"folds]({format_table_link(folds_experiment.experiment_id, run.info.run_id)})",
        )
    summary = " ".join(build_summary(study, scores) + collect_warnings(study, scores))
    return f"{' | '.join(links)}\n\n{escape_markdown(summary)}"


def escape_markdown(text: str) -> str:
    """Replace markup characters in `text` with character references, so that the user's names render literally."""
    return re.sub(r"[][<>&*_`\\~|$:@!#]", lambda match: f"&#{ord(match[0])};", text)[:4000]


def save_comparison_view(store: Store, experiment: Experiment, task: Task) -> None:
    """Save the default view of parent runs, with only the columns that every run has, whatever its schemes."""
    error_column = f"metrics.`{SUMMARY_KEY}_{task.error_metric}`"
    widths = {f"tags.`{SUMMARY_KEY}`": 290, "attributes.`Dataset`": 200, error_column: 150}
    _save_view(
        store, experiment, DEFAULT_VIEW, "Set-ups by held-out error", widths, orderByKey=error_column, orderByAsc=True
    )


def save_folds_view(store: Store, experiment: Experiment, study: Study, parent: Run) -> None:
    """Save a view of the fold runs of `parent`. Each parent needs one: a link can name a view or a filter, not both."""
    run_id, widths = parent.info.run_id, dict.fromkeys(get_fold_columns(study.data), 130)
    title = f"Folds of {parent.info.run_name} ({run_id[:8]})"
    _save_view(store, experiment, run_id, title, widths, searchFilter=f"tags.`{PARENT_TAG}` = '{run_id}'")


def save_checks_view(store: Store, experiment: Experiment, version_tag: str, metric_name: str) -> None:
    widths = {f"tags.`{version_tag}`": 90, f"tags.`{SUMMARY_KEY}`": 320, f"metrics.`promised_{metric_name}`": 150}
    _save_view(store, experiment, DEFAULT_VIEW, "Checks on new rows", widths | {f"metrics.`{metric_name}`": 150})


def _save_view(
    store: Store, experiment: Experiment, view: str, title: str, widths: dict[str, int], **state: Any
) -> None:
    state |= {"selectedColumns": list(widths), "columnOrder": list(widths), "columnWidths": widths}
    tag_value = {"name": title, "createdAt": int(1000 * time.time()), "state": json.dumps(state)}
    store.client.set_experiment_tag(experiment.experiment_id, VIEW_TAG + view, json.dumps(tag_value))


def get_default_view(experiment: Experiment) -> dict[str, Any]:
    """Return the state of the latest view that heldout saved, without its filter. Empty if there is none."""
    key_pattern = re.compile(rf"{re.escape(VIEW_TAG)}({DEFAULT_VIEW}|[0-9a-f]{{32}})")
    views = [
        json.loads(text) for key, text in experiment.tags.items() if key_pattern.fullmatch(key) and text.startswith("{")
    ]
    latest: dict[str, Any] = max(views, key=lambda view: view.get("createdAt", 0), default={})
    state = json.loads(latest["state"]) if "state" in latest else latest  # 0.1.0 saved the bare state
    return {key: value for key, value in state.items() if key != "searchFilter"}
