"""heldout promote"""

from functools import partial
from typing import TYPE_CHECKING

from ..config.compose import load_project_settings
from ..core.settings import Settings
from ..runtime.errors import UserError
from ..tracking import registry
from ..tracking.local import CHAMPION_ALIAS
from ..tracking.location import get_experiment_name
from ..tracking.parent_runs import find_study_runs
from ..tracking.store import Store, open_store
from ..workflows.console import print_lines
from ..workflows.project import Project
from ..workflows.refit import refit_champion
from ..workflows.staleness import load_current_study

if TYPE_CHECKING:  # MLflow must first be imported by `tracking`, which turns its telemetry off
    from mlflow.entities import Run


def promote_model(reference: str | None, force: bool, version: int | None) -> None:
    project = Project.from_cwd()
    settings = load_project_settings(project.root)
    if reference and version is not None:
        raise UserError("Give a run or --version, not both.")
    with open_store(project.root, settings) as store:
        if version is None:
            run = (
                store.find_run(reference, get_experiment_name(settings))
                if reference
                else _find_current_run(project, settings, store)
            )
            refit_function = None if force else partial(refit_champion, project, settings)
            registered, gate = registry.promote_run(store, run, settings.decide, force, refit_function)
            lines = [*gate.notes, *(f"Overruled by --force: {objection}" for objection in gate.failures)]
            print_lines(f"Run {run.info.run_id[:8]}, {run.info.run_name}:", *(f"  {line}" for line in lines))
        else:
            registered = registry.restore_version(store, get_experiment_name(settings), version)
            if int(registered.version) != version:
                print_lines(
                    f"Version {version} points at its run's files, so version {registered.version} has a copy of them."
                )
    print_lines(f"models:/{registered.name}@{CHAMPION_ALIAS} is version {registered.version}.")


def _find_current_run(project: Project, settings: Settings, store: Store) -> "Run":
    """Return the finished run that logged the results in outputs/."""
    runs = find_study_runs(store, load_current_study(project, settings))
    if not (finished := [run for run in runs if run.info.status == "FINISHED"]):
        raise UserError(
            "The results in outputs/ are not in the store, or are only partly logged. `heldout stage track` logs them."
        )
    return finished[0]
