"""The labels of a parent run in MLflow's run table: its primary metric, its dataset and a unique name.

They derive only from what the run has logged, so they can be added to runs of earlier heldout versions.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mlflow.entities import Dataset as LoggedDataset
from mlflow.entities import DatasetInput, Metric, Run, RunTag
from mlflow.exceptions import MlflowException

from ..core.formatting import format_number
from ..core.settings import HoldoutConfig
from ..resampling import get_ranking_schemes
from ..runtime.errors import UserError, format_count
from ..runtime.records import Dataset
from ..runtime.tasks import ERROR_LABELS
from .artifacts import get_run_artifacts
from .store import DATA_FILE, DATA_TAG, Store, get_run_schemes

SUMMARY_KEY = "answer"  # it sorts before every scheme's name
METRIC_SUFFIXES = ("", "_low", "_high")
MAX_DIFFERENCES, MAX_DIFFERENCE_LENGTH = 2, 40


@dataclass(frozen=True)
class PrimaryMetric:
    name: str  # rmse or log_loss
    scheme: str
    values: tuple[float, ...]  # the estimate and its lower and upper confidence bounds
    is_standardized: bool  # True for several targets, whose error is in standard deviations

    @classmethod
    def from_run(cls, run: Run) -> "PrimaryMetric":
        metrics, schemes = run.data.metrics, get_run_schemes(run)
        scheme = run.data.params.get("decide.scheme") or (get_ranking_schemes(schemes) or schemes)[0]
        if metrics.get(f"{scheme}_neighbours_clearly_worse"):
            scheme += "_neighbours"
        metric_name = next(name for name in ERROR_LABELS if f"{scheme}_{name}" in metrics)
        has_several_targets = any(key.startswith(f"{scheme}/") for key in metrics)
        values = tuple(metrics[f"{scheme}_{metric_name}{suffix}"] for suffix in METRIC_SUFFIXES)
        return cls(metric_name, scheme, values, has_several_targets)

    @property
    def text(self) -> str:
        value, low, high = map(format_number, self.values)
        return f"{value}{' SD' if self.is_standardized else ''} ({low} to {high})"


def label_run(store: Store, run: Run, data: Dataset) -> None:
    metric, run_id = PrimaryMetric.from_run(run), run.info.run_id
    rows_text = format_count(int(np.sum(data.is_holdout == (metric.scheme == HoldoutConfig.key))), "row")
    name, source = Path(data.metadata.source).name[:200], json.dumps({"uri": data.metadata.source})
    store.client.log_inputs(run_id, [DatasetInput(LoggedDataset(name, data.metadata.fingerprint[:8], "local", source))])
    metrics = [
        Metric(f"{SUMMARY_KEY}_{metric.name}{suffix}", value, run.info.start_time, 0)
        for suffix, value in zip(METRIC_SUFFIXES, metric.values, strict=True)
    ]
    store.client.log_batch(run_id, metrics, tags=[RunTag(SUMMARY_KEY, f"{metric.text}, {metric.scheme}, {rows_text}")])


def label_earlier_runs(store: Store, experiment: str) -> None:
    for run in store.list_parent_runs(experiment):
        if SUMMARY_KEY not in run.data.tags:
            # Skip a run whose files are missing, or that this user has no permission to modify.
            with suppress(MlflowException, OSError, UserError):
                label_run(store, run, get_run_artifacts(store, run).load(Dataset, DATA_FILE))


def assign_run_name(store: Store, experiment: str, run: Run, name: str) -> None:
    """Give `name` to `run`, and rename each earlier run with that name by appending how it differs."""
    others = [other for other in store.list_parent_runs(experiment) if other.info.run_id != run.info.run_id]
    used_names = {other.info.run_name for other in others}
    for other in (other for other in others if other.info.run_name == name):
        differences = [text for text in list_differing_settings(other, [run]) if len(text) <= MAX_DIFFERENCE_LENGTH][
            :MAX_DIFFERENCES
        ]
        if other.data.tags[DATA_TAG] != run.data.tags[DATA_TAG]:
            differences.insert(0, f"data {other.data.tags[DATA_TAG][:8]}")
        new_name = f"{name} ({', '.join(differences)})"
        if not differences or new_name in used_names:
            new_name = f"{name} ({other.info.run_id[:8]})"
        store.client.update_run(other.info.run_id, name=new_name)
        used_names.add(new_name)
    if str(run.info.run_name).startswith(f"{name} ("):
        store.client.update_run(run.info.run_id, name=name)


def list_differing_settings(run: Run, others: list[Run]) -> list[str]:
    """Return KEY=VALUE for each param of `run` that has another value in any of `others`, with `schemes` first."""
    return [
        f"{key}={value}"
        for key, value in sorted(run.data.params.items(), key=lambda item: (item[0] != "schemes", item))
        if any(other.data.params.get(key, value) != value for other in others)
    ]
