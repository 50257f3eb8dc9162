"""heldout ui and replay"""

from ..config.compose import load_project_settings
from ..evaluation.runners import open_runner
from ..runtime.errors import UserError
from ..tracking import views
from ..tracking.location import get_experiment_name
from ..tracking.parent_runs import find_study_runs
from ..tracking.registry import require_version
from ..tracking.replay import ReplayResult, replay_run, replay_version
from ..tracking.store import Store, open_store
from ..tracking.ui import serve_ui
from ..workflows.console import print_lines
from ..workflows.progress import show_progress
from ..workflows.project import Project


def launch_ui(port: int) -> None:
    project = Project.from_cwd()
    settings = load_project_settings(project.root)
    with open_store(project.root, settings) as store:
        name = get_experiment_name(settings)
        if store.server_url is None:
            serve_ui(store, name, port, lambda link: print_lines(f"Open {link}", "Ctrl-C stops it."))
            return
        experiment = store.client.get_experiment_by_name(name)
        page = views.format_table_link(experiment.experiment_id) if experiment else ""
        print_lines(
            f"The team's server has the UI: {store.server_url}/{page}",
            "To keep the table's columns after Back or a reload, click 'Override saved view' above it, once.",
        )


def replay_training(reference: str | None, scheme: str | None, fold: int | None, version: int | None) -> bool:
    project = Project.from_cwd()
    settings = load_project_settings(project.root)
    if version is not None and (reference or scheme or fold is not None):
        raise UserError("--version retrains a final model, so it takes no run, --scheme or --fold.")
    with open_store(project.root, settings) as store:
        name = get_experiment_name(settings)
        if version is None:
            replays, changes = replay_run(
                store, store.find_run(reference or _find_current_run_id(project, store), name), scheme, fold
            )
        else:
            with show_progress() as on_progress, open_runner(settings, on_progress) as runner:
                replays, changes = replay_version(store, require_version(store, name, version), runner)
    for result in replays:
        print_lines(f"{result.subject}, seed {result.seed}: {_describe_replay(result)}.")
    if changes:
        print_lines(f"This is not the run's environment, so the last bits may differ: {'; '.join(changes)}.")
    return all(result.is_match for result in replays)


def _describe_replay(result: ReplayResult) -> str:
    if result.is_match:
        if result.is_same_model:
            return "model and predictions match, bit for bit"
        return "predictions match, bit for bit. This fold's model was too large to keep"
    difference = f"predictions differ by up to {result.max_difference:.3g}"
    if result.is_same_model is None:
        return difference
    return f"the model {'is the same' if result.is_same_model else 'differs'}, and {difference}"


def _find_current_run_id(project: Project, store: Store) -> str:
    if runs := find_study_runs(store, project.load_study(), include_other_builds=True):
        return runs[0].info.run_id
    raise UserError("The results in outputs/ are not in the store. Name a run, or log them with `heldout stage track`.")
