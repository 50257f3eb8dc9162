"""Speed of heldout relative to alternative implementations, measured in one run on the same cores."""

import sys
import tempfile
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import peers
from heldout.execution.process_pool import open_worker_pool
from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.resampling import build_folds
from heldout.runtime.models.predict import predict_paired
from heldout.runtime.records import SplitRole
from processes import find_free_port, is_reachable, run_mlflow_server, wait_until
from tables import ROOT, arrays_to_dataset, load_arrays
from timing import create_temp_project, read_training_seconds, time_call, time_command

FIRST_RELEASE_COMMIT = "5bc03da"


def parse_rmse(output):
    return next(line for line in output.splitlines() if "typical error" in line).split("of ")[1].split()[0]


def job():
    """Time `dvc repro` versus the scikit-learn and MLflow workflow in peers.py."""
    for run_count, round_count in ((1000, 3), (10_000, 1)):
        for _ in range(round_count):
            with create_temp_project(f"repeated.runs={run_count}") as directory:
                seconds, output = time_command(directory, "dvc", "repro")
                peer_seconds, error = time_command(
                    directory, sys.executable, ROOT / "benchmarks" / "peers.py", run_count
                )
            print(f"{run_count} runs: dvc repro {seconds:.1f} s, RMSE {parse_rmse(output)}; ", end="")
            print(f"baseline {peer_seconds:.1f} s, RMSE {error.strip()}; {peer_seconds / seconds:.1f}x")


def train_with_heldout(data, settings, folds, runner):
    networks = build_learner(settings).fit(data, folds, runner).models
    fold, row = np.nonzero(folds.roles == SplitRole.TEST)
    return np.square(predict_paired(networks, data.inputs, fold, row) - data.targets[row]).mean()


def training():
    """Time training versus each peer. Workers are started first, and rounds alternate so that load affects both."""
    with Parallel(-1) as parallel, open_worker_pool() as worker_pool:
        for name in ("60x4", "example", "yacht", "concrete"):
            x, y = load_arrays(name)
            data, settings = arrays_to_dataset(x, y)
            folds = build_folds(data, "repeated", settings)
            train = partial(train_with_heldout, data, settings, runner=Runner(pool=worker_pool))
            train(folds), train(folds)
            print(f"{name}: RMSE {np.sqrt(train(folds[:200])):.3f} on the peers' splits")
            for title, peer in peers.TRAINERS.items():
                tasks = [delayed(peer)(x, y, roles, seed) for seed, roles in enumerate(folds.roles[:200])]
                parallel(tasks[:8])  # warm-up, to exclude import time
                rounds = [(time_call(partial(train, folds)), time_call(partial(parallel, tasks))) for _ in range(3)]
                fold_ms = (
                    np.array([(timing[0] / len(folds), peer_timing[0] / 200) for timing, peer_timing in rounds]) * 1e3
                )
                print(
                    f"  {title}: {np.median(fold_ms[:, 1]):.2f} ms against {np.median(fold_ms[:, 0]):.2f}, "
                    f"RMSE {np.sqrt(np.mean(rounds[0][1][1])):.3f}; {np.median(fold_ms[:, 1] / fold_ms[:, 0]):.1f}x"
                )


def accurate():
    """Time `heldout stage evaluate` with `recipe=accurate` versus release 0.1.0, on the same ten folds."""
    with tempfile.TemporaryDirectory() as release_directory:
        time_command(ROOT, "git", "archive", "--output", f"{release_directory}/all.tar", FIRST_RELEASE_COMMIT)
        time_command(release_directory, "tar", "-xf", "all.tar")
        for name in ("300x6", "1000x8", "yacht", "energy", "concrete"):
            results = []
            for prefix, extra_settings in (
                (("env", f"PYTHONPATH={release_directory}/pipeline"), ()),
                ((), ("data.check_order=false",)),
            ):
                settings = ("recipe=accurate", "schemes=[kfold]", "data.group_duplicates=false", *extra_settings)
                with create_temp_project(*settings, data=name, prefix=prefix) as directory:
                    time_command(directory, *prefix, "dvc", "repro", "prepare")
                    seconds = time_command(directory, *prefix, "heldout", "stage", "evaluate", "kfold")[0]
                    predictions = pd.read_csv(directory / "outputs" / "schemes" / "kfold" / "predictions.csv")
                results.append((seconds, np.sqrt(np.square(predictions.predicted - predictions.observed).mean())))
            (old_seconds, old_error), (new_seconds, error) = results
            print(
                f"{name}: {new_seconds:.1f} s, RMSE {error:.4g}; 0.1.0 {old_seconds:.1f} s, RMSE {old_error:.4g}; "
                f"{old_seconds / new_seconds:.1f}x"
            )


def api():
    """Time `heldout.evaluate` in a script versus the training time of the DVC stages."""
    script = (
        "import heldout, pandas, sys, time; rows = pandas.read_csv('data/table.csv'); start = time.monotonic(); "
        "heldout.evaluate(rows, 'y', recipe=sys.argv[1], schemes=sys.argv[2]); print(time.monotonic() - start)"
    )
    for recipe, scheme, name in (
        ("mlp", "repeated", "2000x8"),
        ("bayes", "loocv", "400x6"),
        ("auto", "kfold", "400x6"),
    ):
        with create_temp_project(f"recipe={recipe}", f"schemes=[{scheme}]", data=name) as directory:
            api_seconds = float(time_command(directory, sys.executable, "-c", script, recipe, scheme)[1])
            time_command(directory, "dvc", "repro", "report")
            print(
                f"{recipe}, {scheme}, {name}: evaluate {api_seconds:.1f} s, the stages' training "
                f"{read_training_seconds(directory):.1f} s"
            )


def logging():
    """Time bulk insertion of fold runs versus `mlflow.start_run`."""
    from heldout.evaluation.cross_validation import evaluate_scheme
    from heldout.tracking import bulk
    from heldout.tracking.folds import build_fold_runs
    from heldout.tracking.store import open_store

    data, settings = arrays_to_dataset(*load_arrays("example"))
    result = evaluate_scheme(data, settings, "repeated", Runner())
    with tempfile.TemporaryDirectory() as directory, open_store(Path(directory), settings) as store:
        experiment = store.get_or_create_experiment("folds", ["y"])
        runs = build_fold_runs(data, "repeated", result, "0" * 32)
        seconds = time_call(lambda: bulk.write_fold_runs(store.location.file, experiment, "0" * 32, runs))[0] / 1000
        run_subset = list(islice(build_fold_runs(data, "repeated", result, "0" * 32), 200))
        peer_seconds = (
            time_call(
                lambda: peers.log_with_start_run(store.uri, experiment.experiment_id, run_subset, Path(directory))
            )[0]
            / 200
        )
    print(
        f"a fold: in bulk {seconds * 1e3:.2f} ms, start_run {peer_seconds * 1e3:.1f} ms; {peer_seconds / seconds:.0f}x"
    )


def server():
    """Time logging through MLflow's client to a single-worker server on the same cores."""
    from heldout.evaluation.cross_validation import evaluate_scheme
    from heldout.tracking.folds import build_fold_runs, write_with_client
    from heldout.tracking.store import open_store

    port = find_free_port()
    uri = f"http://127.0.0.1:{port}"
    data, settings = arrays_to_dataset(*load_arrays("example"), **{"repeated.runs": 200, "tracking.uri": uri})
    runs = list(build_fold_runs(data, "repeated", evaluate_scheme(data, settings, "repeated", Runner()), "0" * 32))
    with (
        tempfile.TemporaryDirectory() as directory,
        run_mlflow_server(Path(directory), f"sqlite:///{directory}/mlflow.db", port),
    ):
        wait_until(lambda: is_reachable(f"{uri}/health"))
        with open_store(Path(directory), settings) as store:
            experiment_id = store.get_or_create_experiment("folds", ["y"]).experiment_id
            seconds = time_call(lambda: write_with_client(store, experiment_id, "0" * 32, runs, lambda done: None))[0]
            peer_seconds = time_call(lambda: peers.log_with_start_run(uri, experiment_id, runs, Path(directory)))[0]
    print(
        f"a fold to a server: {seconds * 5:.0f} ms, start_run {peer_seconds * 5:.0f} ms; {peer_seconds / seconds:.1f}x"
    )


SECTIONS = (job, training, accurate, api, logging, server)
