"""One trial of the coverage study: heldout's estimates on a sample, and the same models' true errors."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from heldout.config.compose import load_default_settings
from heldout.data.build import build_dataset
from heldout.data.table import from_frame
from heldout.evaluation.cross_validation import evaluate_scheme
from heldout.execution.runner import Runner
from heldout.learners.linear import LinearLearner
from heldout.resampling import build_folds
from heldout.resampling.holdout import mark_holdout_rows
from heldout.runtime.errors import UserError
from heldout.runtime.models.predict import predict
from heldout.runtime.records import Predictions
from populations import GROUP_COLUMN, POPULATIONS, POSITIVE_CLASS

MAX_SCORED_MODELS = 10
SEED = 2  # change it after any tuning of the intervals, so that results come from fresh samples
RESEEDED_POPULATIONS = ("normal", "concrete")
# Independent rows treated as a time series give the rolling scheme a known true error.
ROLLING_OVERRIDES = {"data.time": "row", "data.horizon": 0, "data.lags": 0, "data.input_lags": 1}


@dataclass(frozen=True)
class Trial:
    predictions: Predictions
    truth: dict[str, float]
    linear_truth: dict[str, float]
    reseeded: Predictions | None  # the same configuration with another seed


def compute_true_metrics(y, predicted):
    """Compute mean metrics independently of heldout's implementation. `predicted` is `[models, rows, outputs]`."""
    if predicted.shape[2] == 1:
        errors = predicted[..., 0] - y
        return {"mse": np.mean(errors**2), "mae": np.mean(np.abs(errors))}
    probability, y = predicted[..., 1], y == POSITIVE_CLASS
    is_predicted_positive = probability > 0.5
    return {
        "log_loss": -np.mean(np.log(np.where(y, probability, predicted[..., 0]).clip(min=1e-15))),
        "brier": np.mean((probability - y) ** 2),
        "auc": (rankdata(probability, axis=1)[:, y].mean() - (y.sum() + 1) / 2) / (~y).sum(),
        "true positive": np.mean(is_predicted_positive & y),
        "false positive": np.mean(is_predicted_positive & ~y),
        "true negative": np.mean(~is_predicted_positive & ~y),
        "false negative": np.mean(~is_predicted_positive & y),
    }


def run_trials(population, row_count, scheme, trial_count, extra_overrides):
    should_reseed = population in RESEEDED_POPULATIONS and scheme in ("loocv", "kfold", "repeated")
    results = (
        run_trial(POPULATIONS[population], row_count, scheme, trial_index, extra_overrides, should_reseed)
        for trial_index in range(trial_count)
    )
    return list(filter(None, results))


def run_trial(draw, row_count, scheme, trial_index, extra_overrides, should_reseed=False):
    """Return the Trial for one sample from `draw`, or None if `scheme` does not apply to the sample."""
    rng = np.random.default_rng([trial_index, row_count, SEED])
    sample, new_rows = draw(rng, row_count)
    input_names = list(sample.columns.difference(["y", GROUP_COLUMN], sort=False))
    is_classification = sample.y.dtype != float
    if scheme == "rolling" and (is_classification or GROUP_COLUMN in sample):
        return None
    data_config = {
        "target": "y",
        "features": input_names,
        "missing": {"*": []},
        "group_duplicates": False,
        "check_order": False,
    }
    overrides = {
        "data": data_config
        | {
            "group": GROUP_COLUMN if GROUP_COLUMN in sample else [],
            "positive": POSITIVE_CLASS if is_classification else None,
        }
    }
    if scheme == "rolling":
        overrides = {"data": {"target": "y", "features": input_names, "missing": {"*": []}}, **ROLLING_OVERRIDES}
    seeds = {"seed": int(rng.integers(2**31)), "split_seed": int(rng.integers(2**31))}
    settings, runner = load_default_settings({**overrides, "schemes": [scheme], **seeds, **extra_overrides}), Runner(1)
    try:
        data = mark_holdout_rows(build_dataset(from_frame(sample, "sample"), settings.data), settings)
    except UserError:  # such as a class with one member
        return None
    # For a learning curve, use the smallest training size, which no other scheme covers.
    result = evaluate_scheme(data, settings, scheme, runner).select_curve_point(0)
    fold_indices = np.sort(rng.permutation(result.fold_count)[:MAX_SCORED_MODELS])
    if scheme == "rolling":
        fold_indices = np.arange(result.fold_count)
    baseline = LinearLearner.build_baseline(settings, data.schema, sum(result.split_sizes[:2]))
    linear = baseline.fit(data, build_folds(data, scheme, settings)[fold_indices], runner).models
    inputs = new_rows[data.schema.input_names].to_numpy(float)
    true_metrics = (
        compute_true_metrics(new_rows.y.to_numpy(), predict(models, inputs))
        for models in (result.fit_result.models[fold_indices], linear)
    )
    reseeded = None
    if should_reseed:
        reseeded = evaluate_scheme(
            data, settings.model_copy(update={"seed": settings.seed + 1}), scheme, runner
        ).predictions
    return Trial(result.predictions, *true_metrics, reseeded)
