"""Formats that name and type their own columns: Parquet, SPSS, Stata, SAS, ARFF and a DataFrame itself."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...core.settings import DataConfig
from ...runtime.errors import UserError
from ...runtime.parsing.cells import clean_cell, is_marked_missing, parse_number
from ..table import Table, from_frame, validate_size
from .formats import Format

_VALUE_LABELS, _DECLARED_MISSING = "heldout.value_labels", "heldout.declared_missing"
_ATTRIBUTE = re.compile(r"""(?im)^\s*@attribute\s+('.*?'|".*?"|[^\s{]+)\s*(.*)""")


def read_frame(path: Path, file_format: Format, encoding: str | None = None) -> pd.DataFrame:
    try:
        if file_format == Format.PARQUET:
            return _read_parquet(path)
        return _read_arff(path, encoding) if file_format == Format.ARFF else _read_labelled(path, file_format, encoding)
    except UserError:
        raise
    except Exception as error:  # the libraries raise many exception types for a corrupt file
        hint = ". If its text is in another encoding, set data.encoding, as in data.encoding=cp1252."
        is_encoding_error = isinstance(error, UnicodeError) or re.search("encoding|character set", str(error))
        raise UserError(
            f"{path.name} cannot be read as {file_format}: {error}{hint if is_encoding_error else ''}"
        ) from None


def convert_frame_to_table(frame: pd.DataFrame, source: str, options: DataConfig) -> Table:
    if options.samples != "columns":
        labels, missing = (frame.attrs.get(key, {}) for key in (_VALUE_LABELS, _DECLARED_MISSING))
        return replace(from_frame(frame, source, options.decimal), value_labels=labels, declared_missing=missing)
    if pd.api.types.is_numeric_dtype(frame.index) and not frame.index.name:
        frame = frame.set_index(frame.columns[0])
    transposed = frame.T.infer_objects().rename_axis("sample").reset_index(allow_duplicates=True)
    return replace(from_frame(transposed, source, options.decimal), is_transposed=True)


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        validate_size(path.name, file.metadata.num_rows, file.metadata.num_columns)
        frame = file.read().to_pandas()
        column_metadata = (file.schema_arrow.pandas_metadata or {}).get("columns", [])
    # Parquet stores numeric categories as plain numbers; only the pandas metadata marks them as categorical.
    categorical = [column["name"] for column in column_metadata if column["pandas_type"] == "categorical"]
    frame = frame.astype({name: "category" for name in categorical if name in frame})
    has_row_labels = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    return frame.reset_index(drop=not has_row_labels, allow_duplicates=True)


def _read_labelled(path: Path, file_format: Format, encoding: str | None) -> pd.DataFrame:
    """Read an SPSS, Stata or SAS file. Codes are retained, with value labels and missing tokens in `frame.attrs`."""
    import pyreadstat

    readers: dict[Format, Any] = {
        Format.SPSS: pyreadstat.read_sav,
        Format.STATA: pyreadstat.read_dta,
        Format.SAS: pyreadstat.read_sas7bdat,
    }
    # iconv knows an encoding by Python's canonical name, but not by every alias.
    read = partial(readers[file_format], str(path), encoding=encoding and codecs.lookup(encoding).name)
    metadata = read(metadataonly=True, user_missing=True)[1]
    validate_size(path.name, metadata.number_rows or 0, metadata.number_columns)
    frame = read()[0]
    value_labels, declared_missing = {}, {}
    for name in frame.columns:
        labels = {
            clean_cell(code): clean_cell(label) for code, label in metadata.variable_value_labels.get(name, {}).items()
        }
        if tokens := _get_missing_tokens(metadata.missing_ranges.get(name, ()), labels):
            declared_missing[clean_cell(name)] = tokens
        decoded = (
            [labels.get(clean_cell(code)) for code in frame[name].dropna().unique().tolist()] if labels else [None]
        )
        if all(label and parse_number(label, "point") is not None for label in decoded):
            # The labels are the real numbers, and a code would be mistaken for one of them.
            frame[name] = pd.Categorical([labels.get(clean_cell(code)) for code in frame[name].tolist()])
        elif labels:
            value_labels[clean_cell(name)] = labels
    frame.attrs |= {_VALUE_LABELS: value_labels, _DECLARED_MISSING: declared_missing}
    return frame


def _get_missing_tokens(ranges: Sequence[dict[str, Any]], labels: dict[str, str]) -> tuple[str, ...]:
    """Return SPSS's user-missing values and ranges, with the codes and labels that lie in them."""
    tokens = [
        clean_cell(low) if low == high else f"{clean_cell(low)}..{clean_cell(high)}"
        for low, high in map(itemgetter("lo", "hi"), ranges)
    ]
    for code, label in labels.items():
        if code in tokens or is_marked_missing(np.array([parse_number(code, "point")], float), tokens).any():
            tokens += [code, label]
    return tuple(dict.fromkeys(tokens))


def _read_arff(path: Path, encoding: str | None) -> pd.DataFrame:
    import arff

    text = path.read_text(encoding or "utf-8-sig")
    validate_size(path.name, text.count("\n"), len(_ATTRIBUTE.findall(text)))
    content = arff.loads(re.sub(r"(?i)@relation\s+", "@relation ", _ATTRIBUTE.sub(_simplify_attribute, text)))
    frame = pd.DataFrame(content["data"], columns=[name for name, _ in content["attributes"]])
    return frame.astype({name: "category" for name, levels in content["attributes"] if isinstance(levels, list)})


def _simplify_attribute(declaration: re.Match[str]) -> str:
    """Map a non-nominal type to real or string: `arff` rejects dates and ranges, and unlike Weka truncates integers."""
    name, arff_type = declaration.groups()
    if not arff_type.startswith("{"):
        arff_type = "real" if arff_type.lower().startswith(("numeric", "real", "integer")) else "string"
    return f"@attribute {name} {arff_type}"
