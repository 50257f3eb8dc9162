"""Each setting's declared scope matches the results that the setting affects."""

from dataclasses import replace

import numpy as np
import pytest

from heldout import UserError
from heldout.config.keys import list_setting_keys
from heldout.config.yaml_io import read_yaml
from heldout.core.scopes import Scope, get_scopes
from heldout.evaluation.cross_validation import evaluate_scheme, train_final
from heldout.evaluation.runners import open_runner
from heldout.evaluation.study import FINAL, compute_result_key
from heldout.runtime import serialization
from support import ROOT, load_file, load_frame, make_nonlinear_frame, make_settings

# A valid value for every setting that differs from its default and from its value in any of STUDIES.
CHANGES = {
    **{"recipe": "bayes", "seed": 1, "split_seed": 1, "preprocess": ["power"], "schemes": ["loocv", "holdout"]},
    **{"search": {"model": {"scaling": ["standard", "range"]}}, "inner.folds": 3, "blend.allow_training_data": False},
    **{"data.path": "copy.csv", "data.target": "b", "data.features": ["a", "b"], "data.ignore": ["c"]},
    **{"data.exclude": ["row3"], "data.row_names": "c", "data.task": "regression", "data.positive": "high"},
    **{"data.categories": ["kind"], "data.log": ["dose"], "data.missing": {"a": [-9]}, "data.detection_limit": "half"},
    **{"data.group": ["zone"], "data.group_duplicates": False, "data.check_order": False, "data.time": "dose"},
    **{"data.horizon": 2, "data.lags": 2, "data.input_lags": 2, "data.season": 4, "data.header": 1},
    **{"data.all_rows": True, "data.skip_lines": [5], "data.separator": ",", "data.decimal": "point"},
    **{"data.encoding": "latin-1", "data.samples": "rows", "data.sheet": "2", "data.target_path": "targets.mat"},
    **{"model.hidden": [2], "model.activation": "relu", "model.members": 3, "model.components": 3},
    **{"model.scaling": "range", "model.clip": 0.0, "model.module": {"_target_": "modules.residual.Residual"}},
    **{"model.estimator": {"_target_": "sklearn.linear_model.Ridge"}, "train.method": "ridge", "train.epochs": 3},
    **{"train.patience": 1, "train.refit": True, "train.start": "nguyen_widrow", "train.precision": "float64"},
    **{"train.decay": 0.3, "train.class_decay": 3.0, "train.bayes": "shared", "train.caution": 5.0},
    **{"train.tolerance": 0.5, "train.error_units": "original", "train.mu": 0.1, "train.mu_down": 0.1},
    **{"train.mu_up": 10.0, "train.mu_max": 2.0, "train.min_gradient": 0.1, "train.learning_rate": 0.1},
    **{"train.batch_size": 8, "gp.steps": 1, "gp.tuning_rows": 20, "gp.selective": True, "forest.trees": 2},
    **{"forest.inputs": 0.3, "forest.leaf_rows": 5, "forest.random_cuts": True, "boost.trees": 2, "boost.rate": 0.5},
    **{"boost.leaves": 2, "boost.leaf_rows": 9, "boost.inputs": 0.9, "boost.rows": 0.5, "spectrum.first": "a"},
    **{"spectrum.last": "b", "savgol.window": 5, "savgol.order": 3, "savgol.derivative": 0, "pca.components": 1},
    **{"pca.scale": True, "loocv.validation": 0.4, "repeated.runs": 3, "repeated.validation": 0.3},
    **{"repeated.test": 0.3, "kfold.folds": 4, "kfold.repeats": 2, "kfold.validation": 0.4, "holdout.share": 0.4},
    **{"holdout.path": "test.csv", "holdout.features": ["P"], "holdout.target": ["T"], "rolling.folds": 3},
    **{"rolling.start": 0.7, "rolling.validation": 0.4, "curve.shares": [0.6], "curve.folds": 3, "curve.repeats": 3},
    **{"curve.validation": 0.4, "final.starts": 3, "final.validation": 0.4, "threshold.probability": 0.3},
    **{"threshold.sensitivity": 0.8, "threshold.balanced": True, "intervals.level": 0.8, "intervals.adaptive": False},
    **{"decide.scheme": "kfold", "decide.metric": "mae", "decide.margin": 0.1, "compute.workers": 2},
    **{"compute.device": "cuda", "compute.scheduler": "tcp://127.0.0.1:1", "tracking.uri": "elsewhere"},
    **{"tracking.artifacts": "files", "tracking.experiment": "other", "tracking.fold_runs": False},
    **{"tracking.log_data": False},
}
# These apply to none of STUDIES: they need a workbook, a MATLAB file or a cluster.
INAPPLICABLE = {"data.sheet", "data.target_path", "holdout.features", "holdout.target", "compute.scheduler"}
FAST_SETTINGS = {"schemes": ["kfold"], "kfold.folds": 2, "final.starts": 2, "train.epochs": 5, "inner.folds": 2}
FAST_SETTINGS |= {"gp.steps": 2, "forest.trees": 3, "boost.trees": 3, "rolling.folds": 2, "repeated.runs": 2}
STUDIES = {
    "network on drifting rows": {"data.target": "drifting", "data.features": ["a", "c", "dose"]},
    "bayes": {"recipe": "bayes", "schemes": ["repeated"]},
    "adam": {"recipe": "adam", "schemes": ["holdout"]},
    "classes": {"data.target": "label", "recipe": "ridge"},
    "threshold": {"data.target": "label", "recipe": "linear", "threshold.sensitivity": 0.7},
    "series": {"data.time": "row", "schemes": ["rolling"], "recipe": "pls", "model.components": 2},
    "gp": {"recipe": "gp", "preprocess": ["pca"], "pca.components": 2},
    "forest": {"recipe": "forest", "schemes": ["curve"], "curve.folds": 2, "curve.repeats": 1, "curve.shares": [0.5]},
    "boost": {"recipe": "boost"},
}


def make_frame(seed=0):
    frame = make_nonlinear_frame(60, seed).assign(
        dose=np.random.default_rng(seed).uniform(1, 9, 60), zone=np.arange(60) % 20
    )
    return frame.assign(label=np.where(frame.y > -0.5, "high", "low"), drifting=frame.a + 5 * np.sin(frame.index / 9))


def compute_result_bytes(data, settings, step):
    with open_runner(settings) as runner:
        result = train_final(data, settings, runner) if step == FINAL else evaluate_scheme(data, settings, step, runner)
    return serialization.to_bytes(replace(result, key=""))


def test_every_setting_has_a_scope_and_a_test_value():
    modifiers = Scope.OWN_STEP | Scope.SECRET | Scope.ROW_LABELS
    assert [key for key, scope in get_scopes(type(make_settings())).items() if not scope & ~modifiers] == []
    assert set(CHANGES) == set(list_setting_keys())


@pytest.fixture(scope="module")
def prepare_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scopes")
    for name, seed in (("lab.csv", 0), ("copy.csv", 0), ("test.csv", 1)):
        make_frame(seed).to_csv(directory / name, index=False)

    def prepare(overrides):
        """Return the dataset and the settings, or None if `overrides` is invalid."""
        values = (
            {"data.path": "lab.csv", "data.target": "y", "data.ignore": ["label", "drifting"]}
            | FAST_SETTINGS
            | overrides
        )
        values |= {key: str(directory / values[key]) for key in ("data.path", "holdout.path") if key in values}
        try:
            return load_file(values.pop("data.path"), values.pop("data.target"), **values)
        except UserError:
            return None

    return prepare


@pytest.mark.parametrize("study", STUDIES)
def test_unchanged_result_key_implies_identical_result(study, prepare_study):
    data, settings = prepare_study(STUDIES[study])
    steps = (settings.schemes[0], FINAL)
    expected = {
        step: (compute_result_key(data, settings, step), compute_result_bytes(data, settings, step)) for step in steps
    }
    unchanged_count = 0
    for key, value in CHANGES.items():
        if key in INAPPLICABLE or not (changed := prepare_study(STUDIES[study] | {key: value})):
            continue
        if Scope.DATA not in get_scopes(type(settings))[key]:
            assert serialization.to_bytes(changed[0]) == serialization.to_bytes(data), key
        for step, (result_key, result_bytes) in expected.items():
            if compute_result_key(*changed, step) == result_key:
                assert compute_result_bytes(*changed, step) == result_bytes, (key, step)
                unchanged_count += 1
    assert unchanged_count > len(CHANGES) / 2


def test_every_applicable_change_is_accepted_by_some_study(prepare_study):
    refused = {
        key
        for key, value in CHANGES.items()
        if not any(prepare_study(study | {key: value}) for study in STUDIES.values())
    }
    assert refused <= INAPPLICABLE


def test_final_validation_changes_the_blocked_folds_and_their_key():
    frame = make_frame()[["a", "c", "drifting"]]
    results = []
    for fraction in (0.25, 0.4):
        data, settings = load_frame(frame, "drifting", **FAST_SETTINGS, final__validation=fraction)
        with open_runner(settings) as runner:
            results.append(evaluate_scheme(data, settings, "kfold", runner))
    assert len({result.blocked.predictions.folds_fingerprint for result in results}) == 2
    assert len({result.key for result in results}) == 2


@pytest.mark.parametrize(
    ("stage", "scope"), [("prepare", Scope.DATA), ("report", Scope.REPORT), ("track", Scope.TRACKING)]
)
def test_a_dvc_stage_depends_on_every_setting_of_its_scope(stage, scope):
    (parameters,) = read_yaml(ROOT / "dvc.yaml")["stages"][stage]["params"]
    sections = {
        key.partition(".")[0] for key, declared in get_scopes(type(make_settings())).items() if scope in declared
    }
    assert sections <= set(parameters["outputs/config.json"])
