"""Numbering times by the steps of a regular grid, so that a lag is a length of time and not a number of rows."""

from dataclasses import replace

import numpy as np

from ..records import Array, TimeGrid

SECONDS_PER_DAY = 86_400.0
TOLERANCE = 0.15  # fraction of a step; allows for months of unequal length and for daylight saving time
MIN_OCCUPANCY = 0.2  # the fraction of the grid's steps that must have a row
MIN_PERIODS = 3  # days or weeks, before an hour or a weekday that never occurs counts as closed
MAX_GAP = 10_000  # steps; a longer gap is shortened to this, which is still beyond any lag


def find_time_grid(series_times: list[Array], are_dates: bool) -> TimeGrid | None:
    """Return the grid on which the times of every series lie, or None if they are irregular."""
    series_times = [np.unique(times) for times in series_times]
    intervals = np.concatenate([np.diff(times) for times in series_times])
    if len(intervals) < 2:
        return None
    shortest = np.quantile(intervals, 0.25, method="lower")
    grid = TimeGrid(float(intervals[np.abs(intervals / shortest - 1) <= TOLERANCE].mean()))
    if (
        are_dates
        and (steps_per_day := round(SECONDS_PER_DAY / grid.step))
        and abs(steps_per_day * grid.step / SECONDS_PER_DAY - 1) < 0.01
    ):
        grid = _add_calendar(TimeGrid(SECONDS_PER_DAY / steps_per_day), np.concatenate(series_times))
    if not are_dates and grid.step == 1:
        daily_grid = _add_calendar(
            TimeGrid(SECONDS_PER_DAY, is_serial_days=True), SECONDS_PER_DAY * np.concatenate(series_times).round()
        )
        grid = daily_grid if daily_grid.weekmask else grid
    step_count = 0
    for times in series_times:
        if (steps := compute_steps(grid, times)) is None:
            return None
        step_count += steps.max()
    if not are_dates and _has_coded_dates(np.concatenate([times[1:] for times in series_times]), intervals, grid.step):
        return None
    return grid if len(intervals) >= MIN_OCCUPANCY * step_count else None


def compute_steps(grid: TimeGrid | None, times: Array) -> Array | None:
    """Return each time's step, from 0, or None if one lies off the grid. Without a grid, each time is the next step."""
    distinct, index = np.unique(times, return_inverse=True)
    if grid is None:
        return index
    if grid.weekmask:
        days, seconds = np.divmod(distinct * SECONDS_PER_DAY if grid.is_serial_days else distinct, SECONDS_PER_DAY)
        dates = days.astype(int).astype("datetime64[D]")
        opening, day_length = grid.opening_hours or (0.0, SECONDS_PER_DAY)
        is_open = (seconds > opening - grid.step / 2) & (seconds < opening + day_length)
        if not (is_open.all() and np.is_busday(dates, grid.weekmask).all()):
            return None
        distinct = np.busday_count(dates[0], dates, grid.weekmask) * day_length + seconds
    lengths = np.diff(distinct) / grid.step
    counts = lengths.round()
    # The error of the estimated step adds up over a long gap.
    if (np.abs(lengths - counts) > TOLERANCE + 0.005 * counts).any() or (counts == 0).any():
        return None
    return np.append(0, counts.clip(max=MAX_GAP).cumsum()).astype(int)[index]


def _has_coded_dates(ends: Array, intervals: Array, step: float) -> bool:
    """Return True if the long intervals end at a two-digit rollover: 202312 to 202401 is one month, not 89."""
    is_carry = (intervals > 4 * step) & ((ends % 100 <= 1) | ((ends / step).round() % 100 <= 1))
    return bool(intervals[is_carry].sum() > intervals.sum() / 4)


def _add_calendar(grid: TimeGrid, times: Array) -> TimeGrid:
    """Return `grid` without the weekdays and hours that never occur in `times`, as in a business calendar."""
    days, seconds = np.divmod(times, SECONDS_PER_DAY)
    weekdays = set((days.astype(int) + 3) % 7) if np.ptp(days) >= 7 * MIN_PERIODS else set(range(7))  # 0 is Monday
    day_length = float(np.ptp(seconds) + grid.step)
    if grid.step < SECONDS_PER_DAY and np.ptp(days) >= MIN_PERIODS and day_length < SECONDS_PER_DAY - grid.step / 2:
        grid = replace(grid, opening_hours=(float(seconds.min()), day_length))
    if len(weekdays) == 7 and not grid.opening_hours:
        return grid
    return replace(grid, weekmask="".join(str(int(day in weekdays)) for day in range(7)))
