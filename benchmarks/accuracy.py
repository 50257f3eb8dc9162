"""Accuracy on real datasets: the suite versus other libraries, twenty 90/10 splits, and the fit time of `auto`.

python benchmarks/accuracy.py [suite] [recipes] [peers] [choices] [--recipes NAME ...] [--set KEY=VALUE ...]
python benchmarks/accuracy.py autogluon --python AUTOGLUON_VENV/bin/python
"""

import argparse
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor

import peers
from heldout import Regressor
from heldout.config.overrides import parse_overrides
from heldout.evaluation.cross_validation import train_final
from heldout.execution.process_pool import open_worker_pool
from heldout.execution.runner import Runner
from heldout.learners import build_learner, build_learner_for_schema
from heldout.metrics.autocorrelation import to_target_matrix
from heldout.resampling import build_folds
from heldout.runtime.models.encoding import to_user_scale
from heldout.runtime.models.predict import predict
from heldout.runtime.records import Folds, SplitRole
from tables import PUBLIC_DATA, ROOT, arrays_to_dataset, get_test_indices, load_arrays, load_suite_dataset

DATASET_NAMES = ("yacht", "energy", "concrete", "diabetes", "mtcars", "example")


def compute_rmse(predicted, observed):
    return np.sqrt(np.mean((predicted.ravel() - observed) ** 2))


def print_scores(title, score_splits):
    start = time.perf_counter()
    scores = [
        np.mean(score_splits(*load_arrays(name), get_test_indices(name, len(load_arrays(name)[1]))), axis=0)
        for name in DATASET_NAMES
    ]
    for label, values in zip(np.atleast_1d(title), np.reshape(scores, (len(DATASET_NAMES), -1)).T, strict=True):
        print(
            label, *(f"{value:#.3g}" for value in values), f"{time.perf_counter() - start:.0f} s", sep=" | ", flush=True
        )


def compute_test_errors(data, settings, test_sets):
    """Return each test row's fold and squared error. As in a scheme, 25% of the other rows are for validation."""
    row_count = len(data.row_numbers)
    roles, rng = np.full((len(test_sets), row_count), SplitRole.TRAIN, np.int8), np.random.default_rng(0)
    for fold, test in zip(roles, test_sets, strict=True):
        train_indices = rng.permutation(np.delete(np.arange(row_count), test))
        fold[test], fold[train_indices[: round(len(train_indices) / 4)]] = SplitRole.TEST, SplitRole.VALIDATION
    folds = Folds("benchmark", roles, np.arange(len(test_sets)) + 1)
    with open_worker_pool() as pool:
        fit_result = build_learner_for_schema(settings, data.schema).fit(data, folds, Runner(pool=pool))
    (fold, row) = folds.get_held_out_indices()
    predicted = to_user_scale(data.schema, fit_result.get_held_out_outputs(data, folds))
    return fold, np.square(predicted - to_target_matrix(data.schema, data.targets[row])).sum(axis=1)


def compute_split_rmses(x, y, test_sets, overrides):
    fold, squared_errors = compute_test_errors(*arrays_to_dataset(x, y, **overrides), test_sets)
    return np.sqrt(np.bincount(fold, squared_errors) / np.bincount(fold))


def benchmark_recipes(arguments):
    configurations = {path.stem: {"recipe": path.stem} for path in sorted((ROOT / "conf" / "recipe").glob("*.yaml"))}
    configurations |= {
        "mlp, refit": {"train.refit": True},
        "bayes, inputs": {"recipe": "bayes", "train.bayes": "inputs"},
    }
    print("", *DATASET_NAMES, "time", sep=" | ")
    for title in arguments.recipes or configurations:
        print_scores(
            title,
            lambda x, y, test_sets, overrides=configurations[title]: compute_split_rmses(x, y, test_sets, overrides),
        )


def load_best_peer_errors():
    return pd.read_csv(PUBLIC_DATA / "suite" / "peers.csv", index_col="table").min(axis=1)


def benchmark_suite(arguments):
    """Print each recipe's error divided by the best peer's: RMSE, or root Brier score for classification."""
    ratios = {}
    for recipe in arguments.recipes or ("auto", "gp", "mlp", "boost", "forest", "ridge"):
        ratios[recipe] = {}
        for name, peer_best in load_best_peer_errors().items():
            data, settings, fold = load_suite_dataset(name, recipe)
            settings = settings.replace_values(parse_overrides(arguments.set))
            test_sets = [np.flatnonzero(fold == fold_id) for fold_id in np.unique(fold)]
            ratios[recipe][name] = np.sqrt(compute_test_errors(data, settings, test_sets)[1].mean()) / peer_best
    ratios = pd.DataFrame(ratios)
    summary = pd.DataFrame({"geometric mean": np.exp(np.log(ratios).mean()), "worst": ratios.max()}).T
    print(pd.concat([ratios, summary]).round(3).to_string())


def benchmark_autogluon(arguments):
    """Time one fit of `auto` and of AutoGluon on each dataset's first training split: same cores, imports excluded."""
    command, ratios = [arguments.python, Path(__file__).with_name("autogluon_fit.py")], []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen(command, **pipes) as process,
        open_worker_pool() as pool,
    ):
        names = list(load_best_peer_errors().index)
        for name in [names[0], *names]:  # the first iteration is a warm-up
            data, settings, fold = load_suite_dataset(name, "auto")
            start = time.perf_counter()
            train_final(data.select_rows(fold != fold.min()), settings, Runner(pool=pool))
            seconds = time.perf_counter() - start
            frame = pd.read_csv(PUBLIC_DATA / "suite" / f"{name}.csv")
            frame[fold != fold.min()].drop(columns="fold").to_csv(Path(directory, "table.csv"), index=False)
            print(Path(directory, "table.csv"), file=process.stdin, flush=True)
            peer_seconds = float(next(line for line in process.stdout if line.startswith("seconds")).split()[1])
            ratios.append((seconds, peer_seconds, seconds / peer_seconds))
            print(
                f"{name}: auto {seconds:.1f} s, AutoGluon {peer_seconds:.1f} s; {seconds / peer_seconds:.2f}",
                flush=True,
            )
    print("medians: auto {:.1f} s, AutoGluon {:.1f} s; ratio {:.2f}".format(*np.median(ratios[1:], axis=0)))


def compute_peer_rmse(build_model, x, y, test):
    return compute_rmse(build_model(0).fit(np.delete(x, test, 0), np.delete(y, test)).predict(x[test]), y[test])


def benchmark_sklearn(arguments):
    models = {
        "scikit-learn MLP": peers.build_sklearn_mlp,
        "random forest": lambda seed: RandomForestRegressor(random_state=seed),
        "gradient boosting": lambda seed: GradientBoostingRegressor(random_state=seed),
    }
    for title, build_model in models.items():
        print_scores(
            title,
            lambda x, y, test_sets, build_model=build_model: Parallel(-1)(
                delayed(compute_peer_rmse)(build_model, x, y, test) for test in test_sets
            ),
        )


def score_final_model_strategies(x, y, test):
    """Return the RMSE on `test` of five ways to get a final model, given 10-fold CV on the remaining rows."""
    inner_x, inner_y = np.delete(x, test, 0), np.delete(y, test)
    data, settings = arrays_to_dataset(inner_x, inner_y)
    folds = build_folds(data, "kfold", settings)
    networks = build_learner(settings).fit(data, folds, Runner()).models
    inputs = x[test][:, [int(name[1:]) for name in data.schema.input_names]]
    inner_predictions, outer_predictions = predict(networks, data.inputs), predict(networks, inputs)
    best_index = np.argmin(
        [
            compute_rmse(predicted[test_mask], inner_y[test_mask])
            for predicted, test_mask in zip(inner_predictions, folds.roles == SplitRole.TEST, strict=True)
        ]
    )
    mean_weights = {
        name: array.mean(0, keepdims=True) for name, array in vars(networks).items() if isinstance(array, np.ndarray)
    }
    alternatives = (
        predict(replace(networks, **mean_weights), inputs),
        outer_predictions.mean(0),
        Regressor().fit(inner_x, inner_y).predict(x[test]),
    )
    return [
        compute_rmse(predicted, y[test])
        for predicted in (outer_predictions[0], outer_predictions[best_index], *alternatives)
    ]


def benchmark_final_models(arguments):
    titles = ["one fold's network", "the best fold's", "averaged weights", "averaged predictions", "all rows"]
    print_scores(titles, lambda x, y, test_sets: [score_final_model_strategies(x, y, test) for test in test_sets])


if __name__ == "__main__":
    sections = {
        "suite": benchmark_suite,
        "recipes": benchmark_recipes,
        "peers": benchmark_sklearn,
        "choices": benchmark_final_models,
    }
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=list(sections))
    parser.add_argument("--recipes", nargs="*")
    parser.add_argument("--set", nargs="*", default=[], help="settings for the recipes of `suite`")
    parser.add_argument("--python", help="interpreter of an environment that has AutoGluon")
    arguments = parser.parse_args()
    for section in arguments.sections:
        (sections | {"autogluon": benchmark_autogluon})[section](arguments)
