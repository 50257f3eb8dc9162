"""heldout run"""

import json
import re
import time
from dataclasses import replace
from typing import Any

from ..config.compose import load_project_settings
from ..config.keys import flatten_keys, has_scope, set_nested
from ..config.overrides import parse_sweep
from ..config.resolved import find_unused_keys, get_effective_settings
from ..config.yaml_io import read_yaml, to_yaml
from ..core.scopes import Scope, select_values
from ..core.seeds import compute_fingerprint
from ..core.settings import Settings
from ..evaluation.cost_estimate import build_plan
from ..evaluation.cross_validation import run_study
from ..evaluation.scores import score_study
from ..evaluation.study import FINAL
from ..report import summary
from ..report.advice import Advice, build_advice
from ..report.choices import describe_choices
from ..resampling import SCHEMES
from ..runtime.errors import UserError, format_list, is_safe_in_quotes, quote_argument
from ..runtime.records import Dataset
from ..tracking.compare import rank_runs
from ..tracking.dvc_files import update_pointers
from ..tracking.lineage import collect_lineage
from ..tracking.location import locate_store
from ..tracking.parent_runs import build_run_name, log_study, open_experiment
from ..tracking.preflight import check_store
from ..tracking.store import open_store
from ..tracking.views import get_report_location
from ..workflows.console import print_lines
from ..workflows.prepare import describe_dataset, prepare_dataset
from ..workflows.project import Project
from ..workflows.train import open_training_runner
from .compare import print_rankings


def run_sweep(arguments: list[str]) -> None:
    project = Project.from_cwd()
    params = flatten_keys(read_yaml(project.root / "params.yaml"))
    # Validate every configuration before training any, so that a typo fails immediately.
    configurations: dict[str, Any] = {}
    datasets: dict[str, Dataset] = {}
    for overrides in parse_sweep(arguments):
        settings = load_project_settings(project.root, overrides)
        data_key = compute_fingerprint(select_values(settings, Scope.DATA))
        if data_key not in datasets:
            datasets[data_key] = prepare_dataset(project.root, settings)
        build_plan(datasets[data_key], settings)
        # Deduplicate configurations that differ only in settings that their learner does not use.
        used_settings = get_effective_settings(settings, datasets[data_key].schema.task)
        runtime_settings = select_values(settings, Scope.MACHINE | Scope.TRACKING)
        configurations.setdefault(
            compute_fingerprint(used_settings, runtime_settings), (overrides, settings, datasets[data_key])
        )
    _validate_scheme_overrides(list(configurations.values()))
    _, first_settings, data = next(iter(configurations.values()))
    print_lines(*describe_dataset(data))

    check_store(locate_store(project.root, first_settings), needs_write=True)
    with open_store(project.root, first_settings) as store:
        disclosures = [open_experiment(store, settings, data) for _, settings, data in configurations.values()]
        print_lines(*dict.fromkeys(sentence for sentences in disclosures for sentence in sentences))
        run_overrides, advice = {}, {}
        for number, (overrides, settings, data) in enumerate(configurations.values(), 1):
            name = build_run_name(settings, data, params | overrides)
            print_lines("", f"[{number}/{len(configurations)}] {name}")
            if unused_keys := find_unused_keys(settings, [data.schema.task], overrides):
                print_lines(f"This set-up does not use {format_list(unused_keys)}.")
            used_overrides = {
                key: value
                for key, value in overrides.items()
                if key not in unused_keys and not has_scope(key, Scope.MACHINE)
            }
            update_pointers(project.root, {settings.data_files[key]: md5 for key, md5 in data.metadata.file_hashes})
            lineage = collect_lineage(project.root, settings, data, "heldout run", used_overrides)
            with open_training_runner(project, data, settings, [*settings.schemes, FINAL]) as runner:
                start = time.monotonic()
                study = replace(
                    run_study(data, settings, runner),
                    cli_overrides=used_overrides,
                    train_seconds=time.monotonic() - start,
                )
                scores = score_study(study)
                logged = log_study(store, study, scores, name, lineage, runner.on_progress)
            print_lines(
                *summary.describe_findings(study, scores),
                *describe_choices(study, scores),
                *summary.collect_warnings(study, scores),
            )
            print_lines(*logged.notes, f"Its report: {get_report_location(store, logged.run)}")
            advice[logged.run.info.run_id] = build_advice(study, scores)
            run_overrides[logged.run.info.run_id] = used_overrides
        runs = [store.client.get_run(run_id) for run_id in advice]  # earlier runs may have been renamed
        rankings = rank_runs(store, runs, first_settings.decide)
    print_lines("")
    print_rankings(rankings, runs)
    if len(rankings) == 1:
        best_run_id = rankings[0].ranked_runs[0].entry.run_id
        _print_next_steps(best_run_id, advice[best_run_id], _describe_adoption(run_overrides[best_run_id], params))


def _print_next_steps(best_run_id: str, advice: Advice, instructions: str) -> None:
    print_lines("")
    if advice.is_usable:
        print_lines(*filter(None, [instructions]), f"To promote its model: heldout promote {best_run_id}")
    if advice.command or not advice.is_usable:
        print_lines(advice.text)


def _validate_scheme_overrides(configurations: list[tuple[dict[str, Any], Settings, Dataset]]) -> None:
    unused_schemes = set(SCHEMES) - {scheme for _, settings, _ in configurations for scheme in settings.schemes}
    for key in configurations[0][0]:
        if (scheme := key.partition(".")[0]) in unused_schemes:
            raise UserError(f'{key} cannot apply, because {scheme} is not run. Add "schemes=[{scheme}]".')


def _describe_adoption(overrides: dict[str, Any], params: dict[str, Any]) -> str:
    """Return the instructions for making `overrides` the project's configuration. Empty if there are no overrides."""
    values = dict(overrides)
    if isinstance(values.get("schemes"), str):
        values["schemes"] = [values["schemes"]]  # DVC loops over it
    if not values:
        return ""
    assignments = [f"{'' if key in params else '+'}{key}={_format_for_hydra(value)}" for key, value in values.items()]
    if all(map(is_safe_in_quotes, assignments)) and not any(isinstance(value, dict) for value in values.values()):
        command = " ".join(f"-S {quote_argument(assignment)}" for assignment in assignments)
        return f"To make the best the project's set-up: dvc exp run {command}"
    sections: dict[str, Any] = {}
    for key, value in values.items():
        set_nested(sections, key, value)
    return f"To make the best the project's set-up, put this in params.yaml and run `dvc repro`:\n{to_yaml(sections)}"


def _format_for_hydra(value: Any) -> str:
    """Format `value` for DVC's -S, whose Hydra grammar rejects an unquoted Größe and parses 1.10 as a number."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(_format_for_hydra, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", value) and value.lower() not in ("null", "true", "false", "inf", "nan"):
        return value
    return "'" + value.replace("'", "\\'") + "'"
