"""Testing whether the rows that share a column's value share an offset in the target.

The model is y = f(other inputs) + a[level] + noise. The offsets `a` mark groups if they vary beyond the noise, and
neither the other inputs nor a smooth function of the column's value predicts the offset of a level that is left out.
"""

import math

import numpy as np

from ...runtime.records import Array

MIN_ROUGH_FRACTION = 0.3  # of the offsets' variance that interpolation between neighbouring values must leave
RIDGE_PENALTIES = (0.01, 0.3, 3.0, 30.0, 1e9)  # per row


def compute_group_effect(levels: Array, target: Array, design: Array, values: Array | None) -> tuple[float, float]:
    """Return the z-score and the intraclass correlation of the offsets, or zeros if they are smooth.

    `levels [n]` number the groups from 0, `design [n, P]` holds the other inputs, and `values` has each level's
    number if the column is numeric.
    """
    sizes = np.bincount(levels)
    within_df = len(levels) - len(sizes)
    mean_target, mean_design = compute_level_means(levels, target[:, None])[:, 0], compute_level_means(levels, design)
    slopes, rank = _fit_pcr(design - mean_design[levels], target - mean_target[levels], within_df // 3)
    offsets = mean_target - mean_design @ slopes
    residuals = target - design @ slopes - offsets[levels]
    noise = max(residuals @ residuals / (within_df - rank), 1e-12 * target.var(), 1e-300)
    # Levels are weighted by size, so this is the mean sampling variance of a level's offset.
    sampling_variance = noise / sizes.mean()
    total_variance = np.average((offsets - np.average(offsets, weights=sizes)) ** 2, weights=sizes)
    # The slopes within levels are uncertain, so also test the unadjusted level means.
    variance = min(_compute_loo_error(mean_design, level_values, sizes) for level_values in (offsets, mean_target))
    if values is not None:
        variance = min(
            variance, *(_compute_roughness(values, level_values, sizes) for level_values in (offsets, mean_target))
        )
        if variance - sampling_variance < MIN_ROUGH_FRACTION * (total_variance - sampling_variance):
            return 0.0, 0.0
    excess = max(variance - sampling_variance, 0.0)
    return convert_f_to_z(variance / sampling_variance, len(sizes) - 1, within_df - rank), float(
        excess / (excess + noise)
    )


def compute_level_means(levels: Array, values: Array) -> Array:
    """Return the mean of `values [n, P]` within each level, as `[levels, P]`."""
    sums = np.zeros((levels.max() + 1, values.shape[1]))
    np.add.at(sums, levels, values)
    return sums / np.bincount(levels)[:, None]


def convert_f_to_z(ratio: float, numerator_df: int, denominator_df: int) -> float:
    """Return the z-score of an F statistic by Paulson's approximation, which avoids importing SciPy."""
    a, b, root = 2 / (9 * numerator_df), 2 / (9 * denominator_df), ratio ** (1 / 3)
    return ((1 - b) * root - (1 - a)) / math.sqrt(b * root**2 + a)


def _fit_pcr(design: Array, target: Array, max_rank: int) -> tuple[Array, int]:
    """Return the least-squares slopes on at most `max_rank` principal components, and how many were used."""
    eigenvalues, axes = np.linalg.eigh(design.T @ design)
    components = np.flatnonzero(eigenvalues > 1e-8 * len(design))[::-1][:max_rank]
    return axes[:, components] @ (axes[:, components].T @ (design.T @ target) / eigenvalues[components]), len(
        components
    )


def _compute_loo_error(design: Array, offsets: Array, sizes: Array) -> float:
    """Return the least leave-one-out MSE of ridge regressions of `offsets` on `design`, weighted by `sizes`."""
    weights = sizes / sizes.sum()
    root = np.sqrt(weights)
    x, y = (design - weights @ design) * root[:, None], (offsets - weights @ offsets) * root
    u, singular, _ = np.linalg.svd(x, full_matrices=False)
    errors = []
    for penalty in RIDGE_PENALTIES:
        shrinkage = singular**2 / (singular**2 + penalty)
        leverage = weights + u**2 @ shrinkage
        errors.append(np.square((y - u @ (shrinkage * (u.T @ y))) / (1 - leverage).clip(min=1e-9)).sum())
    return float(min(errors))


def _compute_roughness(values: Array, offsets: Array, sizes: Array) -> float:
    """Return the variance of the offsets around the line between their two neighbours. `values` must be sorted."""
    errors = []
    for positions in (values, np.arange(len(values))):  # doses are often spaced geometrically
        fraction = (positions[1:-1] - positions[:-2]) / (positions[2:] - positions[:-2])
        residuals = offsets[1:-1] - (1 - fraction) * offsets[:-2] - fraction * offsets[2:]
        # Each residual's variance, if a level's own were 1 / its size.
        variances = 1 / sizes[1:-1] + (1 - fraction) ** 2 / sizes[:-2] + fraction**2 / sizes[2:]
        errors.append(np.mean(residuals**2 / variances) / sizes.mean())
    return float(min(errors))
