"""Reading a file of new rows into the inputs of a trained model."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..config.overrides import parse_overrides
from ..core.settings import PredictionDataConfig, Settings
from ..data.readers import read_table
from ..data.readers.formats import Format, detect_format, validate_format_settings
from ..data.roles import get_missing_tokens
from ..data.table import Table
from ..runtime.errors import UserError, format_count, format_list
from ..runtime.inference.input_parsing import ParsedRows, find_columns
from ..runtime.inference.model import ServingModel
from ..runtime.parsing.cells import is_numeric_cell
from ..runtime.records import Array, Column
from ..workflows.project import Project

# The project's values of these settings describe the training file, so any other file gets these defaults.
FILE_SETTING_DEFAULTS: dict[str, Any] = {
    "sheet": None,
    "header": None,
    "separator": None,
    "encoding": None,
    "samples": None,
    "skip_lines": (),
    "all_rows": False,
    "decimal": None,
}
OVERRIDABLE_SETTINGS = (*FILE_SETTING_DEFAULTS, "features", "missing", "detection_limit")


@dataclass(frozen=True)
class InputFile:
    table: Table
    sample_indices: Array  # excludes summary rows, such as totals
    model: ServingModel  # with the parsing overrides for this file
    column_names: dict[str, str]  # the table's name for each required column
    rows: ParsedRows

    def get_decimal_separator(self, name: str) -> str:
        """Return the decimal separator of the non-input column `name`, or the inputs' if its cells are ambiguous."""
        return replace(
            self.table, numeric_columns=tuple(self.column_names[other] for other in self.rows.decimal_separators)
        ).get_decimal_separator(self.column_names[name])


def parse_file_overrides(arguments: list[str]) -> dict[str, Any]:
    overrides = parse_overrides(arguments)
    for key in overrides:
        if not key.startswith("tracking.") and key.removeprefix("data.") not in OVERRIDABLE_SETTINGS:
            raise UserError(f"{key} cannot apply, because the model is trained already and keeps its own settings.")
    return overrides


def read_input_file(
    project: Project,
    file: Path,
    model: ServingModel,
    settings: Settings,
    overrides: dict[str, Any],
    extra_columns: Sequence[str] = (),
) -> InputFile:
    """Read `file`, which must have the model's input columns and `extra_columns`."""
    required_columns = list(dict.fromkeys([*model.required_columns, *extra_columns]))
    is_training_file = file.resolve() == (project.root / settings.data.path).resolve()
    table = _read_table(file, model, required_columns, settings, overrides, is_training_file)
    model = _apply_parsing_overrides(model, table, settings, overrides)
    sample_indices = np.delete(np.arange(len(table)), table.summary_rows)
    names = {name: table.names[index] for name, index in find_columns(required_columns, table.names).items()}
    columns = {column.name: column for column in model.schema.inputs}
    cells = {
        name: _replace_nulls(table.decode(table_name, columns.get(name, Column(name)))[sample_indices])
        for name, table_name in names.items()
    }
    rows = model.parse_columns(cells, lambda row: table.locate_row(sample_indices[row]), table.decimal_separator)
    return InputFile(table, sample_indices, model, names, rows)


def _read_table(
    file: Path,
    model: ServingModel,
    required_columns: list[str],
    settings: Settings,
    overrides: dict[str, Any],
    is_training_file: bool,
) -> Table:
    file_settings = {
        key: getattr(settings.data, key)
        for key in FILE_SETTING_DEFAULTS
        if is_training_file or f"data.{key}" in overrides
    }
    changes: dict[str, Any] = (
        FILE_SETTING_DEFAULTS | file_settings | {"features": tuple(required_columns), "target_path": None}
    )
    options = PredictionDataConfig.model_construct(**dict(settings.data) | changes)
    if not is_training_file:
        validate_format_settings(options, [detect_format(file)])
    table = read_table(file, options, required_columns, substitutes=_map_matrix_names(file, model, settings, overrides))
    for matrix, matrix_columns in table.matrices.items():
        training_count = sum(bool(re.fullmatch(rf"{re.escape(matrix)}_\d+", name)) for name in model.file_columns)
        if len(matrix_columns) > 1 and training_count not in (0, len(matrix_columns)):
            raise UserError(
                f"{matrix} has {format_count(len(matrix_columns), 'value')} for each sample, and had {training_count} "
                "in training."
            )
    if len(table.unnamed_columns) == len(table.names):
        if options.header is None and any(map(is_numeric_cell, model.required_columns)):
            raise UserError(
                f"The first line of {table.source} does not name the model's columns, "
                f"{format_list(model.required_columns, 3)}. If it is a sample and the file has no header, set "
                "data.header=0."
            )
        return table.with_names(model.infer_column_names(len(table.names)))
    return table


def _apply_parsing_overrides(
    model: ServingModel, table: Table, settings: Settings, overrides: dict[str, Any]
) -> ServingModel:
    """Add the missing-value tokens and the detection limit in `overrides`, which the training file may have lacked."""
    schema, limit = model.schema, overrides.get("data.detection_limit")
    data_config = settings.data if "data.missing" in overrides else settings.data.model_copy(update={"missing": ()})
    column_tokens, global_tokens = get_missing_tokens(table, data_config), data_config.global_missing_tokens

    def update_column(column: Column) -> Column:
        missing_tokens = (*column.missing, *global_tokens, *column_tokens.get(table.find_column(column.name) or "", ()))
        return replace(column, missing=missing_tokens, detection_limit=limit or column.detection_limit)

    schema = replace(
        schema, inputs=tuple(map(update_column, schema.inputs)), targets=tuple(map(update_column, schema.targets))
    )
    return replace(model, final_model=replace(model.final_model, schema=schema))  # type: ignore[type-var]


def _replace_nulls(cells: Array) -> Array:
    """Replace None with "". In a file a null is a missing value; only in a DataFrame can it be a lost category."""
    return np.array(["" if cell is None else cell for cell in cells], object) if cells.dtype == object else cells


def _map_matrix_names(file: Path, model: ServingModel, settings: Settings, overrides: dict[str, Any]) -> dict[str, str]:
    """Pair the training matrices with the MATLAB matrices that data.features names to replace them."""
    if "data.features" not in overrides:
        return {}
    if detect_format(file) != Format.MATLAB:
        raise UserError("data.features cannot apply, because here it names the matrices of a MATLAB file to predict.")
    from ..data.readers.matlab import pair_matrices

    training_matrices = dict.fromkeys(re.sub(r"_\d+$", "", name) for name in model.schema.input_names)
    return pair_matrices([*training_matrices], settings.data.features or (), "data.features")
