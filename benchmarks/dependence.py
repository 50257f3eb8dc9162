"""False positive rates: skill reported on dependent rows without signal, and grouping of independent rows.

python benchmarks/dependence.py [--sets 200] [--recipes mlp linear] [--schemes kfold] [--only NAME ...]
"""

import argparse
import re

import numpy as np
import pandas as pd

import heldout
from heldout.config.compose import load_default_settings
from heldout.data.build import build_dataset
from heldout.data.table import from_frame


def build_frame(x, y, **columns):
    return pd.DataFrame(np.round(x, 3)).add_prefix("x").assign(y=y, **columns)


def shuffle_rows(rng, frame):
    return frame.iloc[rng.permutation(len(frame))].reset_index(drop=True)


def draw_target(rng, values):
    """Return `values` as a regression target or, with probability 0.5, split at the median into two classes."""
    return np.where(values > np.median(values), "up", "down") if rng.random() < 0.5 else values.round(3)


def draw_replicates(rng, min_input_count=3):
    """Return each row's sample ID, and each sample's inputs and target."""
    sample_count = rng.integers(15, 60)
    return (
        np.repeat(np.arange(sample_count), rng.integers(2, 7)),
        rng.normal(size=(sample_count, rng.integers(min_input_count, 30))),
        rng.normal(size=sample_count),
    )


def copies(rng):
    """Draw data whose minority class is oversampled by duplication, with a unique ID on every row."""
    row_count, minority_count = rng.integers(60, 200), rng.integers(8, 25)
    indices = np.r_[np.arange(row_count), rng.integers(minority_count, size=row_count - 2 * minority_count + 10)]
    frame = build_frame(
        rng.normal(size=(row_count, rng.integers(3, 12)))[indices], np.where(indices < minority_count, "ill", "well")
    )
    return shuffle_rows(rng, frame).assign(id=[f"R{row}" for row in range(len(frame))]), {}


def coarse_copies(rng):
    """Draw discrete questionnaire data whose minority class is oversampled by duplication."""
    row_count, minority_count = rng.integers(80, 200), rng.integers(10, 25)
    indices = np.r_[np.arange(row_count), rng.integers(minority_count, size=row_count - 2 * minority_count)]
    answers = rng.integers(5, size=(row_count, 5)) if rng.random() < 0.5 else rng.integers(2, size=(row_count, 10))
    return shuffle_rows(rng, build_frame(answers[indices], np.where(indices < minority_count, "ill", "well"))), {}


def measured_again(rng):
    """Draw replicates with identical inputs and noisy targets."""
    sample_ids, x, y = draw_replicates(rng)
    frame = build_frame(x[sample_ids], draw_target(rng, y[sample_ids] + 0.2 * rng.normal(size=len(sample_ids))))
    return shuffle_rows(rng, frame.assign(operator=rng.choice(["a", "b", "c"], len(sample_ids)))), {}


def scans(rng):
    """Draw replicates with noisy inputs and identical targets."""
    sample_ids, x, y = draw_replicates(rng)
    noise = rng.choice([0.01, 0.05, 0.2]) * rng.normal(size=x[sample_ids].shape)
    return shuffle_rows(rng, build_frame(x[sample_ids] + noise, draw_target(rng, y[sample_ids]))), {}


def subjects(rng):
    sample_ids, x, y = draw_replicates(rng)
    noise = rng.normal(size=(len(sample_ids), x.shape[1] + 1))
    frame = build_frame(
        x[sample_ids] + 0.5 * noise[:, 1:],
        draw_target(rng, y[sample_ids] + 0.3 * noise[:, 0]),
        patient=sample_ids + 101,
    )
    return shuffle_rows(rng, frame), {}


def draw_autoregressive(rng, coefficient):
    values = rng.normal(size=(rng.integers(60, 300), rng.integers(3, 9)))
    for row in range(1, len(values)):
        values[row] += coefficient * values[row - 1]
    return build_frame(values[:, 1:], draw_target(rng, values[:, 0]))


def random_walks(rng):
    return draw_autoregressive(rng, 1.0), {}


def slow_drift_by_date(rng):
    frame = draw_autoregressive(rng, rng.uniform(0.8, 0.98))
    return shuffle_rows(rng, frame.assign(date=pd.date_range("2024-01-01", periods=len(frame)))), {}


def interleaved_walks(rng):
    """Draw one random walk per station, with the rows sorted by date."""
    day_count, station_count = rng.integers(40, 80), rng.integers(2, 6)
    values = rng.normal(size=(day_count, station_count, 4)).cumsum(axis=0).reshape(-1, 4)
    dates = pd.date_range("2024-01-01", periods=day_count).repeat(station_count)
    frame = build_frame(
        values[:, 1:], values[:, 0].round(3), date=dates, station=np.tile([*"ABCDE"][:station_count], day_count)
    )
    return frame, {"ignore": "station"}


def white_noise_series(rng):
    return pd.DataFrame({"y": rng.normal(size=rng.integers(60, 300))}), {"time": "row"}


def several_series(rng):
    """Draw several series, each white noise or a random walk with its own offset."""
    step_count, frames = rng.integers(30, 100), []
    for site in range(rng.integers(2, 8)):
        noise = rng.normal(size=step_count)
        y = 100 * rng.normal() + (noise.cumsum() if rng.random() < 0.5 else noise)
        frames.append(pd.DataFrame({"site": f"site {site}", "day": np.arange(step_count), "y": y}))
    return pd.concat(frames), {"time": "day", "group": "site"}


def equal_classes(rng):
    row_count = 2 * rng.integers(10, 30)
    frame = build_frame(rng.normal(size=(row_count, 3)), rng.permutation(["p", "q"] * (row_count // 2)))
    return frame, {"decide": {"metric": "accuracy"}}


def draw_name(rng):
    """Return a random column name that matches no keyword list."""
    return "".join(rng.choice([*"bdfgklmnprstvz"], 3) + rng.choice([*"aeiou"], 3).astype(object))


def draw_groups(rng):
    """Return each row's group ID, and inputs with a group effect of random strength."""
    group_count = rng.integers(6, 40)
    group = np.repeat(np.arange(group_count), rng.integers(3, 12) + rng.integers(3, size=group_count))
    input_count = rng.integers(2, 8)
    return group, rng.choice([0, 1, 2]) * rng.normal(size=(group_count, input_count))[group] + rng.normal(
        size=(len(group), input_count)
    )


def draw_offsets(rng, group):
    return draw_target(
        rng, rng.normal(size=group.max() + 1)[group] + rng.choice([0.3, 0.7]) * rng.normal(size=len(group))
    )


def numbered_groups(rng):
    """Draw groups whose numeric IDs are in a randomly named column, which is therefore an input."""
    group, x = draw_groups(rng)
    steps = [
        np.ones(group_count := group.max() + 1, int),
        np.full(group_count, rng.integers(1, 9)),
        rng.integers(1, 30, group_count),
    ]
    codes = rng.integers(1, 900) + steps[rng.choice(3, p=[0.5, 0.2, 0.3])].cumsum()
    return shuffle_rows(rng, build_frame(x, draw_offsets(rng, group), **{draw_name(rng): codes[group]})), {}


def labelled_groups(rng):
    """Draw groups whose string labels are in a randomly named column that is ignored."""
    (group, x), name = draw_groups(rng), draw_name(rng)
    labels = np.array([draw_name(rng) for _ in range(group.max() + 1)])
    return shuffle_rows(rng, build_frame(x, draw_offsets(rng, group), **{name: labels[group]})), {"ignore": name}


def two_identifiers(rng):
    """Draw two ID columns, of which the one named `sample` does not define the groups."""
    group, x = draw_groups(rng)
    columns = {"sample": rng.integers(1, 9, len(group)), f"{draw_name(rng)}_id": group + 100}
    return shuffle_rows(rng, build_frame(x, draw_offsets(rng, group), **columns)), {}


def serial_numbers(rng):
    """Draw rows sorted by target, with a row counter that may skip values."""
    row_count = rng.integers(40, 200)
    frame = build_frame(rng.normal(size=(row_count, 3)), np.sort(draw_target(rng, rng.normal(size=row_count))))
    numbers = rng.integers(10**5) + rng.integers(1, rng.choice([2, 4, 40]), row_count).cumsum()
    frame.insert(rng.integers(4), draw_name(rng), numbers)
    return frame, {}


def interpolated(rng):
    """Oversample the minority class as SMOTE does: interpolate between a row and one of its 5 nearest neighbours."""
    row_count, minority_count = rng.integers(60, 200), rng.integers(10, 25)
    x = rng.normal(size=(row_count, rng.integers(3, 12)))
    nearest = np.argsort(np.linalg.norm(x[:minority_count, None] - x[:minority_count], axis=2), axis=1)[:, 1:6]
    start = rng.integers(minority_count, size=row_count - 2 * minority_count + 10)
    end = nearest[start, rng.integers(5, size=len(start))]
    x = np.vstack([x, x[start] + rng.random((len(start), 1)) * (x[end] - x[start])])
    is_minority = (np.arange(len(x)) < minority_count) | (np.arange(len(x)) >= row_count)
    return shuffle_rows(rng, build_frame(x.round(rng.integers(2, 4)), np.where(is_minority, "ill", "well"))), {}


DEPENDENT_GENERATORS = [
    numbered_groups,
    labelled_groups,
    two_identifiers,
    serial_numbers,
    interpolated,
    copies,
    coarse_copies,
    measured_again,
    scans,
    subjects,
    random_walks,
    slow_drift_by_date,
    interleaved_walks,
    white_noise_series,
    several_series,
    equal_classes,
]


def add_linear_target(rng, x):
    signal = (x - x.mean(axis=0)) / x.std(axis=0).clip(min=1e-9) @ rng.normal(size=x.shape[1])
    y = signal + rng.choice([0.1, 1.0]) * signal.std() * rng.normal(size=len(x))
    return build_frame(x, draw_target(rng, y.round(rng.integers(0, 3))))


def draw_shape(rng):
    return int(np.exp(rng.uniform(np.log(20), np.log(1000)))), rng.integers(1, 13)


def continuous(rng):
    return add_linear_target(rng, rng.normal(size=draw_shape(rng)))


def rounded_and_skewed(rng):
    row_count, input_count = draw_shape(rng)
    return add_linear_target(
        rng, np.exp(rng.normal(size=(row_count, input_count)) + rng.normal(size=(row_count, 1))).round(rng.integers(2))
    )


def coarse(rng):
    row_count, input_count = draw_shape(rng)
    scores = rng.normal(size=(row_count, input_count)) + rng.choice([0, 1]) * rng.normal(size=(row_count, 1))
    return add_linear_target(
        rng, scores.round().clip(-rng.integers(3, size=input_count), rng.integers(1, 3, size=input_count))
    )


def factorial(rng):
    levels = [np.linspace(0, 1, rng.integers(2, 6)) for _ in range(rng.integers(2, 5))]
    design = np.stack(np.meshgrid(*levels), axis=-1).reshape(-1, len(levels))
    return add_linear_target(rng, design.repeat(max(rng.integers(1, 4), 20 // len(design) + 1), axis=0))


def spectra(rng):
    row_count, peak_count = rng.integers(20, 200), rng.integers(2, 7)
    shapes = np.exp(-(((np.linspace(0, 1, 80) - rng.random((peak_count, 1))) / 0.15) ** 2))
    amounts = rng.random((row_count, peak_count))
    return build_frame(amounts @ shapes + 0.003 * rng.normal(size=(row_count, 80)), (20 * amounts[:, 0]).round(1))


def clustered(rng):
    (row_count, input_count), cluster_count = draw_shape(rng), rng.integers(2, 6)
    return add_linear_target(
        rng,
        rng.normal(size=(row_count, input_count))
        + 5 * rng.normal(size=(cluster_count, input_count))[np.arange(row_count) % cluster_count],
    )


def merely_sorted(rng):
    frame = continuous(rng)
    return frame.sort_values(rng.choice(["y", "x0"])).reset_index(drop=True)


def dose_response(rng):
    """Draw a designed experiment: doses with a nonlinear effect crossed with treatments, with random column names."""
    dose_count = rng.integers(4, 13)
    doses = [np.arange(dose_count), 10 * np.arange(dose_count), 2 ** np.arange(dose_count)][rng.integers(3)]
    treatments = np.array([draw_name(rng) for _ in range(rng.integers(2, 6))])
    level, treatment = np.indices((dose_count, len(treatments), rng.integers(3, 7))).reshape(3, -1)[:2]
    position = (level / (dose_count - 1) - rng.uniform(0.3, 0.7)) / rng.uniform(0.15, 0.4)
    response = np.tanh(position) if rng.random() < 0.6 else 2 * np.exp(-(position**2) / 2)
    y = response + rng.normal(size=len(treatments))[treatment] + rng.choice([0.05, 0.4]) * rng.normal(size=len(level))
    return shuffle_rows(
        rng, pd.DataFrame({draw_name(rng): doses[level], draw_name(rng): treatments[treatment], "y": y.round(3)})
    )


def whole_numbers(rng):
    """Draw integer inputs such as ages and counts, with nonlinear effects, interactions and random column names."""
    row_count, input_count = draw_shape(rng)
    scores = rng.normal(size=(row_count, input_count))
    signal = np.sin(scores @ rng.normal(size=input_count) / np.sqrt(input_count)) + scores[:, 0] * scores[:, -1] / 2
    y = draw_target(rng, signal + rng.choice([0.1, 0.5]) * rng.standard_t(4, row_count))
    values = (50 + scores * rng.uniform(2, 15, input_count)).round()
    return pd.DataFrame(values, columns=[draw_name(rng) for _ in range(input_count)]).assign(y=y)


INDEPENDENT_GENERATORS = [
    dose_response,
    whole_numbers,
    continuous,
    rounded_and_skewed,
    coarse,
    factorial,
    spectra,
    clustered,
    merely_sorted,
]


def called_skilful(draw, trial_count, recipe, scheme, seed):
    """Return the fraction of datasets from `draw` on which the model is reported to beat the naive baseline."""
    rng, verdicts = np.random.default_rng(seed), []
    for _ in range(trial_count):
        frame, overrides = draw(rng)
        scheme_name = "rolling" if "time" in overrides else scheme
        fast_settings = {"final.starts": 1, "repeated.runs": 50, "compute.workers": 1}
        try:
            evaluation = heldout.evaluate(
                frame, "y", recipe=recipe, schemes=[scheme_name], settings=fast_settings, **overrides
            )
        except heldout.UserError as error:
            if not re.search("may only number the rows|on the straight line", str(error)):
                raise
            verdicts.append(False)  # rejected with a UserError, so no skill is reported
        else:
            verdicts.append(evaluation.scores[scheme_name]["versus_naive"] == "better")
    return np.mean(verdicts)


def estimate_grouping_rate(draw, trial_count, seed):
    """Return the fraction of datasets that are grouped, lose a row, get a candidate grouping or raise a UserError."""
    rng, settings, outcomes = np.random.default_rng(seed), load_default_settings({"data.target": "y"}), []
    while len(outcomes) < trial_count:
        frame = draw(rng)
        try:
            data = build_dataset(from_frame(frame, "set"), settings.data)
        except heldout.UserError as error:
            if not re.search("copy of the target|has only|no usable input|nothing to predict", str(error)):
                outcomes.append(True)  # the matched errors mean unusable data, which is not counted
            continue
        outcomes.append(len(np.unique(data.group_ids)) < len(frame) or bool(data.grouping_columns))
    return np.mean(outcomes)


def given_a_second_figure(draw, trial_count, recipe, scheme, seed):
    """Return the fraction of datasets from `draw` whose blocked-CV error is significantly larger."""
    rng, outcomes = np.random.default_rng(seed), []
    while len(outcomes) < trial_count:
        try:
            evaluation = heldout.evaluate(draw(rng)[:300], "y", recipe=recipe, schemes=[scheme], final={"starts": 1})
        except heldout.UserError:
            continue
        outcomes.append(evaluation.scores[scheme].get("neighbours", {}).get("clearly_worse", False))
    return np.mean(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--recipes", nargs="*", default=["mlp", "linear"])
    parser.add_argument("--schemes", nargs="+", default=["kfold"])
    parser.add_argument(
        "--only", nargs="+", default=[draw.__name__ for draw in DEPENDENT_GENERATORS + INDEPENDENT_GENERATORS]
    )
    parser.add_argument("--seed", type=int, default=2027)
    options = parser.parse_args()
    configurations = [(recipe, scheme) for recipe in options.recipes for scheme in options.schemes]
    for draw in (draw for draw in DEPENDENT_GENERATORS + INDEPENDENT_GENERATORS if draw.__name__ in options.only):
        if draw in INDEPENDENT_GENERATORS:
            print(
                draw.__name__,
                "regrouped or questioned",
                f"{estimate_grouping_rate(draw, options.sets, options.seed):.1%}",
                sep="\t",
                flush=True,
            )
        measure = given_a_second_figure if draw in INDEPENDENT_GENERATORS else called_skilful
        for configuration in configurations:
            rate = measure(draw, options.sets, *configuration, options.seed)
            print(
                draw.__name__, measure.__name__.replace("_", " "), *configuration, f"{rate:.1%}", sep="\t", flush=True
            )


if __name__ == "__main__":
    main()
