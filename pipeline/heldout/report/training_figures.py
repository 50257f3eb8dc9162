"""Diagnostic figures for the splits and the training."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..core.formatting import format_number
from ..evaluation.study import Study
from ..metrics.definitions import compute_group_means, compute_losses
from ..runtime.records import Array, SchemeResult
from .plotting import BLUE, GREY, ORANGE, format_error_label, shorten_label


def _compute_fold_losses(result: SchemeResult) -> Array:
    predictions = result.predictions
    return compute_group_means(predictions.fold, compute_losses(predictions, predictions.schema.task.loss))


def _to_display_scale(study: Study, loss: Array) -> Array:
    """Return the square root of a regression `loss` (MSE to RMSE), or a log loss unchanged."""
    return loss if study.data.schema.classes else np.sqrt(loss)


def draw_error_histogram(axes: Axes, study: Study) -> str | None:
    if study.random_split_result is None:
        return None
    loss = _compute_fold_losses(study.random_split_result)
    errors = _to_display_scale(study, loss)
    axes.stairs(
        *np.histogram(errors.astype(np.float32), bins=min(40, len(errors) // 3 + 1)), fill=True, color=BLUE, alpha=0.8
    )
    axes.axvline(float(_to_display_scale(study, loss.mean())), color=ORANGE, label="all splits together")
    axes.set(xlabel=f"test {format_error_label(study)} in one split", ylabel="splits")
    axes.legend()
    low, high = np.quantile(errors, [0.025, 0.975])
    return (
        f"A single split could have told you anything from {format_number(low)} to {format_number(high)} (95% of "
        "those of repeated)."
    )


def draw_train_vs_test_error(axes: Axes, study: Study) -> str:
    positions = np.arange(len(study.results))
    train_losses = np.array([result.train_error.mean() for result in study.full_size_results.values()])
    test_losses = np.array(
        [
            compute_losses(result.predictions, study.data.schema.task.loss).mean()
            for result in study.full_size_results.values()
        ]
    )
    for offset, values, colour, label in (
        (-0.18, train_losses, GREY, "training rows"),
        (0.18, test_losses, BLUE, "held-out rows"),
    ):
        bars = axes.bar(positions + offset, _to_display_scale(study, values), 0.34, color=colour, label=label)
        axes.bar_label(bars, fmt=format_number)
    axes.set(
        xticks=positions,
        xticklabels=list(study.results),
        ylabel=format_error_label(study),
        xlim=(-0.7, len(positions) - 0.3),
    )
    axes.margins(y=0.22)
    axes.legend(ncols=2, loc="upper center")
    return "The error on training rows flatters the model. A wide gap means overfitting: quote only the held-out error."


def draw_running_mean(axes: Axes, study: Study) -> str | None:
    if study.random_split_result is None:
        return None
    loss = _compute_fold_losses(study.random_split_result)
    split_counts = np.arange(1, len(loss) + 1)
    axes.plot(split_counts, _to_display_scale(study, loss.cumsum() / split_counts), color=BLUE)
    axes.axhline(float(_to_display_scale(study, loss.mean())), color=GREY, linewidth=1)
    axes.set(xlabel="splits so far", ylabel=format_error_label(study))
    relative_margin = (
        2 * loss.std(ddof=1) / np.sqrt(len(loss)) / max(loss.mean(), 1e-300) / (1 if study.data.schema.classes else 2)
    )
    conclusion = "so there were enough" if relative_margin < 0.02 else "so raise repeated.runs"
    return f"More splits would move the figure of repeated by up to {relative_margin:.1%}, {conclusion}."


def draw_training_curves(axes: Axes, study: Study) -> str | None:
    history = study.results[study.primary_scheme].fit_result.history
    if history is None or "train.epochs" not in study.used_settings or not (history.curves > 0).any():
        return None
    curves = history.curves
    for loss_index, colour, label in ((0, GREY, "training"), (1, ORANGE, "validation")):
        if np.isfinite(curves[..., loss_index]).any():
            axes.plot(np.log10(curves[..., loss_index].T.clip(1e-30)), color=colour, alpha=0.5, linewidth=0.8)[
                0
            ].set_label(label)
    is_scaled = study.settings.train.error_units == "scaled"
    loss_label = "scaled MSE" if is_scaled else "MSE"
    axes.set(xlabel="epoch", ylabel=f"log10 of {'deviance' if study.data.schema.classes else loss_label}")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend()
    stopping_note = " Each keeps the epoch with its lowest validation error." if study.learner.uses_validation else ""
    return f"The first {len(curves)} folds' networks ({study.primary_scheme}).{stopping_note}"


def draw_start_distances(axes: Axes, study: Study) -> str | None:
    final, schema = study.final, study.data.schema
    if len(final.distance) == 1:
        return None
    is_single_start = len(final.train_error) > 1
    colours = [
        ORANGE if is_single_start and start == final.selected_index else BLUE for start in range(len(final.distance))
    ]
    axes.bar(np.arange(len(colours)) + 1, final.distance, color=colours)
    unit = "SDs" if len(schema.targets) > 1 else shorten_label(schema.targets[0].name, 18)
    if schema.classes:
        unit = "probability"
    axes.set(xlabel="start", ylabel=f"RMS distance from the mean ({unit})")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    selection_note = "The orange one is the final model." if is_single_start else "The final model is their mean."
    return f"Networks trained on all rows from different starts end in different minima. {selection_note}"
