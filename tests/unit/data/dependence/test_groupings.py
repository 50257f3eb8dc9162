"""Groups, identifiers and synthetic rows are detected from the values, regardless of column names."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial import distance
from sklearn.linear_model import LinearRegression
from sklearn.metrics import root_mean_squared_error

import dependence
import heldout
from heldout import UserError
from heldout.data.dependence.group_effects import convert_f_to_z
from support import EXAMPLE_CSV, get_public_data_path, load_file, load_frame, make_nonlinear_frame


def make_grouped_frame(name, format_label=int, seed=0):
    """Return rows whose target is a per-group offset plus noise, and whose inputs identify the group."""
    rng = np.random.default_rng(seed)
    group = rng.permutation(150) % 15
    frame = dependence.build_frame(2 * rng.normal(size=(15, 3))[group] + rng.normal(size=(150, 3)), 0.0)
    y = rng.normal(size=15)[group] + 0.3 * rng.normal(size=150)
    return frame.assign(y=y.round(3), **{name: [format_label(code + 40) for code in group]})


@pytest.mark.parametrize("name", ["Klasse", "école", "羊", "v7"])
def test_integer_group_column_adds_grouped_cv_and_decides_verdict(name):
    evaluation = heldout.evaluate(make_grouped_frame(name), "y", recipe="gp", schemes="kfold")
    scores = evaluation.scores["kfold"]
    assert (scores["neighbours"]["grouped_by"], scores["versus_naive"] == "better") == (name, False)
    assert scores["neighbours"]["rmse"] > 2 * scores["rmse"]
    assert f"For a new '{name}'" in repr(evaluation)
    assert f"rows with the same {name} shared an offset" in evaluation.report
    blocked = evaluation.study.results["kfold"].blocked.predictions
    assert (pd.Series(blocked.fold).groupby(blocked.group_id).nunique() == 1).all()


def test_grouped_cv_decides_verdict_only_if_category_is_not_an_input():
    frame = make_grouped_frame("brebis", lambda code: f"K{code}")
    as_input = heldout.evaluate(frame, "y", recipe="gp", schemes="kfold")
    scores = as_input.scores["kfold"]
    assert (scores["versus_naive"], "neighbours" in scores) == ("better", False)
    assert scores["new_groups"]["rmse"] > 2 * scores["rmse"]
    assert "For a new 'brebis'" in repr(as_input)
    assert as_input.predict(frame.assign(brebis="new")).y.isna().all()
    ignored = heldout.evaluate(frame, "y", recipe="gp", schemes="kfold", ignore="brebis").scores["kfold"]
    assert (ignored["versus_naive"] == "better", ignored["neighbours"]["clearly_worse"]) == (False, True)


def test_crossed_groupings_are_detected_but_group_attribute_is_not():
    frame, rng = make_grouped_frame("ward"), np.random.default_rng(1)
    frame["plate"] = rng.permutation(150) % 10
    frame["y"] += np.resize([1.0, -1, 0.5, -0.5], 10)[frame.plate]
    frame["floor"] = frame.ward % 7
    assert set(load_frame(frame)[0].grouping_columns) == {"ward", "plate"}


@pytest.mark.usefixtures("blank_figures")
def test_the_gate_and_the_ranking_use_the_grouped_folds(create_project, cli, tmp_path):
    project = create_project(tmp_path, make_grouped_frame("ward"), "schemes=[kfold]")
    output = cli(project, "run", "recipe=gp,linear", "data.ignore=[],[ward]")
    assert "with the rows of each 'ward' held out together" in output
    (ranking,) = json.loads(cli(project, "compare", "--json"))["rankings"]
    assert (len(ranking["runs"]), ranking["shows_skill"]) == (4, False)
    with pytest.raises(UserError, match="not shown to beat the mean with the rows of each 'ward'"):
        cli(project, "promote", "gp data.ignore=[]")


def test_true_signal_beats_baseline_under_grouped_cv():
    frame = make_grouped_frame("ward").assign(y=lambda rows: rows.y + 2 * rows.x0)
    assert heldout.evaluate(frame, "y", recipe="gp", schemes="kfold").scores["kfold"]["versus_naive"] == "better"


def test_example_and_public_suite_have_no_false_detections():
    assert load_file(EXAMPLE_CSV, "mpg")[0].grouping_columns == ()
    for path in get_public_data_path("suite").glob("*.csv"):
        if path.stem != "peers":
            data = load_frame(pd.read_csv(path).drop(columns="fold"), "target")[0]
            assert data.metadata.dropped_rows == ()
            assert data.grouping_columns == () or path.stem not in ("yacht", "energy", "servo")


@pytest.mark.parametrize("name", ["PID", "Lot", "case"])
def test_column_with_ambiguous_name_stays_an_input(name):
    frame = make_nonlinear_frame(120).assign(**{name: np.random.default_rng(0).integers(7, size=120)})
    data = load_frame(frame.assign(y=frame.y + 2 * frame[name]))[0]
    assert (name in data.schema.input_names, len(set(data.group_ids)), data.grouping_columns) == (True, 120, ())


def test_predictive_column_with_id_name_raises_error():
    frame = make_nonlinear_frame(120).assign(batch=2 ** np.random.default_rng(0).integers(2, 10, size=120))
    frame["y"] += np.log2(frame.batch)
    with pytest.raises(UserError, match=r"'batch' is named like an ID.*data\.features"):
        load_frame(frame)
    data = load_frame(frame, data__features=["*", "batch"])[0]
    assert ("batch" in data.schema.input_names, len(set(data.group_ids))) == (True, 120)


def test_text_column_named_subject_is_categorical():
    subjects = np.resize(["Maths", "Physics", "History", "Music", "French"], 60)
    assert "subject" in load_frame(make_nonlinear_frame().assign(subject=subjects))[0].schema.input_names


@pytest.mark.parametrize("numbers", [np.arange(60) + 7300, np.random.default_rng(0).integers(1, 4, 60).cumsum() + 90])
def test_serial_number_correlated_with_target_raises_error(numbers):
    sorted_frame = make_nonlinear_frame().sort_values("y")
    for frame in (
        sorted_frame.assign(Eingang=numbers),
        sorted_frame.assign(Eingang=numbers).sample(frac=1, random_state=0),
    ):
        with pytest.raises(UserError, match="'Eingang' counts up"):
            load_frame(frame)
    assert "Eingang" in load_frame(make_nonlinear_frame().assign(Eingang=numbers))[0].schema.input_names
    assert "temperature" in load_frame(sorted_frame.assign(temperature=numbers))[0].schema.input_names


@pytest.mark.parametrize(
    "numbers",
    [10 * np.arange(60), np.random.default_rng(0).integers(1, 40, 60).cumsum(), np.r_[5000:5007, 5006, 5008:5060]],
)
@pytest.mark.parametrize("has_classes", [True, False])
def test_sparse_serial_numbers_raise_error_if_sorted_by_target(numbers, has_classes):
    frame = make_nonlinear_frame().sort_values("y").assign(Eingang=numbers)
    with pytest.raises(UserError, match="'Eingang' counts up"):
        load_frame(frame.assign(y=np.repeat(["ill", "well"], 30)) if has_classes else frame)


@pytest.mark.parametrize("noise", [0, 0.3])
def test_sweep_with_monotonic_response_is_accepted(noise):
    frame = make_nonlinear_frame().assign(Drehzahl=10 * np.arange(60) + 400)
    frame["y"] = np.sqrt(frame.Drehzahl) + noise * frame.c
    assert "Drehzahl" in load_frame(frame)[0].schema.input_names


def make_offset_frame(codes, name="ewe"):
    rng = np.random.default_rng(3)
    group = rng.permutation(20 * len(codes)) % len(codes)
    offsets = np.resize([1.0, -1.5, 0.4, 1.8, -0.9], len(codes))[group]
    frame = pd.DataFrame({"a": rng.normal(size=len(group)), "y": offsets + 0.3 * rng.normal(size=len(group))})
    return frame.assign(**{name: np.array(codes)[group]})


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("ewe", [1, 2, 3, 4, 6, 7, 8, 9, 10]),
        ("ewe", [101, 104, 117, 203, 250, 311, 340]),
        ("temp_sensor", range(1, 13)),
    ],
)
def test_few_irregular_codes_are_detected_as_groups(name, codes):
    assert load_frame(make_offset_frame([*codes], name))[0].grouping_columns == (name,)


def test_holdout_with_known_groups_shows_no_skill_on_new_groups():
    frame = make_offset_frame([*range(1, 13)])
    for test, is_shared in ((frame[180:], True), (frame[180:].assign(ewe=lambda rows: rows.ewe + 12), False)):
        scores = heldout.evaluate(frame[:180], "y", test=test, recipe="forest", schemes="holdout").scores["holdout"]
        assert ("neighbours" in scores) == is_shared
        assert scores["versus_naive"] != "better"


@pytest.mark.parametrize("integer_count", [6, 8])
def test_interpolated_rows_are_detected_after_rounding_to_integers(integer_count):
    rng = np.random.default_rng(0)
    originals = rng.normal(50, 10, (180, 8))
    nearest = np.argsort(distance.cdist(originals[:30], originals[:30]))
    start = rng.integers(30, size=120)
    steps = originals[nearest[start, rng.integers(1, 6, 120)]] - originals[start]
    values = np.vstack([originals, originals[start] + rng.random((120, 1)) * steps])
    values[:, :integer_count] = values[:, :integer_count].round()
    frame = dependence.build_frame(values, np.repeat(["ill", "well", "ill"], [30, 150, 120]))
    rows = load_frame(frame)[0].row_numbers
    assert np.isin(np.arange(31, 181), rows).all()
    assert len(rows) < 195


@pytest.mark.parametrize("has_classes", [True, False])
def test_interpolated_rows_are_dropped_and_reported(has_classes):
    rng = np.random.default_rng(0)
    originals = rng.normal(size=(80, 5))
    start = rng.integers(15, size=40)
    fraction = rng.uniform(0.05, 0.95, (40, 1))
    nearest = np.argsort(distance.cdist(originals[:15], originals[:15]))
    end = nearest[start, rng.integers(1, 4, 40)]
    values = np.vstack([originals, originals[start] + fraction * (originals[end] - originals[start])])
    is_rare = (np.arange(120) < 15) | (np.arange(120) >= 80)
    frame = dependence.build_frame(
        values[:, :4], np.where(is_rare, "ill", "well") if has_classes else values[:, 4].round(3)
    )
    assert len(load_frame(frame, data__group_duplicates=False)[0].row_numbers) == 120
    if not has_classes:  # regression has no second class to use as a control for collinear rows
        with pytest.raises(UserError, match="40 rows, such as data row 81, lie on the straight line"):
            load_frame(frame)
        return
    evaluation = heldout.evaluate(frame, "y", recipe="linear", schemes="kfold")
    assert evaluation.study.data.row_numbers.tolist() == list(range(1, 81))
    assert "40 further rows that had been interpolated between two others (data rows 81, 82," in evaluation.report


def test_columns_derived_from_one_count_create_no_groups():
    rng = np.random.default_rng(2)
    for _ in range(20):
        passed = rng.integers(60, 100, 30)
        failed = 160 - passed - (rng.random(30) < 0.1)
        frame = make_nonlinear_frame(30).assign(
            passed=passed, failed=failed, rate=(passed / (passed + failed)).round(3)
        )
        assert len(set(load_frame(frame)[0].group_ids)) == 30


def test_holdout_file_is_also_scored_in_full_and_dropped_rows_are_reported():
    train = make_nonlinear_frame(60).drop(columns="kind")
    test = pd.concat([make_nonlinear_frame(20, 1).drop(columns="kind"), train[:8].assign(y=lambda rows: rows.y + 3)])
    evaluation = heldout.evaluate(train, "y", test=test, recipe="linear", schemes=["kfold", "holdout"])
    reference = LinearRegression().fit(train[[*"abc"]], train.y).predict(test[[*"abc"]])
    scores = evaluation.scores["holdout"]
    assert scores["rmse"] == pytest.approx(root_mean_squared_error(test.y[:20], reference[:20]))
    assert scores["whole_file"]["rmse"] == pytest.approx(root_mean_squared_error(test.y, reference))
    assert "On all 28 rows of the test file" in repr(evaluation)
    assert "(data rows 81, 82, 83, 84, 85, 86, 87, 88)" in evaluation.report


def test_f_to_z_conversion_matches_scipy():
    for dof in ((5, 20), (14, 135), (60, 60), (2, 100)):
        for z in (1.0, 2.5, 3.3):
            assert convert_f_to_z(stats.f.isf(stats.norm.sf(z), *dof), *dof) == pytest.approx(z, abs=0.07)
