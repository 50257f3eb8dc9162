"""Artifacts stored by earlier versions still load, compare and predict."""

import io
import json
import re
import shutil
from contextlib import chdir

import pandas as pd
import pytest
from typer.testing import CliRunner

from heldout import UserError
from heldout.cli.commands import app
from heldout.runtime import serialization
from heldout.runtime.records import Dataset, FinalResult, FoldModels, SchemeResult
from in_process import run_dvc
from support import ROOT, load_champion, make_client, parse_stage_names, replace_in_file, run_command

pytestmark = pytest.mark.usefixtures("blank_figures")

FORMAT_VERSIONS = range(1, serialization.FORMAT_VERSION + 1)


@pytest.fixture(params=FORMAT_VERSIONS)
def archived_project(request, tmp_path):
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / f"format-{request.param}.tar.xz", tmp_path, filter="data")
    return tmp_path


def assert_replays(directory, *arguments):
    """Assert that replay matches within 1e-3, which allows for rounding on another CPU or library version."""
    with chdir(directory):
        result = CliRunner().invoke(app, ["replay", *arguments], catch_exceptions=False)
    assert "kfold fold 1, seed" in result.stdout
    differences = [float(difference) for difference in re.findall(r"differ by up to (\S+)\.\n", result.stdout)]
    assert result.exit_code == (1 if differences else 0)
    assert max(differences, default=0) < 1e-3


def test_archived_runs_keep_their_ranking_and_compare_with_new_runs(archived_project, cli):
    (expected,) = json.loads((archived_project / "expected" / "compare.json").read_text())["rankings"]
    (actual,) = json.loads(cli(archived_project, "compare", "--json"))["rankings"]
    assert [(run["run_id"], run["value"]) for run in actual["runs"]] == [
        (run["run_id"], pytest.approx(run["value"])) for run in expected["runs"]
    ]
    cli(archived_project, "run", "recipe=ridge")
    assert (
        len(json.loads(cli(archived_project, "compare", "--json"))["rankings"][0]["runs"]) == len(expected["runs"]) + 1
    )
    for old_run in expected["runs"]:  # the current table columns have been backfilled
        run = make_client(archived_project).get_run(old_run["run_id"])
        assert run.data.metrics["answer_rmse"] == pytest.approx(old_run["value"] ** 0.5)
        assert run.inputs.dataset_inputs[0].dataset.name == "lab.csv"


def test_archived_champions_reproduce_their_predictions(archived_project, cli):
    names = {path.stem for path in (archived_project / "expected").glob("*.csv")}
    assert names >= {"lab", "classes", "series", "module"}
    for name in sorted(names):
        expected = pd.read_csv(archived_project / "expected" / f"{name}.csv")
        data_path = archived_project / "data" / "lab.csv"
        if data_path.with_stem(name).exists():
            data_path = data_path.with_stem(name)
        output = cli(archived_project, "predict", data_path, f"tracking.experiment={name}")
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected)
        served = load_champion(archived_project, name).predict(pd.read_csv(data_path))
        pd.testing.assert_series_equal(served.iloc[:, 2], expected[served.columns[2]])


def test_every_archived_record_and_config_loads(archived_project):
    record_types = {"network": FoldModels, "result": SchemeResult, "final": FinalResult, "data": Dataset}
    for stem, record_type in record_types.items():
        assert {
            isinstance(serialization.load_record(record_type, path), record_type)
            for path in archived_project.rglob(f"{stem}.safetensors")
        } == {True}
    assert_replays(archived_project, "mlp model.hidden=[3]")


def test_a_stored_series_keeps_its_last_known_values(archived_project):
    datasets = [serialization.load_record(Dataset, path) for path in archived_project.rglob("data.safetensors")]
    series = [data for data in datasets if data.schema.horizon is not None]
    assert series
    for data in series:
        assert data.baseline_forecasts[:, 0, 0].tolist() == data.inputs[:, 0].tolist()


def test_newer_format_version_is_rejected(archived_project, cli):
    run_id = json.loads(cli(archived_project, "compare", "--json"))["rankings"][0]["simplest"]
    make_client(archived_project).set_tag(run_id, "heldout.format", serialization.FORMAT_VERSION + 1)
    with pytest.raises(UserError, match="Upgrade heldout"):
        cli(archived_project, "compare")


def test_project_from_first_release_still_runs(tmp_path, tmp_path_factory, cli):
    shutil.unpack_archive(ROOT / "tests" / "fixtures" / "project-0.1.0.tar.xz", tmp_path, filter="data")
    run_command(tmp_path, "git", "init")
    expected = json.loads((tmp_path / "outputs" / "metrics.json").read_text())
    assert parse_stage_names(run_dvc(tmp_path, "repro")) == []
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("copy") / "study")  # MLflow keeps its store open
    assert_replays(copy, "--scheme", "kfold")
    assert len(cli(copy, "predict", "data/lab.csv").splitlines()) == 31

    with pytest.raises(UserError, match="Renew them with: dvc repro --force"):
        cli(copy, "promote")

    shutil.rmtree(tmp_path / "mlruns")
    assert parse_stage_names(run_dvc(tmp_path, "repro")) == ["track"]
    replace_in_file(tmp_path / "params.yaml", "runs: 6", "runs: 8")
    assert "report" in parse_stage_names(run_dvc(tmp_path, "repro"))
    actual = json.loads((tmp_path / "outputs" / "metrics.json").read_text())
    assert (actual["repeated"]["folds"], actual["kfold"]["rmse"]) == (
        8,
        pytest.approx(expected["kfold"]["rmse"], rel=0.05),
    )
    assert "version 1" in cli(tmp_path, "promote")
