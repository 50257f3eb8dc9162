"""Classification metrics, compared with scikit-learn, and the decision threshold."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import heldout
from heldout.evaluation.cross_validation import fit_folds
from heldout.execution.runner import Runner
from heldout.metrics.classification import compute_roc_curve
from heldout.resampling import build_folds
from heldout.runtime.errors import UserError
from heldout.runtime.records import SplitRole
from support import load_champion, load_frame, make_client, parse_best_run_id

QUICK_OVERRIDES = {"schemes": ["kfold"], "kfold": {"folds": 5}, "final": {"starts": 2}}


def make_imbalanced_frame(row_count=550, seed=0, intercept=-3.0):
    """Return a binary table with weak predictors. At the default `intercept`, about 10% of the rows are "ill"."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=[*"abc"])
    probability = 1 / (1 + np.exp(-(intercept + 1.2 * frame.a + 0.6 * frame.b)))
    return frame.assign(y=np.where(rng.random(row_count) < probability, "ill", "well"))


@pytest.mark.parametrize("choices", [{}, {"positive": "well"}, {"threshold": {"probability": 0.2}}])
@pytest.mark.parametrize("recipe", ["mlp", "forest"])  # a forest's probabilities have ties
def test_binary_metrics_match_sklearn(recipe, choices):
    evaluation = heldout.evaluate(
        make_imbalanced_frame(250, intercept=-1.5),
        "y",
        recipe=recipe,
        forest={"trees": 20},
        **QUICK_OVERRIDES,
        **choices,
    )
    table, positive = evaluation.predictions["kfold"], choices.get("positive", "ill")
    y_true, y_pred, probability = table.observed == positive, table.predicted == positive, table[f"p_{positive}"]
    logits = np.log(probability / (1 - probability))
    expected = {
        "sensitivity": metrics.recall_score(y_true, y_pred),
        "specificity": metrics.recall_score(~y_true, ~y_pred),
        "ppv": metrics.precision_score(y_true, y_pred),
        "npv": metrics.precision_score(~y_true, ~y_pred),
        "auc": metrics.roc_auc_score(y_true, probability),
        "brier": metrics.brier_score_loss(y_true, probability),
        "log_loss": metrics.log_loss(y_true, probability),
        "accuracy": metrics.accuracy_score(y_true, y_pred),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_true, y_pred),
    }
    scores = evaluation.scores["kfold"]
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert all(scores[f"{name}_low"] < scores[name] < scores[f"{name}_high"] for name in expected)
    assert all(f"linear_{name}" in scores for name in expected)
    threshold = choices.get("threshold", {}).get("probability", 0.5)
    assert probability[~y_pred].max() - 1e-6 < threshold < probability[y_pred].min() + 1e-6

    slope = LogisticRegression(C=1e12, tol=1e-10).fit(logits.to_frame(), y_true).coef_[0, 0]
    assert scores["calibration_slope"] == pytest.approx(slope, rel=1e-4)
    # At the maximum-likelihood intercept, the recalibrated probabilities sum to the number of positives.
    assert (1 / (1 + np.exp(-logits - scores["calibration_intercept"]))).sum() == pytest.approx(y_true.sum())
    expected_roc = metrics.roc_curve(y_true, probability, drop_intermediate=False)[:2]
    np.testing.assert_allclose(compute_roc_curve(evaluation.study.primary_predictions), expected_roc)


def test_multiclass_metrics_match_sklearn():
    frame = make_imbalanced_frame(200).assign(
        y=lambda rows: pd.cut(rows.a + rows.c, [-9, -1, 0.3, 9], labels=[*"pqr"]).astype(str)
    )
    evaluation = heldout.evaluate(frame.drop(columns="c"), "y", **QUICK_OVERRIDES)
    table, scores = evaluation.predictions["kfold"], evaluation.scores["kfold"]
    probabilities = table[["p_p", "p_q", "p_r"]]
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(table.observed, probabilities, multi_class="ovr"))
    assert scores["brier"] == pytest.approx(
        np.square(probabilities - pd.get_dummies(table.observed).values).sum(axis=1).mean()
    )
    recalls = metrics.recall_score(table.observed, table.predicted, average=None)
    assert [scores["classes"][name]["recall"] for name in "pqr"] == pytest.approx(recalls)


def test_baseline_auc_matches_logistic_regression():
    frame = make_imbalanced_frame(400, intercept=-1)
    scores = heldout.evaluate(frame, "y", **QUICK_OVERRIDES).scores["kfold"]
    probability = cross_val_predict(LogisticRegression(), frame[[*"abc"]], frame.y == "ill", method="predict_proba")[
        :, 1
    ]
    assert scores["linear_auc"] == pytest.approx(metrics.roc_auc_score(frame.y == "ill", probability), abs=0.015)


def test_summary_counts_minority_class_and_suggests_balanced_threshold():
    evaluation = heldout.evaluate(make_imbalanced_frame(), "y", recipe="linear", **QUICK_OVERRIDES)
    table, (first, verdict, *_, last) = evaluation.predictions["kfold"], repr(evaluation).splitlines()
    positives = table[table.observed == "ill"]
    assert f"find {(positives.predicted == 'ill').sum()} of {len(positives)} 'ill'" in first
    assert verdict.startswith("Judged by log loss")
    assert last.endswith("evaluate(..., settings={'threshold.balanced': True})")


def test_sensitivity_threshold_generalizes_and_preserves_probabilities():
    new_frame, sensitivities = make_imbalanced_frame(5000, 99), []
    for seed in range(8):
        untuned, tuned = (
            heldout.evaluate(
                make_imbalanced_frame(400, seed), "y", recipe="linear", **QUICK_OVERRIDES, threshold=rule
            ).predict(new_frame)
            for rule in ({}, {"sensitivity": 0.8})
        )
        np.testing.assert_array_equal(untuned.y_p_ill, tuned.y_p_ill)
        sensitivities.append((tuned.y[new_frame.y == "ill"] == "ill").mean())
    assert 0.77 < np.mean(sensitivities) < 0.88


@pytest.mark.parametrize("rule", [{"threshold.sensitivity": 0.9}, {"threshold.balanced": True}])
def test_fold_threshold_is_independent_of_test_rows(rule):
    data, settings = load_frame(make_imbalanced_frame(150, intercept=-1), **QUICK_OVERRIDES, **rule)
    folds = build_folds(data, "kfold", settings)
    inputs, targets, is_test = data.inputs.copy(), data.targets.copy(), folds.roles[2] == SplitRole.TEST
    inputs[is_test], targets[is_test] = 5 - inputs[is_test], 1 - targets[is_test]
    all_folds = fit_folds(data, settings, folds, Runner())[1]
    single_fold = fit_folds(replace(data, inputs=inputs, targets=targets), settings, folds[2:3], Runner())[1]
    assert single_fold[0] == all_folds[2]
    assert len(set(all_folds)) > 1


def test_the_registered_model_uses_the_threshold_and_runs_rank_by_auc(tmp_path, create_project, cli):
    frame = make_imbalanced_frame(300, intercept=-2)
    project = create_project(tmp_path, frame)
    output = cli(project, "run", "recipe=linear,mlp", "schemes=[kfold]", "threshold.balanced=true", "decide.metric=auc")
    assert "Ranked by kfold AUC" in output
    cli(project, "promote", parse_best_run_id(output), "--force")
    assert "match" in cli(project, "replay", parse_best_run_id(output))
    served = load_champion(project).predict(frame)
    assert served.y_p_ill[served.y == "well"].max() < served.y_p_ill[served.y == "ill"].min() < 0.35


def test_log_loss_tie_is_broken_in_favor_of_best_threshold(tmp_path, create_project, cli):
    project = create_project(tmp_path, make_imbalanced_frame(300, intercept=-2))
    output = cli(project, "run", "recipe=linear", "schemes=[kfold]", "threshold.probability=0.99,0.2,0.5")
    assert make_client(project).get_run(parse_best_run_id(output)).data.params["threshold.probability"] == "0.2"


def test_missed_class_and_unattainable_sensitivity_are_reported():
    def get_summary(frame, **overrides):
        return repr(heldout.evaluate(frame, "y", recipe="linear", schemes=["kfold"], **overrides))

    assert "support a sensitivity of at most" in get_summary(make_imbalanced_frame(), threshold={"sensitivity": 0.995})
    last_line = get_summary(make_imbalanced_frame(), threshold={"probability": 0.9}).splitlines()[-1]
    assert last_line.endswith("settings={'threshold.probability': None, 'threshold.balanced': True})")
    multiclass = make_imbalanced_frame().assign(
        y=lambda rows: np.where((rows.y == "well") & (rows.c > 0), "fit", rows.y)
    )
    assert get_summary(multiclass).endswith("its calls miss most of 'ill'.")


def test_the_estimator_uses_the_threshold():
    frame = make_imbalanced_frame(200, intercept=-1)
    classifier = heldout.Classifier("linear", settings={"threshold.probability": 0.1}).fit(frame[[*"abc"]], frame.y)
    y_pred = classifier.predict(frame[[*"abc"]]) == "ill"
    np.testing.assert_array_equal(y_pred, classifier.predict_proba(frame[[*"abc"]])[:, 0] >= 0.1)


@pytest.mark.parametrize(
    ("target", "choices", "message"),
    [
        ("y", {"positive": "sick"}, "no class of y"),
        ("a", {"positive": "ill"}, "needs two classes"),
        ("a", {"threshold": {"balanced": True}}, "needs two classes"),
        ("y", {"threshold": {"balanced": True, "sensitivity": 0.9}}, "threshold"),
        ("y", {"threshold": {"probability": 1.5}}, "threshold.probability"),
    ],
)
def test_invalid_positive_class_or_threshold_is_rejected(target, choices, message):
    with pytest.raises(UserError, match=message):
        heldout.evaluate(make_imbalanced_frame(100, intercept=-1), target, **QUICK_OVERRIDES, **choices)
