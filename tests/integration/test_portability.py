"""Printed commands in different shells, declared dependencies, and bit-identical results from the Python API."""

import ast
import json
import re
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from heldout import UserError
from heldout.config.overrides import parse_overrides
from heldout.runtime.errors import format_override
from in_process import run_dvc
from support import ROOT, make_nonlinear_frame, parse_stage_names, run_command

SPECIAL_NAMES = ["Größe", "1.10", "1_2", "µg/L", "it's (dry)", "a,b & c", "null"]
SHELLS = {"sh": ["sh", "-c"], "pwsh": ["pwsh", "-NoProfile", "-Command"]}


def run_in_shell(shell_name, directory, command):
    if shutil.which(shell_name) is None:
        pytest.skip(f"{shell_name} is not installed")
    return run_command(
        directory, *SHELLS[shell_name], command, POWERSHELL_TELEMETRY_OPTOUT="1", POWERSHELL_UPDATECHECK="Off"
    )


def assert_cmd_exe_safe(command):
    """Assert that `command` has no cmd.exe or PowerShell metacharacter, or single quote, outside double quotes."""
    assert not re.search(r"""[&|<>^',;()\[\]{}]""", re.sub(r'"[^"]*"', "", command))
    assert not re.search(r"[%!]", command)


@pytest.mark.parametrize("shell_name", SHELLS)
def test_suggested_dvc_command_runs_in_each_shell(shell_name, create_project, cli, tmp_path):
    frame = make_nonlinear_frame().assign(
        **{name: make_nonlinear_frame(60, seed).a for seed, name in enumerate(SPECIAL_NAMES, 1)}
    )
    directory = create_project(tmp_path, frame, "schemes=[kfold]")
    output = cli(directory, "run", "recipe=linear", f"data.features={json.dumps(['b', *SPECIAL_NAMES])}", "data.log=[]")
    command = re.search(r"dvc exp run .*", output)[0]
    assert_cmd_exe_safe(command)
    run_in_shell(shell_name, directory, f"{command} prepare")  # the first stage that has the names in dvc.lock
    assert json.loads((directory / "outputs" / "config.json").read_text())["data"]["features"] == ["b", *SPECIAL_NAMES]
    assert parse_stage_names(run_dvc(directory, "repro", "prepare")) == []


def test_unquotable_name_is_suggested_as_yaml(create_project, cli, tmp_path):
    directory = create_project(tmp_path, make_nonlinear_frame().rename(columns={"b": '5% "dry" $'}))
    assert "put this in params.yaml" in cli(directory, "run", "recipe=linear", 'data.features=5% "dry" $')


@pytest.mark.parametrize("shell_name", SHELLS)
def test_suggested_overrides_round_trip_through_each_shell(shell_name, tmp_path):
    overrides = [("data.features", ["*", *SPECIAL_NAMES]), ("data.missing", {name: ["-999"] for name in SPECIAL_NAMES})]
    overrides += [("data.target", name) for name in SPECIAL_NAMES]
    command = " ".join(format_override(*override) for override in overrides)
    assert_cmd_exe_safe(command)
    (tmp_path / "echo.py").write_text("import json, sys; print(json.dumps(sys.argv[1:]))")
    arguments = json.loads(run_in_shell(shell_name, tmp_path, f"python echo.py {command}"))
    assert [parse_overrides([argument]) for argument in arguments] == [dict([override]) for override in overrides]


def test_init_prints_one_command_per_line_and_rejects_braces_in_path(cli, tmp_path):
    assert cli(tmp_path, "init", "my study").splitlines()[-2:] == ['  cd "my study"', "  dvc repro"]
    for directory in ("q {1}", "q}/inner"):
        with pytest.raises(UserError, match="DVC cannot run in"):
            cli(tmp_path, "init", directory)
    assert [path.name for path in tmp_path.iterdir()] == ["my study"]


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    requirements = project["dependencies"] + extras["cluster"] + extras["export"]
    declared = {canonicalize_name(Requirement(line).name) for line in requirements}
    providers = packages_distributions()
    imported = set()
    for node in (node for path in (ROOT / "pipeline").rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            imported |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            imported.add(node.module.partition(".")[0])
    third_party = imported - sys.stdlib_module_names
    assert [name for name in third_party if not declared & set(map(canonicalize_name, providers[name]))] == []


def test_api_is_bit_identical_to_cli_if_heldout_is_imported_before_torch(create_project, run_stages, tmp_path):
    project = create_project(tmp_path, None, "recipe=adam", "train.epochs=9", "schemes=[kfold]", "kfold.folds=10")
    run_stages(project, ["kfold"], track=False)
    script = (
        "import heldout, torch, json, pandas; (torch.rand(300, 300) @ torch.rand(300, 300)).sum(); "
        "rows = pandas.read_csv('data/lab.csv', float_precision='round_trip'); "
        "result = heldout.evaluate(rows, 'y', recipe='adam', train={'epochs': 9}, schemes='kfold'); "
        "print(json.dumps(result.scores['kfold']))"
    )
    expected = json.loads((project / "outputs" / "metrics.json").read_text())["kfold"]
    assert json.loads(run_command(project, "python", "-c", script).splitlines()[0]) == expected
