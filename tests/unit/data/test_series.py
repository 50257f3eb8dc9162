"""Forecasting: multiple series in one file, lags, trends and naive baselines."""

import numpy as np
import pandas as pd
import pytest

import heldout
from heldout import UserError
from heldout.resampling import build_folds
from heldout.runtime.records import SplitRole
from support import decode_dataset, load_frame, parse_best_run_id


def make_station_series(seed=0, fraction=1.0):
    rng = np.random.default_rng(seed)
    frames = [
        pd.DataFrame({"river": river, "gauge": gauge, "week": range(50), "rain": rng.random(50)}).assign(
            y=level + rng.normal(size=50).cumsum()
        )
        for river, gauge, level in (("Aare", "up", 500), ("Aare", "down", 90), ("Inn", "up", -40))
    ]
    return pd.concat(frames).sample(frac=fraction, random_state=seed).reset_index(drop=True)


SERIES_SETTINGS = {"data__time": "week", "data__group": ["river", "gauge"], "schemes": ["rolling"]}


@pytest.mark.parametrize("horizon", [1, 3])
def test_each_series_has_its_own_lags_and_baselines(horizon):
    frame = make_station_series(fraction=0.8)
    data = load_frame(frame, data__horizon=horizon, **SERIES_SETTINGS)[0]
    for index, row in enumerate(frame.iloc[data.row_numbers - 1].itertuples()):
        past = frame[(frame.river == row.river) & (frame.gauge == row.gauge) & (frame.week <= row.week - horizon)]
        latest = past.loc[past.week.idxmax()]
        assert decode_dataset(data).loc[index, [f"y[t-{horizon}]", f"rain[t-{horizon}]"]].tolist() == [
            latest.y,
            latest.rain,
        ]
        np.testing.assert_allclose(data.baseline_forecasts[index, :2, 0], [latest.y, past.y.mean()])


@pytest.mark.parametrize("scheme", ["rolling", "holdout"])
def test_training_rows_do_not_pass_forecast_origin_in_any_series(scheme):
    frame = make_station_series(fraction=0.6)
    frame["origin"] = frame.week - 3
    data, settings = load_frame(
        frame, data__horizon=3, data__ignore="origin", **SERIES_SETTINGS | {"schemes": [scheme]}
    )
    rows = frame.iloc[data.row_numbers - 1]
    for roles in build_folds(data, scheme, settings).roles:
        train, test = rows[np.isin(roles, [SplitRole.TRAIN, SplitRole.VALIDATION])], rows[roles == SplitRole.TEST]
        assert train.week.max() < test.week.min()
        time_gaps = test.groupby(["river", "gauge"]).origin.min() - train.groupby(["river", "gauge"]).week.max()
        assert (time_gaps.dropna() >= 0).all()


def test_each_series_is_forecast_independently():
    frame = make_station_series()
    evaluation = heldout.evaluate(frame, "y", time="week", group=["river", "gauge"], recipe="linear")
    single_series = frame[frame.river == "Inn"]
    pd.testing.assert_frame_equal(evaluation.predict(frame).loc[single_series.index], evaluation.predict(single_series))
    assert (evaluation.predict(frame).y - frame.y).abs().max() < 3
    with pytest.raises(UserError, match="only 2 for 'Inn, up'"):
        evaluation.predict(pd.concat([frame[frame.river == "Aare"], single_series.sort_values("week")[:2]]))


def test_undeclared_multiple_series_require_group_setting():
    with pytest.raises(UserError, match=r"data\.group=\[river,gauge\]"):
        load_frame(make_station_series(), data__time="week", schemes=["rolling"])
    with pytest.raises(UserError, match=r"data\.group=\[river,gauge\]"):
        load_frame(make_station_series(), data__time="week", data__group="river", schemes=["rolling"])
    staggered = make_station_series().assign(
        station=lambda table: table.river + table.gauge, week=lambda table: table.week + table.rain / 2
    )
    with pytest.raises(UserError, match=r"data\.group=\[station\]"):
        load_frame(staggered, data__time="week", schemes=["rolling"])
    assert (
        len(load_frame(make_station_series(), data__time="week", data__group=[], schemes=["rolling"])[0].row_numbers)
        == 147
    )


def test_strong_categorical_input_is_not_a_series_id():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"valve": rng.choice(["open", "shut"], 80)})
    frame["y"] = 10 * (frame.valve == "open") + rng.normal(size=80)
    assert len(load_frame(frame, data__time="row", schemes=["rolling"])[0].row_numbers) == 79


def test_white_noise_baseline_is_expanding_mean():
    frame = pd.DataFrame({"y": np.random.default_rng(1).normal(size=200)})
    evaluation = heldout.evaluate(frame, "y", time="row", recipe="linear")
    errors = (frame.y - frame.y.expanding().mean().shift())[evaluation.predictions["rolling"].row - 1]
    assert evaluation.scores["rolling"]["naive_rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert "beat the mean" in repr(evaluation)
    assert "No skill" in repr(evaluation)


@pytest.mark.parametrize(("season", "horizon", "back"), [(7, 1, 7), (12, 13, 24)])
def test_seasonal_series_baseline_is_seasonal_naive(season, horizon, back):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": np.resize(10 * rng.normal(size=season), 240) + rng.normal(size=240)})
    evaluation = heldout.evaluate(frame, "y", time="row", horizon=horizon, recipe="linear")
    errors = frame.y.diff(back)[evaluation.predictions["rolling"].row - 1]
    assert evaluation.scores["rolling"]["naive_rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert f"the last season, {season} steps back" in repr(evaluation)
    nonseasonal = heldout.evaluate(frame, "y", time="row", horizon=horizon, recipe="linear", season=0)
    assert nonseasonal.scores["rolling"]["naive_rmse"] > 3 * evaluation.scores["rolling"]["naive_rmse"]


def make_weekly_series(days, seed=0):
    pattern = np.array([50.0, 58, 64, 60, 52, 33, 29])
    return pd.DataFrame(
        {"day": days, "y": pattern[days.dayofweek] + np.random.default_rng(seed).normal(size=len(days))}
    )


def get_lag_distances(times, **overrides):
    """Map each forecast row's index to its distance in rows from the source of its input y[t-2]."""
    frame = pd.DataFrame({"time": times, "y": np.random.default_rng(0).permutation(len(times)) + 0.5})
    data = load_frame(frame, data__time="time", data__horizon=2, schemes=["rolling"], **overrides)[0]
    return dict(
        zip(data.row_numbers - 1, data.row_numbers - 1 - pd.Index(frame.y).get_indexer(data.inputs[:, 0]), strict=True)
    )


TIME_GRIDS = {
    "days": pd.date_range("2024-01-01", periods=60),
    "working days": pd.bdate_range("2024-01-01", periods=60),
    "numbered working days": (pd.bdate_range("2024-01-01", periods=60) - pd.Timestamp("1899-12-30")).days,
    "months": pd.date_range("2019-01-31", periods=60, freq="ME"),
    "months as YYYYMM": pd.date_range("2019-01-01", periods=60, freq="MS").strftime("%Y%m").astype(int),
    "quarters": pd.date_range("2001-01-01", periods=60, freq="QS"),
    "years": np.arange(1960, 2020),
    "tenths": np.arange(60) / 10,
    "local midnights across a change of time": pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin"),
    "opening hours": pd.date_range("2024-01-01 09:00", periods=160, freq="bh"),
}


@pytest.mark.parametrize("grid", TIME_GRIDS)
def test_lags_count_time_steps_on_a_regular_grid(grid):
    times = np.delete(np.asarray(TIME_GRIDS[grid].astype(str) if "local" in grid else TIME_GRIDS[grid]), 30)
    distances = get_lag_distances(times)
    assert {row: distance for row, distance in distances.items() if distance != 2} == {30: 1}


@pytest.mark.parametrize(
    "times",
    [
        np.random.default_rng(0).exponential(size=60).cumsum(),
        [100 * year + month for year in range(2019, 2024) for month in range(1, 13)],
    ],
)
def test_lags_count_rows_for_irregular_or_coded_times(times):
    assert set(get_lag_distances(times).values()) == {2}


def test_seasonal_baseline_aligns_weekdays_despite_missing_days():
    frame = make_weekly_series(pd.date_range("2024-01-01", periods=210)).sample(frac=0.85, random_state=0).sort_index()
    data = load_frame(frame, data__time="day", schemes=["rolling"])[0]
    assert data.baseline_names[2] == "the last season, 7 steps back"
    expected = frame.groupby(frame.day.dt.dayofweek).y.shift().to_numpy()[data.row_numbers - 1]
    np.testing.assert_allclose(data.baseline_forecasts[30:, 2, 0], expected[30:])


def test_missing_day_in_new_rows_gives_missing_lag():
    days = pd.date_range("2024-01-01", periods=500)
    evaluation = heldout.evaluate(make_weekly_series(days[:200]), "y", time="day", rolling={"folds": 5})
    complete = make_weekly_series(days[200:], 1)
    new_rows = complete[complete.index % 10 != 4]
    predicted, observed = evaluation.predict(new_rows), complete.y.shift(-1)[new_rows.index]
    has_missing_lag = np.isin(new_rows.index % 10, [5, 6])
    assert predicted.outside_range[has_missing_lag].str.contains("y (missing)", regex=False).all()
    assert not predicted.outside_range[~has_missing_lag][2:].str.contains("missing").any()
    assert observed.between(predicted.y_low, predicted.y_high)[has_missing_lag].mean() > 0.9


def test_new_row_off_time_grid_is_rejected():
    evaluation = heldout.evaluate(make_weekly_series(TIME_GRIDS["working days"]), "y", time="day", recipe="linear")
    with pytest.raises(UserError, match="data row 6 is off the regular grid"):
        evaluation.predict(make_weekly_series(TIME_GRIDS["days"]))


@pytest.mark.parametrize("recipe", ["gp", "mlp", "forest"])
@pytest.mark.parametrize("growth", ["linear", "exponential"])
def test_forecast_error_is_stable_beyond_training_range(recipe, growth):
    steps, rng = np.arange(400), np.random.default_rng(1)
    values = 20 + 1.5 * steps + 6 * np.sin(steps) + rng.normal(size=400)
    frame = pd.DataFrame({"y": values if growth == "linear" else np.exp(values / 100)})
    overrides = {"log": ["y"]} if growth == "exponential" else {}
    evaluation = heldout.evaluate(frame[:100], "y", time="row", recipe=recipe, rolling={"folds": 4}, **overrides)
    predicted = evaluation.predict(frame)
    errors = (predicted.y - frame.y.shift(-1)) / (frame.y if growth == "exponential" else 1)
    cv_predictions = evaluation.predictions["rolling"]
    cv_errors = (cv_predictions.predicted - cv_predictions.observed) / (
        cv_predictions.observed if growth == "exponential" else 1
    )
    assert np.sqrt(np.square(errors[300:]).mean()) < 1.3 * np.sqrt(np.square(cv_errors).mean())
    assert (predicted.outside_range[300:] == "").mean() > 0.9


def test_stationary_series_is_not_differenced():
    frame = make_weekly_series(TIME_GRIDS["days"])
    assert not load_frame(frame, data__time="day", schemes=["rolling"])[0].schema.is_differenced.any()


def make_late_trend():
    steps = np.arange(200)
    noise = np.random.default_rng(0).normal(size=200)
    return pd.DataFrame({"y": 6 * np.sin(steps) + 1.5 * (steps - 110).clip(min=0) + noise})


@pytest.mark.parametrize("recipe", ["mlp", "forest"])
def test_differencing_is_decided_per_fold(recipe):
    study = heldout.evaluate(make_late_trend(), "y", time="row", recipe=recipe, rolling={"folds": 5}).study
    models = study.results["rolling"].fit_result.models
    is_differenced = [models[fold : fold + 1].schema.is_differenced.any() for fold in range(5)]
    assert (is_differenced[0], is_differenced[-1]) == (False, True)
    assert study.final.model.schema.is_differenced.all()


def test_folds_with_different_trends_are_replayed_exactly(cli, copy_empty_store, tmp_path):
    make_late_trend().to_csv(tmp_path / "lab.csv", index=False)
    cli(tmp_path, "init", "study", "data.path=lab.csv", "data.target=y", "data.time=row", "rolling.folds=5")
    copy_empty_store(tmp_path / "study")
    run_id = parse_best_run_id(cli(tmp_path / "study", "run"))
    for fold in ("1", "5"):
        assert "differ" not in cli(tmp_path / "study", "replay", run_id, "--scheme", "rolling", "--fold", fold)


def test_forecast_is_accurate_with_weak_trend_and_strong_seasonality():
    steps = np.arange(300)
    noise = 0.3 * np.random.default_rng(1).normal(size=300)
    frame = pd.DataFrame({"y": 100 + 0.1 * steps + 15 * np.sin(steps / 2.8) + noise})
    evaluation = heldout.evaluate(frame[:200], "y", time="row", recipe="gp", rolling={"folds": 4})
    errors = (evaluation.predict(frame).y - frame.y.shift(-1))[200:]
    assert np.sqrt(np.square(errors).mean()) < 1.3 * evaluation.scores["rolling"]["rmse"]


def test_missing_day_raises_no_alarm(cli, copy_empty_store, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"day": pd.bdate_range("2023-01-02", periods=300), "x": rng.normal(size=300)})
    frame["y"] = 5 * np.roll(frame.x, 1) + 5 * np.roll(frame.x, 2) + rng.normal(size=300)
    frame[:200].to_csv(tmp_path / "lab.csv", index=False)
    frame[200:].drop(range(210, 300, 8)).to_csv(tmp_path / "new.csv", index=False)
    cli(tmp_path, "init", "study", "data.path=lab.csv", "data.target=y", "data.time=day", "recipe=linear")
    copy_empty_store(project := tmp_path / "study")
    cli(project, "promote", parse_best_run_id(cli(project, "run", "tracking.fold_runs=false")))
    output = cli(project, "score", tmp_path / "new.csv", "--strict")
    assert "with a gap among their lags" in output
