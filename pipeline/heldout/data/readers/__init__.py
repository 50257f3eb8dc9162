"""Reading any supported file as a Table. Each format's reader is imported lazily."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...core.settings import DataConfig
from ...runtime.errors import UserError
from ..table import MAX_BYTES, Table
from .formats import Format, detect_format


def read_table(
    path: Path,
    options: DataConfig,
    required_columns: Sequence[str],
    target_file: Path | None = None,
    substitutes: Mapping[str, str] | None = None,
    ignored_variables: Sequence[str] = (),
) -> Table:
    """Read `path` as a Table. `required_columns` helps to locate the header and the sheet.

    The last three arguments apply to MATLAB files; see `read_matlab`.
    """
    files = [path] if target_file is None else [path, target_file]
    for file in files:
        _validate_file(file)
    file_format = detect_format(path)
    if target_file and {file_format, detect_format(target_file)} != {Format.MATLAB}:
        raise UserError("data.target_path is for two MATLAB files. Put a table's targets beside its inputs.")
    if file_format == Format.MATLAB:
        from .matlab import read_matlab

        table = read_matlab(files, options, required_columns, substitutes or {}, ignored_variables)
    elif file_format == Format.WORKBOOK:
        from .workbook import read_workbook

        table = read_workbook(path, options, required_columns)
    elif file_format == Format.TEXT:
        from .delimited import read_delimited

        table = read_delimited(path, options, required_columns)
    else:
        from .frames import convert_frame_to_table, read_frame

        table = convert_frame_to_table(read_frame(path, file_format, options.encoding), path.name, options)
    if len(table) == 0:
        raise UserError(f"{path.name} has no data rows.")
    return replace(table, decimal_separator=options.decimal)


def _validate_file(path: Path) -> None:
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    size = path.stat().st_size
    if size == 0:
        raise UserError(f"{path.name} is empty. Save or export it again.")
    if size > MAX_BYTES:
        raise UserError(
            f"{path.name} has {size / 1e6:,.0f} MB, and the limit is {MAX_BYTES / 1e6:.0f} MB. "
            "Save a sample of the rows, or only the columns that you need."
        )
