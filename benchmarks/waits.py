"""Latency and peak memory of the commands on small and large inputs."""

import shlex
import shutil
import subprocess
from functools import partial

import numpy as np
import pandas as pd

from heldout.config.compose import load_project_settings
from heldout.evaluation.timing import build_timed_plan
from heldout.execution.process_pool import open_worker_pool
from heldout.execution.runner import Runner
from heldout.resampling import build_folds
from heldout.workflows.prepare import prepare_dataset
from ratios import train_with_heldout
from tables import ROOT, arrays_to_dataset, arrays_to_frame, load_arrays
from timing import create_temp_project, profile_command, read_training_seconds, time_call, time_command


def scaling():
    data, settings = arrays_to_dataset(*load_arrays("example"), **{"repeated.runs": 20_000})
    folds = build_folds(data, "repeated", settings)
    with open_worker_pool() as pool:
        runners = (Runner(workers, pool=pool) for workers in (1, 2))
        serial_seconds, parallel_seconds = (
            time_call(partial(train_with_heldout, data, settings, folds, runner))[0] for runner in runners
        )
    print(
        f"20,000 networks: one core {serial_seconds:.1f} s, two {parallel_seconds:.1f} s; "
        f"{serial_seconds / parallel_seconds:.2f}x"
    )
    cases = [
        ("500x6", "repeated", 300),
        ("500x6", "repeated", 3000),
        ("5000x6", "repeated", 300),
        ("10000x3", "loocv", 2),
    ]
    for name, scheme, run_count in cases:
        hidden = 3 if scheme == "loocv" else 10
        with create_temp_project(
            f"schemes=[{scheme}]", f"repeated.runs={run_count}", f"model.hidden=[{hidden}]", data=name
        ) as directory:
            time_command(directory, "dvc", "repro", "prepare")
            seconds, memory = profile_command(directory, "dvc", "repro", f"evaluate@{scheme}")
            later_memory = profile_command(directory, "dvc", "repro")[1]
        size = f"{run_count} runs" if scheme == "repeated" else "LOOCV, 3 units"
        print(f"{name}, {size}: evaluate {seconds:.1f} s; peak of any stage {max(memory, later_memory):.2f} GB")


def startup():
    with create_temp_project("schemes=[kfold]") as directory:
        time_command(directory, "dvc", "repro")
        time_command(directory, "heldout", "promote")
        cars = pd.read_csv(directory / "data" / "auto-mpg.csv")
        cars[:20].assign(weight=cars.weight[:20] + 40).to_csv(directory / "new.csv", index=False)
        command_lines = [
            "python -c 'import mlflow'",
            "heldout --help",
            "heldout check",
            "heldout predict new.csv",
            "dvc repro",
            "heldout compare",
            "heldout score new.csv",
            "heldout export -o model.m",
        ]
        rounds = [[time_command(directory, *shlex.split(line))[0] for line in command_lines] for _ in range(7)]
    for line, seconds in zip(command_lines, np.transpose(rounds), strict=True):
        print(f"{line}: {np.median(seconds):.2f} s; {np.median(seconds / np.transpose(rounds)[0]):.2f} of the first")


def forecast():
    """Compare the estimated training time with the measured one."""
    cases = [
        ("concrete", "repeated.runs=9000"),
        ("1500x12", "recipe=accurate", "schemes=[kfold]", "kfold.folds=8"),
        ("energy", "recipe=auto", "schemes=[kfold]"),
        ("900x5", "recipe=gp", "schemes=[repeated]", "repeated.runs=100"),
        ("150x400", "recipe=boost", "schemes=[repeated]", "repeated.runs=60"),
        ("700x10", "recipe=adam", "schemes=[repeated]"),
    ]
    for name, *settings in cases:
        with create_temp_project(*settings, data=name) as directory:
            estimate = sum(step.seconds for step in build_timed_plan(*prepare_project(directory)))
            time_command(directory, "dvc", "repro", "report")
            print(
                name, *settings, f"foretold {estimate:.0f} s, took {read_training_seconds(directory):.0f} s", sep="; "
            )


def prepare_project(directory):
    settings = load_project_settings(directory)
    return prepare_dataset(directory, settings), settings


def wide():
    """Time `heldout.evaluate` for every recipe on small, tall and wide datasets."""
    import heldout

    shapes = ("45x5", "2000x8", "70x600")
    configurations = {path.stem: {"recipe": path.stem} for path in sorted((ROOT / "conf" / "recipe").glob("*.yaml"))}
    configurations["search"] = {"search": {"model.hidden": [[2], [5], [20]]}}
    configurations["pca"] = {"preprocess": ["pca"], "pca.components": 4}
    print("heldout.evaluate with kfold, in seconds:", *shapes)
    for title, overrides in configurations.items():
        evaluate = partial(heldout.evaluate, target="y", schemes="kfold", settings=overrides)
        evaluate(arrays_to_frame(*load_arrays("30x3")))  # warm-up, to exclude import time
        print(
            f"  {title}:",
            *(f"{time_call(partial(evaluate, arrays_to_frame(*load_arrays(shape))))[0]:.1f}" for shape in shapes),
        )


def handing_over():
    """Time the commands from training to deployment: compare, promote, predict, score and export."""
    for name, recipe in (("60x4", "auto"), ("50000x8", "mlp"), ("200x3000", "pls"), ("2000x8", "gp")):
        with create_temp_project("schemes=[kfold]", f"recipe={recipe}", data=name) as directory:
            x, y = load_arrays(name)
            arrays_to_frame(x + 0.01, y + 0.01).to_csv(directory / "new.csv", index=False)
            command_lines = ["dvc repro", "heldout run recipe=linear", "heldout compare", "heldout promote --force"]
            command_lines += [
                "heldout predict new.csv -o out.csv",
                "heldout score new.csv",
                "heldout export -o model.onnx",
            ]
            print(
                name,
                recipe,
                *(f"{line}: {time_command(directory, *line.split())[0]:.1f} s" for line in command_lines),
                sep="; ",
            )


def commands():
    for scheme in ("loocv", "repeated", "kfold", "holdout", "rolling"):
        with create_temp_project(
            f"schemes=[{scheme}]", *["data.time=row"] * (scheme == "rolling"), data="300x6"
        ) as directory:
            dvc_seconds = time_command(directory, "dvc", "repro")[0]
            run_seconds = time_command(directory, "heldout", "run", "seed=1")[0]
        print(f"{scheme} on 300x6: dvc repro {dvc_seconds:.1f} s, heldout run {run_seconds:.1f} s")
    with create_temp_project() as directory:
        time_command(directory, "dvc", "repro")
        time_command(directory, "heldout", "promote")
        header, *rows = (directory / "data" / "auto-mpg.csv").read_text().splitlines()
        (directory / "new.csv").write_text("\n".join([header, *(rows * 256)[:100_000]]))
        seconds, memory = profile_command(directory, "heldout", "predict", "new.csv", "-o", "out.csv")
        print(f"predict, 100,000 rows with intervals: {seconds:.1f} s, {memory:.2f} GB")
        sweep_seconds = time_command(directory, "heldout", "run", "recipe=linear", "seed=range(49)")[0]
        seconds, memory = profile_command(directory, "heldout", "compare")
        print(
            f"a sweep of 49 linear set-ups: {sweep_seconds:.0f} s; compare on 50 runs: {seconds:.1f} s, {memory:.2f} GB"
        )


def ui():
    from playwright.sync_api import sync_playwright

    with create_temp_project("recipe=linear", "schemes=[repeated]", "repeated.runs=10000", data="60x4") as directory:
        time_command(directory, "heldout", "run", "split_seed=range(10)")
        options = {"cwd": directory, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(["heldout", "ui"], **options) as server, sync_playwright() as playwright:
            try:
                link = server.stdout.readline().split()[1]
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                first_run = page.locator(".ag-row a[href*='/runs/']").first
                parent_seconds = time_call(lambda: (page.goto(link), first_run.wait_for()))[0]
                first_run.click()
                link = page.get_by_role("link", name="Open this run's").evaluate("link => link.href")
                first_fold = page.locator(".ag-row").get_by_role("link", name="repeated").first
                fold_seconds = time_call(lambda: (page.goto(link), first_fold.wait_for()))[0]
            finally:
                server.terminate()
    print(
        f"100,000 fold runs: the table of set-ups opens in {parent_seconds:.1f} s, and one set-up's folds in "
        f"{fold_seconds:.1f} s"
    )


SECTIONS = (scaling, startup, forecast, wide, handing_over, commands, ui)
