"""Local and cluster execution backends. Each yields (chunk index, result) pairs as chunks complete."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor, as_completed
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any

from ..core.seeds import get_code_fingerprint
from ..runtime.errors import UserError
from .chunks import WorkItem, import_libraries, limit_to_one_thread

ResultStream = Generator[tuple[int, Any], None, None]


def run_locally(chunks: dict[int, WorkItem[Any]], worker_count: int, executors: Sequence[Executor]) -> ResultStream:
    """Run `chunks` on `worker_count` workers. Threads start immediately; each of `executors` joins once it is ready."""
    libraries = tuple(sorted({library for chunk in chunks.values() for library in chunk.libraries}))
    idle_workers: SimpleQueue[Callable[[WorkItem[Any]], Any]] = SimpleQueue()
    for _ in range(worker_count - len(executors)):
        idle_workers.put(run_chunk)
    for executor in executors:
        try:
            executor.submit(import_libraries, libraries).add_done_callback(
                partial(_register_executor, idle_workers, executor)
            )
        except BrokenExecutor:
            idle_workers.put(run_chunk)
    for device in {chunk.device for chunk in chunks.values()} - {"cpu"}:
        _initialise_gpu(device)

    def run_on_idle_worker(chunk: WorkItem[Any]) -> Any:
        worker = idle_workers.get()
        try:
            return worker(chunk)
        finally:
            idle_workers.put(worker)

    pool = ThreadPoolExecutor(worker_count)
    # Some thread limits are process-wide, so a finishing chunk must not reset them while others still run.
    with limit_to_one_thread(libraries):
        try:
            indices = {pool.submit(run_on_idle_worker, chunk): index for index, chunk in chunks.items()}
            for future in as_completed(indices):
                yield indices[future], future.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def _register_executor(idle_workers: SimpleQueue[Any], executor: Executor, _future: object) -> None:
    idle_workers.put(partial(_run_on_executor, executor))


def _run_on_executor(executor: Executor, chunk: WorkItem[Any]) -> Any:
    """Run `chunk` on `executor`, or in this process if the worker process was killed, as on running out of memory."""
    with suppress(BrokenExecutor):
        return executor.submit(_run_remote_chunk, chunk, get_code_fingerprint()).result()
    return run_chunk(chunk)


def _initialise_gpu(device: str) -> None:
    """Load CUDA's linear algebra once. torch loads it on first use, and can crash if threads do so concurrently."""
    import torch

    if torch.cuda.is_available():
        if (torch.device(device).index or 0) >= torch.cuda.device_count():
            raise UserError(f"compute.device is {device}, but the last GPU is cuda:{torch.cuda.device_count() - 1}.")
        torch.linalg.cholesky_ex(torch.eye(2, device=device))


def run_on_cluster(chunks: dict[int, WorkItem[Any]], address: str) -> ResultStream:
    try:
        import distributed
    except ImportError:
        raise UserError("compute.scheduler needs Dask. Install heldout with its `cluster` extra.") from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(f"No Dask scheduler answers at compute.scheduler={address}: {error}") from None
    with client:
        code_hash = get_code_fingerprint()
        indices = {
            client.submit(_run_remote_chunk, chunk, code_hash, pure=False): index for index, chunk in chunks.items()
        }
        for future, result in distributed.as_completed(indices, with_results=True, loop=client.loop):
            yield indices[future], result


def _run_remote_chunk(chunk: WorkItem[Any], code_hash: str) -> Any:
    if code_hash != get_code_fingerprint():
        raise UserError("A worker runs another version of heldout. Install the same one everywhere, and try again.")
    return run_chunk(chunk)


def run_chunk(chunk: WorkItem[Any]) -> Any:
    with limit_to_one_thread(chunk.libraries):
        return chunk.run()
