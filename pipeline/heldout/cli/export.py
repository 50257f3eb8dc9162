"""heldout export"""

from pathlib import Path

from ..config.compose import load_project_settings
from ..config.keys import split_names_and_overrides
from ..config.overrides import parse_overrides
from ..export.formats import contains_training_data, render_export
from ..runtime.errors import UserError
from ..runtime.serialization import write_atomic
from ..tracking.export_metadata import load_champion_for_export, load_run_for_export
from ..tracking.location import get_experiment_name
from ..tracking.store import open_store
from ..workflows.console import print_lines
from ..workflows.project import Project


def export_model(arguments: list[str], output_path: Path, include_training_data: bool, force: bool) -> None:
    project = Project.from_cwd()
    names, overrides = split_names_and_overrides(arguments)
    if len(names) > 1 or not all(override.startswith("tracking.") for override in overrides):
        raise UserError("Name one run at most, in quotes if its name has spaces. Only tracking settings can apply.")
    settings = load_project_settings(project.root, parse_overrides(overrides))
    project.validate_output_path(settings, output_path)
    with open_store(project.root, settings) as store:
        experiment = get_experiment_name(settings)
        if names:
            model, metadata = load_run_for_export(store, store.find_run(names[0], experiment))
        else:
            model, metadata = load_champion_for_export(store, experiment)
    if contains_training_data(model.final_model):
        if not include_training_data:
            raise UserError(
                f"This model contains a Gaussian process, so {output_path.name} would contain the inputs of every "
                "training row. Add --include-training-data to write it anyway. To train a blend that contains none: "
                'heldout run recipe=auto blend.allow_training_data=false "schemes=[kfold]"'
            )
        metadata["Training data"] = "This file contains the inputs of the training rows."
    write_atomic(output_path, render_export(model, metadata, output_path, force))
    print_lines(f"Wrote {metadata['Model']} to {output_path}.")
