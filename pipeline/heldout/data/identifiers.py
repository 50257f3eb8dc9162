"""Testing ID-like numeric columns against the target, so that no input is dropped by name and no counter leaks."""

from dataclasses import replace

import numpy as np

from ..runtime.parsing.cells import parse_number, parse_plain_numbers
from ..runtime.parsing.decimals import guess_separator
from ..runtime.records import Array
from .dependence.group_effects import compute_level_means, convert_f_to_z
from .name_hints import get_name_hint
from .table import Table
from .type_inference import ColumnKind, Profile, encode_levels

MIN_Z = 3.3  # p = 0.0005
POLYNOMIAL_DEGREE = 2
MIN_ORDER_Z = 3.0  # a weaker dependence on a counter would not inflate the scores
MIN_EXPECTED_TIES = 5  # with 5 expected, the probability of no tie is below 0.01


def flag_ambiguous_ids(table: Table, profiles: dict[str, Profile], target_name: str) -> dict[str, Profile]:
    """Return `profiles`, with a warning for each numeric ID on whose value the target depends smoothly."""
    profiles = dict(profiles)
    for name, profile in profiles.items():
        if profile.kind != ColumnKind.ID or not profile.is_numeric or name == target_name:
            continue
        values, target = _read_numbers(table[name]), _read_target(table, target_name, profiles[target_name])
        if _has_smooth_effect(values, target):
            warning = (
                f"is named like an ID, but '{target_name}' follows its value like a quantity's. It may still be an ID"
            )
            profiles[name] = replace(profile, kind=ColumnKind.NUMBER, warning=warning)
    return profiles


def flag_serial_numbers(table: Table, profiles: dict[str, Profile], target_names: list[str]) -> dict[str, Profile]:
    """Return `profiles`, with a warning for each column of serial numbers whose order a target depends on."""
    profiles = dict(profiles)
    for name, profile in profiles.items():
        if (
            profile.kind != ColumnKind.NUMBER
            or profile.warning
            or name in target_names
            or get_name_hint(name) is not None
        ):
            continue
        values = parse_plain_numbers(table[name])
        if values is None or not _are_distinct_integers(values[np.isfinite(values)]):
            continue
        targets = (_read_target(table, target_name, profiles[target_name]) for target_name in target_names)
        if any(_may_be_row_numbers(values, target) for target in targets):
            warning = "counts up, and the target follows it, but it may only number the rows"
            profiles[name] = replace(profile, warning=warning)
    return profiles


def _are_distinct_integers(values: Array) -> bool:
    return bool(len(np.unique(values)) > max(0.9 * len(values), 5) and values.min() >= 0 and not (values % 1).any())


def _may_be_row_numbers(numbers: Array, target: Array) -> bool:
    """Return True if `target` depends on the order of `numbers`, and two of three criteria for serial numbers hold.

    The criteria are that the numbers are too dense to be measurements, that they are monotonic in file order, and that
    the target is sorted by them. A parameter sweep or a Latin hypercube meets only one.
    """
    is_known = np.isfinite(target + numbers)
    numbers, target = numbers[is_known], target[is_known][np.argsort(numbers[is_known], kind="stable")]
    if len(np.unique(numbers)) < 3 or np.ptp(target) == 0:
        return False
    centred = target - target.mean()
    autocorrelation = centred[1:] @ centred[:-1] / (centred @ centred)
    correlation = abs(np.corrcoef(target, np.arange(len(target)))[0, 1])
    if max(autocorrelation, correlation) * np.sqrt(len(target)) < MIN_ORDER_Z:
        return False
    criteria = [
        _are_dense(numbers),
        _get_monotonic_fraction(numbers) > 0.8,
        autocorrelation > 0.5 and _is_sorted(target),
    ]
    return sum(criteria) >= 2


def _are_dense(numbers: Array) -> bool:
    """Return True if measurements with the spacing of `numbers` would have far more ties than `numbers` has."""
    steps = np.diff(np.unique(numbers))
    expected_ties = len(numbers) / (2 * steps[steps <= 10 * np.median(steps)].mean())
    tie_count = len(numbers) - len(steps) - 1
    return bool(steps.min() == 1 and expected_ties > MIN_EXPECTED_TIES * (1 + tie_count))


def _is_sorted(values: Array) -> bool:
    """Return True if `values` are monotonic with the irregular steps of a sorted sample, unlike a smooth response."""
    steps = np.abs(np.diff(values))
    sums, differences = steps[1:] + steps[:-1], np.abs(np.diff(steps))
    return _get_monotonic_fraction(values) > 0.95 and bool(np.mean(differences[sums > 0] / sums[sums > 0]) > 0.3)


def _get_monotonic_fraction(values: Array) -> float:
    steps = np.diff(values)
    return float(max(np.mean(steps >= 0), np.mean(steps <= 0)))


def _read_numbers(cells: Array) -> Array:
    """Parse `cells` with their most likely decimal separator. Non-numeric cells become NaN."""
    separator = guess_separator(cells[:200].tolist())
    numbers = parse_plain_numbers(cells, separator)
    return np.array([parse_number(cell, separator) for cell in cells.tolist()], float) if numbers is None else numbers


def _read_target(table: Table, name: str, profile: Profile) -> Array:
    if profile.is_numeric:
        return _read_numbers(table[name])
    codes = encode_levels(table[name])
    return np.where(np.isnan(codes), np.nan, codes == 0)


def _has_smooth_effect(values: Array, target: Array) -> bool:
    """Return True if a quadratic in `values` explains `target`, with no significant lack of fit."""
    is_known = np.isfinite(values + target)
    values, target = values[is_known], target[is_known]
    distinct, levels = np.unique(values, return_inverse=True)
    # Serial numbers increase in file order or fill their range, and correlate with the target only through sorting.
    is_unique = len(distinct) > 0.9 * len(values)
    if len(distinct) < POLYNOMIAL_DEGREE + 3 or np.ptp(target) == 0:
        return False
    if is_unique and (np.mean(np.diff(values) >= 0) > 0.7 or np.ptp(values) < 5 * len(values)):
        return False
    design = np.vander(levels / levels.max() - 0.5, POLYNOMIAL_DEGREE + 1)
    fitted = design @ np.linalg.lstsq(design, target)[0]
    means = compute_level_means(levels, target[:, None])[levels, 0]
    explained, lack_of_fit, noise = (
        np.square(difference).sum() for difference in (fitted - target.mean(), means - fitted, target - means)
    )
    between_df, within_df = len(distinct) - POLYNOMIAL_DEGREE - 1, len(values) - len(distinct)
    if within_df >= len(distinct):
        ratio = (lack_of_fit / between_df) / max(noise / within_df, 1e-300)
        if convert_f_to_z(ratio, between_df, within_df) > MIN_Z - 1:
            return False
    residual_df = len(values) - POLYNOMIAL_DEGREE - 1
    return (
        convert_f_to_z(
            (explained / POLYNOMIAL_DEGREE) / max((lack_of_fit + noise) / residual_df, 1e-300),
            POLYNOMIAL_DEGREE,
            residual_df,
        )
        > MIN_Z
    )
