"""Learning curves."""

import numpy as np
import pytest

import heldout
from heldout.resampling import build_folds
from heldout.runtime.records import SplitRole
from support import load_frame, make_client, make_linear_frame, make_nonlinear_frame

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_learning_curve_matches_least_squares_closed_form():
    """With p normal inputs and n rows, the expected MSE is (1 + 1/n)(n - 2) / (n - p - 2) times the noise variance."""
    curves = [
        heldout.evaluate(make_linear_frame(100, 8, seed), "y", recipe="linear", schemes=["curve"]).scores["curve"][
            "sizes"
        ]
        for seed in range(25)
    ]
    for size in curves[0]:
        row_count = curves[0][size]["rows"]
        expected = (1 + 1 / row_count) * (row_count - 2) / (row_count - 10)
        assert np.mean([sizes[size]["mse"] for sizes in curves]) == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize(("rows", "inputs", "words"), [(120, 40, "would probably help"), (2000, 1, "hardly help")])
def test_summary_states_whether_more_rows_would_help(rows, inputs, words):
    evaluation = heldout.evaluate(make_linear_frame(rows, inputs), "y", recipe="ridge", schemes=["kfold", "curve"])
    assert words in repr(evaluation)


def test_curve_folds_are_nested_keep_groups_and_share_test_rows():
    data, settings = load_frame(
        make_nonlinear_frame(90).assign(subject=np.arange(90) // 3), schemes=["curve"], data__group="subject"
    )
    roles = build_folds(data, "curve", settings).roles.reshape(4, -1, 30, 3)
    assert (roles == roles[..., :1]).all()
    assert ((roles == SplitRole.TEST) == (roles[0] == SplitRole.TEST)).all()
    is_training = np.isin(roles, [SplitRole.TRAIN, SplitRole.VALIDATION])
    assert (is_training[:-1] <= is_training[1:]).all()


def test_curve_is_logged_and_replayed_but_not_ranked(project, cli):
    output = cli(project, "run", "schemes=[curve]", "curve.folds=3", "curve.repeats=1")
    assert "Not ranked" in output
    client = make_client(project)
    run = client.search_runs([client.get_experiment_by_name("lab").experiment_id], "params.schemes = '[curve]'")[0]
    assert [point.step for point in client.get_metric_history(run.info.run_id, "curve_by_rows_rmse")] == [
        10,
        20,
        30,
        40,
    ]
    assert "match" in cli(project, "replay", run.info.run_id, "--fold", "11")
