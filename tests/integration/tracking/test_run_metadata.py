"""The metadata of parent runs, fold runs and model versions that MLflow's UI shows."""

import re
from pathlib import Path

import numpy as np
import pytest

from support import get_latest_run_id, make_client, make_nonlinear_frame, parse_best_run_id

pytestmark = pytest.mark.usefixtures("blank_figures")


def get_loocv_runs(project):
    client = make_client(project)
    runs = client.search_runs([client.get_experiment_by_name("lab/folds").experiment_id], "params.scheme = 'loocv'")
    return sorted(runs, key=lambda run: run.data.metrics["row"])


def test_run_name_resolves_to_latest_run(project, cli):
    client, first_id = make_client(project), get_latest_run_id(project)
    second_id = parse_best_run_id(cli(project, "run", "schemes=[kfold]"))
    assert client.get_run(first_id).info.run_name == "mlp (schemes=[kfold,repeated])"
    assert f"Run {second_id[:8]}" in cli(project, "promote", "mlp")
    assert parse_best_run_id(cli(project, "run")) == first_id  # reuses the run and restores its name
    assert [client.get_run(run_id).info.run_name for run_id in (first_id, second_id)] == [
        "mlp",
        "mlp (schemes=[kfold])",
    ]


def test_run_duration_is_training_time_and_version_has_description(project, cli):
    client = make_client(project)
    run, timing_files = client.get_run(get_latest_run_id(project)), (project / "outputs" / "seconds").iterdir()
    assert (run.info.end_time - run.info.start_time) / 1000 == pytest.approx(
        sum(float(f.read_text()) for f in timing_files)
    )
    assert min(run.data.metrics) == "answer_rmse"
    assert run.data.metrics["answer_rmse_high"] == run.data.metrics["repeated_rmse_high"]
    cli(project, "promote")
    version = client.get_model_version("lab", "1")
    assert version.tags["set-up"] == "mlp"
    assert re.fullmatch(r"0\.\d{3} \(0\.\d{3} to [\d.]{4,5}\)", version.tags["repeated_rmse"])
    assert "expect a typical error" in version.description


def test_run_prints_report_path_and_holdout_error(project, cli):
    output = cli(project, "run", "recipe=linear", "schemes=[kfold,holdout]")
    error = make_client(project).get_run(parse_best_run_id(output)).data.metrics["holdout_rmse"]
    assert f"(holdout) say to expect a typical error (RMSE) of {error:.3f}" in output
    assert Path(re.search(r"Its report: (.*)", output)[1]).is_file()


def test_classification_fold_run_logs_row_label_and_classes(tmp_path, create_project, cli):
    frame = make_nonlinear_frame(24).assign(name=[f"car {letter}" for letter in "abcdefghijklmnopqrstuvwx"])
    frame["y"] = np.where(frame.y > 0, 8, 4)
    project = create_project(tmp_path, frame)
    cli(project, "run", "recipe=linear", "schemes=[loocv]")
    params = [run.data.params for run in get_loocv_runs(project)]
    assert [(fold["name"], int(fold["observed"])) for fold in params] == list(zip(frame.name, frame.y, strict=True))
    assert {fold["predicted"] for fold in params} == {"4", "8"}


def test_multi_target_fold_view_references_existing_metrics(tmp_path, create_project, cli):
    project = create_project(tmp_path, make_nonlinear_frame(20).assign(z=lambda rows: rows.y * rows.a), target="[y,z]")
    run_id = parse_best_run_id(cli(project, "run", "recipe=linear", "schemes=[loocv]"))
    view = make_client(project).get_experiment_by_name("lab/folds").tags[f"mlflow.sharedViewState.{run_id}"]
    metric_names = set(re.findall(r"metrics.`((?:observed|predicted)\w*)`", view))
    assert len(metric_names) == 4
    assert metric_names <= set(get_loocv_runs(project)[0].data.metrics)
