"""MATLAB files, v5 and v7.3. A matrix X becomes the columns X_1, X_2, ..., and a vector keeps its name."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from ...core.settings import DataConfig
from ...runtime.errors import UserError, format_list, format_suggestion
from ...runtime.parsing.cells import casefold_cell
from ...runtime.records import Array
from ..table import MAX_CELLS, MIN_ROWS, Table, validate_size

EXPORT_HINT = (
    "Tables, strings, categoricals and other MATLAB objects cannot be read outside MATLAB. Export a table with "
    "writetable(T, 'data.csv'), or save plain matrices: X = table2array(T); save('data.mat', 'X')."
)


def read_matlab(
    paths: list[Path],
    options: DataConfig,
    required_columns: Sequence[str],
    substitutes: Mapping[str, str],
    ignored_variables: Sequence[str],
) -> Table:
    """Read `paths` as one Table. `substitutes` maps a variable to the one to read in its place.

    The `ignored_variables` are never inputs.
    """
    source = " and ".join(path.name for path in paths)
    variables: dict[str, Array] = {}
    for path in paths:
        loaded = _load_variables(path)
        if conflicts := [
            name for name in loaded if name in variables and not np.array_equal(loaded[name], variables[name])
        ]:
            raise UserError(f"{source} both have a variable '{conflicts[0]}'. Rename it in one of them.")
        variables |= loaded
    if not variables:
        raise UserError(f"{source} holds no matrix that can be read. {EXPORT_HINT}")
    variables |= {
        name: variables[_resolve_selector(other, variables, source)[0]] for name, other in substitutes.items()
    }
    options = options.model_copy(update={"ignore": (*options.ignore, *ignored_variables)})

    selectors = [*required_columns, *(options.features or ())]
    selected = resolve_matrices(selectors, variables, source)
    if options.features is None:
        selected += _infer_input_variables(selected, variables, options, source)
    sample_count = _infer_sample_count(
        {name: variables[name] for name in selected}, substitutes, selectors, options.samples, source
    )

    columns: dict[str, Array] = {}
    matrices, notes = {}, []
    for name in (name for name in variables if name in selected):
        matrix = variables[name]
        samples_in_rows = (
            options.samples != "columns" if matrix.shape[0] == matrix.shape[1] else len(matrix) == sample_count
        )
        matrix_columns = matrix.T if samples_in_rows else matrix
        validate_size(source, sample_count, len(columns) + len(matrix_columns))
        names = [name] if len(matrix_columns) == 1 else [f"{name}_{index + 1}" for index in range(len(matrix_columns))]
        columns |= dict(zip(names, matrix_columns, strict=True))
        matrices[name] = tuple(names)
        notes.append(
            f"Read {_format_shape(substitutes.get(name, name), matrix)}, with samples in "
            f"{'rows' if samples_in_rows else 'columns'}."
        )
    unread = [name for name in variables if name not in selected]
    if skipped := [name for name in unread if options.features is None and name not in options.ignore]:
        shapes = format_list((_format_shape(name, variables[name]) for name in skipped), 6)
        notes.append(f"Did not read {shapes}, without a value for each sample.")
    return Table(
        source,
        tuple(columns),
        tuple(columns.values()),
        notes=tuple(notes),
        matrices=matrices,
        unread_variables=frozenset(unread),
    )


def resolve_matrices(selectors: Sequence[str], matrices: Mapping[str, Any], source: str) -> list[str]:
    return list(dict.fromkeys(name for selector in selectors for name in _resolve_selector(selector, matrices, source)))


def pair_matrices(names: Sequence[str], substitutes: Sequence[str], setting: str) -> dict[str, str]:
    """Map each of `names` to the variable in `substitutes`, from `setting`, that holds it for other samples."""
    if substitutes and len(substitutes) != len(names):
        raise UserError(f"{setting} must name one matrix for each of these, in their order: {format_list(names)}.")
    return dict(zip(names, substitutes, strict=False))


def _resolve_selector(selector: str, variables: Mapping[str, Any], source: str) -> list[str]:
    """Return the variable that a `selector` such as X, X_3, X_3..X_9 or X_* refers to, as a one-item list."""
    for name in (selector, re.sub(r"_(\d+|\d*\*)$", "", selector.split("..")[0])):
        if (
            matches := [name]
            if name in variables
            else [other for other in variables if casefold_cell(other) == casefold_cell(name)]
        ):
            return matches[:1]
    hint = format_suggestion(selector, variables)
    raise UserError(
        f"{source} has no matrix called '{selector}'. {hint} {'' if 'Did you' in hint else EXPORT_HINT}".strip()
    )


def _infer_input_variables(
    selected: list[str], variables: dict[str, Array], options: DataConfig, source: str
) -> list[str]:
    """Return the unselected variables that have a value for each sample. Raise if the choice is ambiguous."""
    lengths = set.intersection(*(set(variables[name].shape) - {1} for name in selected))
    if len(lengths) > 1:  # with several targets, a short vector such as their weights must not set the sample count
        lengths = {length for length in lengths if length >= MIN_ROWS} or lengths
    others = [name for name in variables if name not in (*selected, *options.ignore) and variables[name].size > 1]
    compatible = [name for name in others if lengths & set(variables[name].shape)]
    are_vectors = all(1 in variables[name].shape for name in compatible)
    if len(compatible) <= 1 or (are_vectors and compatible == others):
        return compatible
    candidates = format_list(_format_shape(name, variables[name]) for name in compatible)
    raise UserError(f"Several variables in {source} could be the inputs: {candidates}. Name them in data.features.")


def _infer_sample_count(
    matrices: dict[str, Array],
    substitutes: Mapping[str, str],
    selectors: list[str],
    orientation: str | None,
    source: str,
) -> int:
    shapes = format_list(_format_shape(substitutes.get(name, name), matrix) for name, matrix in matrices.items())
    lengths = set.intersection(*(set(matrix.shape) for matrix in matrices.values()))
    non_vectors = {name: matrix for name, matrix in matrices.items() if 1 not in matrix.shape}
    ambiguity_message = f"In {source}, {shapes} could have samples in rows or in columns. Set data.samples to which."
    if orientation:
        lengths &= {matrix.shape[orientation == "columns"] for matrix in non_vectors.values()} or lengths
    elif lengths and any(matrix.shape[0] == matrix.shape[1] for matrix in non_vectors.values()):
        raise UserError(ambiguity_message)
    if len(lengths) > 1:
        # In prediction input, the model's columns X_1 ... X_k identify the feature axis.
        for name, matrix in matrices.items():
            width = sum(bool(re.fullmatch(rf"{re.escape(name)}_\d+", selector)) for selector in set(selectors))
            if width > 1 and width in matrix.shape:
                lengths &= {matrix.size // width}
        lengths = lengths - {1} or lengths
    if not lengths:
        raise UserError(f"In {source}, {shapes} do not have the same number of samples.")
    if len(lengths) > 1:
        raise UserError(ambiguity_message)
    return lengths.pop()


def _format_shape(name: str, matrix: Array) -> str:
    return f"{name} ({matrix.shape[0]} x {matrix.shape[1]})"


def _load_variables(path: Path) -> dict[str, Array]:
    try:
        with warnings.catch_warnings(action="ignore"):
            is_hdf5 = scipy.io.matlab.matfile_version(path)[0] == 2
            variables = dict(_read_hdf5_variables(path) if is_hdf5 else _read_v5_variables(scipy.io.loadmat(path), ""))
    except UserError:
        raise
    except Exception as error:  # the readers raise many exception types for a corrupt file
        raise UserError(f"{path.name} cannot be read as a MATLAB file ({error}). Save it again with -v7.") from None
    return {name: matrix for name, matrix in variables.items() if matrix.ndim == 2 and matrix.size}


def _read_v5_variables(values: dict[str, Any], prefix: str) -> Iterator[tuple[str, Array]]:
    for name, value in values.items():
        if scipy.sparse.issparse(value):
            validate_size(name, max(value.shape), min(value.shape))
            value = value.toarray()
        if name.startswith("__") or type(value) is not np.ndarray:
            continue
        if value.dtype.names and value.size == 1 and not prefix:
            yield from _read_v5_variables({field: value[field].item() for field in value.dtype.names}, f"{name}.")
        elif value.dtype.kind in "fiub":
            yield prefix + name, value
        elif value.dtype.kind == "U":
            yield prefix + name, value.astype(object).reshape(-1, 1)
        elif value.dtype.kind == "O" and all(_is_scalar_cell(cell) for cell in value.flat):
            cells = [cell.item() if cell.size else None for cell in value.flat]
            yield prefix + name, np.array(cells, object).reshape(value.shape)


def _is_scalar_cell(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.size <= 1 and cell.dtype.kind in "fiubU"


def _read_hdf5_variables(path: Path) -> Iterator[tuple[str, Array]]:
    import h5py

    def read_item(item: Any) -> Array | None:
        """Return `item` as an array, or None. HDF5 stores MATLAB's arrays transposed, and its text as UTF-16 codes."""
        is_plain_array = isinstance(item, h5py.Dataset) and not {"MATLAB_empty", "MATLAB_object_decode"} & set(
            item.attrs
        )
        if not is_plain_array or item.ndim != 2 or item.size > MAX_CELLS:
            return None
        matlab_class, array = item.attrs.get("MATLAB_class"), item[()].T
        if matlab_class == b"char":
            return np.array([[row.astype("<u2").tobytes().decode("utf-16-le")] for row in array], object)
        if matlab_class == b"cell":
            cells = [read_item(file[reference]) for reference in array.flat]
            if all(cell is None or cell.size == 1 for cell in cells):
                return np.array([cell if cell is None else cell.item() for cell in cells], object).reshape(array.shape)
        return array if array.dtype.kind in "fiub" else None

    with h5py.File(path, "r") as file:
        items = {name: item for name, item in file.items() if not name.startswith("#")}
        for name, item in list(items.items()):
            if item.attrs.get("MATLAB_class") == b"struct":
                items |= {f"{name}.{field}": member for field, member in item.items()}
        for name, item in items.items():
            if (array := read_item(item)) is not None:
                yield name, array
