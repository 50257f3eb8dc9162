"""Coverage of the 95% confidence intervals and error rates of the verdicts, in a seeded simulation with ground truth.

python benchmarks/honesty.py [--sets 200] [--rows 30 100 300] [--kinds normal ...] [--schemes kfold ...] [KEY=VALUE ...]
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from joblib import Memory, Parallel, delayed

from heldout.config.overrides import parse_overrides
from heldout.evaluation.scores import score_predictions
from heldout.metrics.comparison import Verdict, compute_difference
from heldout.metrics.definitions import METRICS
from populations import POPULATIONS
from trials import run_trials

SCHEMES = ("loocv", "kfold", "repeated", "holdout", "rolling", "curve")
DEFAULT_OVERRIDES = {"repeated.runs": 50, "final.starts": 3, "curve.shares": [0.5], "curve.repeats": 1}
MSE_INCREASE = 0.2


def derive_metrics(means):
    if "mse" in means:
        return dict(means)
    tp, fp, tn, fn = (
        np.float64(means[name]) for name in ("true positive", "false positive", "true negative", "false negative")
    )
    with np.errstate(invalid="ignore"):
        rates = {"sensitivity": tp / (tp + fn), "specificity": tn / (tn + fp)}
        rates |= {"balanced_accuracy": sum(rates.values()) / 2, "accuracy": tp + tn}
        rates |= {"ppv": tp / (tp + fp), "npv": tn / (tn + fn)}
    return {name: means[name] for name in ("log_loss", "brier", "auc")} | rates


def iter_outcomes(results, scheme):
    """Yield (check name, boolean outcome, interval width or NaN) for each trial in `results` and each check."""
    # Holdout estimates the final model's error; other schemes estimate the configuration's mean over datasets.
    averages = [
        pd.DataFrame([getattr(result, field) for result in results]).mean() for field in ("truth", "linear_truth")
    ]
    rng = np.random.default_rng(0)
    for result in results:
        true_metrics, linear_metrics = map(
            derive_metrics, (result.truth, result.linear_truth) if scheme == "holdout" else averages
        )
        predictions, scores = result.predictions, score_predictions(result.predictions)
        for name, value in true_metrics.items():
            if name in scores and np.isfinite(value):
                low, high = scores[f"{name}_low"], scores[f"{name}_high"]
                is_proportion = name not in METRICS or METRICS[name].is_proportion
                width = high - low if is_proportion else (high / low) ** (0.5 if name == "mse" else 1)
                yield name, low - 1e-9 <= value <= high + 1e-9, width
            if name in scores and name in METRICS:
                low, high = compute_difference(predictions, predictions.as_linear, name, 0).estimate.interval
                yield (
                    f"difference in {name}",
                    low <= METRICS[name].from_loss(value) - METRICS[name].from_loss(linear_metrics[name]) <= high,
                    np.nan,
                )
        if result.reseeded:
            verdict = compute_difference(result.reseeded, predictions, "mse", 0.02).verdict
            yield "seeds called different", verdict in (Verdict.BETTER, Verdict.WORSE), np.nan
            # Simulate an omitted input: independent noise per row raises the MSE by the fraction MSE_INCREASE.
            noise = rng.normal(scale=np.sqrt(MSE_INCREASE * true_metrics["mse"]), size=(predictions.row.max() + 1, 1))[
                predictions.row
            ]
            degraded = replace(result.reseeded, predicted=result.reseeded.predicted + noise)
            yield (
                "20% worse called worse",
                compute_difference(degraded, predictions, "mse", 0.02).verdict == Verdict.WORSE,
                np.nan,
            )


def simulate_coverage(population, row_count, scheme, trial_count, overrides, cache_directory=None):
    """Return, for each check, the fraction of trials in which it is true and the median interval width."""
    results = Memory(cache_directory, verbose=0).cache(run_trials)(
        population, row_count, scheme, trial_count, DEFAULT_OVERRIDES | overrides
    )
    table = pd.DataFrame(iter_outcomes(results, scheme) if results else [], columns=["question", "share", "width"])
    summary = table.groupby("question").agg(share=("share", "mean"), width=("width", "median"), sets=("share", "size"))
    return summary.reset_index().assign(kind=population, rows=row_count, scheme=scheme)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--rows", type=int, nargs="+", default=[30, 100, 300])
    parser.add_argument("--kinds", nargs="+", default=list(POPULATIONS))
    parser.add_argument("--schemes", nargs="+", default=SCHEMES)
    parser.add_argument("--keep", help="cache directory for fits, so that a scoring change needs no refit")
    options = parser.parse_args()
    overrides = parse_overrides(options.settings)
    cases = [
        (population, row_count, scheme)
        for row_count in options.rows
        for population in options.kinds
        for scheme in options.schemes
    ]
    summaries = Parallel(-1)(delayed(simulate_coverage)(*case, options.sets, overrides, options.keep) for case in cases)
    print(pd.concat(summary for summary in summaries if len(summary)).to_csv(index=False, float_format="%.3f"))


if __name__ == "__main__":
    main()
