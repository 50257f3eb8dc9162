"""Kill `dvc repro` at seeded random moments, run it again, and check that nothing was lost or logged twice.

python benchmarks/kills.py [KILLS] [mlp] [auto]
"""

import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

ENVIRONMENT = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
CONFIGURATIONS = {
    "mlp": ["schemes=[kfold,repeated]", "repeated.runs=600"],
    "auto": ["recipe=auto", "kfold.folds=3", "inner.folds=2", "model.members=2"],
}
KILLS_PER_TRIAL = 4
DVC_LOCK_FILES = ("dvc.lock", ".dvc/tmp/rwlock")  # DVC writes these non-atomically


class TrialOutcome(NamedTuple):
    killed_in: list[str]
    faults: list[str]


def run_command(directory, *command):
    return subprocess.run(command, cwd=directory, env=ENVIRONMENT, capture_output=True, text=True)


def read_project_state(directory):
    with closing(sqlite3.connect(directory / "mlruns" / "mlflow.db")) as database:
        integrity = (
            database.execute("PRAGMA integrity_check").fetchall()
            + database.execute("PRAGMA foreign_key_check").fetchall()
        )
        runs = database.execute("SELECT name, status, lifecycle_stage FROM runs ORDER BY name").fetchall()
        metrics = sorted(database.execute("SELECT key, value FROM metrics"))
    outputs = {path.relative_to(directory): path.read_bytes() for path in (directory / "outputs").rglob("[!.]*.*")}
    networks = sorted(path.read_bytes() for path in (directory / "mlruns").rglob("*.safetensors"))
    return {"database": integrity, "runs": runs, "metrics": metrics, "outputs": outputs, "logged networks": networks}


def kill_repro_after(directory, seconds):
    """Kill `dvc repro` after `seconds`. Return the stage that was running, or None if it had already exited."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen(["dvc", "repro"], cwd=directory, env=ENVIRONMENT, **options) as process:
        time.sleep(seconds)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        stages = [line.split("'")[1] for line in process.stdout if line.startswith("Running stage")]
    if process.returncode == 0:
        return None
    return stages[-1] if stages else "DVC's start"


def iter_kill_trials(root, settings):
    """Yield outcomes indefinitely. First kill times follow a golden-ratio sequence, so that every stage is hit."""
    run_command(root, "heldout", "init", "fresh", *settings).check_returncode()
    reference, start = shutil.copytree(root / "fresh", root / "unbroken"), time.monotonic()
    run_command(reference, "dvc", "repro").check_returncode()
    duration, expected, rng = time.monotonic() - start, read_project_state(reference), random.Random(0)
    for trial in count(1):
        directory = shutil.copytree(root / "fresh", root / f"trial{trial}")
        fractions = [trial * 0.618 % 1, *(rng.uniform(0.05, 0.4) for _ in range(KILLS_PER_TRIAL - 1))]
        killed_in = list(
            takewhile(bool, map(partial(kill_repro_after, directory), (duration * fraction for fraction in fractions)))
        )
        retry = run_command(directory, "dvc", "repro")
        for name in DVC_LOCK_FILES:
            if retry.returncode and name in retry.stderr:
                print(f"DVC was killed while it wrote {name}, which is deleted as the manual says", flush=True)
                (directory / name).unlink()
                retry = run_command(directory, "dvc", "repro")
        if retry.returncode:
            yield TrialOutcome(killed_in, [retry.stderr])
        else:
            yield TrialOutcome(
                killed_in, [key for key, value in read_project_state(directory).items() if value != expected[key]]
            )
        shutil.rmtree(directory)


if __name__ == "__main__":
    for setup in sys.argv[2:] or CONFIGURATIONS:
        kills, faulty = Counter(), 0
        with tempfile.TemporaryDirectory() as name:
            for outcome in iter_kill_trials(Path(name), CONFIGURATIONS[setup]):
                print(
                    setup,
                    outcome.killed_in,
                    outcome.faults or "the same results, one run, a sound database",
                    flush=True,
                )
                kills.update(outcome.killed_in)
                faulty += bool(outcome.faults)
                if kills.total() >= (int(sys.argv[1]) if sys.argv[1:] else 50):
                    break
        print(f"{setup}: {kills.total()} kills, {faulty} trials with a fault; killed in {dict(kills)}")
