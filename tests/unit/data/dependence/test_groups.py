"""Dependent rows are grouped or get blocked cross-validation; independent rows are unaffected."""

import json

import numpy as np
import pandas as pd
import pytest

import dependence
import heldout
from heldout import UserError
from heldout.data.dependence.encoded_table import find_connected_components, is_significant_count
from support import EXAMPLE_CSV, get_public_data_path, load_file, load_frame, make_nonlinear_frame


def make_replicates(sample_count=25, replicate_count=3, input_count=6, noise=0.0, seed=0):
    """Return a shuffled frame of replicates with no signal, and each row's sample ID."""
    rng = np.random.default_rng(seed)
    sample_ids = rng.permutation(np.arange(sample_count).repeat(replicate_count))
    x = rng.normal(size=(sample_count, input_count))[sample_ids] + noise * rng.normal(
        size=(len(sample_ids), input_count)
    )
    return dependence.build_frame(x, rng.normal(size=sample_count).round(3)[sample_ids]), sample_ids


def assert_groups_equal(frame, expected_ids, **overrides):
    data = load_frame(frame, **overrides)[0]
    np.testing.assert_array_equal(pd.factorize(data.group_ids)[0], pd.factorize(np.asarray(expected_ids))[0])
    return " ".join(data.metadata.notes)


def make_noise(shape, seed=1):
    return np.random.default_rng(seed).normal(size=shape).round(3)


REPLICATE_VARIANTS = {
    "copies with their own IDs": lambda frame: frame.assign(record_id=np.arange(75) * 13 + 500),
    "copies of classes": lambda frame: frame.assign(y=frame.y > 0),
    "the target measured again": lambda frame: frame.assign(y=frame.y + make_noise(75)),
    "beside a coarse column": lambda frame: frame.assign(y=frame.y + make_noise(75), operator=np.resize([*"ab"], 75)),
    "beside a second target": lambda frame: frame.assign(y=frame.y + make_noise(75), other=make_noise(75, 2)),
    "scans": lambda frame: frame + 0.02 * make_noise((75, 7)),
    "scans of classes": lambda frame: (frame + 0.02 * make_noise((75, 7))).assign(y=frame.y > 0),
}


@pytest.mark.parametrize("kind", REPLICATE_VARIANTS)
def test_replicates_are_grouped_for_any_features_unless_disabled(kind):
    frame, sample_ids = make_replicates()
    frame = REPLICATE_VARIANTS[kind](frame)
    assert "data.group_duplicates=false" in assert_groups_equal(frame, sample_ids)
    assert_groups_equal(frame, sample_ids, data__features="x1")
    assert_groups_equal(frame, range(75), data__group_duplicates=False)


def test_scans_differing_in_offset_and_scale_are_grouped():
    frame, sample_ids = make_replicates(input_count=40, noise=0.01)
    spectra = frame.drop(columns="y").mul(np.exp(make_noise(75) / 3), axis=0).add(5 * make_noise(75, 2), axis=0)
    assert_groups_equal(spectra.assign(y=frame.y > 0), sample_ids)


def test_noisy_scans_with_same_target_are_grouped():
    assert_groups_equal(*make_replicates(input_count=30, noise=0.9))


@pytest.mark.parametrize("name", ["patient", "Subject No.", "mouse_id", "SampleID", "record_id"])
@pytest.mark.parametrize("form", ["{}", "K-{:03}"])
def test_repeated_subject_id_defines_groups(name, form):
    subject = np.arange(60) * 7 % 12
    frame = make_nonlinear_frame().assign(
        visit=np.arange(60) // 12, site_id=subject % 6, **{name: [form.format(s) for s in subject]}
    )
    assert f"'{name}' is an ID that repeats" in assert_groups_equal(frame, subject, data__ignore=name)
    assert_groups_equal(frame, subject, data__features=["a", name])
    assert_groups_equal(frame, range(60), data__group=[])


def test_multiple_columns_form_composite_group_key():
    frame = make_nonlinear_frame().assign(farm=np.arange(60) % 3, field=np.arange(60) % 4)
    assert_groups_equal(frame, np.arange(60) % 12, data__group=["farm", "field"])


def test_shared_design_does_not_merge_subjects():
    design = make_nonlinear_frame(12)[["a", "b", "c"]]
    frame = pd.concat([design] * 6).assign(subject=np.arange(72) // 12, y=make_noise(72))
    assert_groups_equal(frame, np.arange(72) // 12)


@pytest.mark.parametrize("change", [lambda rows: rows, lambda rows: rows.assign(y=["u", "v"])])
def test_holdout_rows_with_duplicate_inputs_are_excluded(change):
    train, test = (
        make_nonlinear_frame(rows, seed).assign(y=["u", "v"] * (rows // 2)) for rows, seed in ((40, 0), (10, 1))
    )
    test = pd.concat([test, change(train[5:7])])
    evaluation = heldout.evaluate(train, "y", test=test, schemes="holdout", recipe="linear")
    assert evaluation.predictions["holdout"].row.tolist() == list(range(41, 51))


def test_holdout_rows_of_training_group_are_excluded():
    train = make_nonlinear_frame(40).assign(patient=np.arange(40) // 2)
    test = make_nonlinear_frame(10, 1).assign(patient=np.arange(18, 28))
    evaluation = heldout.evaluate(train, "y", test=test, schemes="holdout", recipe="linear")
    assert evaluation.predictions["holdout"].row.tolist() == list(range(43, 51))


def test_example_and_designed_experiments_are_not_grouped():
    assert len(set(load_file(EXAMPLE_CSV, "mpg")[0].group_ids)) == 392
    for name, target in (
        ("mtcars_write_csv.csv", "mpg"),
        ("yacht_hydrodynamics.data", "column7"),
        ("iris.csv", "Species"),
    ):
        data = load_file(get_public_data_path(f"tables/{name}"), target)[0]
        assert len(set(data.group_ids)) == len(data.row_numbers)


@pytest.mark.parametrize("draw", dependence.INDEPENDENT_GENERATORS)
def test_independent_data_is_rarely_grouped(draw):
    assert dependence.estimate_grouping_rate(draw, 50, seed=3) <= 0.02


@pytest.mark.parametrize("draw", dependence.DEPENDENT_GENERATORS)
def test_dependent_noise_rarely_shows_skill(draw):
    assert dependence.called_skilful(draw, 20, "mlp", "kfold", seed=3) <= 0.05


def test_poisson_test_and_connected_components_match_scipy():
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.stats import poisson

    rng = np.random.default_rng(0)
    for observed, expected in zip(rng.integers(1, 12, 300), rng.random(300) ** 3 * 2, strict=True):
        p_value = poisson.sf(observed - 1, expected)
        if observed >= 5 * expected and not 0.0015 < p_value < 0.002:
            assert is_significant_count(observed, expected) == (p_value < 0.002)
    for _ in range(50):
        sources, targets = rng.integers(60, size=(2, 45))
        labels = connected_components(coo_array((np.ones(45), (sources, targets)), (60, 60)), directed=False)[1]
        np.testing.assert_array_equal(
            pd.factorize(find_connected_components(60, sources, targets))[0], pd.factorize(labels)[0]
        )


def make_random_walks(row_count=200, seed=0):
    values = np.random.default_rng(seed).normal(size=(row_count, 4)).cumsum(axis=0)
    return dependence.build_frame(values[:, 1:], values[:, 0].round(3))


@pytest.mark.parametrize("scheme", ["kfold", "repeated", "holdout"])
def test_autocorrelated_rows_report_both_scores_and_conservative_verdict(scheme):
    frame = (
        make_random_walks()
        .assign(date=pd.date_range("2024-01-01", periods=200).strftime("%d.%m.%Y"))
        .sample(frac=1, random_state=0)
    )
    evaluation = heldout.evaluate(frame, "y", schemes=scheme, repeated={"runs": 20})
    scores = evaluation.scores[scheme]
    assert scores["neighbours"]["rmse"] > 1.5 * scores["rmse"]
    for phrase in ("the order of 'date'", f"{scores['rmse']:.2f}", f"{scores['neighbours']['rmse']:.2f}", "No skill"):
        assert phrase in repr(evaluation)
    assert "neighbours" not in heldout.evaluate(frame, "y", schemes="kfold", check_order=False).scores["kfold"]


def test_plots_use_blocked_cv_predictions(tmp_path):
    evaluation = heldout.evaluate(make_random_walks(), "y", schemes="kfold")
    evaluation.save(tmp_path)
    plotted = pd.read_csv(tmp_path / "predicted.csv")
    assert np.mean((plotted.observed - plotted.predicted) ** 2) == pytest.approx(
        evaluation.scores["kfold"]["neighbours"]["mse"]
    )
    assert "(with neighbours held out together)" in evaluation.report


def test_prediction_intervals_widen_with_blocked_cv():
    widths = []
    for check_order in (True, False):
        predictions = heldout.evaluate(make_random_walks(), "y", schemes="kfold", check_order=check_order).predict(
            make_random_walks()
        )
        widths.append((predictions.y_high - predictions.y_low).mean())
    assert widths[0] > 1.5 * widths[1]


def test_real_skill_is_detected_despite_autocorrelation():
    frame = make_random_walks().assign(y=lambda table: table.x0 - table.x1 + 0.3 * table.y)
    scores = heldout.evaluate(frame, "y", schemes="kfold", recipe="linear").scores["kfold"]
    assert ("neighbours" in scores, scores["versus_naive"]) == (True, "better")


@pytest.mark.parametrize("by", ["y", "a", ["kind", "b"]])
def test_sorted_independent_rows_skip_blocked_cv(by):
    assert (
        "neighbours"
        not in heldout.evaluate(make_nonlinear_frame(120).sort_values(by), "y", schemes="kfold").scores["kfold"]
    )


def test_gate_and_ranking_use_blocked_cv_score(create_project, cli, tmp_path):
    directory = create_project(tmp_path, make_random_walks())
    output = cli(directory, "run", "recipe=mlp,linear", "schemes=[kfold]")
    assert "with neighbours held out together, because kfold flatters" in output
    assert not json.loads(cli(directory, "compare", "--json"))["rankings"][0]["shows_skill"]
    with pytest.raises(UserError, match="not shown to beat the mean with neighbours held out together"):
        cli(directory, "promote", "mlp")


@pytest.mark.parametrize("scheme", ["kfold", "loocv", "repeated"])
@pytest.mark.parametrize(("sizes", "share"), [((15, 15), 1 / 2), ((11, 11, 11), 1 / 3)])
def test_majority_baseline_is_never_below_chance(scheme, sizes, share):
    frame = make_nonlinear_frame(sum(sizes)).assign(
        y=np.random.default_rng(0).permutation(np.repeat([*"uvw"][: len(sizes)], sizes))
    )
    scores = heldout.evaluate(frame, "y", schemes=scheme, recipe="linear", repeated={"runs": 200}).scores[scheme]
    assert scores["naive_accuracy"] == pytest.approx(share, abs=0.02 if scheme == "repeated" else 1e-12)
    assert scores["naive_log_loss"] == pytest.approx(np.log(len(sizes)))


def test_id_only_on_first_row_of_each_group_is_rejected():
    frame = make_nonlinear_frame().assign(patient=[f"P{row}" if row % 5 == 0 else None for row in range(60)])
    with pytest.raises(UserError, match=r"data row 2, has no 'patient'.*Fill it down"):
        load_frame(frame)


@pytest.mark.parametrize("name", ["day", "RunOrder"])
def test_shuffled_rows_are_ordered_by_day_or_run_column(name):
    frame = make_random_walks().assign(**{name: range(1, 201)}).sample(frac=1, random_state=0)
    assert f"the order of '{name}'" in repr(heldout.evaluate(frame, "y", schemes="kfold"))


def test_curve_sorted_by_elapsed_time_skips_blocked_cv():
    hours = np.linspace(0.5, 48, 60)
    frame = pd.DataFrame({"time_h": hours, "y": 100 * np.exp(-hours / 8) + 2 * make_noise(60)})
    assert "neighbours" not in heldout.evaluate(frame, "y", schemes="kfold").scores["kfold"]


def test_polynomial_features_of_rounded_input_are_not_replicates():
    x = np.random.default_rng(0).integers(-30, 50, 300) / 20
    assert_groups_equal(dependence.build_frame(np.vander(x, 5)[:, 3::-1] * 1e3, make_noise(300)), range(300))


def test_calibration_over_three_orders_of_magnitude_shows_skill():
    standards = np.repeat([0, 1, 2, 5, 10, 20, 50, 100, 200, 500], 5)
    frame = dependence.build_frame(standards[:, None] * [0.01, 0.02, 0.005] + 0.005 * make_noise((50, 3)), standards)
    assert heldout.evaluate(frame, "y", schemes="kfold", recipe="linear").scores["kfold"]["versus_naive"] == "better"
