"""Every run and promotion records its user, code, data and environment."""

import json
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from heldout import UserError
from heldout.config.yaml_io import read_yaml
from heldout.runtime import serialization
from heldout.runtime.records import Dataset
from in_process import run_dvc, run_mlflow_gc
from support import (
    QUICK_AUTO_OVERRIDES,
    ROOT,
    commit_all,
    get_latest_run_id,
    make_client,
    make_nonlinear_frame,
    parse_best_run_id,
    replace_in_file,
    run_command,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

DIRTY_TAG, DIFF_TAG, COMMIT_TAG = (f"mlflow.source.git.{name}" for name in ("dirty", "diff", "commit"))


def get_tags(project, run_id=None):
    return make_client(project).get_run(run_id or get_latest_run_id(project)).data.tags


def read_pointer_hash(project):
    return read_yaml(project / "data" / "lab.csv.dvc")["outs"][0]["md5"]


def test_run_records_uncommitted_changes(create_project, tmp_path):
    project = create_project(tmp_path, make_nonlinear_frame(64), "schemes=[kfold]", "recipe=linear")
    run_command(project, "git", "remote", "add", "origin", "https://Zqtoken@127.0.0.1:1/lab.git")
    run_dvc(project, "repro")
    tags = get_tags(project)
    assert (tags[DIRTY_TAG], DIFF_TAG in tags, tags["mlflow.source.name"]) == ("false", False, "dvc repro")
    assert tags["mlflow.source.git.repoURL"] == "https://127.0.0.1:1/lab.git"
    assert tags["mlflow.source.git.branch"] == run_command(project, "git", "branch", "--show-current").strip()

    commit, committed_hash = commit_all(project), read_pointer_hash(project)
    replace_in_file(project / "params.yaml", "recipe: linear", "recipe: mlp")
    make_nonlinear_frame(60).to_csv(project / "data" / "lab.csv", index=False)
    run_dvc(project, "repro")
    tags = get_tags(project)
    assert (tags[COMMIT_TAG], tags[DIRTY_TAG], tags["dvc.md5.data.path"]) == (
        commit,
        "true",
        read_pointer_hash(project),
    )
    assert "-recipe=linear\n+recipe=mlp\n" in tags[DIFF_TAG]
    assert f"-- md5: {committed_hash}" in tags[DIFF_TAG]

    run_dvc(project, "exp", "run", "--temp", "--name", "wider", "-S", "model.hidden=[12]")
    (run,) = make_client(project).search_runs(["1"], "tags.`dvc.experiment` = 'wider'")
    assert (run.data.tags[COMMIT_TAG], "+model.hidden=[12]" in run.data.tags[DIFF_TAG]) == (commit, True)


def test_heldout_run_records_its_overrides_and_an_edited_data_file(project, cli):
    tags = get_tags(project, parse_best_run_id(cli(project, "run", "recipe=bayes", "compute.workers=1")))
    assert (tags[DIRTY_TAG], tags["heldout.overrides"]) == ("false", "recipe=bayes")
    make_nonlinear_frame(61).to_csv(project / "data" / "lab.csv", index=False)
    tags = get_tags(project, parse_best_run_id(cli(project, "run", "recipe=bayes")))
    assert (tags[DIRTY_TAG], tags["dvc.md5.data.path"]) == ("true", read_pointer_hash(project))
    assert "Files a/data/lab.csv and b/data/lab.csv differ" in tags[DIFF_TAG]
    content = (project / "data" / "lab.csv").read_bytes()
    (project / "data" / "lab.csv").unlink()
    run_dvc(project, "checkout", "data/lab.csv")  # the run has put the edited file in DVC's cache
    assert (project / "data" / "lab.csv").read_bytes() == content


def test_diff_includes_active_module_and_only_names_of_other_files(project, cli):
    (project / "notes.csv").write_text("name\n")
    run_command(project, "git", "add", "--force", "notes.csv", "data/lab.csv")  # as in a project of 0.2.0
    commit_all(project)
    (project / "notes.csv").write_text("name\nZqname\n")
    (project / "modules" / "fetch.py").write_text("PASSWORD = 'Zqpassword'\n")
    make_nonlinear_frame(61).assign(kind="Zqkind").to_csv(project / "data" / "lab.csv", index=False)
    replace_in_file(project / "modules" / "residual.py", "nn.Tanh()", "nn.ReLU()")
    output = cli(project, "run", "recipe=custom", "train.epochs=60", "schemes=[kfold]")
    diff = make_client(project).search_runs(["1"])[0].data.tags[DIFF_TAG]
    assert "custom" in output
    assert "nn.ReLU()" in diff
    assert "a/notes.csv" in diff
    assert "a/data/lab.csv" in diff
    assert "Zq" not in diff


def test_settings_that_are_edited_during_training_are_not_attributed_to_the_run(
    create_project, run_stages, cli, tmp_path
):
    project = create_project(tmp_path, None, "recipe=linear")
    run_stages(project, track=False)
    replace_in_file(project / "params.yaml", "\nseed: null", "\nseed: 7")
    cli(project, "stage", "track")
    assert get_tags(project)["heldout.overrides"] == "seed=0"


def test_user_is_recorded_on_runs_checks_and_alias_changes(project, cli, monkeypatch):
    def run_as(user, *command):
        monkeypatch.setenv("LOGNAME", user)
        return cli(project, *command)

    def get_records(version_number):
        tags = client.get_model_version("lab", version_number).tags
        return [tags[key] for key in sorted(tags) if key.startswith("heldout.promotion.")]

    client = make_client(project)
    run_as("first", "promote")
    run_id = parse_best_run_id(run_as("second", "run", "recipe=linear", "data.features=[b]"))
    run_as("third", "promote", run_id, "--force")
    run_as("fourth", "promote", "--version", "1")
    make_nonlinear_frame(20, seed=4).to_csv(project / "new.csv", index=False)
    run_as("fifth", "score", "new.csv")
    assert get_records("1") == ["promoted by first", "restored by fourth, replacing version 2"]
    assert get_records("2") == ["forced by third, replacing version 1"]
    folds_id, checks_id = (client.get_experiment_by_name(f"lab/{name}").experiment_id for name in ("folds", "checks"))
    runs = [client.get_run(run_id), *client.search_runs([folds_id], f"tags.`mlflow.parentRunId` = '{run_id}'")]
    assert {(run.info.user_id, run.data.tags["mlflow.user"]) for run in runs} == {("second", "second")}
    assert [run.info.user_id for run in client.search_runs([checks_id])] == ["fifth"]
    assert client.get_model_version("lab", "1").tags["dvc.md5.data.path"] == read_pointer_hash(project)


def test_a_run_and_a_project_pin_their_environment(project):
    (logged,) = (project / "mlruns").glob(f"artifacts/*/{get_latest_run_id(project)}/artifacts/requirements.txt")
    for path in (logged, project / "requirements.txt"):
        requirements = [Requirement(line) for line in path.read_text().splitlines() if not line.startswith("#")]
        assert (requirements[0].name, bool(requirements[0].url)) == ("heldout", True)
        assert {"torch", "mlflow", "dvc"} < {requirement.name for requirement in requirements}
        assert [pin for pin in requirements[1:] if not pin.specifier.contains(version(pin.name), True)] == []


def test_requirements_txt_installs_the_same_heldout(tmp_path):
    """Install from a clone, create a project, then install again from that project's pinned requirement."""

    def install(requirement, name):
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile", "--target"]
        run_command(tmp_path, sys.executable, "-m", "pip", "install", *options, tmp_path / name, requirement)
        run_command(tmp_path, "heldout", "init", f"{name}-study", PYTHONPATH=str(tmp_path / name))
        return (tmp_path / f"{name}-study" / "requirements.txt").read_text().splitlines()

    clone = tmp_path / "clone"
    for name in ("pipeline", "conf", "modules", "data", ".dvc"):
        shutil.copytree(ROOT / name, clone / name, ignore=shutil.ignore_patterns("__pycache__", "cache", "tmp"))
    for name in ("pyproject.toml", "README.md", "dvc.yaml", "params.yaml", ".gitignore", ".dvcignore"):
        shutil.copy(ROOT / name, clone)
    run_command(clone, "git", "init")
    commit = commit_all(clone)
    lines = install(clone, "first")
    assert lines[2] == f"heldout[export] @ git+file://localhost{clone}@{commit}"
    replace_in_file(clone / "pipeline/heldout/api.py", "\nimport html", "\n# a later change\nimport html")
    commit_all(clone)
    assert install(lines[2], "second") == lines


@pytest.mark.parametrize("settings", [["recipe=mlp"], ["recipe=auto", "data.target=kind", *QUICK_AUTO_OVERRIDES]])
def test_version_replays_from_store_without_project_files(settings, project, cli):
    replace_in_file(project / "params.yaml", "experiment: null", "experiment: replayed")
    cli(project, "run", "schemes=[kfold,holdout]", "seed=3", *settings)
    run_id = json.loads(cli(project, "compare", "--json"))["rankings"][0]["simplest"]
    cli(project, "promote", run_id, "--force")
    for name in ("data", "outputs", ".dvc"):
        shutil.rmtree(project / name)
    assert "Version 1 of replayed, seed" in cli(project, "replay", "--version", "1")

    make_client(project).delete_run(run_id)
    run_mlflow_gc(project)
    with pytest.raises(UserError, match="run of version 1 has been deleted"):
        cli(project, "replay", "--version", "1")


def test_replay_detects_modified_training_data(project, cli):
    cli(project, "promote")
    directory = Path(make_client(project).get_run(get_latest_run_id(project)).info.artifact_uri.removeprefix("file://"))
    (directory / "checksums.json").unlink()
    data = serialization.load_record(Dataset, directory / "data.safetensors")
    data.targets[0] += 1
    serialization.save_record(data, directory / "data.safetensors")
    assert "predictions differ by up to" in cli(project, "replay", "--version", "1", status=1)
