"""heldout check"""

from pathlib import Path

from ..config.compose import load_default_settings, load_project_settings
from ..config.overrides import parse_overrides
from ..evaluation.timing import build_timed_plan
from ..report.summary import build_column_table
from ..runtime.errors import UserError
from ..tracking.disclosure import describe_disclosure
from ..tracking.location import locate_store
from ..tracking.preflight import check_store
from ..workflows.console import print_lines, print_table
from ..workflows.prepare import describe_data_tracking, describe_dataset, describe_plan, prepare_dataset
from ..workflows.project import Project
from ..workflows.staleness import describe_version_mismatch
from .init import apply_default_schemes


def check_project(arguments: list[str]) -> None:
    overrides = parse_overrides(arguments)
    try:
        root = Project.from_cwd().root
    except UserError:
        if "data.path" not in overrides:
            raise
        root, settings, notices = Path.cwd(), load_default_settings(apply_default_schemes(overrides)), []
    else:
        settings = load_project_settings(root, overrides)
        notices = [*describe_data_tracking(root, settings), describe_version_mismatch(Project(root))]
        check_store(locate_store(root, settings), needs_write=True)
    data = prepare_dataset(root, settings)
    print_table(build_column_table(data.metadata), range(4))
    print_lines("", *describe_dataset(data))
    print_lines(*describe_disclosure(locate_store(root, settings), settings))
    steps = build_timed_plan(
        data, settings, lambda: print_lines("Timing a few folds on this machine, which takes some seconds.")
    )
    print_lines(describe_plan(steps), *filter(None, [*(step.warning for step in steps), *notices]))
