"""Baselines that use other libraries. As a script, it runs a conventional scikit-learn and MLflow workflow."""

import pickle
import sys
import warnings
from pathlib import Path

import numpy as np

import plain

TRAIN, VALIDATION, TEST = 1, 2, 3


def build_sklearn_mlp(seed):
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    warnings.filterwarnings("ignore", module="sklearn")
    network = MLPRegressor(hidden_layer_sizes=(10,), activation="tanh", solver="lbfgs", random_state=seed)
    return TransformedTargetRegressor(make_pipeline(StandardScaler(), network), transformer=StandardScaler())


def fit_sklearn_mlp(x, y, test_mask, seed):
    """Return the model and its test MSE. L-BFGS has no early stopping, so it also trains on the validation rows."""
    model = build_sklearn_mlp(seed).fit(x[~test_mask], y[~test_mask])
    return model, np.mean((model.predict(x[test_mask]) - y[test_mask]) ** 2)


def split_and_scale(x, y, roles):
    train_mask = roles == TRAIN
    std = x[train_mask].std(0)
    x = (x - x[train_mask].mean(0)) / np.where(std > 0, std, 1)
    y_scaled = (y - y[train_mask].mean()) / y[train_mask].std()
    splits = [
        (x[roles == role].astype("f4"), y_scaled[roles == role].astype("f4")) for role in (TRAIN, VALIDATION, TEST)
    ]
    return *splits, y[train_mask].var()


def fit_numpy_lm(x, y, roles, seed):
    train, validation, test, variance = split_and_scale(x, y, roles)
    fan_in = np.repeat([x.shape[1], 10], [10 * (x.shape[1] + 1), 11])
    initial_weights = np.random.default_rng(seed).standard_normal(len(fan_in)) * 0.3 / np.sqrt(fan_in)
    weights, _ = plain.train_network(initial_weights.astype("f4"), *train, *validation, 10)
    return np.mean((plain.compute_forward_pass(weights, test[0], 10)[1] - test[1]) ** 2) * variance


def fit_torch_lm(x, y, roles, seed):
    import torch
    import torch_levenberg_marquardt as tlm

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    *splits, variance = split_and_scale(x, y, roles)
    train, validation, test = ((torch.tensor(inputs), torch.tensor(targets)[:, None]) for inputs, targets in splits)
    network = torch.nn.Sequential(torch.nn.Linear(x.shape[1], 10), torch.nn.Tanh(), torch.nn.Linear(10, 1))
    trainer = tlm.training.LevenbergMarquardtModule(network, tlm.loss.MSELoss())
    best_error, best_epoch, error = np.inf, 0, np.nan
    for epoch in range(1000):
        should_stop = trainer.training_step(*train)[2]
        with torch.no_grad():
            val_error, test_error = (
                float((network(inputs) - targets).square().mean()) for inputs, targets in (validation, test)
            )
        if val_error < best_error:
            best_error, best_epoch, error = val_error, epoch, test_error
        if should_stop or epoch - best_epoch >= 6:
            break
    return error * variance


TRAINERS = {
    "scikit-learn": lambda x, y, roles, seed: fit_sklearn_mlp(x, y, roles == TEST, seed)[1],
    "torch-levenberg-marquardt": fit_torch_lm,
    "NumPy loop": fit_numpy_lm,
}


def log_with_start_run(uri, experiment_id, runs, temp_directory):
    import mlflow

    mlflow.set_tracking_uri(uri)
    for run in runs:
        with mlflow.start_run(experiment_id=experiment_id, run_name=run.name, tags=run.tags):
            mlflow.log_params(run.params)
            mlflow.log_metrics(run.metrics)
            for name, content in run.files.items():
                (temp_directory / name).write_bytes(content)
                mlflow.log_artifact(str(temp_directory / name))
    mlflow.set_tracking_uri(None)  # also clears MLFLOW_TRACKING_URI, which subprocesses would inherit


def run_baseline_workflow(run_count):
    import mlflow
    import pandas as pd
    from joblib import Parallel, delayed

    frame = pd.get_dummies(pd.read_csv("data/auto-mpg.csv").drop(columns="name"), dtype=float)
    x, y, rng = frame.drop(columns="mpg").to_numpy(), frame.mpg.to_numpy(), np.random.default_rng(0)
    test_masks = [*np.eye(len(y), dtype=bool), *(rng.permutation(len(y)) < 0.2 * len(y) for _ in range(run_count))]
    results = Parallel(-1)(delayed(fit_sklearn_mlp)(x, y, test_mask, seed) for seed, test_mask in enumerate(test_masks))
    mlflow.set_tracking_uri("sqlite:///baseline.db")
    with mlflow.start_run():
        for seed, (model, error) in enumerate(results):
            with mlflow.start_run(nested=True):
                mlflow.log_param("seed", seed)
                mlflow.log_metric("mse", error)
                Path("model.pickle").write_bytes(pickle.dumps(model))
                mlflow.log_artifact("model.pickle")
    return np.sqrt(np.mean([error for _, error in results[len(y) :]]))


if __name__ == "__main__":
    print(f"{run_baseline_workflow(int(sys.argv[1])):.2f}")
