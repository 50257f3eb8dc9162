"""Permutation importance of the inputs, and their effect curves."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.seeds import create_rng
from ..evaluation.study import Study
from ..learners.blend.pipelines import is_spectrum
from ..metrics.definitions import compute_mean_loss
from ..runtime.models.encoding import to_user_scale
from ..runtime.models.predict import predict, predict_paired, softmax
from ..runtime.records import Array, Dataset, FoldModels, SchemeResult
from ..runtime.transforms.spectrum import find_numbered_columns

MAX_BANDS, PERMUTATION_SAMPLE_SIZE = 24, 4000
BIN_COUNT, MAX_EFFECT_ROWS, MAX_FOLD_MODELS, MAX_LEVELS = 12, 240, 10, 12
MIN_PROBABILITY = 1e-6


@dataclass(frozen=True)
class Band:
    """A group of inputs that are permuted together, usually a single input."""

    names: tuple[str, ...]
    loss_increase: float  # on the held-out rows
    in_spectrum: bool

    @property
    def label(self) -> str:
        return self.names[0] if len(self.names) == 1 else f"{self.names[0]} to {self.names[-1]}"


@dataclass(frozen=True)
class Effect:
    input_index: int
    grid: Array  # [G] input values or level indices
    final_curve: Array  # [G, K] the final model's prediction at each grid point
    fold_curves: Array  # [F, G, K]


def get_spectrum_names(data: Dataset) -> list[str]:
    """Return the names of the spectrum's columns. Empty if the inputs contain no spectrum."""
    if not is_spectrum(data):
        return []
    return [data.schema.inputs[index].name for index in find_numbered_columns(data.schema)]


def compute_importance(data: Dataset, result: SchemeResult) -> list[Band]:
    """Return the held-out loss increase from permuting each input.

    A spectrum, or more than MAX_BANDS other inputs, is permuted in bands of adjacent columns.
    """
    predictions, metric = result.predictions.select_folds(result.fit_result.model_folds), data.schema.task.loss
    predictions = predictions.select_folds(np.unique(predictions.fold[:PERMUTATION_SAMPLE_SIZE]))
    rng, spectrum = create_rng(0, "importance"), get_spectrum_names(data)
    repeat_count = min(10, max(1, PERMUTATION_SAMPLE_SIZE // len(predictions.row)))
    repeated = replace(
        predictions,
        fold=predictions.fold.repeat(repeat_count),
        observed=predictions.observed.repeat(repeat_count, axis=0),
    )
    original = data.inputs[predictions.row.repeat(repeat_count)]
    resampled = data.inputs[rng.choice(predictions.row, len(repeated.fold))]
    base_loss, bands, spectrum_set = compute_mean_loss(predictions, metric), [], set(spectrum)
    for names in filter(None, [spectrum, [name for name in data.schema.input_names if name not in spectrum_set]]):
        for band in np.array_split(np.array(names, object), min(MAX_BANDS, len(names))):
            members = set(band)
            inputs = np.where([column.name in members for column in data.schema.inputs], resampled, original)
            predicted = predict_paired(result.fit_result.models, inputs, repeated.fold, np.arange(len(inputs)))
            increase = compute_mean_loss(replace(repeated, predicted=predicted), metric) - base_loss
            bands.append(Band(tuple(band), increase, names is spectrum))
    return bands


def select_top_inputs(data: Dataset, bands: list[Band]) -> list[int]:
    """Return the indices of the important single inputs, most important first. In a series, each one's latest lag."""
    max_increase = max(band.loss_increase for band in bands)
    singles = [
        band
        for band in bands
        if len(band.names) == 1 and not band.in_spectrum and band.loss_increase > max_increase / 100
    ]
    names = [column.name for column in data.schema.inputs]
    indices = [names.index(band.names[0]) for band in sorted(singles, key=lambda band: -band.loss_increase)]
    return [index for index in indices if len(np.unique(_get_rows_with_value(data, index)[:, index])) > 1]


def compute_effect(study: Study, index: int) -> Effect:
    rows = _get_rows_with_value(study.data, index)
    rows = rows[np.argsort(rows[:, index], kind="stable")]
    sample = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_EFFECT_ROWS)).round().astype(int)]
    if study.data.schema.inputs[index].levels:
        levels, counts = np.unique(rows[:, index], return_counts=True)
        grid = np.sort(levels[np.argsort(-counts, kind="stable")[:MAX_LEVELS]])
        compute_curves = _compute_partial_dependence
    else:
        grid = np.unique(np.quantile(rows[:, index], np.linspace(0, 1, BIN_COUNT + 1), method="nearest"))
        compute_curves = _compute_ale
    models = study.full_size_results[study.primary_scheme].fit_result.models
    models = models[np.linspace(0, len(models) - 1, min(len(models), MAX_FOLD_MODELS)).round().astype(int)]
    final_curves, fold_curves = (compute_curves(fitted, sample, index, grid) for fitted in (study.final.model, models))
    return Effect(index, grid, final_curves[0], fold_curves)


def _get_rows_with_value(data: Dataset, index: int) -> Array:
    """Return the inputs of the non-holdout rows in which column `index` is not missing."""
    return data.inputs[~data.is_holdout & ~np.isnan(data.inputs[:, index])]


def _replace_column(rows: Array, index: int, values: Array | float) -> Array:
    changed = rows.copy()
    changed[:, index] = values
    return changed


def _compute_partial_dependence(models: FoldModels, rows: Array, index: int, grid: Array) -> Array:
    rows = rows[:: len(grid) // 2]
    return np.stack([predict(models, _replace_column(rows, index, level)).mean(axis=1) for level in grid], axis=1)


def _compute_ale(models: FoldModels, rows: Array, index: int, grid: Array) -> Array:
    """Return accumulated local effects (Apley and Zhu, 2020), centred on the mean prediction.

    Each row is varied only within its own bin, so that correlated inputs never form an unrealistic row.
    """
    bins = np.searchsorted(grid, rows[:, index]).clip(1, len(grid) - 1) - 1
    at_lower, at_upper = (
        _predict_unbounded(models, _replace_column(rows, index, grid[bins + offset])) for offset in (0, 1)
    )
    in_bin = bins == np.arange(len(grid) - 1)[:, None]
    local_effects = (in_bin / in_bin.sum(axis=1, keepdims=True).clip(min=1)) @ (at_upper - at_lower)
    curve = np.concatenate([np.zeros_like(local_effects[:, :1]), local_effects.cumsum(axis=1)], axis=1)
    nearest_edge = bins + (rows[:, index] > (grid[bins] + grid[bins + 1]) / 2)
    curve += (_predict_unbounded(models, rows) - curve[:, nearest_edge]).mean(axis=1, keepdims=True)
    return (
        softmax(curve.swapaxes(1, 2)).swapaxes(1, 2) if models.schema.classes else to_user_scale(models.schema, curve)
    )


def _predict_unbounded(models: FoldModels, rows: Array) -> Array:
    """Return the outputs, as log probabilities for classes, so that accumulated probabilities stay in [0, 1]."""
    outputs = models.compute_outputs(rows)
    return np.log(outputs.clip(min=MIN_PROBABILITY)) if models.schema.classes else outputs
