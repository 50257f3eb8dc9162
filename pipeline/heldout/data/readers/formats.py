"""File formats: which are read, which settings each one takes, and how to export the others."""

from collections.abc import Collection
from enum import StrEnum
from pathlib import Path

from ...core.settings import DataConfig
from ...runtime.errors import UserError


class Format(StrEnum):
    TEXT = "delimited text"
    WORKBOOK = "a workbook"
    MATLAB = "a MATLAB file"
    PARQUET = "a Parquet file"
    SPSS = "an SPSS file"
    STATA = "a Stata file"
    SAS = "a SAS file"
    ARFF = "an ARFF file"
    FRAME = "a DataFrame"


_EXTENSIONS = {
    Format.WORKBOOK: ".xlsx .xlsm .xlsb .xls .ods",
    Format.MATLAB: ".mat",
    Format.PARQUET: ".parquet .pq",
    Format.SPSS: ".sav .zsav",
    Format.STATA: ".dta",
    Format.SAS: ".sas7bdat",
    Format.ARFF: ".arff",
}
_PANDAS_HINT = "Load it in Python, and pass the DataFrame to heldout.evaluate or save it with frame.to_csv('data.csv')"
_EXPORT_HINT = "Export the table from it as CSV or as an Excel workbook"
_UNSUPPORTED_FORMATS = {
    ".rds .rda .rdata": ("an R data file", "In R, load it and run write.csv(table, 'data.csv')"),
    ".npy .npz": ("a NumPy file", "In Python, run numpy.savetxt('data.csv', array, delimiter=',')"),
    ".pkl .pickle .joblib": ("a Python pickle", _PANDAS_HINT),
    ".json .jsonl .ndjson": ("a JSON file", _PANDAS_HINT),
    ".h5 .hdf5 .hdf .nc": ("an HDF5 or NetCDF file", _PANDAS_HINT),
    ".feather .arrow .orc .avro": ("an Arrow, ORC or Avro file", _PANDAS_HINT),
    ".xml .html .htm": ("an XML or HTML file", "Open it in a spreadsheet, and save the table as CSV"),
    ".xpt .por": ("a SAS or SPSS transport file", _EXPORT_HINT),
    ".jmp": ("a JMP file", _EXPORT_HINT),
    ".mtw .mwx .mpj .mpx": ("a Minitab file", _EXPORT_HINT),
    ".opj .opju .ogw .ogwu": ("an Origin file", _EXPORT_HINT),
    ".pzf .pzfx .prism": ("a GraphPad Prism file", _EXPORT_HINT),
    ".omv .jasp": ("a jamovi or JASP file", _EXPORT_HINT),
    ".numbers": ("an Apple Numbers file", _EXPORT_HINT),
    ".tdms .lvm": ("a LabVIEW file", _EXPORT_HINT),
    ".db .sqlite .sqlite3 .duckdb .mdb .accdb .dbf": ("a database", _EXPORT_HINT),
    ".spc .spa .jdx .dx .unsb .usp": ("a spectrometer's file", "Export the spectra as one CSV, a row for each sample"),
    ".fig .mlx .m": ("a MATLAB figure or script", "In MATLAB, save the matrices with save('data.mat', 'X', 'y')"),
    ".pdf .doc .docx .odt .rtf .ppt .pptx": ("a document", "Copy the table into a spreadsheet, and save that"),
    ".zip .gz .bz2 .xz .7z .tar .tgz .rar .zst": ("an archive", "Unpack it, and name the table that is inside"),
}
_LINE_BASED_FORMATS = (Format.TEXT, Format.WORKBOOK)
_FORMATS_BY_SETTING = {
    "sheet": (Format.WORKBOOK,),
    "separator": (Format.TEXT,),
    "encoding": (Format.TEXT, Format.ARFF, Format.SPSS, Format.STATA, Format.SAS),
    "header": _LINE_BASED_FORMATS,
    "all_rows": _LINE_BASED_FORMATS,
    "skip_lines": _LINE_BASED_FORMATS,
    "target_path": (Format.MATLAB,),
}


def detect_format(path: Path) -> Format:
    extension = path.suffix.lower()
    for extensions, (description, hint) in _UNSUPPORTED_FORMATS.items():
        if extension in extensions.split():
            raise UserError(f"{path.name} is {description}, which heldout does not read. {hint}.")
    return next(
        (file_format for file_format, suffixes in _EXTENSIONS.items() if extension in suffixes.split()), Format.TEXT
    )


def validate_format_settings(options: DataConfig, formats: Collection[Format]) -> None:
    """Raise if `options` has a setting that applies to none of `formats`, because it would be silently ignored."""
    for name, applicable in _FORMATS_BY_SETTING.items():
        value = getattr(options, name)
        is_set = value is not None and value is not False and value != ()
        if is_set and not set(formats) & set(applicable):
            raise UserError(
                f"data.{name} is for {' or '.join(applicable)}, and the data is {' and '.join(sorted(set(formats)))}. "
                "Leave it unset."
            )
