"""Datasets for the benchmarks."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_diabetes

from heldout.config.compose import load_default_settings
from heldout.data.build import build_dataset
from heldout.data.table import from_frame

ROOT = Path(__file__).parents[1]
PUBLIC_DATA = Path(os.environ.get("HELDOUT_PUBLIC_DATA", ROOT.parent / "shared" / "data"))
FIXED_SPLIT_DATASETS = ("yacht", "energy", "concrete")


def load_arrays(name):
    """Return (x, y) of the dataset `name`. A name such as "60x4" gives synthetic data of that shape."""
    if name in FIXED_SPLIT_DATASETS:
        values = np.loadtxt(PUBLIC_DATA / "uci_splits" / name / "data.txt")
        return values[:, :-1], values[:, -1]
    if name == "diabetes":
        return load_diabetes(return_X_y=True)
    if name in ("example", "mtcars"):
        path = ROOT / "data" / "auto-mpg.csv" if name == "example" else PUBLIC_DATA / "tables" / "mtcars_write_csv.csv"
        frame = pd.get_dummies(pd.read_csv(path).iloc[:, 1:], dtype=float)
        return frame.drop(columns="mpg").to_numpy(), frame.mpg.to_numpy()
    row_count, input_count = map(int, name.split("x"))
    rng = np.random.default_rng(row_count)
    x = rng.normal(size=(row_count, input_count))
    return x, np.sin(x[:, 0]) + x[:, 1] + 0.5 * x[:, 1] * x[:, 2] + 0.3 * rng.normal(size=row_count)


def get_test_indices(name, row_count):
    """Return the test indices of twenty 90/10 splits, using the published splits if they exist."""
    if name in FIXED_SPLIT_DATASETS:
        lines = (PUBLIC_DATA / "uci_splits" / name / "test_rows.txt").read_text().splitlines()
        return [np.array(line.split(), int) for line in lines]
    return [
        part for seed in (11, 12) for part in np.array_split(np.random.default_rng(seed).permutation(row_count), 10)
    ]


def arrays_to_frame(x, y):
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def arrays_to_dataset(x, y, **overrides):
    settings = load_default_settings({"data.target": "y", "data.group_duplicates": False, **overrides})
    return build_dataset(from_frame(arrays_to_frame(x, y), "table"), settings.data), settings


def load_suite_dataset(name, recipe):
    """Return the dataset, settings and fixed fold IDs. To match the peers, use all columns and no grouping."""
    frame = pd.read_csv(PUBLIC_DATA / "suite" / f"{name}.csv")
    fold, task = frame.pop("fold"), "regression" if pd.api.types.is_numeric_dtype(frame.target) else "classification"
    data_config = {
        "target": "target",
        "task": task,
        "features": list(frame.columns.drop("target")),
        "missing": {"*": []},
    }
    settings = load_default_settings(
        {"recipe": recipe, "data": data_config | {"group_duplicates": False, "check_order": False}}
    )
    return build_dataset(from_frame(frame, name), settings.data), settings, fold.to_numpy()
