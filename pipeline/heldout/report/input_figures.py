"""Figures of permutation importance and of input effects."""

import re

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..evaluation.study import Study
from ..inspection.importance import Band, Effect
from .plotting import BLUE, GREY, describe_row_scheme, format_error_label, shorten_label, shorten_labels

MAX_RUG_TICKS, MAX_CLASSES = 150, 6
NUMBER_PATTERN = r"(?:(?<![^\W_])-)?\d+(?:\.\d+)?"  # a hyphen after a letter or digit is not a minus sign


def draw_importance(axes: Axes, study: Study, bands: list[Band]) -> str | None:
    bands = [band for band in bands if not band.in_spectrum]
    if not bands:
        return None
    if all(len(band.names) == 1 for band in bands):
        bands = sorted(bands, key=lambda band: -band.loss_increase)
    labels = shorten_labels([band.label for band in bands], 26)
    left_margin = 0.07 + 0.014 * max(map(len, labels))
    axes.set_position((left_margin, 0.14, 0.97 - left_margin, 0.83))
    axes.barh(range(len(bands)), [band.loss_increase for band in bands], color=BLUE)
    axes.set_yticks(range(len(bands)), labels, fontsize=9 if len(bands) < 16 else 7)
    axes.set(xlabel=f"rise in held-out {format_error_label(study, use_root=False)}")
    axes.invert_yaxis()
    return (
        f"How much worse held-out predictions get when an input is shuffled ({describe_row_scheme(study)}). "
        "Correlated inputs share the credit."
    )


def draw_spectrum(axes: Axes, study: Study, bands: list[Band]) -> str | None:
    bands = [band for band in bands if band.in_spectrum]
    if not bands:
        return None
    names = [name for band in bands for name in band.names]
    axis = _parse_spectrum_axis(names)
    midpoints = np.concatenate([axis[:1], (axis[1:] + axis[:-1]) / 2, axis[-1:]])
    edges = midpoints[np.cumsum([0, *(len(band.names) for band in bands)])]
    # Permuting one band gives unrealistic spectra, so only the relative loss increases are meaningful.
    increases = np.array([band.loss_increase for band in bands])
    axes.stairs(increases / max(increases.max(), 1e-300), edges, fill=True, color=BLUE, alpha=0.8)
    label = re.sub(NUMBER_PATTERN, "…", names[0].replace(",", "."))
    axes.set(
        xlabel="the number that heads the column" if label == "…" else shorten_label(label, 50),
        ylabel="relative importance",
    )
    indices = {column.name: index for index, column in enumerate(study.data.schema.inputs)}
    twin_axes = axes.twinx()
    twin_axes.set_position(axes.get_position())
    twin_axes.plot(axis, np.nanmean(study.data.inputs[:, [indices[name] for name in names]], axis=0), color=GREY)
    twin_axes.set_axis_off()
    return (
        f"How much worse held-out predictions get when a band is shuffled ({describe_row_scheme(study)}). "
        "The grey line is the mean spectrum, on a scale of its own."
    )


def _parse_spectrum_axis(names: list[str]) -> np.ndarray:
    """Return the number in `names` that is strictly monotonic, such as a wavelength, or else their 1-based indices."""
    numbers = np.array([re.findall(NUMBER_PATTERN, name.replace(",", ".")) for name in names], float)
    for axis in numbers.T:
        if abs(np.sign(np.diff(axis)).sum()) == len(names) - 1:
            return axis
    return np.arange(len(names)) + 1.0


def draw_effect(axes: Axes, study: Study, effect: Effect, all_effects: list[Effect], target_index: int) -> str:
    """Plot `effect` on a y axis that spans `all_effects`, so that the slopes for one target are comparable."""
    schema = study.data.schema
    column = schema.inputs[effect.input_index]
    outputs = [target_index]
    label = shorten_label(schema.targets[target_index].name, 20)
    if schema.positive_class is not None:
        outputs = [schema.positive_class]
        label = f"chance of {shorten_label(schema.classes[schema.positive_class], 14)}"
    elif schema.classes:
        outputs, label = list(range(min(schema.output_count, MAX_CLASSES))), "probability"
    x = np.arange(len(effect.grid)) if column.levels else effect.grid
    for output in outputs:
        low, high = effect.fold_curves[..., output].min(axis=0), effect.fold_curves[..., output].max(axis=0)
        (line,) = axes.plot(x, effect.final_curve[:, output], "o" if column.levels else "-")
        if column.levels:
            axes.vlines(x, low, high, color=line.get_color(), alpha=0.25, linewidth=8)
        else:
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
    if len(outputs) > 1 and effect is all_effects[0]:
        axes.legend(axes.lines, shorten_labels(schema.classes, 12)[: len(outputs)], fontsize=8)
    for other in all_effects:
        plotted = np.concatenate([other.final_curve[None], other.fold_curves])[..., outputs]
        axes.update_datalim([(x[0], plotted.min()), (x[0], plotted.max())])
    if column.levels:
        levels = shorten_labels([column.levels[int(level)] for level in effect.grid], max(5, 30 // len(x)))
        axes.set_xticks(x, levels, fontsize=8, rotation=0 if len(x) < 7 else 90)
        axes.margins(x=0.5 / len(x))
    else:
        rug_ticks = np.nanquantile(
            study.data.inputs[:, effect.input_index], np.linspace(0, 1, MAX_RUG_TICKS), method="nearest"
        )
        axes.plot(np.unique(rug_ticks), 0 * np.unique(rug_ticks), "|", color=GREY, transform=axes.get_xaxis_transform())
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.set(xlabel=shorten_label(column.label, 28))
    axes.autoscale_view()
    axes.set(ylabel=label)
    return ""
