"""Classification figures: the confusion matrix, the calibration plot and the ROC curve."""

import numpy as np
from matplotlib.axes import Axes

from ..evaluation.study import Study
from ..metrics.classification import compute_confusion_matrix, compute_roc_curve
from ..metrics.definitions import compute_group_means
from .plotting import BLUE, GREY, ORANGE, describe_row_scheme, shorten_label, shorten_labels

MAX_ROC_POINTS = 1000


def draw_confusion(axes: Axes, study: Study) -> str:
    scheme, result = describe_row_scheme(study), study.row_result
    matrix, target = compute_confusion_matrix(result.predictions), study.data.schema.targets[0]
    fractions = matrix / matrix.sum(axis=1, keepdims=True).clip(min=1)
    labels = shorten_labels(target.levels, 12)
    axes.set_position((0.27, 0.14 if len(labels) < 5 else 0.28, 0.7, 0.83 if len(labels) < 5 else 0.69))
    axes.pcolormesh(*[np.arange(len(labels))] * 2, fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), cell_count in np.ndenumerate(matrix if len(labels) <= 12 else []):
        axes.text(
            column,
            row,
            f"{cell_count:,}",
            ha="center",
            va="center",
            color="white" if fractions[row, column] > 0.5 else "black",
        )
    axes.set_xticks(range(len(labels)), labels, rotation=0 if len(labels) < 5 else 90)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"predicted {shorten_label(target.name)}", ylabel=f"observed {shorten_label(target.name)}")
    axes.invert_yaxis()
    return f"Held-out predictions ({scheme}). The diagonal is correct."


def draw_calibration(axes: Axes, study: Study) -> str:
    predictions = study.row_result.predictions
    classes = (
        np.arange(predictions.schema.output_count)
        if predictions.schema.positive_class is None
        else np.array([predictions.schema.positive_class])
    )
    probabilities, outcomes = predictions.predicted[:, classes].ravel(), (predictions.observed == classes).ravel()
    bins = (probabilities * 10).astype(int).clip(max=9)
    bin_counts = np.bincount(bins)[np.unique(bins)]
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    axes.scatter(
        compute_group_means(bins, probabilities),
        compute_group_means(bins, outcomes),
        12 + 150 * np.sqrt(bin_counts / bin_counts.sum()),
        BLUE,
    )
    class_name = shorten_label(predictions.schema.classes[classes[0]]) if len(classes) == 1 else "a class"
    axes.set(xlabel=f"predicted probability of {class_name}", ylabel="share of rows in which it was true")
    return (
        f"On the line, held-out probabilities ({describe_row_scheme(study)}) mean what they say. Larger points hold "
        "more rows."
    )


def draw_roc(axes: Axes, study: Study) -> str | None:
    predictions = study.row_result.predictions
    if (positive := predictions.schema.positive_class) is None or not np.ptp(predictions.observed):
        return None
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, linestyle=":")
    for candidate, colour, label in (
        (predictions.as_linear, GREY, predictions.schema.task.linear_name),
        (predictions, BLUE, "this set-up"),
    ):
        fpr, tpr = compute_roc_curve(candidate)
        sample = np.linspace(0, len(fpr) - 1, min(len(fpr), MAX_ROC_POINTS)).round().astype(int)
        axes.plot(fpr[sample], tpr[sample], color=colour, label=label)
    matrix = compute_confusion_matrix(predictions)
    positive_rates = matrix[:, positive] / matrix.sum(axis=1)
    axes.plot(positive_rates[1 - positive], positive_rates[positive], "o", color=ORANGE, label="its threshold")
    axes.set(
        xlabel="1 - specificity", ylabel=f"sensitivity for {shorten_label(predictions.schema.classes[positive], 24)}"
    )
    axes.legend(loc="lower right")
    return (
        f"Held-out predictions ({describe_row_scheme(study)}). A lower threshold moves the point up and to the right."
    )
