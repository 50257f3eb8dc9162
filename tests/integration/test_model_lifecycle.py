"""The CLI lifecycle of every model type: log, compare, replay, promote and serve."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.resampling import build_folds
from heldout.runtime import serialization
from in_process import run_dvc
from support import (
    ROOT,
    get_latest_run_id,
    load_champion,
    load_frame,
    make_client,
    make_nonlinear_frame,
    open_warm_pool,
    parse_best_run_id,
    parse_stage_names,
    predict_in_minimal_venv,
    predict_via_cli,
    replace_in_file,
    run_command,
)

pytestmark = pytest.mark.usefixtures("blank_figures")

SMALL_OVERRIDES = ["schemes=[kfold]", "forest.trees=20", "boost.trees=100"]


def get_fold_runs(project, parent_id):
    client = make_client(project)
    experiment_id = client.get_experiment_by_name("lab/folds").experiment_id
    return {
        run.info.run_name: run
        for run in client.search_runs([experiment_id], f"tags.`mlflow.parentRunId` = '{parent_id}'")
    }


def test_four_model_types_are_ranked_replayed_promoted_and_served(project, cli):
    output = cli(project, "run", "recipe=mlp,gp,forest,boost", *SMALL_OVERRIDES)
    assert output.count("Ranked by") == 1
    ranking = re.findall(r"(?m)^  ([0-9a-f]{8})  (\w+)", output)
    assert sorted(name for _, name in ranking) == ["boost", "forest", "gp", "mlp"]
    for run_id, _ in ranking:
        assert "model and predictions match, bit for bit" in cli(project, "replay", run_id, "--fold", 2)
        cli(project, "promote", run_id, "--force")
        served = load_champion(project).predict(make_nonlinear_frame())
        np.testing.assert_allclose(served[["y", "y_low", "y_high"]], predict_via_cli(project, cli))
        assert ((served.y_low <= make_nonlinear_frame().y) & (make_nonlinear_frame().y <= served.y_high)).mean() > 0.85
    suffixes = {path.suffix for path in (project / "mlruns" / "artifacts").rglob("*") if path.is_file()}
    assert suffixes <= {"", ".safetensors", ".csv", ".json", ".html", ".svg", ".yaml", ".txt", ".py", ".pyc"}


def test_only_settings_in_use_are_logged(project, cli):
    output = cli(
        project, "run", "recipe=linear", "model.members=5,7", "preprocess=[pca]", "pca.components=2", *SMALL_OVERRIDES
    )
    assert "[1/1] linear preprocess=[pca] pca.components=2\nThis set-up does not use model.members" in output
    run = make_client(project).get_run(parse_best_run_id(output))
    model_params = {key for key in run.data.params if not re.match(r"(data|kfold|decide|intervals)\.", key)}
    assert model_params == {
        *("recipe", "schemes", "seed", "split_seed", "compute.device"),
        *("train.method", "model.scaling", "preprocess", "pca.components", "pca.scale"),
    }
    config = (Path(run.info.artifact_uri.removeprefix("file://")) / "config.yaml").read_text()
    assert not re.search("members|float32|mu:|forest", config)


def test_replay_refits_fold_model_that_exceeds_size_limit(project, cli, monkeypatch):
    monkeypatch.setattr("heldout.learners.per_fold.MAX_STORED_BYTES", 30_000)
    parent_id = parse_best_run_id(cli(project, "run", "recipe=forest", *SMALL_OVERRIDES))
    fold_runs, client = get_fold_runs(project, parent_id), make_client(project)
    files = {name: {file.path for file in client.list_artifacts(run.info.run_id)} for name, run in fold_runs.items()}
    assert files["kfold 1"] == files["kfold 4"] == {"network.safetensors", "predictions.csv"}
    assert files["kfold 2"] == {"predictions.csv"}
    assert "model and predictions match" in cli(project, "replay", fold_runs["kfold 4"].info.run_id)
    assert "predictions match, bit for bit. This" in cli(project, "replay", fold_runs["kfold 2"].info.run_id)
    cli(project, "promote", parent_id, "--force")
    served = load_champion(project).predict(new_frame := make_nonlinear_frame(300, seed=1))
    assert ((served.y_low <= new_frame.y) & (new_frame.y <= served.y_high)).mean() > 0.8


def test_custom_estimator_is_stored_without_pickle_and_served_without_heldout(project, cli, tmp_path):
    (project / "modules" / "mine.py").write_text(
        "from sklearn.base import BaseEstimator, TransformerMixin\n"
        "from sklearn.pipeline import make_pipeline\n"
        "class Cubes(TransformerMixin, BaseEstimator):\n"
        "    def fit(self, x, y=None):\n"
        "        self.mean_ = x.mean(0)\n"
        "        return self\n"
        "    def transform(self, x):\n"
        "        return (x - self.mean_) + (x - self.mean_) ** 3 / 50\n"
        "def make(last):\n"
        "    return make_pipeline(Cubes(), last)\n"
    )
    last_step = "last:\n      _target_: sklearn.svm.SVR\n      C: 5"
    recipe_path = project / "conf" / "recipe" / "estimator.yaml"
    replace_in_file(recipe_path, "sklearn.ensemble.ExtraTreesRegressor", f"modules.mine.make\n    {last_step}")
    run_id = parse_best_run_id(cli(project, "run", "recipe=estimator", *SMALL_OVERRIDES))
    shutil.rmtree(project / "modules")
    assert "bit for bit" in run_command(project, "heldout", "replay", run_id)
    cli(project, "promote", run_id, "--force")
    served = predict_in_minimal_venv(project, tmp_path / "env", ["heldout", "torch"])
    np.testing.assert_allclose(served[["y", "y_low", "y_high"]], predict_via_cli(project, cli))


def test_dvc_reruns_for_search_changes_but_not_for_unused_settings(create_project, tmp_path):
    settings = ["recipe=gp", "preprocess=[power]", "search.gp.steps=[1,20]", "schemes=[kfold]", "kfold.folds=2"]
    project = create_project(tmp_path, None, *settings)
    assert "The final model chose gp.steps=" in run_dvc(project, "repro")
    assert {"chosen.gp.steps"} < set(get_fold_runs(project, get_latest_run_id(project))["kfold 1"].data.params)
    replace_in_file(project / "params.yaml", "members: null", "members: 5")
    assert parse_stage_names(run_dvc(project, "repro")) == ["configure"]
    replace_in_file(project / "params.yaml", "- 20", "- 10")
    assert "Running stage 'final'" in run_dvc(project, "repro", "final")


@pytest.mark.parametrize("choices", [{"recipe": "boost", "boost.trees": 30}, {"recipe": "gp", "preprocess": ["pca"]}])
def test_fit_is_bit_identical_with_worker_pool_and_after_resume(choices, tmp_path):
    data, settings = load_frame(make_nonlinear_frame(), schemes=["kfold"], **choices)
    folds, learner, progress = build_folds(data, "kfold", settings), build_learner(settings), []
    expected = serialization.to_bytes(learner.fit(data, folds, Runner(1)))
    with open_warm_pool() as pool:
        assert serialization.to_bytes(learner.fit(data, folds, Runner(2, None, tmp_path, pool=pool))) == expected
    next(tmp_path.rglob("3.safetensors")).unlink()
    resumed = learner.fit(data, folds, Runner(2, None, tmp_path, lambda title, done, total: progress.append(done)))
    assert (serialization.to_bytes(resumed), progress) == (expected, [9, 10])


def test_documented_learner_transform_and_scheme_extensions_run(tmp_path):
    for name in ("pipeline", "conf", "modules", "data"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "params.yaml", tmp_path)
    text, package = (ROOT / "docs" / "architecture.md").read_text(), tmp_path / "pipeline" / "heldout"
    files = re.findall(r"```python\n# ([\w/]+)/(\w+\.py)\n(.*?)```", text, re.DOTALL)
    assert [subpackage for subpackage, _, _ in files] == ["learners", "runtime/transforms", "resampling"]
    for subpackage, name, code in files:
        (package / subpackage / name).write_text(code)
        (line,) = re.findall(rf"(?m)^\| `{subpackage}/__init__.py` \| `(.*)` \|$", text)
        init_source = (package / subpackage / "__init__.py").read_text()
        (package / subpackage / "__init__.py").write_text(
            f"from . import {name[:-3]}\n" + re.sub(r"(?m)^([A-Z]+: dict.* = \{)$", rf"\1\n    {line}", init_source)
        )
    (command,) = re.findall(r"(?m)^heldout run .*", text)
    output = run_command(tmp_path, "sh", "-c", command, PYTHONPATH=str(tmp_path / "pipeline"))
    assert "Ranked by halves MSE" in output
    assert "This set-up beats the mean" in output
