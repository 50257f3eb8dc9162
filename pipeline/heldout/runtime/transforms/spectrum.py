"""Selecting the spectrum's columns. Selection uses only column names, so it is the same in every fold."""

import re
from collections import defaultdict

import numpy as np

from ..errors import UserError, format_suggestion
from ..options import ConfigSection, Text
from ..records import Array, Schema
from .transform import TransformOptions, get_numeric_indices

MIN_POINTS, MIN_NUMBERED_COLUMNS = 3, 5
_NUMBER = re.compile(r"\d+(?:[.,]\d+)?")


class SpectrumConfig(ConfigSection):
    key = "spectrum"

    first: Text | None
    last: Text | None


def find_numbered_columns(schema: Schema) -> Array:
    """Return the sorted indices of the largest set of numeric inputs whose names differ only in a number (nm900)."""
    by_pattern = defaultdict(list)
    for index in get_numeric_indices(schema):
        by_pattern[_NUMBER.sub("0", schema.inputs[index].name)].append(index)
    return _sort_by_wavelength(schema, np.array(max(by_pattern.values(), key=len, default=[]), int))


def find_spectrum_columns(schema: Schema, options: TransformOptions) -> Array:
    """Return the indices of the input columns that form the spectrum."""
    config, numeric, numbered = options[SpectrumConfig.key], get_numeric_indices(schema), find_numbered_columns(schema)
    indices = numbered if len(numbered) >= MIN_NUMBERED_COLUMNS else numeric
    if config.first or config.last:
        first = _find_column_index(schema, "first", config.first) if config.first else indices[0]
        last = _find_column_index(schema, "last", config.last) if config.last else indices[-1]
        candidates = list(indices if first in indices and last in indices else numeric)
        start, end = sorted([candidates.index(first), candidates.index(last)])
        indices = _sort_by_wavelength(schema, np.array(candidates[start : end + 1]))
    if len(indices) < MIN_POINTS:
        raise UserError(f"A spectrum needs {MIN_POINTS} columns of numbers or more, and there are {len(indices)}.")
    if spans_time_steps(schema, indices):
        raise UserError("A spectrum cannot be taken from several time steps at once. Set data.input_lags=1.")
    return indices


def spans_time_steps(schema: Schema, indices: Array) -> bool:
    return len({schema.inputs[index].lag for index in indices}) > 1


def _sort_by_wavelength(schema: Schema, indices: Array) -> Array:
    """Sort `indices` by the number in each column name. Text order (1000 before 900) would corrupt derivatives."""
    numbers = [_NUMBER.findall(schema.inputs[index].name) for index in indices]
    if not numbers or any(len(matches) != 1 for matches in numbers):
        return indices
    values = np.array([float(matches[0].replace(",", ".")) for matches in numbers])
    return indices if (np.diff(values) < 0).all() else indices[np.argsort(values, kind="stable")]


def describe_spectrum(schema: Schema, options: TransformOptions) -> str:
    indices = find_spectrum_columns(schema, options)
    return f"{schema.inputs[indices[0]].label} to {schema.inputs[indices[-1]].label}"


def interpolate_missing(spectra: Array) -> Array:
    """Fill missing points by linear interpolation. A spectrum with no observed point stays NaN."""
    filled, points = np.array(spectra, order="C"), np.arange(spectra.shape[1])
    for row in np.flatnonzero(np.isnan(spectra).any(axis=1)):
        if (is_observed := ~np.isnan(spectra[row])).any():
            filled[row] = np.interp(points, points[is_observed], spectra[row, is_observed])
    return filled


def _find_column_index(schema: Schema, setting: str, name: str) -> int:
    indices = {schema.inputs[index].name: int(index) for index in get_numeric_indices(schema)}
    if name not in indices:
        raise UserError(
            f"spectrum.{setting} is '{name}', which is no input of numbers. {format_suggestion(name, indices)}"
        )
    return indices[name]
