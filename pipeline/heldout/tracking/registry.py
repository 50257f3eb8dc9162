"""The registered versions and the alias `champion`."""

from datetime import UTC, datetime

from mlflow.entities import Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.utils.mlflow_tags import MLFLOW_USER

from ..core.settings import SelectionConfig
from ..deployment.promotion_policy import Gate
from ..runtime.errors import UserError, format_list
from .gate import RefitFunction, evaluate_gate
from .lineage import get_user_name
from .local import CHAMPION_ALIAS, TARGETS_TAG
from .store import KEY_TAG, Store, suppress_mlflow_error
from .versions import create_version_tags, find_source_run, has_own_copy, log_model_copy, validate_or_repair_version
from .views import NOTE_TAG

PROMOTION_TAG = "heldout.promotion."  # followed by the time in UTC, so that no record replaces an earlier one


def promote_run(
    store: Store, run: Run, selection: SelectionConfig, force: bool, refit: RefitFunction | None
) -> tuple[ModelVersion, Gate]:
    if KEY_TAG not in run.data.tags:
        raise UserError("That is a fold run and has no final model. Promote its parent run.")
    name = store.client.get_experiment(run.info.experiment_id).name
    previous = find_champion(store, name)
    if previous and previous.run_id == run.info.run_id:
        gate = Gate(["It is already the champion."])
    else:
        gate = evaluate_gate(store, run, previous, selection, refit)  # without the lock, since a refit can take long
    if previous is None:
        gate.notes += _describe_other_champions(store, run)
    if gate.failures and not force:
        reasons = "\n".join(f"  {line}" for line in gate.failures + gate.notes)
        raise UserError(f"Not promoted:\n{reasons}\n`--force` promotes it anyway, and records that.")
    with store.lock:
        latest = find_champion(store, name)
        if latest and latest.run_id not in (run.info.run_id, previous and previous.run_id):
            raise UserError(f"Version {latest.version} has just become the champion. Promote again to compare with it.")
        version = _get_or_create_version(store, name, run, latest)
        validate_or_repair_version(store, version)
        if gate.failures:
            store.client.set_model_version_tag(name, version.version, "heldout.forced", " ".join(gate.failures))
        _move_alias(store, version, latest, "forced" if force else "promoted")
    return version, gate


def restore_version(store: Store, name: str, number: int) -> ModelVersion:
    """Make version `number` the champion, bypassing the gate."""
    with store.lock:
        version = require_version(store, name, number)
        if not has_own_copy(store, version) and (run := find_source_run(store, version)):
            version = _get_or_create_version(store, name, run, None)
        validate_or_repair_version(store, version)
        _move_alias(store, version, find_champion(store, name), "restored")
    return version


def require_version(store: Store, name: str, number: int) -> ModelVersion:
    versions = {int(version.version): version for version in _list_versions(store, name)}
    if number not in versions:
        raise UserError(f"{name} has no version {number}. Its versions are: {format_list(sorted(versions)) or 'none'}.")
    return versions[number]


def find_champion(store: Store, name: str) -> ModelVersion | None:
    with suppress_mlflow_error("RESOURCE_DOES_NOT_EXIST"):
        if number := store.client.get_registered_model(name).aliases.get(CHAMPION_ALIAS):
            return store.client.get_model_version(name, number)
    return None


def require_champion(store: Store, name: str) -> ModelVersion:
    if (version := find_champion(store, name)) is None:
        raise UserError(f"{name} has no champion yet. Run `dvc repro`, then `heldout promote`.")
    return version


def _describe_other_champions(store: Store, run: Run) -> list[str]:
    """Return a warning if another champion predicts the same targets, because renaming the data starts a new model."""
    targets = store.client.get_experiment(run.info.experiment_id).tags.get(TARGETS_TAG)
    names = [
        experiment.name
        for experiment in store.client.search_experiments()
        if experiment.tags.get(TARGETS_TAG) == targets
    ]
    return [
        f"It was not compared with the champion of '{name}', which predicts the same target. To keep one line of "
        f"versions when the file's name changes, set tracking.experiment to that name in params.yaml."
        for name in names[:20]
        if "/" not in name and find_champion(store, name)
    ][:1]


def _list_versions(store: Store, name: str) -> list[ModelVersion]:
    return list(store.client.search_model_versions(f"name = '{name}'"))  # names contain no quotes


def _get_or_create_version(store: Store, name: str, run: Run, preferred: ModelVersion | None) -> ModelVersion:
    """Return a version of `run` with its own model copy. MLflow's API cannot add a copy to an existing version."""
    for version in filter(None, [preferred, *_list_versions(store, name)]):
        if version.run_id == run.info.run_id and has_own_copy(store, version):
            return version
    model_id, uri = log_model_copy(store, run)
    with suppress_mlflow_error("RESOURCE_ALREADY_EXISTS"):
        store.client.create_registered_model(name)
    tags = create_version_tags(run) | {MLFLOW_USER: get_user_name()}
    description = run.data.tags.get(NOTE_TAG)
    return store.client.create_model_version(
        name, uri, run.info.run_id, tags, description=description, model_id=model_id
    )


def _move_alias(store: Store, version: ModelVersion, previous: ModelVersion | None, action: str) -> None:
    """Make `version` the champion, and record who did so."""
    if previous and int(previous.version) == int(version.version):
        return
    key = PROMOTION_TAG + datetime.now(UTC).strftime("%Y-%m-%d %H.%M.%S.%f")
    record = f"{action} by {get_user_name()}" + (f", replacing version {previous.version}" if previous else "")
    store.client.set_registered_model_alias(version.name, CHAMPION_ALIAS, str(version.version))
    store.client.set_model_version_tag(version.name, str(version.version), key, record)
