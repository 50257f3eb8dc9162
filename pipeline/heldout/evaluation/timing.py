"""Calibrating time estimates on a few folds: array shapes give neither the machine's speed nor the epoch count."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from time import perf_counter

import numpy as np

from ..core.settings import Settings
from ..execution.chunks import import_libraries
from ..execution.runner import Runner
from ..learners import build_learner_for_schema
from ..resampling import SCHEMES, compute_test_fraction
from ..resampling.groups import GroupIndex
from ..resampling.kfold import KfoldConfig
from ..resampling.rolling import RollingConfig
from ..runtime.errors import UserError
from ..runtime.records import Dataset
from .cost_estimate import StepEstimate, build_plan, estimate_fold_cost
from .cross_validation import fit_folds, predict_held_out

MIN_PLAN_SECONDS = 5.0  # a plan with a shorter estimate is not timed
MIN_TRIAL_SECONDS, MAX_TRIAL_SECONDS = 2.0, 8.0  # estimated duration of the timing run
SUBSAMPLE_FRACTION, MIN_GROUPS = 0.8, 50


def build_timed_plan(
    data: Dataset, settings: Settings, on_timing: Callable[[], None] = lambda: None
) -> list[StepEstimate]:
    steps = build_plan(data, settings)
    if sum(step.seconds for step in steps) < MIN_PLAN_SECONDS or settings.compute.scheduler:
        return steps
    on_timing()
    with suppress(UserError):  # the subsample may be too small; the real run reports any other error
        slowdown = _measure_slowdown(data.select_rows(~data.is_holdout), settings)
        return [replace(step, seconds=step.seconds * slowdown) for step in steps]
    return steps


def _measure_slowdown(data: Dataset, settings: Settings) -> float:
    """Return the ratio of measured to estimated time for a few folds on one core."""
    default = KfoldConfig.key if data.schema.horizon is None else RollingConfig.key
    scheme = next((scheme for scheme in settings.schemes if SCHEMES[scheme].can_rank), default)
    while (fold_seconds := _estimate_fold_seconds(data, settings, scheme)) > MAX_TRIAL_SECONDS and len(
        np.unique(data.group_ids)
    ) > MIN_GROUPS:
        data = _subsample_groups(data)
    if fold_seconds > 2 * MAX_TRIAL_SECONDS:
        return 1.0
    groups = GroupIndex.from_dataset(data)
    roles = SCHEMES[scheme].generate_roles(groups, getattr(settings, scheme), settings.split_seed)
    folds = groups.build_folds(scheme, islice(roles, max(1, int(MIN_TRIAL_SECONDS / fold_seconds))))
    runner = Runner(worker_count=1)
    import_libraries(build_learner_for_schema(settings, data.schema).libraries)
    start = perf_counter()
    predict_held_out(data, settings, folds, *fit_folds(data, settings, folds, runner), runner, is_pooled=True)
    return (perf_counter() - start) / (len(folds) * fold_seconds)


def _estimate_fold_seconds(data: Dataset, settings: Settings, scheme: str) -> float:
    return estimate_fold_cost(data, settings, compute_test_fraction(data, scheme, settings)).seconds


def _subsample_groups(data: Dataset) -> Dataset:
    """Return SUBSAMPLE_FRACTION of the groups: the earliest for a time series, otherwise a random sample."""
    group_ids = np.unique(data.group_ids)
    if data.schema.horizon is None:
        group_ids = np.random.default_rng(0).permutation(group_ids)
    return data.select_rows(np.isin(data.group_ids, group_ids[: int(SUBSAMPLE_FRACTION * len(group_ids))]))
