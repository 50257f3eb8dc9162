"""Coverage of the 90% prediction intervals by quintile of the prediction, and on new groups.

python benchmarks/intervals.py [suite] [simulated] [--schemes loocv repeated] [--recipe mlp] [--sets 100]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import heldout
from heldout.deployment.build_model import assemble_model
from heldout.evaluation.cross_validation import run_study
from heldout.execution.runner import Runner
from populations import GROUP_COLUMN, draw_heteroscedastic, draw_normal, draw_subjects
from tables import PUBLIC_DATA, load_suite_dataset

SPLIT_COUNT = 150  # prediction intervals use at most this many splits
GENERATORS = {"normal": draw_normal, "funnel": draw_heteroscedastic, "subjects": draw_subjects}


def evaluate_intervals(study, inputs, observed):
    """Return one record per row of `inputs` for adaptive intervals, and one for the first scheme's fixed-width ones."""
    tables, scheme = [], study.row_scheme
    options = study.settings.intervals.model_copy(update={"adaptive": False})
    settings = study.settings.model_copy(update={"intervals": options})
    fixed_width_study = replace(study, settings=settings, results={scheme: study.results[scheme]})
    for adaptive, model in ((True, assemble_model(study)), (False, assemble_model(fixed_width_study))):
        predicted, low, high, _ = model.predict(inputs, np.isnan(inputs)).values()
        columns = {"predicted": predicted, "covered": (low <= observed) & (observed <= high), "width": high - low}
        tables.append(pd.DataFrame(columns | {"below zero": low < 0, "adaptive": adaptive}))
    return pd.concat(tables).dropna()


def cross_validate_intervals(data, settings, fold):
    parts = []
    for test_mask in (fold == fold_id for fold_id in np.unique(fold)):
        parts.append(
            evaluate_intervals(
                run_study(data.select_rows(~test_mask), settings, Runner(1)),
                data.inputs[test_mask],
                data.targets[test_mask, 0],
            )
        )
    return pd.concat(parts, ignore_index=True)


def summarise_by_quintile(records):
    quintile = pd.qcut(records.predicted.rank(method="first"), 5, labels=False) + 1
    coverage = 100 * records.groupby(quintile).covered.mean()
    return pd.concat([coverage, records[["width", "below zero"]].mean(), pd.Series({"rows": len(records)})])


def evaluate_suite_dataset(name, options):
    data, settings, fold = load_suite_dataset(name, options.recipe)
    if data.schema.classes:
        return None
    repeated = settings.repeated.model_copy(update={"runs": SPLIT_COUNT})
    records = cross_validate_intervals(
        data, settings.model_copy(update={"schemes": options.schemes, "repeated": repeated}), fold
    )
    return records.groupby("adaptive").apply(summarise_by_quintile)


def benchmark_suite(options):
    names = pd.read_csv(PUBLIC_DATA / "suite" / "peers.csv").table
    summary = pd.concat(
        dict(zip(names, Parallel(-1)(delayed(evaluate_suite_dataset)(name, options) for name in names), strict=True))
    )
    summary["width"] /= summary.width.xs(False, level=1).reindex(summary.index, level=0)
    print(summary.swaplevel().sort_index().round(2).to_string())
    print(summary.groupby(level=1).mean().round(2).to_string())


def run_interval_trial(population, row_count, trial_index, options):
    rng = np.random.default_rng([trial_index, row_count])
    frame, new_rows = GENERATORS[population](rng, row_count), GENERATORS[population](rng, 300)
    overrides = {
        "group": GROUP_COLUMN if GROUP_COLUMN in frame else [],
        "final": {"starts": 3},
        "compute": {"workers": 1},
    }
    overrides |= {"recipe": options.recipe, "schemes": options.schemes, "repeated": {"runs": SPLIT_COUNT}}
    study = heldout.evaluate(frame, "y", **overrides).study
    records = evaluate_intervals(study, new_rows[study.data.schema.input_names].to_numpy(), new_rows.y.to_numpy())
    return records.assign(kind=population, rows=row_count, noisy=np.tile(new_rows.c > 0.84, 2))


def benchmark_simulated(options):
    """Print coverage on simulated data. In `funnel` the noise grows with input c, whose top quintile is "noisy"."""
    cases = [
        (population, row_count, trial_index)
        for population in GENERATORS
        for row_count in (30, 100, 300)
        for trial_index in range(options.sets)
    ]
    records = pd.concat(Parallel(-1)(delayed(run_interval_trial)(*case, options) for case in cases))
    records["covered where noisy"] = records.covered.where(records.noisy).astype(float)
    columns = ["covered", "covered where noisy", "width"]
    print(records.groupby(["kind", "rows", "adaptive"])[columns].mean().unstack().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("sections", nargs="*", default=["suite", "simulated"])
    parser.add_argument("--schemes", nargs="+", default=["loocv", "repeated"])
    parser.add_argument("--recipe", default="mlp")
    parser.add_argument("--sets", type=int, default=100)
    arguments = parser.parse_args()
    for section in arguments.sections:
        {"suite": benchmark_suite, "simulated": benchmark_simulated}[section](arguments)
