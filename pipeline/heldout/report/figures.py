"""The list of a report's figures, by section."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial

from ..evaluation.scores import Scores
from ..evaluation.study import Study
from ..inspection.importance import compute_effect, compute_importance, select_top_inputs
from . import class_figures, input_figures, prediction_figures, training_figures
from .plotting import DEFAULT_SIZE, DrawFunction, render_svg

MAX_TARGETS, MAX_EFFECTS = 6, 6
SMALL_SIZE = (3.4, 2.5)


class Section(StrEnum):
    PREDICTIONS = auto()
    INPUTS = auto()
    EFFECTS = auto()
    DIAGNOSTICS = auto()


@dataclass(frozen=True)
class RenderedFigure:
    section: Section
    name: str
    title: str
    caption: str
    svg: str


FigureSpec = tuple[Section, str, str, DrawFunction]


def render_figures(study: Study, scores: dict[str, Scores], show_inputs: bool = True) -> list[RenderedFigure]:
    figures = []
    for section, name, title, draw in (
        *_list_prediction_figures(study, scores),
        *_list_input_figures(study, show_inputs),
        *_list_diagnostic_figures(study),
    ):
        if rendered := render_svg(draw, SMALL_SIZE if section == Section.EFFECTS else DEFAULT_SIZE):
            figures.append(RenderedFigure(section, name, title, *rendered))
    return figures


def _list_prediction_figures(study: Study, scores: dict[str, Scores]) -> Iterator[FigureSpec]:
    if study.data.schema.classes:
        for name, title, draw_classes in (
            ("confusion", "Confusion matrix", class_figures.draw_confusion),
            ("roc", "ROC curve", class_figures.draw_roc),
            ("calibration", "Calibration", class_figures.draw_calibration),
        ):
            yield Section.PREDICTIONS, name, title, partial(draw_classes, study=study)
    for target, suffix, title_suffix in [] if study.data.schema.classes else _list_targets(study):
        for name, title, draw in (
            ("predicted", "Predicted against observed", prediction_figures.draw_predicted),
            ("residuals", "Residuals", prediction_figures.draw_residuals),
            ("forecasts", "Forecasts over time", prediction_figures.draw_forecasts),
        ):
            yield (
                Section.PREDICTIONS,
                name + suffix,
                title + title_suffix,
                partial(draw, study=study, target_index=target),
            )
    draw_curve = partial(prediction_figures.draw_learning_curve, study=study, scores=scores)
    yield Section.PREDICTIONS, "learning-curve", "Learning curve", draw_curve
    draw_components = partial(prediction_figures.draw_components, study=study)
    yield Section.PREDICTIONS, "components", "Error against the number of components", draw_components


def _list_input_figures(study: Study, show_inputs: bool) -> Iterator[FigureSpec]:
    bands, targets = compute_importance(study.data, study.row_result), _list_targets(study)
    for name, title, draw in (
        ("importance", "Which inputs matter", input_figures.draw_importance),
        ("spectrum", "Which parts of the spectrum matter", input_figures.draw_spectrum),
    ):
        yield Section.INPUTS, name, title, partial(draw, study=study, bands=bands)
    if not show_inputs:  # an effect curve's rug plot reveals input values
        return
    indices = select_top_inputs(study.data, bands)[: max(1, MAX_EFFECTS // len(targets))]
    effects = [compute_effect(study, index) for index in indices]
    for target, suffix, _ in targets:
        for number, effect in enumerate(effects, 1):
            draw_effect = partial(
                input_figures.draw_effect, study=study, effect=effect, all_effects=effects, target_index=target
            )
            yield (
                Section.EFFECTS,
                f"effect-{number}{suffix}",
                study.data.schema.inputs[effect.input_index].label,
                draw_effect,
            )


def _list_diagnostic_figures(study: Study) -> Iterator[FigureSpec]:
    for name, title, draw in (
        ("spread", "How far a single split could mislead", training_figures.draw_error_histogram),
        ("overfitting", "Training against held-out error", training_figures.draw_train_vs_test_error),
        ("running-mean", "Were there enough splits?", training_figures.draw_running_mean),
        ("training-curves", "Training curves", training_figures.draw_training_curves),
        ("minima", "The final model's minima", training_figures.draw_start_distances),
    ):
        yield Section.DIAGNOSTICS, name, title, partial(draw, study=study)


def _list_targets(study: Study) -> list[tuple[int, str, str]]:
    """Return each target's index, file name suffix and title suffix."""
    names = study.data.schema.target_names[:MAX_TARGETS]
    if len(names) == 1:
        return [(0, "", "")]
    return [(index, f"-{index + 1}", f": {name}") for index, name in enumerate(names)]
