"""heldout compare"""

import json
import math
from pathlib import Path
from textwrap import shorten
from typing import TYPE_CHECKING, Any

from ..config.compose import load_project_settings
from ..config.keys import split_names_and_overrides
from ..config.overrides import parse_overrides
from ..core.formatting import format_number
from ..evaluation.ranking import Ranking
from ..metrics.definitions import METRICS
from ..runtime.errors import UserError, format_count, format_list
from ..tracking.compare import get_run_ranking_schemes, rank_runs
from ..tracking.location import get_experiment_name
from ..tracking.run_labels import list_differing_settings
from ..tracking.store import KEY_TAG, open_store
from ..workflows.console import print_lines, print_table
from ..workflows.project import Project

if TYPE_CHECKING:  # MLflow must first be imported by `tracking`, which turns its telemetry off
    from mlflow.entities import Run


def compare_runs(arguments: list[str], as_json: bool, output_path: Path | None, force: bool) -> None:
    project = Project.from_cwd()
    names, overrides = split_names_and_overrides(arguments)
    settings = load_project_settings(project.root, parse_overrides(overrides))
    project.validate_output_path(settings, output_path)
    experiment = get_experiment_name(settings)
    with open_store(project.root, settings) as store:
        named_runs = [store.find_run(name, experiment) for name in names]
        runs = list({run.info.run_id: run for run in named_runs}.values()) or store.list_parent_runs(experiment)
        if not runs:
            raise UserError(f"{experiment} has no runs yet. Make some with `dvc repro` or `heldout run`.")
        if any(KEY_TAG not in run.data.tags for run in runs):
            raise UserError("That is a fold run. Only parent runs can be compared.")
        rankings = rank_runs(store, runs, settings.decide)
    if output_path:
        _write_rankings(rankings, runs, output_path, force)
    if as_json:
        unranked = [run.info.run_id for run in runs if not get_run_ranking_schemes(run)]
        print(
            json.dumps({"rankings": [_to_json(ranking, runs) for ranking in rankings], "unranked": unranked}, indent=2)
        )
    else:
        print_rankings(rankings, runs)
        if output_path:
            print_lines(f"Wrote {output_path}.")


def _write_rankings(rankings: list[Ranking], runs: list["Run"], output_path: Path, force: bool) -> None:
    from ..report.comparison import write_comparison  # matplotlib is slow to import

    if not rankings:
        raise UserError("There is nothing to write, because holdout and curve never rank runs.")
    write_comparison(rankings, _build_unique_names(runs), output_path, force)


def print_rankings(rankings: list[Ranking], runs: list["Run"]) -> None:
    for index, ranking in enumerate(rankings):
        if index:
            print_lines("", "On other data or folds, so not paired with the runs above:")
        _print_ranking(ranking, runs)
    if unranked := [run.info.run_id[:8] for run in runs if not get_run_ranking_schemes(run)]:
        print_lines(
            f"Not ranked, because holdout and curve never rank runs: {format_list(unranked)}. Add a scheme such as "
            "kfold."
        )


def _print_ranking(ranking: Ranking, runs: list["Run"]) -> None:
    metric, names, selection = METRICS[ranking.metric], _build_unique_names(runs), ranking.selection
    if not (blocks := ranking.simplest.predictions.block_description):
        print_lines(f"Ranked by {ranking.scheme} {metric.label}:")
    else:
        print_lines(f"Ranked by {metric.label} with {blocks} held out together, because {ranking.scheme} flatters:")
    table = [["run", "set-up", metric.label, "95% interval", "against the best (95%)", "verdict"]]
    for ranked_run in ranking.ranked_runs:
        run_id, (value, low, high), difference_text = ranked_run.entry.run_id, ranked_run.score, ""
        if difference := ranking.get_metric_difference(ranked_run):
            difference_text = (
                f"{'+' if difference[0] > 0 else ''}{format_number(difference[0])} ({format_number(difference[1])} to "
                f"{format_number(difference[2])})"
            )
        interval = f"{format_number(low)} to {format_number(high)}"
        table.append(
            [run_id[:8], names[run_id], format_number(value, 4), interval, difference_text, ranked_run.verdict]
        )
    if ranking.metric == "mse":
        rmse_column = [
            "RMSE",
            *(format_number(math.sqrt(ranked_run.score[0]), 4) for ranked_run in ranking.ranked_runs),
        ]
        table = [[*row[:2], rmse, *row[2:]] for row, rmse in zip(table, rmse_column, strict=True)]
    print_table(table, (0, 1, len(table[0]) - 1))
    if len(ranking.ranked_runs) > 1:
        simplest_id, baseline_name = ranking.simplest.run_id, ranking.simplest.predictions.naive_name
        skill = (
            f"which beats {baseline_name}" if selection.beats_naive else f"which shows no skill over {baseline_name}"
        )
        print_lines(
            f"The simplest set-up that is as good as the best: {simplest_id[:8]}, {names[simplest_id]}.",
            f"Corrected for being picked from {format_count(len(ranking.ranked_runs), 'set-up')}, the best has "
            f"{metric.label} {format_number(metric.from_loss(selection.loss), 4)}, {skill} "
            f"({format_number(metric.from_loss(selection.naive_loss), 4)}).",
        )


def _build_unique_names(runs: list["Run"]) -> dict[str, str]:
    """Return names by run ID. Duplicate names, possible in 0.1.0, get the settings that differ as a suffix."""
    names = {}
    for run in runs:
        differing = list_differing_settings(run, [other for other in runs if other.info.run_name == run.info.run_name])
        names[run.info.run_id] = shorten(" ".join([str(run.info.run_name), *differing]), 100, placeholder=" ...")
    return names


def _to_json(ranking: Ranking, runs: list["Run"]) -> dict[str, Any]:
    metric, names, records = METRICS[ranking.metric], {run.info.run_id: run.info.run_name for run in runs}, []
    for ranked_run in ranking.ranked_runs:
        entry, comparison = ranked_run.entry, ranked_run.difference
        record = {
            "run_id": entry.run_id,
            "name": names[entry.run_id],
            "verdict": comparison.verdict if comparison else "best",
        }
        record |= {"weights": entry.complexity, "diverged": entry.diverged_count}
        record |= dict(zip(("value", "low", "high"), ranked_run.score, strict=True))
        if comparison and (difference := ranking.get_metric_difference(ranked_run)):
            record |= dict(zip(("difference", "difference_low", "difference_high"), difference, strict=True))
            record |= dict(
                zip(("chance_better", "chance_equal", "chance_worse"), comparison.probabilities, strict=True)
            )
        records.append(record)
    return {
        "scheme": ranking.scheme,
        "neighbours_together": ranking.simplest.predictions.block_description is not None,
        "metric": ranking.metric,
        "runs": records,
        "simplest": ranking.simplest.run_id,
        "corrected": metric.from_loss(ranking.selection.loss),
        "naive": metric.from_loss(ranking.selection.naive_loss),
        "shows_skill": ranking.selection.beats_naive,
    }
