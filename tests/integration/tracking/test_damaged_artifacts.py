"""Damaged artifacts are reported, never promoted, and repaired by logging again."""

import sys

import pytest

from heldout import UserError
from in_process import run_dvc
from processes import find_free_port
from support import get_latest_run_id, make_client, parse_best_run_id, replace_in_file

pytestmark = pytest.mark.usefixtures("blank_figures")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def find_file(directory, pattern):
    return sorted(directory.rglob(pattern))[0]


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("model/data/model.safetensors", truncate_file),
        ("model/data/model.safetensors", flip_last_byte),
        ("model/MLmodel", lambda path: path.unlink()),
        ("inference/model.py", truncate_file),
        ("schemes/repeated/result.safetensors", truncate_file),
        ("checksums.json", lambda path: path.write_text("[1]")),
    ],
)
def test_a_damaged_run_is_not_promoted_until_it_is_logged_again(pattern, damage, project, cli):
    damage(find_file(project / "mlruns", pattern))
    with pytest.raises(UserError, match=r"is missing or damaged.*heldout stage track"):
        cli(project, "promote", "--force")
    assert make_client(project).search_model_versions() == []
    assert "Repaired" in cli(project, "stage", "track")
    assert "Repaired" not in cli(project, "stage", "track")
    cli(project, "promote")
    assert cli(project, "predict", "data/lab.csv").count("\n") == 61


@pytest.mark.parametrize("pattern", ["model/data/model.safetensors", "inference/model.py"])
def test_damaged_model_without_checksums_is_detected_on_load(pattern, project, cli):
    find_file(project / "mlruns", "checksums.json").unlink()  # as in a run of 0.2.0
    truncate_file(find_file(project / "mlruns", pattern))
    with pytest.raises(UserError, match="does not load and predict"):
        cli(project, "promote")


def test_bundled_code_that_loads_but_cannot_predict_is_not_promoted(project, cli):
    find_file(project / "mlruns", "checksums.json").unlink()
    path = find_file(project / "mlruns", "inference/model.py")
    path.write_text(path.read_text().partition("    def predict(")[0])
    with pytest.raises(UserError, match="does not load and predict"):
        cli(project, "promote")


@pytest.mark.parametrize("repair", [["stage", "track"], ["promote"], ["promote", "--version", "1"]])
@pytest.mark.parametrize("damage", [truncate_file, flip_last_byte])
def test_a_damaged_champion_is_reported_and_repaired(damage, repair, project, cli):
    cli(project, "promote")
    expected = cli(project, "predict", "data/lab.csv")
    damage(find_file(project / "mlruns", "models/*/artifacts/data/model.safetensors"))
    with pytest.raises(UserError, match=r"version 1 of lab .* damaged.*promote --version 1"):
        cli(project, "predict", "data/lab.csv")
    cli(project, *repair)
    assert cli(project, "predict", "data/lab.csv") == expected


def test_rollback_to_unrepairable_version_keeps_alias(project, cli):
    cli(project, "promote")
    for path in (project / "mlruns").rglob("model.safetensors"):
        truncate_file(path)
    cli(project, "promote", parse_best_run_id(cli(project, "run", "recipe=bayes")))
    with pytest.raises(UserError, match="missing or damaged"):
        cli(project, "promote", "--version", "1")
    assert int(make_client(project).get_model_version_by_alias("lab", "champion").version) == 2


def test_damaged_run_and_fold_are_repaired_on_server(tracking_server, project, cli):
    replace_in_file(project / "params.yaml", "uri: null", f"uri: {tracking_server.uri}")
    replace_in_file(project / "params.yaml", "experiment: null", "experiment: damaged")
    cli(project, "stage", "configure")
    cli(project, "stage", "track")
    client, artifact_root = tracking_server.client, tracking_server.directory / "served"
    fold_id = client.search_runs([client.get_experiment_by_name("damaged/folds").experiment_id])[0].info.run_id
    truncate_file(find_file(artifact_root, f"{fold_id}/artifacts/network.safetensors"))
    find_file(artifact_root, f"{get_latest_run_id(project)}/artifacts/model/data/model.safetensors").unlink()
    for command in (["replay", fold_id], ["promote"], ["export", get_latest_run_id(project), "-o", "model.m"]):
        with pytest.raises(UserError, match="missing or damaged"):
            cli(project, *command)
    assert "Repaired" in cli(project, "stage", "track")
    assert "bit for bit" in cli(project, "replay", fold_id)
    assert "version 1" in cli(project, "promote")


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("gs://bucket/runs", "pip install google-cloud-storage"),
        ("bucket://runs", "Could not find a registered artifact repository"),
        ("ftp://127.0.0.1:{port}/runs", "Connection refused"),
    ],
)
def test_an_unusable_artifact_location_stops_the_run_before_training(
    uri, message, create_project, cli, tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "google.cloud.storage", None)  # so that nothing is ever sent
    project, uri = create_project(tmp_path), uri.format(port=find_free_port())
    replace_in_file(project / "params.yaml", "uri: null", f"artifacts: {uri}")
    assert message in run_dvc(project, "repro", status=None)
    assert not list(project.glob("outputs/schemes/*/*"))
    with pytest.raises(UserError, match=message):
        cli(project, "run")
    assert make_client(project).get_experiment_by_name("lab") is None


def test_unusable_experiment_location_error_suggests_new_experiment(project, cli):
    make_client(project).create_experiment("broken", f"ftp://127.0.0.1:{find_free_port()}/runs")
    with pytest.raises(UserError, match=r"keeps its first artifact location.*tracking\.experiment=broken-y"):
        cli(project, "run", "tracking.experiment=broken")
