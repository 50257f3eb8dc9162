"""heldout predict"""

import sys
from pathlib import Path

import numpy as np

from ..config.compose import load_project_settings
from ..data.passthrough_columns import build_passthrough_columns
from ..data.table import Table
from ..report.tables import to_csv, write_table
from ..runtime.errors import format_count
from ..runtime.inference.model import FLAG_COLUMN, ServingModel
from ..runtime.parsing.cells import is_null
from ..runtime.records import Array
from ..tracking.champion import load_champion
from ..workflows.console import print_lines
from ..workflows.project import Project
from .new_rows import parse_file_overrides, read_input_file

SUMMARY_ROW_FLAG = "not a sample"


def predict_file(file: Path, arguments: list[str], output_path: Path | None, force: bool) -> None:
    project, overrides = Project.from_cwd(), parse_file_overrides(arguments)
    settings = load_project_settings(project.root, overrides)
    project.validate_output_path(settings, output_path, file)
    input_file = read_input_file(project, file, load_champion(project.root, settings), settings, overrides)
    table = input_file.table
    samples = input_file.sample_indices
    model = input_file.model
    names = input_file.column_names
    rows = input_file.rows
    predicted = {
        name: _scatter_values(values, samples, len(table))
        for name, values in model.predict(rows.inputs, rows.missing_mask, rows.ambiguous_mask).items()
    }
    predicted[FLAG_COLUMN][list(table.summary_rows)] = SUMMARY_ROW_FLAG

    categories = {names[column.name] for column in model.schema.inputs if column.levels}
    separators = {names[name]: separator for name, separator in rows.decimal_separators.items()}
    columns = build_passthrough_columns(
        table, separators, categories, is_typed_format=output_path is not None and output_path.suffix.lower() != ".csv"
    )
    suffix = "_forecast" if model.schema.horizon else "_predicted"
    for name, values in predicted.items():
        while table.find_column(name) or name in columns:  # the user's own columns are never replaced
            name += suffix
        columns[name] = values
    if output_path:
        write_table(columns, output_path, force=force)
        print_lines(f"Wrote {format_count(len(table), 'row')} to {output_path}.")
    else:
        sys.stdout.buffer.write(to_csv(columns))
    for notice in _build_notices(table, model, predicted):
        print(notice, file=sys.stderr)


def _scatter_values(values: Array, sample_indices: Array, row_count: int) -> Array:
    """Return `row_count` entries, with `values` at `sample_indices` and NaN or None elsewhere."""
    if len(sample_indices) == row_count:
        return values
    result = np.full(row_count, np.nan) if values.dtype.kind == "f" else np.full(row_count, None)
    result[sample_indices] = values
    return result


def _build_notices(table: Table, model: ServingModel, predicted: dict[str, Array]) -> list[str]:
    notices = list(table.skip_notes)
    if horizon := model.schema.horizon:
        notices.append(f"Each row's forecast is for {format_count(horizon, 'step')} after that row.")
    if flagged_count := sum(map(bool, predicted[FLAG_COLUMN])):
        null_count = sum(map(is_null, predicted[model.schema.target_names[0]].tolist()))
        null_clause = f", and there is no prediction for {null_count:,} of them" if null_count else ""
        notices.append(f"The column {FLAG_COLUMN} flags {format_count(flagged_count, 'row')}{null_clause}.")
    return notices
