"""Refitting the champion's configuration on a candidate's data and folds, for the gate's paired comparison."""

from typing import TYPE_CHECKING

from ..core.scopes import Scope, select_values
from ..core.settings import Settings
from ..evaluation.cross_validation import evaluate_scheme
from ..evaluation.study import compute_result_key
from ..runtime.errors import UserError
from ..runtime.records import SchemeResult
from ..tracking.store import Store
from ..tracking.stored_runs import load_run_data, load_run_result, load_run_settings
from .console import print_lines
from .prepare import prepare_dataset
from .project import Project
from .train import open_training_runner

if TYPE_CHECKING:  # MLflow must first be imported by `tracking`, which turns its telemetry off
    from mlflow.entities import Run

PREPARATION_KEYS = ("log", "categories", "lags", "input_lags")
COLUMN_KEYS = ("features", "ignore", *PREPARATION_KEYS)


def refit_champion(
    project: Project, current: Settings, store: Store, run: "Run", champion: Settings, scheme: str
) -> SchemeResult:
    candidate = load_run_settings(store, run)
    data = load_run_data(store, run, candidate)
    data_config = candidate.data.model_copy(update={key: getattr(champion.data, key) for key in COLUMN_KEYS})
    # The candidate decides how the file is read and split, and the champion what is fitted.
    settings = champion.replace_values(select_values(candidate, Scope.DATA | Scope.FOLDS))
    settings = settings.model_copy(
        update={"data": data_config, "compute": current.compute, "tracking": current.tracking}
    )
    inputs = {name for name in data.schema.input_names if name not in data.schema.target_names}
    has_same_preparation = all(getattr(data_config, key) == getattr(candidate.data, key) for key in PREPARATION_KEYS)
    if inputs != set(data_config.features or ()) or not has_same_preparation:  # the run stores only its inputs
        fingerprint, data = data.metadata.fingerprint, prepare_dataset(project.root, settings)
        if data.metadata.fingerprint != fingerprint:
            raise UserError(f"It needs other columns of {data.metadata.source}, which has changed since this run.")
    result = load_run_result(store, run, scheme)
    if result.key == compute_result_key(data, settings, scheme):
        return result  # the same configuration on newer data

    print_lines(f"Refitting the champion's set-up, {champion.recipe}, on this run's data and {scheme} folds.")
    with open_training_runner(project, data, settings, [scheme]) as runner:
        return evaluate_scheme(data, settings, scheme, runner)
