"""Loading the files named in the settings as a Dataset."""

import logging
from dataclasses import replace
from pathlib import Path

from ..core.seeds import compute_md5
from ..core.settings import Settings
from ..runtime.errors import UserError
from ..runtime.records import Dataset
from .build import build_dataset
from .readers import read_table
from .readers.formats import Format, detect_format, validate_format_settings
from .roles import FILE_ORDER
from .table import Table

logger = logging.getLogger(__name__)


def load_dataset(root: Path, settings: Settings) -> Dataset:
    options, holdout = settings.data, settings.holdout
    path, target_file = root / options.path, root / options.target_path if options.target_path else None
    test_path = root / holdout.path if holdout.path else path
    validate_format_settings(options, [detect_format(path), detect_format(test_path)])
    required_columns = [*options.target, *(options.group or ())]
    if options.time and options.time != FILE_ORDER:
        required_columns.append(options.time)
    table = read_table(
        path, options, required_columns, target_file, ignored_variables=(*holdout.features, *holdout.target)
    )
    if holdout.features or holdout.target:
        test = _read_test_matrices(test_path, None if holdout.path else target_file, table, settings, required_columns)
    elif holdout.path:
        # data.skip_lines applies only to the main file.
        test = read_table(test_path, options.model_copy(update={"skip_lines": ()}), required_columns)
    else:
        test = None
    logger.debug("Read %s: %d rows, %d columns", options.path, len(table), len(table.names))
    data = build_dataset(table, options, test)
    file_hashes = tuple((key, compute_md5(root / name)) for key, name in settings.data_files.items())
    return replace(data, metadata=replace(data.metadata, file_hashes=file_hashes))


def _read_test_matrices(
    path: Path, target_file: Path | None, main_table: Table, settings: Settings, required_columns: list[str]
) -> Table:
    from .readers.matlab import pair_matrices, resolve_matrices

    holdout = settings.holdout
    if detect_format(path) != Format.MATLAB or not main_table.matrices:
        raise UserError("holdout.features and holdout.target name MATLAB matrices. For a test table, set holdout.path.")
    if not (holdout.features and holdout.target) and not holdout.path:
        raise UserError(
            "Name the test matrices of both the inputs and the target: holdout.features and holdout.target."
        )
    targets = resolve_matrices(settings.data.target, main_table.matrices, main_table.source)
    inputs = resolve_matrices(settings.data.features or [*main_table.matrices], main_table.matrices, main_table.source)
    substitutes = pair_matrices([name for name in inputs if name not in targets], holdout.features, "holdout.features")
    substitutes |= pair_matrices(targets, holdout.target, "holdout.target")
    # Listing every column also determines the sample axis of each test matrix.
    options = settings.data.model_copy(update={"features": main_table.names})
    test = read_table(path, options, required_columns, target_file, substitutes)
    for name, columns in main_table.matrices.items():
        if len(test.matrices[name]) != len(columns):
            raise UserError(
                f"{substitutes.get(name, name)} has {len(test.matrices[name])} values for each test sample, "
                f"and {name} has {len(columns)}."
            )
    return test
