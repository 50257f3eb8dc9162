"""The commands and their arguments. Each imports its implementation lazily, so that --help is fast."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(
    help="How well will a small neural network predict, which set-up is better, and which network should you use?",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="See conf/config.yaml.")]
FileOverrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Such as data.sheet=2.")]
RunName = Annotated[str | None, typer.Argument(help="A run's ID or name; by default the one in outputs/.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the file even if heldout did not write all of it.")]


class Stage(StrEnum):
    configure = "configure"
    prepare = "prepare"
    evaluate = "evaluate"
    final = "final"
    report = "report"
    track = "track"


@app.callback()
def configure_logging(
    verbose: Annotated[bool, typer.Option("--verbose", help="Log each step to standard error.")] = False,
) -> None:
    if verbose:
        from ..workflows.console import enable_logging

        enable_logging()


@app.command()
def init(folder: Path, settings: Overrides = None) -> None:
    """Make a project for your data: heldout init my-study data.path=FILE data.target=COLUMN"""
    from .init import init_project

    init_project(folder, settings or [])


@app.command()
def check(settings: Overrides = None) -> None:
    """Show how the data is read and what a run will train."""
    from .check import check_project

    check_project(settings or [])


@app.command()
def run(settings: Overrides = None) -> None:
    """Evaluate and log a set-up, or a sweep such as recipe=mlp,linear, and compare."""
    from .run import run_sweep

    run_sweep(settings or [])


@app.command()
def compare(
    runs: Annotated[
        list[str] | None, typer.Argument(help="Runs by ID or name (default: all), and any KEY=VALUE.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .html, .csv or .xlsx file to write.")] = None,
    force: Force = False,
) -> None:
    """Rank runs, and say which differences are real."""
    from .compare import compare_runs

    compare_runs(runs or [], as_json, out, force)


@app.command()
def ui(port: Annotated[int, typer.Option(min=0, max=65535, help="If it is busy, a free one is taken.")] = 5000) -> None:
    """Start the MLflow UI and print a link to the table of runs."""
    from .runs import launch_ui

    launch_ui(port)


@app.command()
def promote(
    run: RunName = None,
    force: Annotated[bool, typer.Option("--force", help="Overrule the gate; this is recorded.")] = False,
    version: Annotated[int | None, typer.Option(help="Go back to this registered version instead.")] = None,
) -> None:
    """Register a run's final model and make it the champion, if it passes the gate."""
    from .promote import promote_model

    promote_model(run, force, version)


@app.command()
def predict(
    file: Path,
    settings: FileOverrides = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .csv, .xlsx or .parquet file to write.")] = None,
    force: Force = False,
) -> None:
    """Predict a file's rows with the champion."""
    from .predict import predict_file

    predict_file(file, settings or [], out, force)


@app.command()
def export(
    out: Annotated[Path, typer.Option("--out", "-o", help="A .onnx, .m or .xlsx file to write.")],
    run: Annotated[list[str] | None, typer.Argument(help="A run's ID or name; by default the champion.")] = None,
    include_training_data: Annotated[
        bool, typer.Option("--include-training-data", help="Allow a file that contains the training rows' inputs.")
    ] = False,
    force: Force = False,
) -> None:
    """Write a model as a file that predicts without Python."""
    from .export import export_model

    export_model(run or [], out, include_training_data, force)


@app.command()
def score(
    file: Path,
    settings: FileOverrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 if the model no longer holds.")] = False,
) -> None:
    """Check the champion on new rows that have targets."""
    from .score import score_file

    if not score_file(file, settings or [], as_json) and strict:
        raise typer.Exit(1)


@app.command()
def replay(
    run: RunName = None,
    scheme: Annotated[str | None, typer.Option(help="For a set-up's run; by default each of its schemes.")] = None,
    fold: Annotated[int | None, typer.Option(help="For a set-up's run; by default the first.")] = None,
    version: Annotated[int | None, typer.Option(help="Retrain this registered version's final model instead.")] = None,
) -> None:
    """Retrain a logged fold or a registered model from its seed. Exits with 0 if it matches, else 1."""
    from .runs import replay_training

    if not replay_training(run, scheme, fold, version):
        raise typer.Exit(1)


@app.command()
def stage(name: Stage, scheme: Annotated[str, typer.Argument(help="For evaluate.")] = "") -> None:
    """Run one stage, as `dvc repro` does. `heldout stage track` logs finished results to the current store."""
    from importlib import import_module

    from ..workflows.project import Project

    if name in (Stage.evaluate, Stage.final):
        from ..workflows import train

        if name == Stage.evaluate:
            train.run_evaluate_stage(Project.from_cwd(), scheme)
        else:
            train.run_final_stage(Project.from_cwd())
    else:
        import_module(f"heldout.workflows.{name}").run(Project.from_cwd())
