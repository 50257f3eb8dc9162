"""Writing prediction tables, with user text escaped against spreadsheet formula injection."""

import csv
import datetime
import io
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..core.workbooks import AUTHOR, validate_workbook_overwrite
from ..inspection.residuals import average_by_row
from ..runtime.errors import UserError
from ..runtime.parsing.cells import clean_cell, is_null, is_numeric_cell
from ..runtime.records import Array, BlockedResult, Dataset, Predictions, SchemeResult
from ..runtime.serialization import write_atomic

Columns = Mapping[str, Any]

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+\.?[0-9]*")  # a fast path that skips full number parsing


def build_prediction_columns(data: Dataset, result: SchemeResult | BlockedResult) -> dict[str, Array]:
    """Return columns with one row per held-out prediction and target, in fold order."""
    predictions, target_count = result.predictions, len(data.schema.targets)
    keys = {
        "fold": predictions.fold + 1,
        "seed": result.fit_result.seeds[predictions.fold],
        "row": data.row_numbers[predictions.row],
    }
    return {name: key.repeat(target_count) for name, key in keys.items()} | _build_value_columns(predictions)


def build_row_columns(data: Dataset, result: SchemeResult) -> dict[str, Array]:
    """Return columns for plotting: each row's mean held-out prediction per target.

    For classification, there is one probability per class, and the observed value is 0 or 1.
    """
    (rows, observed, predicted), schema = average_by_row(result.predictions), data.schema
    names = np.array(schema.classes or schema.target_names, object)
    observed = 1.0 * (observed == np.arange(len(names))) if schema.classes else observed
    keys = {"row": data.row_numbers[rows].repeat(len(names)), "target": np.tile(names, len(rows))}
    return keys | {"observed": observed.ravel(), "predicted": predicted.ravel()}


def to_csv_lines(columns: Columns) -> list[bytes]:
    """Return the header and one line per row, without line terminators. No cell may contain a line break."""
    return to_csv(columns).splitlines()


def to_csv(columns: Columns) -> bytes:
    import pyarrow
    import pyarrow.csv

    header, buffer = io.StringIO(), io.BytesIO()
    csv.writer(header, lineterminator="\n").writerow(map(_escape_formula, columns))
    arrays = [_to_arrow_array(values, escape=True) for values in columns.values()]
    table = pyarrow.table(arrays, names=[str(index) for index in range(len(arrays))])
    pyarrow.csv.write_csv(table, buffer, pyarrow.csv.WriteOptions(include_header=False))
    return header.getvalue().encode() + buffer.getvalue()


def write_table(columns: Columns, path: Path, sheet_name: str = "predictions", force: bool = False) -> None:
    writers: dict[str, Callable[[Columns], bytes]] = {
        ".csv": _to_excel_csv,
        ".xlsx": partial(_to_workbook, sheet_name=sheet_name),
        ".parquet": _to_parquet,
    }
    if path.suffix.lower() not in writers:
        raise UserError(f"Cannot write {path.name}: end its name in {', '.join(writers)}.")
    if path.suffix.lower() == ".xlsx" and not force:
        validate_workbook_overwrite(path, [sheet_name], sheet_name)
    write_atomic(path, writers[path.suffix.lower()](columns))


def _build_value_columns(predictions: Predictions) -> dict[str, Array]:
    schema, observed, predicted = predictions.schema, predictions.observed, predictions.predicted
    columns = {"target": np.tile(np.array(schema.target_names, object), len(observed))}
    if not schema.classes:
        return columns | {"observed": observed.ravel(), "predicted": predicted.ravel()}
    classes = np.array(schema.classes, object)
    columns |= {"observed": classes[observed[:, 0].astype(int)], "predicted": classes[predictions.predicted_classes]}
    columns |= {f"p_{level}": predicted[:, index] for index, level in enumerate(classes)}
    return columns if predictions.threshold is None else columns | {"threshold": predictions.threshold}


def _escape_formula(text: str) -> str:
    if not text.lstrip().startswith(("=", "+", "-", "@")) or _NEGATIVE_NUMBER.fullmatch(text):
        return text
    return f"'{text}" if len(text.strip()) > 1 and not is_numeric_cell(text) else text


def _to_arrow_array(values: Sequence[Any] | Array, escape: bool) -> Any:
    import pyarrow

    if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
        # Build from buffers, because pyarrow.array imports pandas, which takes longer than writing the file.
        validity = pyarrow.py_buffer(np.packbits(~np.isnan(values), bitorder="little"))
        buffers = [validity, pyarrow.py_buffer(np.ascontiguousarray(values))]
        return pyarrow.Array.from_buffers(pyarrow.from_numpy_dtype(values.dtype), len(values), buffers)
    if not escape and (arrow_type := _infer_arrow_type(values)):
        return pyarrow.array([cell if clean_cell(cell) else None for cell in values], arrow_type)
    texts = {cell: cell if isinstance(cell, str) else clean_cell(cell) for cell in set(values)}
    encoded = {cell: (_escape_formula(text) if escape else text).encode() for cell, text in texts.items()}
    cells = [encoded.get(cell, b"") for cell in values]
    offsets = pyarrow.py_buffer(np.cumsum([0, *map(len, cells)], dtype=np.int64))
    return pyarrow.Array.from_buffers(
        pyarrow.large_string(), len(cells), [None, offsets, pyarrow.py_buffer(b"".join(cells))]
    )


def _infer_arrow_type(values: Sequence[Any] | Array) -> Any:
    """Return the Arrow type if the non-empty cells are all booleans, all numbers or all dates, else None."""
    import pyarrow

    non_empty = [cell for cell in set(values) if clean_cell(cell)]
    for types in (bool | np.bool_, int | float, datetime.datetime, datetime.date):
        if non_empty and all(isinstance(cell, types) for cell in non_empty):
            with suppress(pyarrow.ArrowException):
                return pyarrow.array(non_empty).type
    return None


def _to_excel_csv(columns: Columns) -> bytes:
    content = to_csv(columns)
    return content if content.isascii() else b"\xef\xbb\xbf" + content  # Excel needs a BOM to detect UTF-8


def _to_parquet(columns: Columns) -> bytes:
    import pyarrow
    import pyarrow.parquet

    buffer = io.BytesIO()
    pyarrow.parquet.write_table(
        pyarrow.table({name: _to_arrow_array(cells, False) for name, cells in columns.items()}), buffer
    )
    return buffer.getvalue()


def _exceeds_excel_precision(value: Any) -> bool:
    return isinstance(value, int) and abs(value) >= 10**15  # spreadsheets store 15 significant digits


def _to_workbook(columns: Columns, sheet_name: str) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    workbook, buffer = Workbook(write_only=True), io.BytesIO()
    workbook.properties.creator = AUTHOR
    sheet = workbook.create_sheet(sheet_name)

    def to_cells(values: Iterable[Any]) -> Iterable[Any]:
        for value in (value.item() if isinstance(value, np.generic) else value for value in values):
            if isinstance(value, str) and not value:
                yield None
            elif isinstance(value, str) or getattr(value, "tzinfo", None) or _exceeds_excel_precision(value):
                cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("", str(value)))
                cell.data_type = "s"  # a string, even if it starts with =
                yield cell
            else:
                yield None if is_null(value) else value

    for row in (columns, *zip(*columns.values(), strict=True)):
        sheet.append(list(to_cells(row)))
    workbook.save(buffer)
    return buffer.getvalue()
