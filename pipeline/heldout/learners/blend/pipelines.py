"""Selecting the candidate preprocessing pipelines for a fold's training data."""

import numpy as np

from ...runtime.models.encoding import encode_targets
from ...runtime.records import Array, Dataset
from ...runtime.transforms.spectrum import find_numbered_columns, interpolate_missing, spans_time_steps
from ...runtime.transforms.transform import compute_mean_and_std, get_numeric_indices

Pipeline = tuple[str, ...]  # names of preprocessing steps

EMPTY_PIPELINE: Pipeline = ()
SPECTRAL_PIPELINES: tuple[Pipeline, ...] = (EMPTY_PIPELINE, ("snv",), ("savgol",), ("snv", "savgol"))
MIN_POINT_COUNT, MIN_AUTOCORRELATION = 20, 0.95  # the median correlation of adjacent spectrum points
SKEWNESS_THRESHOLD = 0.5


def is_spectrum(data: Dataset) -> bool:
    indices = find_numbered_columns(data.schema)
    if len(indices) < MIN_POINT_COUNT or spans_time_steps(data.schema, indices):
        return False
    z_scores = _standardise_columns(interpolate_missing(data.inputs[:, indices]))
    return bool(np.median((z_scores[:, 1:] * z_scores[:, :-1]).mean(axis=0)) > MIN_AUTOCORRELATION)


def list_pipelines(data: Dataset) -> list[Pipeline]:
    """Return the candidate pipelines for `data`, starting with the empty pipeline."""
    if is_spectrum(data):
        return list(SPECTRAL_PIPELINES)
    pipelines = [EMPTY_PIPELINE, ("power",)] if len(get_numeric_indices(data.schema)) else [EMPTY_PIPELINE]
    if not data.schema.classes:
        targets = _standardise_columns(encode_targets(data.schema, data.targets, data.inputs).T)
        if np.abs((targets**3).mean(axis=0)).max() > SKEWNESS_THRESHOLD:
            pipelines.append((*pipelines[-1], "power_target"))
    return pipelines


def _standardise_columns(values: Array) -> Array:
    mean, std = compute_mean_and_std(values)
    return np.nan_to_num((values - mean) / std)
