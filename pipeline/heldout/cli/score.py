"""heldout score"""

import json
from pathlib import Path

import numpy as np

from ..config.compose import load_project_settings
from ..core.seeds import compute_fingerprint
from ..deployment.monitoring import check_model
from ..deployment.new_samples import LabeledSamples, build_samples
from ..report.check import build_check_table, describe_check
from ..runtime.parsing.cells import get_level_key, read_levels, read_numbers
from ..runtime.records import Array, Dataset
from ..tracking.checks import log_check
from ..tracking.location import get_experiment_name
from ..tracking.registry import require_champion
from ..tracking.store import open_store
from ..tracking.stored_runs import load_run_study
from ..tracking.versions import load_version_model, require_source_run
from ..workflows.console import print_lines, print_table
from ..workflows.project import Project
from .new_rows import InputFile, parse_file_overrides, read_input_file


def score_file(file: Path, arguments: list[str], as_json: bool) -> bool:
    """Score the champion on `file`. Return False if the check raises an alarm."""
    project, overrides = Project.from_cwd(), parse_file_overrides(arguments)
    settings = load_project_settings(project.root, overrides)
    with open_store(project.root, settings) as store:
        version = require_champion(store, get_experiment_name(settings))
        model = load_version_model(store, version)
        study = load_run_study(store, require_source_run(store, version))
        input_file = read_input_file(project, file, model, settings, overrides, extra_columns=model.schema.target_names)
        check = check_model(study, model, _build_labeled_samples(input_file, study.data))
        scores, schema = check.scores, study.data.schema
        sentences = describe_check(scores, schema, f"Version {version.version}")
        # The key ignores row order, so the same rows are logged as one check.
        rows = np.unique(
            np.column_stack([check.predictions.observed, check.predictions.predicted.astype(np.float32)]), axis=0
        )
        key = compute_fingerprint(str(version.version), rows, scores["rows"], scores["not_predicted"])
        alarm = log_check(store, version, schema, scores, file.name, key, sentences)
    if as_json:
        print(json.dumps(scores | {"version": int(version.version)}, indent=2, allow_nan=False))
    else:
        print_lines(
            *input_file.table.skip_notes, f"{file.name}, predicted by version {version.version} of {version.name}:"
        )
        print_table(build_check_table(scores, schema))
        if alarm and scores["holds"]:
            print_lines(f"This version has failed another check ({alarm}), and this file does not clear that alarm.")
        print_lines(*sentences)
    return scores["holds"]


def _build_labeled_samples(input_file: InputFile, train_data: Dataset) -> LabeledSamples:
    table, samples, schema, targets = input_file.table, input_file.sample_indices, input_file.model.schema, []
    for target in schema.targets:
        cells = table.decode(input_file.column_names[target.name], target)[samples]
        if target.levels:
            targets.append(read_levels(cells, target, schema.missing))
        else:
            decimal_separator = input_file.rows.decimal_separators.get(target.name) or input_file.get_decimal_separator(
                target.name
            )
            targets.append(
                read_numbers(
                    cells, target, lambda row: table.locate_row(samples[row]), schema.missing, decimal_separator
                )
            )
    return build_samples(
        schema, input_file.rows, np.column_stack(targets), samples + 1, _compute_group_ids(input_file, train_data)
    )


def _compute_group_ids(input_file: InputFile, train_data: Dataset) -> Array:
    """Return a group ID per row, from the group columns of `train_data` that the file has, else one group per row."""
    columns = [
        input_file.table[name][input_file.sample_indices]
        for name in filter(None, map(input_file.table.find_column, train_data.metadata.group_columns))
    ]
    if not columns:
        return np.arange(len(input_file.sample_indices))
    keys = ["\n".join(map(get_level_key, cells)) for cells in zip(*columns, strict=True)]
    return np.unique(keys, return_inverse=True)[1]
