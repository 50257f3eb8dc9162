"""Worker processes for training, because threads are serialised by the GIL and by SciPy's linear algebra."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import parent_process, resource_tracker
from threading import Thread
from typing import Any

SECONDS_PER_WORKER = 1.0  # of single-core work; a worker process starts in about half this time
WORKER_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # imports are not leaks


class WorkerPool:
    """Processes started as work accumulates. Unlike multiprocessing, loky does not rerun the caller's script."""

    def __init__(self) -> None:
        self._executors: list[Any] = []
        self._pipes: list[Any] = []
        self._total_seconds = 0.0

    def get_executors(self, seconds: float, max_count: int) -> list[Any]:
        """Add `seconds` to the accumulated work, and return up to `max_count` single-process executors."""
        self._total_seconds += seconds
        while len(self._executors) < min(max_count, int(self._total_seconds / SECONDS_PER_WORKER)):
            self._start_worker()
        return self._executors[:max_count]

    def close(self) -> None:
        while self._executors:
            self._executors.pop().shutdown(kill_workers=True)
            self._pipes.pop().close()

    def _start_worker(self) -> None:
        import loky

        reader, writer = loky.backend.get_context().Pipe(duplex=False)
        self._pipes.append(writer)
        self._executors.append(
            loky.ProcessPoolExecutor(1, initializer=_initialise_worker, initargs=(reader,), env=WORKER_ENVIRONMENT)
        )
        with _block_sigint():
            self._executors[-1].submit(int)


@contextmanager
def open_worker_pool() -> Iterator[WorkerPool | None]:
    """Yield a `WorkerPool`, or None in a child process, whose parent's pool already occupies the cores."""
    pool = WorkerPool()
    try:
        yield None if parent_process() else pool
    finally:
        pool.close()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. A new process inherits the mask, so Ctrl-C during its startup prints no traceback."""
    with ExitStack() as cleanup:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # start it first, because its startup unblocks SIGINT
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        yield


def _initialise_worker(pipe: Any) -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent's end of `pipe` closes for any reason."""

    def wait_for_parent_exit() -> None:
        with suppress(EOFError, OSError):
            pipe.recv()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=wait_for_parent_exit, daemon=True).start()
