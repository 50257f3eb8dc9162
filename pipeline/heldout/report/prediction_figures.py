"""Figures of held-out regression predictions, the learning curve and the number of PLS components."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.formatting import format_number
from ..evaluation.scores import Scores
from ..evaluation.study import Study
from ..inspection.residuals import average_by_row, compute_rmse_by_components
from ..metrics.definitions import select_target
from ..resampling import SCHEMES
from ..runtime.records import Array
from .plotting import BLUE, GREY, ORANGE, describe_row_scheme, format_error_label, shorten_label
from .summary import get_display_metric

MAX_POINTS, ANNOTATION_COUNT = 2000, 3


def _sample_points(study: Study, target_index: int) -> tuple[Array, Array, Array, str]:
    rows, observed, predicted = average_by_row(select_target(study.row_result.predictions, target_index))
    sample = slice(None, None, len(rows) // MAX_POINTS + 1)
    return (
        rows[sample],
        observed[sample, 0],
        predicted[sample, 0],
        shorten_label(study.data.schema.targets[target_index].name),
    )


def draw_predicted(axes: Axes, study: Study, target_index: int) -> str:
    _, observed, predicted, name = _sample_points(study, target_index)
    axes.plot(observed, predicted, "o", color=BLUE, alpha=0.55, markersize=4, markeredgewidth=0)
    axes.axline((observed.mean(), observed.mean()), slope=1, color=GREY, linewidth=1)
    axes.set(xlabel=f"observed {name}", ylabel=f"predicted {name}")
    _annotate_worst_rows(axes, study, target_index)
    scheme = describe_row_scheme(study)
    averaged = "" if study.row_result.predictions.is_pooled else ", averaged over the splits that held it out"
    return f"Each point is a row, predicted by a model that never saw it ({scheme}){averaged}. The worst are named."


def draw_residuals(axes: Axes, study: Study, target_index: int) -> str:
    _, observed, predicted, name = _sample_points(study, target_index)
    axes.plot(predicted, observed - predicted, "o", color=BLUE, alpha=0.55, markersize=4, markeredgewidth=0)
    axes.axhline(0, color=GREY, linewidth=1)
    axes.set(xlabel=f"predicted {name}", ylabel=f"observed - predicted {name}")
    hint = "" if study.data.schema.targets[target_index].log else ": try data.log"
    return (
        f"Held-out errors ({describe_row_scheme(study)}). A curve means that a pattern was missed. A funnel means "
        f"that errors grow with the value{hint}."
    )


def draw_forecasts(axes: Axes, study: Study, target_index: int) -> str | None:
    if study.data.schema.horizon is None:
        return None
    rows, observed, predicted, name = _sample_points(study, target_index)
    for values, colour, label in ((observed, GREY, "observed"), (predicted, BLUE, "forecast")):
        axes.plot(study.data.group_ids[rows] + 1, values, color=colour, linewidth=1, label=label)
    axes.set(xlabel=f"step of {shorten_label(study.data.schema.time or 'time')}", ylabel=name)
    axes.legend()
    return (
        "Each forecast was made by a model trained only on what was known at its origin "
        f"({describe_row_scheme(study)})."
    )


def draw_learning_curve(axes: Axes, study: Study, scores: dict[str, Scores]) -> str | None:
    sizes = [size for metrics in scores.values() for size in metrics.get("sizes", {}).values()]
    (key, label) = get_display_metric(study)
    if not sizes:
        return None
    rows, values, low, high = ([size[name] for size in sizes] for name in ("rows", key, f"{key}_low", f"{key}_high"))
    axes.fill_between(rows, low, high, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(rows, values, "o-", color=BLUE)
    axes.set(xlabel="training rows", ylabel=f"held-out {label}")
    axes.set_xlim(left=0)
    return "The band holds each size's 95% interval (curve). Where the line has levelled off, more rows will do little."


def draw_components(axes: Axes, study: Study) -> str | None:
    errors = compute_rmse_by_components(study.data, study.row_result)
    if errors is None or not SCHEMES[study.row_scheme].can_rank:
        return None
    axes.plot(np.arange(len(errors)) + 1, errors, "o-", color=BLUE)
    axes.set(xlabel="components", ylabel=f"{format_error_label(study)} ({describe_row_scheme(study)})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return (
        f"The lowest is {format_number(errors.min(), 4)}, with {errors.argmin() + 1} ({describe_row_scheme(study)}). "
        "Picking the lowest point flatters it: prefer the fewest components that come close."
    )


def _annotate_worst_rows(axes: Axes, study: Study, target_index: int) -> None:
    rows, observed, predicted = average_by_row(select_target(study.row_result.predictions, target_index))
    x, y, data = observed[:, 0], predicted[:, 0], study.data
    worst = np.argsort(-np.abs(x - y), kind="stable")[:ANNOTATION_COUNT]
    axes.plot(x[worst], y[worst], "o", color=ORANGE, markersize=5, markeredgewidth=0)
    # Put the labels in the two corners away from the diagonal.
    for is_above, (text_x, text_y, step) in ((True, (0.03, 0.96, -0.07)), (False, (0.99, 0.04, 0.07))):
        indices = sorted((index for index in worst if (y[index] > x[index]) == is_above), key=lambda i: step * y[i])
        for line_index, index in enumerate(indices):
            axes.annotate(
                shorten_label(data.describe_row(rows[index]), 30),
                (x[index], y[index]),
                (text_x, text_y + line_index * step),
                textcoords="axes fraction",
                ha="left" if is_above else "right",
                fontsize=8,
                arrowprops={"arrowstyle": "-", "color": ORANGE, "linewidth": 0.5},
            )
