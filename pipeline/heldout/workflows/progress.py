"""Progress display: one line, redrawn in a terminal or a notebook, and printed periodically in a log."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..core.formatting import format_duration
from ..execution.runner import ProgressCallback

INITIAL_DELAY, REDRAW_INTERVAL, LOG_INTERVAL = 1.0, 0.2, 15.0  # seconds


class _ProgressLine:
    def __init__(self) -> None:
        self.is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.next_print_time = time.monotonic() + (INITIAL_DELAY if self.is_interactive else LOG_INTERVAL)
        self.title, self.width = "", 0
        self.start_time, self.initial_count = 0.0, 0

    def update(self, title: str, done_count: int, total: int) -> None:
        now = time.monotonic()
        if title != self.title or done_count == 0:
            self.title, self.start_time, self.initial_count = title, now, done_count
            if done_count:
                self.erase()
                print(f"{title}: {done_count:,} of {total:,} kept from before", file=sys.stderr, flush=True)
        if now < self.next_print_time:
            return
        line = f"{title}: {done_count:,} of {total:,}"
        if self.initial_count < done_count < total:
            remaining_seconds = (now - self.start_time) * (total - done_count) / (done_count - self.initial_count)
            line += f", about {format_duration(remaining_seconds)} left"
        if self.is_interactive:
            line = line[: shutil.get_terminal_size().columns - 1]
            print(f"\r{line.ljust(self.width)}", end="", file=sys.stderr, flush=True)
            self.next_print_time, self.width = now + REDRAW_INTERVAL, len(line)
        else:
            print(line, file=sys.stderr, flush=True)
            self.next_print_time = now + LOG_INTERVAL

    def erase(self) -> None:
        if self.width:
            print(f"\r{' ' * self.width}\r", end="", file=sys.stderr, flush=True)
            self.width = 0


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    line = _ProgressLine()
    try:
        yield line.update
    finally:
        line.erase()
