"""Loading a logged model together with the metadata that is written into each exported file."""

import html

from mlflow.entities import Run

from ..runtime.errors import UserError
from ..runtime.inference.model import ServingModel
from ..runtime.tasks import ERROR_LABELS
from .artifacts import get_run_artifacts
from .local import MODEL_DIRECTORY, MODEL_FILE
from .registry import require_champion
from .run_labels import PrimaryMetric
from .store import DATA_TAG, KEY_TAG, Store
from .versions import find_source_run, load_version_model
from .views import NOTE_TAG


def load_run_for_export(store: Store, run: Run) -> tuple[ServingModel, dict[str, str]]:
    if KEY_TAG not in run.data.tags:
        raise UserError("That is a fold run and has no final model. Export its parent run.")
    model = get_run_artifacts(store, run).load(ServingModel, f"{MODEL_DIRECTORY}/{MODEL_FILE}")
    return model, {"Model": f"the final model of {run.info.run_name}"} | _get_run_metadata(run)


def load_champion_for_export(store: Store, name: str) -> tuple[ServingModel, dict[str, str]]:
    version = require_champion(store, name)
    model, metadata = load_version_model(store, version), {"Model": f"version {version.version} of {name}"}
    if run := find_source_run(store, version):
        metadata |= _get_run_metadata(run)
    else:  # the source run was deleted, so only the version's tags remain
        errors = [f"{key} {value}" for key, value in version.tags.items() if key.endswith(tuple(ERROR_LABELS))]
        metadata |= {"Run": str(version.run_id), "Data fingerprint": version.tags.get(DATA_TAG, "unknown")}
        metadata["Expected error"] = ", ".join(errors)
    return model, metadata


def _get_run_metadata(run: Run) -> dict[str, str]:
    metric = PrimaryMetric.from_run(run)
    label = ERROR_LABELS[metric.name]
    return {
        "Run": run.info.run_id,
        "Data fingerprint": run.data.tags[DATA_TAG],
        "Expected error": f"{label} {metric.text}, held out by {metric.scheme}, with its 95% interval",
        "Findings": html.unescape(run.data.tags.get(NOTE_TAG, "").rpartition("\n\n")[2]),
    }
