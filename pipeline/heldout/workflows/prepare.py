"""The prepare stage: read the user's data file into outputs/data.safetensors."""

from pathlib import Path

from ..config.hydra_config import load_defaults
from ..core.formatting import format_duration
from ..core.settings import Settings
from ..data.load import load_dataset
from ..evaluation.cost_estimate import StepEstimate, build_plan
from ..resampling.holdout import mark_holdout_rows
from ..runtime import serialization
from ..runtime.errors import format_count, format_list
from ..runtime.records import Dataset, ExclusionReason
from ..tracking.dvc_files import describe_untracked_files
from .console import print_lines
from .project import Project


def run(project: Project) -> None:
    settings = project.load_settings()
    data = prepare_dataset(project.root, settings)
    print_lines(*describe_dataset(data), describe_plan(build_plan(data, settings)))
    print_lines(*describe_data_tracking(project.root, settings))
    serialization.save_record(data, project.data_file)


def prepare_dataset(root: Path, settings: Settings) -> Dataset:
    return mark_holdout_rows(load_dataset(root, settings), settings)


def describe_dataset(data: Dataset) -> list[str]:
    schema, metadata = data.schema, data.metadata
    lines = [
        f"{metadata.source}: {format_count(len(data.row_numbers), 'row')}; {schema.task.name} of "
        f"{format_list(schema.target_names)} from {format_count(len(schema.input_names), 'input')}: "
        f"{format_list(schema.input_names, 8)}."
    ]
    auto_omitted = [
        column
        for column in metadata.columns
        if column.exclusion_reason in (ExclusionReason.USELESS, ExclusionReason.GUESSED)
    ]
    if auto_omitted:
        lines.append(f"Left out: {format_list(f'{column.name} ({column.kind})' for column in auto_omitted)}.")
    if data.is_holdout.any():
        lines.append(f"Set aside {format_count(int(data.is_holdout.sum()), 'row')} to test the final model.")
    return [*lines, *metadata.notes]


def describe_data_tracking(root: Path, settings: Settings) -> list[str]:
    # The example is public.
    paths = [path for path in settings.data_files.values() if path != load_defaults()["data"]["path"]]
    return list(describe_untracked_files(root, paths))


def describe_plan(steps: list[StepEstimate]) -> str:
    model_counts = " + ".join(f"{step.model_count:,} ({step.name})" for step in steps)
    seconds, byte_count = sum(step.seconds for step in steps), sum(step.disk_bytes for step in steps)
    return (
        f"Models to train: {model_counts}; roughly {format_duration(seconds)} of training and "
        f"{byte_count / 1e6 + 1:,.0f} MB of disk."
    )
