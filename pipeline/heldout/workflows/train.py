"""The stages that train: evaluate and final."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.settings import Settings
from ..evaluation.cost_estimate import estimate_step
from ..evaluation.cross_validation import evaluate_scheme, train_final
from ..evaluation.runners import open_runner
from ..evaluation.study import FINAL
from ..execution.runner import Runner
from ..report.files import write_scheme_result
from ..runtime import serialization
from ..runtime.errors import UserError
from ..runtime.records import Dataset
from ..tracking.location import locate_store
from ..tracking.preflight import check_store
from .console import print_lines
from .progress import show_progress
from .project import Project


def run_evaluate_stage(project: Project, scheme: str) -> None:
    settings, data = project.load_settings(), project.load_data()
    if scheme not in settings.schemes:
        raise UserError(f"'{scheme}' is not among the configured schemes.")
    with open_training_runner(project, data, settings, [scheme]) as runner, _record_duration(project, scheme):
        write_scheme_result(data, evaluate_scheme(data, settings, scheme, runner), project.get_scheme_directory(scheme))


def run_final_stage(project: Project) -> None:
    settings, data = project.load_settings(), project.load_data()
    with open_training_runner(project, data, settings, [FINAL]) as runner, _record_duration(project, FINAL):
        serialization.save_record(train_final(data, settings, runner), project.final_file)


@contextmanager
def _record_duration(project: Project, step: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    serialization.write_atomic(project.get_duration_file(step), f"{time.monotonic() - start:.3f}")


@contextmanager
def open_training_runner(project: Project, data: Dataset, settings: Settings, steps: list[str]) -> Iterator[Runner]:
    """Yield a runner whose checkpoints are deleted when the `with` block succeeds, so save the results inside it."""
    check_store(locate_store(project.root, settings), needs_write=True)
    print_lines(*filter(None, (estimate_step(data, settings, step).warning for step in steps)))
    with show_progress() as on_progress, open_runner(settings, on_progress, project.checkpoint_directory) as runner:
        yield runner
    runner.discard_checkpoints()
