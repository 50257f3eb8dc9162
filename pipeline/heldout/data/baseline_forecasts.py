"""Naive baseline forecasts. A model has skill only if it beats the best of them."""

import numpy as np

from ..runtime.errors import UserError
from ..runtime.parsing.lags import Timeline, forward_fill
from ..runtime.records import Array

MAX_SEASON_LENGTH = 400  # steps; a year of days, or a fortnight of hours


def compute_baseline_forecasts(
    targets: Array, timelines: list[Timeline], target_lag: int, season: int | None
) -> tuple[Array, tuple[str, ...]]:
    """Return `[n, B, T]` per-series baseline forecasts and their names. The first is NaN for rows with no history."""
    max_length = max(steps.max() + 1 for _, steps in timelines)
    if season and season >= max_length:
        raise UserError(f"data.season is {season}, and no series has more than {max_length} steps.")
    histories = [
        np.column_stack([forward_fill(target[rows], steps) for target in targets.T]) for rows, steps in timelines
    ]
    observations = [_arrange_by_step(targets[rows], steps) for rows, steps in timelines]
    season = _find_season(observations) if season is None else season
    names = ["the last known value", "the mean"]
    if season:
        names.append(f"the last season, {season} steps back")
    if len(timelines) > 1:
        names.append("the simple forecast that suits each series")
    forecasts = np.empty((len(targets), len(names), targets.shape[1]))
    for (rows, steps), history, observed in zip(timelines, histories, observations, strict=True):
        last_value = _shift_values(history, target_lag)
        baselines = [last_value, _shift_values(_compute_expanding_mean(targets[rows], steps), target_lag)]
        if season:
            seasonal = _shift_values(_fill_from_earlier_seasons(observed, season), season * -(-target_lag // season))
            baselines.append(np.where(np.isnan(seasonal), last_value, seasonal))
        if len(timelines) > 1:
            baselines.append(_select_best_forecast(np.stack(baselines), history, target_lag))
        forecasts[rows] = np.stack(baselines, axis=1)[steps]
    return forecasts, tuple(names)


def _arrange_by_step(targets: Array, steps: Array) -> Array:
    """Return `[steps, T]`, with NaN where a step has no value."""
    observed = np.full((steps.max() + 1, targets.shape[1]), np.nan)
    for target, values in enumerate(targets.T):
        observed[steps[~np.isnan(values)], target] = values[~np.isnan(values)]
    return observed


def _fill_from_earlier_seasons(observed: Array, season: int) -> Array:
    filled = observed.copy()
    for start in range(season, len(filled), season):
        block = filled[start : start + season]
        np.copyto(block, filled[start - season :][: len(block)], where=np.isnan(block))
    return filled


def _shift_values(values: Array, steps: int) -> Array:
    shifted = np.full_like(values, np.nan)
    shifted[steps:] = values[: max(len(values) - steps, 0)]
    return shifted


def _compute_expanding_mean(targets: Array, steps: Array) -> Array:
    sums, counts = (np.zeros((steps.max() + 1, targets.shape[1])) for _ in range(2))
    np.add.at(sums, steps, np.nan_to_num(targets))
    np.add.at(counts, steps, ~np.isnan(targets))
    counts = counts.cumsum(axis=0)
    return sums.cumsum(axis=0) / np.where(counts > 0, counts, np.nan)


def _select_best_forecast(forecasts: Array, history: Array, target_lag: int) -> Array:
    """At each step, select the one of `forecasts [B, steps, T]` with the least squared error up to its origin."""
    errors = np.nancumsum((forecasts - history) ** 2, axis=1)
    past_errors = np.nan_to_num(np.stack([_shift_values(error, target_lag) for error in errors]))
    return np.take_along_axis(forecasts, past_errors.argmin(axis=0)[None], axis=0)[0]


def _find_season(histories: list[Array]) -> int:
    """Return the season length: the lag at a clear trough of the mean squared difference, or 0 if there is none."""
    lags = range(1, min(MAX_SEASON_LENGTH, max(map(len, histories)) // 3) + 1)
    std = np.ma.masked_invalid(np.concatenate(histories)).std(axis=0).filled(0.0)
    # Concatenate the series with NaN padding, so that no lag spans two series.
    padding = np.full((len(lags), histories[0].shape[1]), np.nan)
    concatenated = np.concatenate([part for history in histories[:200] for part in (history, padding)])
    concatenated = concatenated / np.where(std > 0, std, 1)
    changes = ((concatenated[lag:] - concatenated[:-lag]) ** 2 for lag in lags)
    errors = np.array([np.nanmean(change) if np.isfinite(change).any() else np.nan for change in changes])
    trough_indices = np.flatnonzero(errors < 0.7 * np.fmax.accumulate(errors))
    if len(trough_indices) == 0:
        return 0
    # Twice the season fits about as well as the season does.
    best_lag = trough_indices[errors[trough_indices].argmin()] + 1
    return int(
        next(
            lag + 1 for lag in trough_indices if best_lag % (lag + 1) == 0 and errors[lag] <= 1.3 * errors[best_lag - 1]
        )
    )
