"""A comparison of configurations as a table and a figure for a paper. MSE is displayed as RMSE."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from ..core.formatting import format_number
from ..evaluation.ranking import RankedRun, Ranking
from ..metrics.definitions import METRICS
from ..metrics.intervals import count_rows
from ..runtime.errors import UserError
from ..runtime.serialization import write_atomic
from .page import render_template
from .plotting import BLUE, GREY, render_svg, shorten_labels
from .tables import write_table

SUFFIXES = (".html", ".csv", ".xlsx")


@dataclass(frozen=True)
class ComparisonRow:
    name: str
    error: tuple[float, ...]  # (estimate, lower bound, upper bound)
    difference: tuple[float, ...] | None  # from the best configuration's error, in the same layout
    verdict: str


def write_comparison(rankings: list[Ranking], run_names: Mapping[str, str], path: Path, force: bool) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"Cannot write {path.name}: end its name in {', '.join(SUFFIXES)}.")
    if path.suffix.lower() != ".html":
        write_table(_build_columns(rankings, run_names), path, "comparison", force)
        return
    sections = [_build_section(ranking, _build_rows(ranking, run_names), run_names) for ranking in rankings]
    write_atomic(path, render_template("comparison.html", parts=sections))


def _get_metric_label(ranking: Ranking) -> str:
    if ranking.metric != "mse":
        return METRICS[ranking.metric].label
    return "RMSE" if len(ranking.simplest.predictions.schema.targets) == 1 else "RMSE in SDs"


def _describe_scheme(ranking: Ranking) -> str:
    blocks = ranking.simplest.predictions.block_description
    return f"{blocks} held out together" if blocks else ranking.scheme


def _to_display_scale(ranking: Ranking, value: float) -> float:
    return math.sqrt(max(value, 0)) if ranking.metric == "mse" else value


def _build_rows(ranking: Ranking, run_names: Mapping[str, str]) -> list[ComparisonRow]:
    best_error = ranking.ranked_runs[0].score[0]

    def build_row(ranked: RankedRun) -> ComparisonRow:
        error = tuple(_to_display_scale(ranking, value) for value in ranked.score)
        difference = ranking.get_metric_difference(ranked)
        displayed = difference and tuple(
            _to_display_scale(ranking, best_error + value) - _to_display_scale(ranking, best_error)
            for value in difference
        )
        return ComparisonRow(run_names[ranked.entry.run_id], error, displayed, ranked.verdict)

    return [build_row(ranked) for ranked in ranking.ranked_runs]


def _build_columns(rankings: list[Ranking], run_names: Mapping[str, str]) -> dict[str, np.ndarray]:
    """Return the unrounded table. Only rows with the same comparison number are paired."""
    records = []
    for number, ranking in enumerate(rankings, 1):
        context = (_describe_scheme(ranking), count_rows(ranking.simplest.predictions), _get_metric_label(ranking))
        for row in _build_rows(ranking, run_names):
            records.append((number, row.name, *context, *row.error, *(row.difference or [np.nan] * 3), row.verdict))
    headings = ["comparison", "set-up", "scheme", "rows", "measure", "value", "95% low", "95% high"]
    headings += ["difference from the best", "difference, 95% low", "difference, 95% high", "verdict"]
    columns = zip(headings, zip(*records, strict=True), strict=True)
    return {name: np.array(cells, object if isinstance(cells[0], str) else None) for name, cells in columns}


def _build_section(ranking: Ranking, rows: list[ComparisonRow], run_names: Mapping[str, str]) -> dict[str, object]:
    metric_label, predictions = _get_metric_label(ranking), ranking.simplest.predictions
    table = [["set-up", f"{metric_label} (95% interval)", "difference from the best (95% interval)", "verdict"]]
    table += [[row.name, _format_estimate(row.error), _format_estimate(row.difference), row.verdict] for row in rows]
    rendered = render_svg(
        partial(_draw_differences, rows=rows, metric_label=metric_label), (7.5, 1.0 + 0.35 * len(rows))
    )
    return {
        "title": (
            f"Predicting {', '.join(predictions.schema.target_names[:4])}: {count_rows(predictions):,} rows, "
            f"{_describe_scheme(ranking)}"
        ),
        "table": table,
        "picture": rendered,
        "measure": metric_label,
        "simplest": run_names[ranking.simplest.run_id],
        "corrected": format_number(
            _to_display_scale(ranking, METRICS[ranking.metric].from_loss(ranking.selection.loss))
        ),
    }


def _format_estimate(values: tuple[float, ...] | None) -> str:
    return "{} ({} to {})".format(*map(format_number, values)) if values else ""


def _draw_differences(axes: Axes, rows: list[ComparisonRow], metric_label: str) -> str | None:
    if len(rows) == 1:
        return None
    difference, low, high = np.array([row.difference or (0, 0, 0) for row in rows], float).T
    positions, labels, box = np.arange(len(rows)), shorten_labels([row.name for row in rows], 36), axes.get_position()
    left_margin = 0.04 + 0.0105 * max(map(len, labels))
    axes.set_position((left_margin, box.y0, 0.97 - left_margin, box.height))
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(positions, low, high, color=BLUE)
    axes.plot(difference, positions, "o", color=BLUE)
    axes.set_yticks(positions, labels)
    axes.set(xlabel=f"{metric_label} minus the best set-up's", ylim=(len(rows) - 0.5, -0.5))
    return "Paired differences with their 95% intervals. An interval that crosses the line could be chance."
