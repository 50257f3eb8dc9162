"""The work item interface and per-item thread limits."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import ClassVar, Generic, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

ResultT = TypeVar("ResultT")


class WorkItem(ABC, Generic[ResultT]):
    """A self-contained, single-threaded chunk of models to fit, which can run in any thread or process."""

    result_type: ClassVar[type]  # the return type of `run`, used to load checkpoints

    @abstractmethod
    def run(self) -> ResultT: ...

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of models."""

    @property
    def device(self) -> str:
        return "cpu"

    @property
    def libraries(self) -> tuple[str, ...]:
        return ()


@contextmanager
def limit_to_one_thread(libraries: tuple[str, ...]) -> Iterator[None]:
    """Limit `libraries` to one thread. Chunks run in parallel instead, because multithreaded sums change rounding."""
    _raise_mmap_threshold()
    with _get_threadpool_controller(libraries).limit(limits=1), ExitStack() as cleanup:
        if torch := sys.modules.get("torch"):
            cleanup.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def import_libraries(libraries: tuple[str, ...]) -> None:
    """Import `libraries` and scipy.linalg, which bundles its own BLAS that most learners use."""
    for library in ("scipy.linalg", *libraries):
        import_module(library)


@cache
def _raise_mmap_threshold() -> None:
    """Free one large block, so that glibc reuses smaller ones. Mapping fresh pages can take 20% of a fit's time."""
    np.empty(30_000_000, np.uint8)


@cache
def _get_threadpool_controller(libraries: tuple[str, ...]) -> ThreadpoolController:
    import_libraries(libraries)  # the controller detects only libraries that are already loaded
    return ThreadpoolController()


@cache
def count_usable_cores() -> int:
    """Return the core count that the CPU affinity and a container's quota allow."""
    from loky import cpu_count

    return cpu_count()
