"""Recovery from crashes, full disks and concurrent writers, tested with real processes."""

import json
import os
import shutil
import signal
import sys
from functools import cache
from itertools import islice

import psutil
import pytest

import kills
from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.learners.network import stack
from heldout.resampling import build_folds
from heldout.runtime import serialization
from in_process import run_dvc
from processes import run_in_background, start_process, wait_until
from support import count_runs, load_frame, make_nonlinear_frame, open_warm_pool, run_command


def test_checkpoints_are_reused_only_for_same_data_settings_and_code(tmp_path, monkeypatch):
    monkeypatch.setattr(stack, "compute_chunk_size", lambda *_: 3)

    def fit_with_checkpoints(frame, **overrides):
        data, settings = load_frame(frame, schemes=["kfold"], **overrides)
        progress = []
        runner = Runner(checkpoint_directory=tmp_path, on_progress=lambda title, done, total: progress.append(done))
        fit_result = build_learner(settings).fit(data, build_folds(data, "kfold", settings), runner)
        return progress[0], serialization.to_bytes(fit_result)

    _, expected_bytes = fit_with_checkpoints(make_nonlinear_frame())
    first, second, *_ = sorted(tmp_path.rglob("*.safetensors"))
    first.unlink()
    second.write_bytes(second.read_bytes()[:200])
    assert fit_with_checkpoints(make_nonlinear_frame()) == (4, expected_bytes)
    for frame, overrides in (
        (make_nonlinear_frame(seed=1), {}),
        (make_nonlinear_frame(), {"seed": 1}),
        (make_nonlinear_frame(), {"split_seed": 1}),
        (make_nonlinear_frame(), {"train__mu": 2}),
    ):
        assert fit_with_checkpoints(frame, **overrides)[0] == 0
    monkeypatch.setattr("heldout.execution.runner.get_code_fingerprint", lambda: "another version")
    assert fit_with_checkpoints(make_nonlinear_frame())[0] == 0


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_stage_resumes_with_identical_result(how, create_project, cli, tmp_path):
    directory = create_project(tmp_path, make_nonlinear_frame(300), "repeated.runs=600")
    for stage in (["configure"], ["prepare"], ["evaluate", "repeated"]):
        cli(directory, "stage", *stage)
    result_path = directory / "outputs" / "schemes" / "repeated" / "result.safetensors"
    expected_bytes = result_path.read_bytes()
    result_path.unlink()
    with run_in_background(directory, "heldout", "stage", "evaluate", "repeated") as process:
        wait_until(lambda: any(directory.glob(".chunks/*/*.safetensors")))
        os.killpg(process.pid, how)
        assert "Traceback" not in process.stdout.read()
    assert "kept from before" in run_command(directory, "heldout", "stage", "evaluate", "repeated")
    assert result_path.read_bytes() == expected_bytes
    assert not any((directory / ".chunks").iterdir())


def find_worker_processes(process):
    return [child for child in psutil.Process(process.pid).children() if "popen_loky" in " ".join(child.cmdline())]


@pytest.mark.parametrize("ending", ["Ctrl-C", "the command is killed"])
def test_worker_processes_exit_with_the_command(ending, create_project, cli, tmp_path):
    directory = create_project(tmp_path, make_nonlinear_frame(400), "repeated.runs=9000", "compute.workers=2")
    for stage in ("configure", "prepare"):
        cli(directory, "stage", stage)
    with run_in_background(directory, "heldout", "stage", "evaluate", "repeated") as process:
        wait_until(lambda: len(list(directory.glob(".chunks/*/*.safetensors"))) > 8)
        assert len(find_worker_processes(process)) == 1
        if ending == "Ctrl-C":
            os.killpg(process.pid, signal.SIGINT)
        else:
            os.kill(process.pid, signal.SIGKILL)
        output = process.stdout.read()  # blocks until every process closes the pipe
    assert "Traceback" not in output
    assert "leaked" not in output or ending == "the command is killed"
    assert not (directory / "outputs" / "schemes").exists()


def test_fit_completes_after_worker_is_killed():
    data, settings = load_frame(make_nonlinear_frame(200), repeated__runs=300)
    folds, learner = build_folds(data, "repeated", settings), build_learner(settings)
    with open_warm_pool() as pool:
        (worker,) = find_worker_processes(psutil.Process())
        runner = Runner(2, on_progress=lambda title, done, total: done and kill_once(), pool=pool)
        kill_once = cache(worker.kill)
        results = [serialization.to_bytes(learner.fit(data, folds, runner)) for _ in range(2)]
    assert results == [serialization.to_bytes(learner.fit(data, folds, Runner(1)))] * 2


def test_dvc_repro_recovers_from_random_kills(tmp_path, monkeypatch):
    monkeypatch.setattr(kills, "KILLS_PER_TRIAL", 2)
    for outcome in islice(kills.iter_kill_trials(tmp_path, ["schemes=[repeated]", "repeated.runs=60"]), 3):
        assert outcome.faults == []
        if outcome.killed_in:  # the run may finish before the signal is sent
            break
    assert outcome.killed_in


@pytest.mark.parametrize(
    ("stage", "most_bytes"), [(["evaluate", "repeated"], 3000), (["report"], 30_000), (["track"], 400_000)]
)
def test_full_disk_raises_user_error_and_retry_succeeds(stage, most_bytes, project, cli):
    """RLIMIT_FSIZE simulates a full disk: writes beyond the limit fail in the same way."""
    before = {path: path.read_bytes() for path in (project / "outputs").rglob("*.*")}
    shutil.rmtree(project / "mlruns")
    script = (
        "import resource, sys; sys.dont_write_bytecode = True; import heldout.cli; "
        f"resource.setrlimit(resource.RLIMIT_FSIZE, ({most_bytes}, {most_bytes})); heldout.cli.main()"
    )
    assert " kept" in run_command(project, sys.executable, "-c", script, "stage", *stage, status=2)
    cli(project, "stage", *stage)
    cli(project, "stage", "track")
    assert {path: path.read_bytes() for path in (project / "outputs").rglob("*.*")} == before
    assert count_runs(project) == {("lab", "FINISHED"): 1, ("lab/folds", "FINISHED"): 16}


def test_concurrent_first_runs_all_succeed(create_project, tmp_path):
    directory = create_project(tmp_path, with_store=False)
    processes = [start_process(directory, "heldout", "run", f"seed={seed}") for seed in (1, 2, 3, 3)]
    outputs = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    assert count_runs(directory) == {("lab", "FINISHED"): 3, ("lab/folds", "FINISHED"): 48}


def test_parallel_queued_experiments_log_to_project_store(create_project, cli, tmp_path):
    directory = create_project(tmp_path, None, "schemes=[kfold]", with_store=False)
    run_dvc(directory, "exp", "run", "--queue", "-S", "recipe=linear,ridge")
    run_command(directory, "dvc", "exp", "run", "--run-all", "--jobs", "2")
    (ranking,) = json.loads(cli(directory, "compare", "--json"))["rankings"]
    assert {run["name"] for run in ranking["runs"]} == {"linear", "ridge"}
    assert "bit for bit" in cli(directory, "replay", "ridge")
    assert run_dvc(directory, "queue", "status").count("Success") == 2
