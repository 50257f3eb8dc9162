"""Dispatching chunks to workers, and checkpointing their results for crash recovery."""

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..core.seeds import compute_fingerprint, get_code_fingerprint, get_library_versions
from ..runtime import serialization
from .chunks import ResultT, WorkItem, count_usable_cores
from .process_pool import WorkerPool
from .workers import ResultStream, run_chunk, run_locally, run_on_cluster

logger = logging.getLogger(__name__)

ProgressCallback = Callable[[str, int, int], None]  # (title, completed count, total count)


def ignore_progress(title: str, done: int, total: int) -> None:
    pass


@dataclass(frozen=True)
class Runner:
    worker_count: int | None = None
    scheduler: str | None = None
    checkpoint_directory: Path | None = None
    on_progress: ProgressCallback = ignore_progress
    pool: WorkerPool | None = None  # if None, all work runs on threads
    is_inline: bool = False  # run in the calling thread, for work nested inside a chunk
    title: str = ""
    _directories: list[Path] = field(default_factory=list)

    def with_subtitle(self, subtitle: str) -> "Runner":
        """Return a copy with `subtitle` appended to the progress bar's title."""
        return replace(self, title=f"{self.title}, {subtitle}" if self.title else subtitle)

    def run_chunks(self, key: str, chunks: Sequence[WorkItem[ResultT]], seconds: float) -> list[ResultT]:
        """Return the results of `chunks`, reusing checkpoints under `key`, which must identify data and settings."""
        if self.is_inline:
            return [run_chunk(chunk) for chunk in chunks]
        directory = None
        if self.checkpoint_directory:
            directory = self.checkpoint_directory / compute_fingerprint(
                key, len(chunks), get_code_fingerprint(), get_library_versions()
            )
            self._directories.append(directory)
        results = _load_checkpoints(directory, chunks[0].result_type) if directory else {}
        pending = {index: chunk for index, chunk in enumerate(chunks) if index not in results}
        total, done = sum(map(len, chunks)), sum(len(chunks[index]) for index in results)
        logger.debug("%s: fitting %d models in %d chunks; %d are checkpointed", self.title, total, len(chunks), done)
        self.on_progress(self.title, done, total)
        with closing(self._dispatch_chunks(pending, seconds * (total - done) / total)) as completed:
            for index, result in completed:
                results[index], done = result, done + len(chunks[index])
                if directory:
                    with suppress(FileNotFoundError):  # another process finished this work and deleted the directory
                        serialization.save_record(result, directory / f"{index}.safetensors")
                self.on_progress(self.title, done, total)
        return [results[index] for index in range(len(chunks))]

    def discard_checkpoints(self) -> None:
        """Delete this runner's checkpoints. Call it only after the results are stored."""
        while self._directories:
            shutil.rmtree(self._directories.pop(), ignore_errors=True)

    def _dispatch_chunks(self, chunks: dict[int, WorkItem[ResultT]], seconds: float) -> ResultStream:
        if self.scheduler:
            return run_on_cluster(chunks, self.scheduler)
        worker_count, executors = min(self.worker_count or count_usable_cores(), max(len(chunks), 1)), []
        if self.pool and all(chunk.device == "cpu" for chunk in chunks.values()):
            executors = self.pool.get_executors(seconds, worker_count - 1)
        return run_locally(chunks, worker_count, executors)


def _load_checkpoints(directory: Path, result_type: type) -> dict[int, Any]:
    results: dict[int, Any] = {}
    for path in directory.glob("*.safetensors"):
        with suppress(OSError, serialization.DamagedFileError):  # a truncated checkpoint's chunk is rerun
            results[int(path.stem)] = serialization.load_record(result_type, path)
    return results
