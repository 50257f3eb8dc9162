"""Creating a `Runner` from the `compute` settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..core.settings import Settings
from ..execution.process_pool import open_worker_pool
from ..execution.runner import ProgressCallback, Runner, ignore_progress
from ..runtime.errors import UserError


@contextmanager
def open_runner(
    settings: Settings, on_progress: ProgressCallback = ignore_progress, checkpoint_directory: Path | None = None
) -> Iterator[Runner]:
    """Yield a runner for `settings.compute`. An estimator passed as an instance runs in this process.

    A worker process would lack the caller's warning filters, and unpickling its result would replace the estimator's
    class with a copy whose globals are frozen.
    """
    compute, estimator = settings.compute, settings.model.estimator
    is_instance = estimator is not None and estimator.instance is not None
    if is_instance and compute.scheduler:
        raise UserError("An estimator object cannot go to a cluster. Name its class in model.estimator._target_.")
    with open_worker_pool() as pool:
        yield Runner(
            compute.workers, compute.scheduler, checkpoint_directory, on_progress, None if is_instance else pool
        )
