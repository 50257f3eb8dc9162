"""`heldout score`: monitoring the champion model on new labelled rows."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import alarms
import heldout
from heldout.deployment.build_model import assemble_model
from heldout.deployment.monitoring import check_model
from heldout.deployment.new_samples import LabeledSamples, find_duplicate_rows
from heldout.runtime.errors import UserError
from support import load_frame, make_client, make_nonlinear_frame, parse_best_run_id

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.fixture
def promoted_project(project, cli):
    cli(project, "promote")
    return project


def run_score(project, cli, frame, *arguments, status=0):
    frame.to_csv(project / "new.csv", index=False)
    return cli(project, "score", "new.csv", *arguments, status=status)


def test_metrics_match_predict_output_on_unseen_rows(promoted_project, cli):
    new_rows = make_nonlinear_frame(45, seed=7)
    new_rows.loc[3, "y"], new_rows.loc[4, "kind"] = np.nan, "other"
    scores = json.loads(run_score(promoted_project, cli, pd.concat([make_nonlinear_frame(), new_rows]), "--json"))
    table = pd.read_csv(io.StringIO(cli(promoted_project, "predict", "new.csv")))[60:].dropna(
        subset=["y", "y_predicted"]
    )
    assert (scores["rows"], list(scores["left_out"].values())) == (43, [1, 60, 1])
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(table.y, table.y_predicted))
    assert scores["covered"] == pytest.approx(table.y.between(table.y_low, table.y_high).mean())
    cv_metrics = json.loads((promoted_project / "outputs" / "metrics.json").read_text())
    assert scores["promised"]["rmse"] == pytest.approx(cv_metrics["repeated"]["rmse"])
    assert set(cv_metrics["kfold"]) <= set(scores)
    assert (scores["holds"], scores["shifted"]) == (True, [])


def test_failed_check_reports_drift_logs_once_and_sets_strict_exit_code(promoted_project, cli):
    new_rows = make_nonlinear_frame(40, seed=7).assign(c=lambda rows: rows.c + 2, y=lambda rows: rows.y + 2)
    output = run_score(promoted_project, cli, new_rows)
    assert "Inputs that have shifted: c (" in output
    assert output.splitlines()[-1].startswith("Version 1 no longer holds")
    run_score(promoted_project, cli, new_rows, "--strict", status=1)
    run_score(promoted_project, cli, make_nonlinear_frame(40, seed=8), "--strict")
    client = make_client(promoted_project)
    runs = client.search_runs([client.get_experiment_by_name("lab/checks").experiment_id])
    assert [(run.data.tags["version"], run.data.metrics["holds"]) for run in runs] == [("1", 1), ("1", 0)]
    assert client.get_model_version("lab", "1").tags["latest check"].endswith("40 rows, no alarm")


def test_rescoring_older_file_does_not_clear_alarm(promoted_project, cli):
    def get_tags():
        return make_client(promoted_project).get_model_version("lab", "1").tags

    april, may = make_nonlinear_frame(40, seed=8), make_nonlinear_frame(40, seed=7).assign(y=lambda rows: rows.y + 2)
    run_score(promoted_project, cli, april)
    run_score(promoted_project, cli, may)
    for rows in (april, april[::-1]):
        output = run_score(promoted_project, cli, rows)
        assert get_tags()["latest check"].endswith("no longer holds")
        assert "has failed another check" in output
    run_score(promoted_project, cli, make_nonlinear_frame(40, seed=9))
    assert get_tags()["latest check"].endswith("no alarm")
    assert get_tags()["alarm"].endswith("40 rows, no longer holds")


@pytest.mark.parametrize(("unknown_count", "status"), [(45, 1), (1, 0)])
def test_rows_of_an_unknown_class_count_as_errors(unknown_count, status, tmp_path, create_project, cli):
    train, new_rows = (
        make_nonlinear_frame(100, seed).assign(y=lambda rows: np.where(rows.y > 0, "ill", "well")) for seed in (0, 1)
    )
    new_rows.loc[: unknown_count - 1, "y"] = "variant"
    project = create_project(tmp_path, train, "schemes=[kfold]", "recipe=linear")
    cli(project, "promote", parse_best_run_id(cli(project, "run")))
    assert f"class of {unknown_count} row" in run_score(project, cli, new_rows, "--strict", status=status)
    scores = json.loads(cli(project, "score", "new.csv", "--json"))
    table = pd.read_csv(io.StringIO(cli(project, "predict", "new.csv")))
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(table.y, table.y_predicted))
    assert scores["accuracy_low"] < scores["accuracy"] < scores["accuracy_high"]
    known = table[unknown_count:]
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(known.y, known[["y_p_ill", "y_p_well"]]))


def test_german_csv_dialect_gives_same_scores(promoted_project, cli):
    new_rows = make_nonlinear_frame(20, seed=7).round(3)
    expected = json.loads(run_score(promoted_project, cli, new_rows, "--json"))
    new_rows.to_csv(promoted_project / "neu.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    assert json.loads(cli(promoted_project, "score", "neu.csv", "--json")) == expected


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (make_nonlinear_frame(), "Left out 60 rows that the model was trained on"),
        (make_nonlinear_frame(9, 1).drop(columns="y"), "'y'"),
    ],
)
def test_file_without_scorable_rows_is_rejected(promoted_project, cli, frame, message):
    with pytest.raises(UserError, match=message):
        run_score(promoted_project, cli, frame)


def test_classifier_is_scored_at_its_threshold(tmp_path, create_project, cli):
    train, new_rows = (
        make_nonlinear_frame(80, seed).assign(y=lambda rows: np.where(rows.y > 1.5, "ill", "well")) for seed in (0, 1)
    )
    project = create_project(tmp_path, train)
    cli(project, "promote", parse_best_run_id(cli(project, "run", "recipe=linear", "threshold.probability=0.2")))
    assert "sensitivity" in run_score(project, cli, new_rows)
    scores = json.loads(cli(project, "score", "new.csv", "--json"))
    table = pd.read_csv(io.StringIO(cli(project, "predict", "new.csv")))
    assert scores["ppv"] == pytest.approx(metrics.precision_score(table.y, table.y_predicted, pos_label="ill"))


def test_time_series_is_scored_on_new_steps_only(tmp_path, create_project, cli):
    frame = make_nonlinear_frame(110).assign(
        day=np.arange(110), y=lambda rows: 10 * np.sin(rows.index / 4) + rows.a.shift(2).fillna(0)
    )
    frame = frame[["day", "a", "y"]]
    project = create_project(tmp_path, frame[:80], "data.time=day", "data.horizon=2", "schemes=[rolling]")
    cli(project, "promote", parse_best_run_id(cli(project, "run", "recipe=ridge", "rolling.folds=4")), "--force")
    frame.to_csv(project / "all.csv", index=False)
    forecasts = pd.read_csv(io.StringIO(cli(project, "predict", "all.csv"))).y_forecast
    for rows in (frame, frame[70:], frame[70:][::-1]):
        scores = json.loads(run_score(project, cli, rows, "--json"))
        assert scores["rows"] == 30
        assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(frame.y[80:], forecasts[78:-2]))
        assert scores["naive_rmse"] == pytest.approx(metrics.root_mean_squared_error(frame.y[80:], frame.y[78:-2]))


def test_coincidental_duplicates_in_discrete_data_count_as_new():
    def make_discrete_frame(seed, rows):
        values = np.random.default_rng(seed).integers(2, size=(rows, 3)).astype(float)
        return pd.DataFrame(values, columns=[*"aby"]).assign(y=lambda table: table.y + table.a)

    def count_training_rows(frame):
        inputs, targets, rows = frame[[*"ab"]].to_numpy(), frame[["y"]].to_numpy(), np.arange(len(frame))
        return (
            find_duplicate_rows(LabeledSamples(inputs, np.isnan(inputs), targets, rows, rows, targets), train_data) >= 0
        ).sum()

    train_data = load_frame(make_discrete_frame(0, 80))[0]
    assert (
        count_training_rows(make_discrete_frame(1, 30)),
        count_training_rows(pd.concat([make_discrete_frame(0, 80), make_discrete_frame(1, 30)])),
    ) == (0, 80)


def make_linear_frame(row_count, seed):
    frame = make_nonlinear_frame(row_count, seed).drop(columns="kind")
    return frame.assign(
        y=frame.a + 0.02 * frame.pop("c"), z=frame.b + np.random.default_rng(seed + 9).normal(size=row_count)
    )


def fit_and_check(train, new_rows, target="y", **overrides):
    study = heldout.evaluate(train, target, recipe="linear", schemes=["kfold"], **overrides).study
    inputs = new_rows[[*"ab"]].to_numpy()
    targets = new_rows[study.data.schema.target_names].to_numpy()
    indices = np.arange(len(new_rows))
    cases = LabeledSamples(
        inputs, np.isnan(inputs), targets, indices + 1, np.asarray(new_rows.get("site", indices)), targets
    )
    return check_model(study, assemble_model(study), cases).scores


def test_large_errors_fail_check_with_few_groups_few_rows_or_one_target():
    train, new_rows, options = make_linear_frame(60, 0), make_linear_frame(40, 1), {"features": [*"ab"]}
    grouped_frames = [frame.assign(site=np.arange(len(frame)) // size) for frame, size in ((train, 10), (new_rows, 20))]
    assert not fit_and_check(grouped_frames[0], grouped_frames[1].assign(y=new_rows.y + 100), group="site", **options)[
        "holds"
    ]
    assert not fit_and_check(train, new_rows.assign(y=new_rows.y + 100 * (new_rows.index < 4)), **options)["holds"]
    assert not fit_and_check(train, new_rows.assign(y=new_rows.y + 0.1), ["y", "z"], **options)["holds"]
    assert fit_and_check(train, new_rows, ["y", "z"], **options)["holds"]


@pytest.mark.parametrize("decimals", [2, 4, 9])
def test_rounded_and_excluded_training_rows_are_recognised(decimals):
    train = make_linear_frame(60, 0)
    train.loc[:4, "y"] = 50.0
    new_rows = pd.concat([train.round(decimals), make_linear_frame(20, 1)])
    scores = fit_and_check(train, new_rows, features=[*"ab"], exclude=[f"row{number}" for number in range(1, 6)])
    assert (scores["rows"], list(scores["left_out"].values()), scores["holds"]) == (20, [5, 55], True)


def test_check_fails_and_names_column_if_most_rows_are_unpredictable(promoted_project, cli):
    new_rows = make_nonlinear_frame(40, seed=7)
    new_rows.loc[:30, "kind"] = "s"
    output = run_score(promoted_project, cli, new_rows, "--strict", status=1)
    assert "kind (an unknown level from 0% to 78% of the rows)" in output


def test_simulated_false_alarm_rate_and_power():
    alarm_rates = alarms.estimate_alarm_rates("normal", 60, 25)
    assert alarm_rates["like the old"] <= 0.12
    assert alarm_rates["doubled"] >= 0.8
