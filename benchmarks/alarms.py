"""Alarm rate of `heldout score` on 30 new rows: from the training distribution, and with the error doubled.

python benchmarks/alarms.py [--sets 200] [--rows 40 150] [--kinds normal ...]
"""

import argparse

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import heldout
from heldout.deployment.build_model import assemble_model
from heldout.deployment.monitoring import check_model
from heldout.deployment.new_samples import LabeledSamples
from populations import GROUP_COLUMN, POPULATIONS, POSITIVE_CLASS

POPULATION_NAMES = ("normal", "laplace", "subjects", "concrete", "air quality", "classes")
NEW_ROW_COUNT = 30


def corrupt_targets(rng, targets, predicted, model):
    """Return `targets` with noise or bias that doubles the RMSE, or with label flips that double the error rate."""
    if model.schema.classes:
        error_rate = np.mean(predicted.argmax(axis=1) != targets[:, 0])
        return {
            "doubled": np.where(rng.random(targets.shape) < error_rate / (1 - 2 * error_rate), 1 - targets, targets)
        }
    added_error = np.sqrt(3 * np.mean((predicted - targets) ** 2))
    return {
        "doubled": targets + added_error * rng.normal(size=targets.shape),
        "doubled by a bias": targets + added_error,
    }


def run_alarm_trial(population, row_count, trial_index):
    rng = np.random.default_rng([trial_index, row_count, 5])
    sample, new_rows = POPULATIONS[population](rng, row_count)
    overrides = {
        "group": GROUP_COLUMN if GROUP_COLUMN in sample else [],
        "group_duplicates": False,
        "missing": {"*": []},
    }
    overrides |= {"schemes": ["kfold"], "final": {"starts": 3}, "compute": {"workers": 1}}
    study = heldout.evaluate(sample, "y", **overrides).study
    model, inputs = assemble_model(study), new_rows[study.data.schema.input_names].to_numpy(float)
    targets = (new_rows.y == POSITIVE_CLASS if model.schema.classes else new_rows.y).to_numpy(float)[:, None]
    group_ids = np.asarray(new_rows.get(GROUP_COLUMN, np.arange(len(new_rows))))
    has_alarm = {}
    for name, values in (
        {"like the old": targets} | corrupt_targets(rng, targets, model.final_model.compute_outputs(inputs)[0], model)
    ).items():
        cases = LabeledSamples(inputs, np.isnan(inputs), values, np.arange(len(new_rows)) + 1, group_ids, values)
        has_alarm[name] = not check_model(study, model, cases[np.arange(NEW_ROW_COUNT)]).scores["holds"]
    return has_alarm


def estimate_alarm_rates(population, row_count, trial_count):
    return pd.DataFrame(
        [run_alarm_trial(population, row_count, trial_index) for trial_index in range(trial_count)]
    ).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", default=[40, 150])
    parser.add_argument("--kinds", nargs="+", default=POPULATION_NAMES)
    options = parser.parse_args()
    cells = [(kind, rows) for kind in options.kinds for rows in options.rows]
    alarm_rates = Parallel(-1)(delayed(estimate_alarm_rates)(*cell, options.sets) for cell in cells)
    print((100 * pd.DataFrame(alarm_rates, pd.MultiIndex.from_tuples(cells))).round(1).to_string())
