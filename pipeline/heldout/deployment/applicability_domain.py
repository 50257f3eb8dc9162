"""Fitting the applicability domain of the training rows, with distance limits calibrated on held-out rows."""

from dataclasses import replace

import numpy as np

from ..runtime.inference.applicability_domain import ApplicabilityDomain, compute_distances, project_rows
from ..runtime.records import Array

MAX_ROWS, MAX_AXES, MAX_CLUSTERS = 5000, 20, 300
MIN_CLUSTER_SIZE, FOLD_COUNT = 3, 3
DISTANCE_QUANTILE = 0.95  # of the held-out rows' distances
RADIUS_FACTOR, RESIDUAL_FACTOR = 1.5, 3.0  # multiples of that quantile; PCA residuals have the longer tail


def fit_domain(x: Array, group_ids: Array) -> ApplicabilityDomain | None:
    """Return the applicability domain of the numeric inputs `x [n, N]`, which may contain NaN."""
    indices = np.linspace(0, len(x) - 1, min(len(x), MAX_ROWS)).astype(int)
    x, fold_ids = x[indices], np.unique(group_ids[indices], return_inverse=True)[1] % FOLD_COUNT
    domain = _fit_tight_domain(x)
    if domain is None:
        return None
    test_distances = []
    for is_test in (fold_ids == fold for fold in range(FOLD_COUNT)):
        if is_test.any() and (fold_domain := _fit_tight_domain(x[~is_test], len(domain.axes))):
            coordinates, residuals = project_rows(fold_domain, x[is_test])
            test_distances.append(
                np.column_stack([compute_distances(coordinates, fold_domain.centres).min(axis=1), residuals])
            )
    if not test_distances:
        return None
    radius, residual = np.quantile(np.concatenate(test_distances), DISTANCE_QUANTILE, axis=0)
    return replace(
        domain,
        radii=np.maximum(domain.radii, RADIUS_FACTOR * radius),
        max_residual=max(domain.max_residual, float(RESIDUAL_FACTOR * residual)),
    )


def _fit_tight_domain(x: Array, max_axes: int = MAX_AXES) -> ApplicabilityDomain | None:
    """Return the smallest domain that contains all rows of `x`, or None if they are too few or constant."""
    is_known = ~np.isnan(x)
    known_count = is_known.sum(axis=0).clip(min=1)
    mean = np.nansum(x, axis=0) / known_count
    std = np.sqrt(np.nansum(np.square(x - mean), axis=0) / known_count)
    inverse_scale = np.divide(1, std, out=np.zeros_like(std), where=std > 1e-14 * np.abs(mean))
    if not inverse_scale.any() or len(x) < 2 * MIN_CLUSTER_SIZE:
        return None
    axes, axis_std = _compute_principal_axes(np.nan_to_num((x - mean) * inverse_scale), min(max_axes, len(x) // 5 + 1))
    domain = ApplicabilityDomain(mean, inverse_scale, axes, axis_std, np.empty(0), np.empty(0), 0.0)
    coordinates, residuals = project_rows(domain, x)
    clusters = _split_into_clusters(coordinates, max(MIN_CLUSTER_SIZE, len(coordinates) // MAX_CLUSTERS))
    centres = np.array([cluster.mean(axis=0) for cluster in clusters])
    radii = np.array([np.linalg.norm(cluster - cluster.mean(axis=0), axis=1).max() for cluster in clusters])
    # Add a tolerance for rounded inputs, which matters when one input is an exact function of others.
    return replace(domain, centres=centres, radii=1.01 * radii + 0.01, max_residual=1.01 * residuals.max() + 0.02)


def _compute_principal_axes(standardized: Array, max_axes: int) -> tuple[Array, Array]:
    is_wide = standardized.shape[1] > len(standardized)
    eigenvalues, vectors = np.linalg.eigh(standardized @ standardized.T if is_wide else standardized.T @ standardized)
    retained = np.flatnonzero(eigenvalues > 1e-7 * eigenvalues[-1])[::-1][:max_axes]
    axes = (
        vectors[:, retained].T @ standardized / np.sqrt(eigenvalues[retained, None])
        if is_wide
        else vectors[:, retained].T
    )
    return np.ascontiguousarray(axes), np.sqrt(eigenvalues[retained] / len(standardized))


def _split_into_clusters(coordinates: Array, min_size: int) -> list[Array]:
    """Bisect recursively at the mean of the highest-variance axis, so that few clusters span an empty region."""
    clusters, pending = [], [coordinates]
    while pending:
        cluster = pending.pop()
        if len(cluster) < 2 * min_size:
            clusters.append(cluster)
            continue
        values = cluster[:, cluster.std(axis=0).argmax()]
        order = np.argsort(values, kind="stable")
        split_index = int(np.clip((values < values.mean()).sum(), min_size, len(cluster) - min_size))
        pending += [cluster[order[:split_index]], cluster[order[split_index:]]]
    return clusters
