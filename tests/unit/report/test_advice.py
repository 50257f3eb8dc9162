"""The advice in the last line of the summary."""

import shlex

import pytest

import heldout
from heldout.runtime.errors import UserError
from support import make_client, make_linear_frame, make_nonlinear_frame, parse_best_run_id

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_advice_gives_runnable_command_if_linear_model_is_better(tmp_path, create_project, cli):
    project = create_project(tmp_path, make_linear_frame(60, 12, noise=0.05))
    last_line = cli(project, "run", "schemes=[kfold]", "search.model.hidden=[[9],[10]]", "inner.folds=2").splitlines()[
        -1
    ]
    assert last_line.startswith("Use a linear model instead")
    output = cli(project, *shlex.split(last_line.partition(": heldout ")[2]))
    assert make_client(project).get_run(parse_best_run_id(output)).data.params["recipe"] == "linear"


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (make_nonlinear_frame(200, noise=0.05), "Use the final model"),
        (make_linear_frame(60, 12, noise=0.05), "Use a linear model instead"),
        (make_linear_frame(60, 3, noise=1e3), "No skill has been shown"),
    ],
)
def test_advice_depends_on_baseline_comparison(frame, words):
    assert repr(heldout.evaluate(frame, "y", schemes=["kfold"])).splitlines()[-1].startswith(words)


def test_poor_holdout_result_is_reported_and_blocks_promotion(tmp_path, create_project, cli):
    project = create_project(tmp_path, make_linear_frame(60, 3))
    make_linear_frame(40, 3, seed=1).assign(y=lambda rows: -rows.y).to_csv(project / "data" / "test.csv", index=False)
    output = cli(project, "run", "recipe=linear", "schemes=[kfold,holdout]", "holdout.path=data/test.csv")
    assert output.splitlines()[-1].startswith("The rows that were set aside were predicted clearly worse")
    with pytest.raises(UserError, match="holdout rows clearly worse"):
        cli(project, "promote", "linear")


def test_advice_omits_overrides_of_removed_scheme(tmp_path, create_project, cli):
    project = create_project(tmp_path, make_linear_frame(40, 3, noise=1e3))
    overrides = ("recipe=linear", "schemes=[repeated]", "repeated.runs=10", "decide.scheme=repeated")
    command = shlex.split(cli(project, "run", *overrides).splitlines()[-1].partition(": heldout run ")[2])
    assert "recipe=auto" in command
    assert not [argument for argument in command if argument.startswith("repeated.")]
    cli(project, "check", *command)
