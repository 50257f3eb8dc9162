"""Resampling schemes: fold construction with groups, classes and time series."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, log_loss, roc_auc_score

import heldout
from heldout import UserError
from heldout.evaluation.scores import score_predictions
from heldout.resampling import build_final_folds, build_folds
from heldout.runtime.records import SplitRole
from support import get_public_data_path, load_file, load_frame, make_nonlinear_frame, make_settings, run_scheme

SCHEMES = ["loocv", "repeated", "kfold", "holdout", "rolling", "final"]


def get_scheme_folds(data, settings, scheme):
    return build_final_folds(data, settings) if scheme == "final" else build_folds(data, scheme, settings)


def make_random_study(scheme, seed, **overrides):
    rng = np.random.default_rng(seed)
    frame = make_nonlinear_frame(int(rng.integers(40, 90)), seed)
    schemes = {scheme, "holdout"} - {"final"} if seed % 2 else {scheme} - {"final"}
    options = {"repeated__runs": 6, "kfold__repeats": 2, "kfold__folds": int(rng.integers(2, 8)), "split_seed": seed}
    if scheme == "rolling" or (scheme in ("holdout", "final") and seed % 3 == 0):
        frame["when"] = rng.permutation(len(frame)) // (1 + seed % 2) * 1.5
        options |= {"data__time": "when", "data__horizon": int(rng.integers(1, 4))}
        schemes |= {"rolling"}
    elif seed % 3 == 1:
        frame["subject"] = rng.integers(0, 14, len(frame))
        options["data__group"] = "subject"
    if "when" not in frame and seed % 4 == 2:
        frame["y"] = rng.choice(["u", "v", "w"], len(frame), p=[0.5, 0.3, 0.2])
    return frame, *load_frame(frame, schemes=sorted(schemes or {"kfold"}), **options, **overrides)


def assert_valid_folds(frame, data, folds):
    """Assert that `folds` has no leakage, using the raw columns of `frame` rather than the IDs in `data`."""
    table = frame.iloc[data.row_numbers - 1]
    for roles in folds.roles:
        parts = [table[roles == role] for role in (SplitRole.TRAIN, SplitRole.VALIDATION, SplitRole.TEST)]
        assert len(parts[0]) > 0
        assert (len(parts[2]) > 0) == (folds.scheme != "final")
        for column in {"subject", "when"} & set(table):
            assert sum(part[column].nunique() for part in parts) == pd.concat(parts)[column].nunique(), "group leak"
        if "when" in table:
            time_steps = [np.searchsorted(np.unique(frame.when), part.when) for part in parts]
            assert len(time_steps[1]) == 0 or time_steps[0].max() < time_steps[1].min(), (
                "validation rows precede training rows"
            )
            assert (
                len(time_steps[2]) == 0
                or np.concatenate(time_steps[:2]).max() <= time_steps[2].min() - data.schema.horizon
            ), "future"
        assert set(roles[data.is_holdout]) <= {SplitRole.TEST if folds.scheme == "holdout" else SplitRole.UNUSED}, (
            "holdout leak"
        )
    if folds.scheme in ("loocv", "kfold"):
        assert set((folds.roles == SplitRole.TEST).sum(0)[~data.is_holdout]) == {2 if folds.scheme == "kfold" else 1}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_folds_have_no_leakage_and_are_independent_of_recipe(scheme):
    for seed in range(24):
        frame, data, settings = make_random_study(scheme, seed)
        folds = get_scheme_folds(data, settings, scheme)
        assert_valid_folds(frame, data, folds)
        lags = {"data__lags": 5} if "when" in frame else {}
        _, other_data, other_settings = make_random_study(scheme, seed, recipe="linear", data__features=["b"], **lags)
        np.testing.assert_array_equal(get_scheme_folds(other_data, other_settings, scheme).roles, folds.roles)
        assert other_data.metadata.fingerprint == data.metadata.fingerprint


@pytest.mark.parametrize(
    ("scheme", "seed", "breakage", "complaint"),
    [
        ("kfold", 4, lambda data: replace(data, group_ids=np.arange(len(data.group_ids))), "group leak"),
        ("rolling", 0, lambda data: replace(data, schema=replace(data.schema, horizon=1), usable_after=None), "future"),
        ("repeated", 5, lambda data: replace(data, is_holdout=np.zeros_like(data.is_holdout)), "holdout leak"),
    ],
)
def test_fold_assertions_detect_leakage(scheme, seed, breakage, complaint):
    frame, data, settings = make_random_study(scheme, seed)
    with pytest.raises(AssertionError, match=complaint):
        assert_valid_folds(frame, data, get_scheme_folds(breakage(data), settings, scheme))


def test_default_split_sizes():
    data, settings = load_frame(make_nonlinear_frame(101))
    assert np.bincount(get_scheme_folds(data, settings, "loocv").roles[0]).tolist() == [0, 75, 25, 1]
    assert np.bincount(get_scheme_folds(data, settings, "repeated").roles[0]).tolist() == [0, 61, 20, 20]


def test_duplicate_rows_are_grouped_by_default():
    frame = pd.concat([make_nonlinear_frame(10)] * 2).assign(counter=range(20))
    data, settings = load_frame(frame)
    roles = get_scheme_folds(data, settings, "loocv").roles
    assert len(roles) == 10
    np.testing.assert_array_equal(roles[:, :10], roles[:, 10:])
    assert len(get_scheme_folds(*load_frame(frame, data__group_duplicates=False), "loocv")) == 20


@pytest.mark.parametrize(("group", "rmse"), [([], 47.997238), (None, 49.604476), ("Subject", 49.604476)])
def test_sleepstudy_rmse_matches_reference(group, rmse):
    data, settings = load_file(
        get_public_data_path("tables/sleepstudy.csv"), "Reaction", recipe="linear", data__group=group
    )
    assert score_predictions(run_scheme(data, settings).predictions)["rmse"] == pytest.approx(rmse, abs=1e-6)


def test_parkinsons_grouped_error_exceeds_ungrouped_error():
    options = {"schemes": ["kfold"], "kfold__folds": 3, "data__ignore": "motor_UPDRS", "train__epochs": 25}
    path = get_public_data_path("tables/parkinsons_updrs.data")
    by_row, by_subject = (
        score_predictions(run_scheme(*load_file(path, "total_UPDRS", data__group=group, **options)).predictions)["rmse"]
        for group in ([], None)
    )
    assert by_subject > 1.5 * by_row


def test_confidence_interval_counts_groups_not_rows():
    frame = make_nonlinear_frame(20).assign(subject=range(100, 120))
    copies = pd.concat([frame] * 5).assign(c=lambda table: table.c + 1e-9 * np.arange(100))
    original_scores, replicated_scores = (
        score_predictions(run_scheme(*load_frame(table, recipe="linear", data__group="subject")).predictions)
        for table in (frame, copies)
    )
    assert replicated_scores["mse_high"] == pytest.approx(original_scores["mse_high"], rel=1e-4)


def test_holdout_scores_final_model_without_leakage():
    frame, options = make_nonlinear_frame(80), {"schemes": ["kfold", "holdout"], "final": {"starts": 3}}
    evaluation = heldout.evaluate(frame, "y", **options)
    predictions = evaluation.predictions["holdout"]
    assert len(predictions) == 16
    assert not set(predictions.row) & set(evaluation.predictions["kfold"].row)
    np.testing.assert_allclose(evaluation.predict(frame.iloc[predictions.row - 1]).y, predictions.predicted)
    changed = frame.copy()
    changed.loc[predictions.row - 1, ["a", "y"]] += 50
    pd.testing.assert_frame_equal(heldout.evaluate(changed, "y", **options).predict(frame), evaluation.predict(frame))


def test_holdout_rows_load_from_separate_file(tmp_path):
    make_nonlinear_frame(40).to_csv(tmp_path / "train.csv", index=False)
    make_nonlinear_frame(15, seed=1).iloc[:, ::-1].rename(columns=str.upper).to_csv(
        tmp_path / "test.csv", index=False, sep=";"
    )
    data, settings = load_file(
        tmp_path / "train.csv", "y", schemes=["holdout"], holdout__path=str(tmp_path / "test.csv")
    )
    np.testing.assert_allclose(
        run_scheme(data, settings).predictions.observed[:, 0], make_nonlinear_frame(15, seed=1).y
    )


@pytest.mark.parametrize(("file", "target", "least"), [("wine.data", "column1", 0.97), ("iris.csv", "Species", 0.95)])
def test_loocv_classification_metrics_match_sklearn(file, target, least):
    predictions = run_scheme(
        *load_file(get_public_data_path(f"tables/{file}"), target, data__task="classification")
    ).predictions
    scores, labels = score_predictions(predictions), predictions.observed[:, 0]
    assert scores["accuracy"] >= least
    assert scores["log_loss"] == pytest.approx(log_loss(labels, predictions.predicted))
    assert scores["auc"] == pytest.approx(roc_auc_score(labels, predictions.predicted, multi_class="ovr"))
    assert scores["balanced_accuracy"] == pytest.approx(
        balanced_accuracy_score(labels, predictions.predicted.argmax(1))
    )


def test_loocv_auc_is_unbiased_on_noise():
    aucs = []
    for seed in range(40):
        frame = make_nonlinear_frame(30, seed)[["a", "b"]].assign(
            y=np.random.default_rng(seed + 99).permutation(["u"] * 12 + ["v"] * 18)
        )
        predictions = run_scheme(*load_frame(frame, schemes=["loocv"])).predictions
        assert np.ptp(predictions.naive[:, 0]) < 1e-12
        aucs.append(score_predictions(predictions)["auc"])
    assert 0.45 <= np.mean(aucs) <= 0.55


@pytest.mark.parametrize("scheme", ["repeated", "kfold"])
def test_splits_are_stratified(scheme):
    data, settings = load_frame(
        make_nonlinear_frame(100).assign(y=["rare"] * 10 + ["usual"] * 90), schemes=[scheme], repeated__runs=30
    )
    rare_counts = (get_scheme_folds(data, settings, scheme).roles[:, :10] == SplitRole.TEST).sum(1)
    assert np.abs(rare_counts - (2 if scheme == "repeated" else 1)).max() <= (scheme == "repeated")


def test_singleton_class_is_rejected():
    with pytest.raises(UserError, match=r"class 'odd' of 'y' has only one member \(data row 1\)"):
        load_frame(make_nonlinear_frame(21).assign(y=["odd"] + ["u", "v"] * 10))


@pytest.mark.parametrize(("values", "taken"), [([1, 2, 3], "regression"), ([0, 1], "classification")])
def test_task_inferred_from_few_integers_is_reported(values, taken):
    data, _ = load_frame(make_nonlinear_frame().assign(y=np.resize(values, 60)))
    assert any(f"taken for {taken}. Set data.task=" in note for note in data.metadata.notes)


def make_random_walk(row_count=200, seed=0):
    return pd.DataFrame({"y": np.random.default_rng(seed).normal(size=row_count).cumsum()})


def test_gas_furnace_forecast_beats_naive_baseline():
    frame = pd.read_csv(get_public_data_path("series/gas-furnace.csv"))
    assert heldout.evaluate(frame, "CO2", time="row").scores["rolling"]["versus_naive"] == "better"


@pytest.mark.parametrize("seed", range(5))
def test_no_skill_is_claimed_on_a_random_walk(seed):
    evaluation = heldout.evaluate(make_random_walk(seed=seed), "y", time="row")
    assert evaluation.scores["rolling"]["versus_naive"] != "better"
    assert "No skill has been shown" in repr(evaluation)


@pytest.mark.parametrize("horizon", [1, 5])
def test_forecast_is_independent_of_future_values(horizon):
    frame = make_random_walk().assign(x=make_random_walk(seed=1).y)
    frame.loc[[120, 148, 149], "x"] = np.nan
    changed = frame.copy()
    changed[150:] *= -3
    before, after = (
        heldout.evaluate(table, "y", time="row", horizon=horizon).predictions["rolling"] for table in (frame, changed)
    )
    is_before_change = before.row <= 150 + horizon
    np.testing.assert_array_equal(before.predicted[is_before_change], after.predicted[is_before_change])
    assert (before.predicted[~is_before_change] != after.predicted[~is_before_change]).all()


def test_requested_horizon_is_scored():
    series = make_random_walk(300)
    for horizon in (1, 12):
        scores = heldout.evaluate(series, "y", time="row", horizon=horizon, recipe="linear").scores["rolling"]
        differences = series.y.diff(horizon).dropna()
        assert scores["naive_rmse"] == pytest.approx(np.sqrt((differences[round(len(differences) / 2) :] ** 2).mean()))


def test_forecast_accepts_recent_rows_in_any_order():
    days = pd.date_range("2020-01-01", periods=121)
    frame = pd.DataFrame({"day": days.strftime("%d/%m/%Y"), "y": np.sin(np.arange(121) / 3)})
    evaluation = heldout.evaluate(
        frame[:119].sample(frac=1, random_state=0), "y", time="day", horizon=2, recipe="linear"
    )
    assert evaluation.predict(frame[:119].tail(3)[::-1]).y[118] == pytest.approx(frame.y[120], abs=0.02)
    with pytest.raises(UserError, match="latest 3 time steps"):
        evaluation.predict(frame.tail(2))


def test_missing_and_duplicate_timestamps_are_reported():
    frame = make_random_walk(60).assign(t=[*range(30), 29, *range(40, 69)])
    notes = " ".join(load_frame(frame, data__time="t", schemes=["rolling"])[0].metadata.notes)
    assert "repeats an earlier time in 1 row" in notes
    assert "has no row for 10 time steps" in notes


def test_ambiguous_date_format_is_rejected():
    frame = make_random_walk(24).assign(day=[f"{day:02}/{month:02}/2024" for month in (1, 2) for day in range(1, 13)])
    with pytest.raises(UserError, match="day/month or month/day"):
        load_frame(frame, data__time="day", schemes=["rolling"])


def test_non_temporal_schemes_are_rejected_for_time_series():
    with pytest.raises(UserError, match="loocv and repeated would train on the future"):
        make_settings(data__time="t")


def test_input_that_leaks_future_target_is_rejected():
    frame = make_random_walk(60)
    with pytest.raises(UserError, match="'tomorrow' is a copy of the target"):
        load_frame(frame.assign(tomorrow=frame.y.shift(-1)), data__time="row", schemes=["rolling"])


def test_missing_value_in_first_row_does_not_change_forecast():
    frame = make_random_walk(60)
    evaluation = heldout.evaluate(frame, "y", time="row", recipe="linear")
    incomplete = frame.assign(y=[np.nan, *frame.y[1:]])
    assert evaluation.predict(incomplete).y[59] == evaluation.predict(frame).y[59]


def test_holdout_rows_duplicating_training_rows_are_excluded():
    train, test = make_nonlinear_frame(40), pd.concat([make_nonlinear_frame(10, seed=1), make_nonlinear_frame(40)[:5]])
    evaluation = heldout.evaluate(train, "y", test=test, schemes="holdout", recipe="linear")
    assert evaluation.predictions["holdout"].row.tolist() == list(range(41, 51))
    with pytest.raises(UserError, match="Every test row"):
        heldout.evaluate(train, "y", test=train[:9])


def test_r2_is_omitted_for_constant_test_target():
    evaluation = heldout.evaluate(
        make_nonlinear_frame(),
        "y",
        test=make_nonlinear_frame(9, seed=1).assign(y=1.0),
        schemes="holdout",
        recipe="linear",
    )
    assert "r2" not in evaluation.scores["holdout"]
    assert "typical error" in evaluation.report


def test_linear_baseline_scales_to_many_classes_and_inputs():
    rng = np.random.default_rng(0)
    classes = np.arange(450) % 30
    frame = pd.DataFrame(rng.normal(size=(30, 300))[classes] + rng.normal(size=(450, 300))).add_prefix("x")
    evaluation = heldout.evaluate(
        frame.assign(y=classes), "y", task="classification", schemes="holdout", recipe="linear"
    )
    assert evaluation.scores["holdout"]["linear_accuracy"] > 0.95
