"""The track stage: log the results to MLflow."""

import json
import os
from typing import Any

from ..config.compose import load_project_settings
from ..config.keys import flatten_keys
from ..config.resolved import get_effective_settings
from ..config.yaml_io import read_yaml
from ..evaluation.scores import Scores, score_study
from ..evaluation.study import Study
from ..report.advice import build_advice
from ..report.files import REPORT_FILES
from ..runtime.errors import UserError
from ..runtime.serialization import write_atomic
from ..tracking.lineage import collect_lineage
from ..tracking.location import get_experiment_name
from ..tracking.parent_runs import build_run_name, log_study, open_experiment
from ..tracking.preflight import StoreError
from ..tracking.store import open_store
from .console import print_lines
from .progress import show_progress
from .project import Project
from .staleness import describe_version_mismatch, find_changed_settings, load_verified_scores


def run(project: Project) -> None:
    study = project.load_study()
    scores, report = _load_report(project, study)
    name = build_run_name(study.settings, study.data, flatten_keys(read_yaml(project.root / "params.yaml")))
    lineage = collect_lineage(project.root, study.settings, study.data, _get_command(), _find_overrides(project, study))
    project.receipt_file.unlink(missing_ok=True)  # so that DVC tries again if this fails
    try:
        with open_store(project.root, study.settings) as store, show_progress() as on_progress:
            print_lines(*open_experiment(store, study.settings, study.data))
            logged = log_study(store, study, scores, name, lineage, on_progress, report)
    except StoreError as error:
        raise UserError(f"{error}\nThe training is kept: the next `dvc repro` will only log it.") from None
    run_id = logged.run.info.run_id
    write_atomic(project.receipt_file, json.dumps({"run_id": run_id}) + "\n")
    advice = build_advice(study, scores)
    next_command = advice.command or ("heldout promote" if advice.is_usable else None)
    suggestions = " or ".join(f"`{command}`" for command in ("heldout ui", next_command) if command)
    print_lines(
        *logged.notes, f"Logged as run {run_id[:8]} in {get_experiment_name(study.settings)}. Next: {suggestions}."
    )
    print_lines(*filter(None, [describe_version_mismatch(project)]))


def _get_command() -> str:
    if "DVC_EXP_NAME" in os.environ:
        return "dvc exp run"
    return "dvc repro" if "DVC_STAGE" in os.environ else "heldout stage track"


def _find_overrides(project: Project, study: Study) -> dict[str, Any]:
    """Return the study's values of the settings that were edited after it was configured, as during long training."""
    try:
        current_settings = load_project_settings(project.root)
    except UserError:  # the files are being edited, so none of their values can be relied on
        return get_effective_settings(study.settings, study.data.schema.task)
    return find_changed_settings(study.settings, current_settings)


def _load_report(project: Project, study: Study) -> tuple[dict[str, Scores], dict[str, str] | None]:
    """Return the scores and report files in outputs/.

    Another version's results are rescored, with None for the files, because a run's intervals must be this version's.
    """
    if describe_version_mismatch(project):
        return score_study(study), None
    paths = [path for pattern in REPORT_FILES for path in project.outputs.glob(pattern)]
    files = {path.relative_to(project.outputs).as_posix(): path.read_text(encoding="utf-8") for path in paths}
    return load_verified_scores(project, study), files
