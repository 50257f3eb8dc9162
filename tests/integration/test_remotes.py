"""Two users share a project through a git remote, a DVC remote and an MLflow server."""

import re

import pytest

from in_process import run_dvc
from markers import NAME_MARKER, find_files_containing, make_marked_frame, read_git_objects
from support import ROOT, commit_all, parse_stage_names, run_command

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize("cache_type", ["copy", "symlink"])
def test_two_users_share_a_project(cache_type, tracking_server, cli, tmp_path, monkeypatch):
    name, client = f"shared-{cache_type}", tracking_server.client
    first_clone, second_clone = tmp_path / "first", tmp_path / "second"
    make_marked_frame().to_csv(tmp_path / f"{name}.csv", index=False)
    make_marked_frame(20, seed=1).to_csv(tmp_path / "test.csv", index=False)
    run_command(tmp_path, "git", "init", "--bare", "remote.git")

    monkeypatch.setenv("LOGNAME", "first")
    settings = ["holdout.path=test.csv", "schemes=[kfold,holdout]", "kfold.folds=3", "recipe=linear"]
    cli(
        tmp_path,
        "init",
        first_clone,
        f"data.path={name}.csv",
        "data.target=y",
        f"tracking.uri={tracking_server.uri}",
        *settings,
    )
    run_dvc(first_clone, "config", "cache.type", cache_type)
    run_dvc(first_clone, "checkout", "--relink", f"data/{name}.csv", "data/test.csv")
    run_dvc(first_clone, "remote", "add", "--default", "storage", tmp_path / "storage")
    run_dvc(first_clone, "repro")
    cli(first_clone, "promote")
    cli(first_clone, "predict", "data/test.csv", "-o", "predicted.xlsx")
    commit = commit_all(first_clone)
    run_command(first_clone, "git", "remote", "add", "origin", tmp_path / "remote.git")
    run_command(first_clone, "git", "push", "--set-upstream", "origin", "HEAD")
    run_dvc(first_clone, "push")

    monkeypatch.setenv("LOGNAME", "second")
    run_command(tmp_path, "git", "clone", "remote.git", second_clone)
    assert find_files_containing(second_clone, NAME_MARKER) == []
    run_dvc(second_clone, "pull")
    assert (second_clone / "data" / "test.csv").is_symlink() == (cache_type == "symlink")
    assert parse_stage_names(run_dvc(second_clone, "repro")) == ["track"]
    assert cli(second_clone, "predict", "data/test.csv") == cli(first_clone, "predict", "data/test.csv")
    assert "bit for bit" in cli(second_clone, "replay", "--version", "1")

    if cache_type == "symlink":  # the queue spawns processes, so test it only once
        run_dvc(second_clone, "exp", "run", "--queue", "--name", "bayes", "-S", "recipe=bayes")
        run_command(second_clone, "dvc", "exp", "run", "--run-all")
    else:
        run_dvc(second_clone, "exp", "run", "--temp", "--name", "bayes", "-S", "recipe=bayes")
    run_dvc(second_clone, "exp", "apply", "bayes")
    assert "is version 2" in cli(second_clone, "promote")
    commit_all(second_clone)
    run_command(second_clone, "git", "push")
    run_dvc(second_clone, "push")

    run_command(first_clone, "git", "pull")
    run_dvc(first_clone, "pull")
    assert "already the champion" in cli(first_clone, "promote")
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    assert [(run.info.run_name, run.info.user_id) for run in runs] == [("bayes", "second"), ("linear", "first")]
    assert (runs[0].data.tags["dvc.experiment"], runs[0].data.tags["mlflow.source.git.commit"]) == ("bayes", commit)
    for repository in (first_clone, second_clone, tmp_path / "remote.git"):
        assert NAME_MARKER not in read_git_objects(repository)


def test_changelog_migration_moves_data_file_from_git_to_dvc(project, cli):
    (project / "data" / "lab.csv.dvc").unlink()
    (project / ".gitignore").write_text("/outputs/\n/mlruns/*\n__pycache__/\n")
    commit_all(project)  # the layout of a 0.2.0 project
    output = cli(project, "check")
    assert "git tracks data/lab.csv" in output
    assert "git does not ignore new files in data/" in output

    steps = re.search(r"(?s)```sh\n(.*?)```", (ROOT / "CHANGELOG.md").read_text())[1]
    run_command(project, "sh", "-e", "-c", steps.replace("FILE", "lab.csv"))
    assert "git" not in cli(project, "check")
    assert run_command(project, "git", "ls-files", "data") == "data/lab.csv.dvc\n"
