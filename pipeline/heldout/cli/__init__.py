"""The `heldout` command."""

import atexit
import errno
import gc
import logging
import os
import sys

from ..runtime.errors import UserError


def main() -> None:
    # Collecting garbage while large libraries create their million objects costs a fifth of the import time.
    gc.set_threshold(200_000, 20, 100)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    exit_code = _run_app()
    atexit._run_exitfuncs()  # releases the worker pool's semaphores
    sys.stdout.flush()
    sys.stderr.flush()
    # Everything is written and closed by now. Interpreter shutdown, or waiting for a chunk after Ctrl-C,
    # would only take time.
    os._exit(exit_code)


def _run_app() -> int:
    from ..workflows.console import sanitize_text
    from .commands import app

    try:
        app(prog_name="heldout")
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except UserError as error:
        logging.getLogger(__name__).debug("The command failed", exc_info=True)
        message = str(error)
    except OSError as error:
        message = f"{error}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message += " Free some disk space and run the command again: finished work is kept."
    else:
        return 0
    print(f"Error: {sanitize_text(message)}", file=sys.stderr)
    return 2
