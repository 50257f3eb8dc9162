"""Populations for the coverage studies. Each returns a training sample, and new rows that give the true error."""

from functools import cache

import numpy as np
import pandas as pd

from tables import PUBLIC_DATA

NEW_ROW_COUNT = 2000
GROUP_COLUMN, POSITIVE_CLASS = "subject", "yes"


def make_nonlinear_generator(draw_noise):
    def draw(rng, row_count):
        x = rng.normal(size=(row_count, 3))
        return pd.DataFrame(x, columns=[*"abc"]).assign(y=np.sin(1.5 * x[:, 0]) + x[:, 1] + draw_noise(rng, x))

    return draw


def binarise_target(draw, threshold):
    return lambda rng, row_count: draw(rng, row_count).assign(
        y=lambda frame: np.where(frame.y > threshold, POSITIVE_CLASS, "no")
    )


draw_normal = make_nonlinear_generator(lambda rng, x: rng.normal(scale=0.5, size=len(x)))
draw_laplace = make_nonlinear_generator(lambda rng, x: rng.laplace(scale=0.5 / np.sqrt(2), size=len(x)))
draw_heteroscedastic = make_nonlinear_generator(lambda rng, x: rng.normal(scale=0.5 * np.exp(0.6 * x[:, 2])))


def draw_subjects(rng, row_count):
    """Draw three rows per subject, which share the input `b` and half of their noise variance."""
    frame, subject = draw_normal(rng, row_count), np.arange(row_count) // 3
    b, shift = rng.normal(size=(2, subject[-1] + 1))[:, subject]
    return frame.assign(b=b, y=frame.y - frame.b + b + 0.5 * shift, **{GROUP_COLUMN: subject})


def make_simulated_population(draw):
    return lambda rng, row_count: (draw(rng, row_count), draw(rng, NEW_ROW_COUNT))


def make_sampled_population(load_frame):
    """Sample from `load_frame()`, with the remainder as new rows. Groups are kept disjoint, with up to 10 rows each."""
    load_frame = cache(load_frame)

    def draw(rng, row_count):
        frame = load_frame().sample(frac=1, random_state=rng)
        if GROUP_COLUMN not in frame:
            return frame[:row_count], frame[row_count:][:NEW_ROW_COUNT]
        group_size = min(10, max(3, row_count // 20))
        is_selected = frame[GROUP_COLUMN].isin(rng.permutation(frame[GROUP_COLUMN].unique())[: row_count // group_size])
        sample = frame[is_selected].groupby(GROUP_COLUMN).head(group_size)
        remaining = frame[~is_selected].groupby(GROUP_COLUMN).head(50)
        return sample.sample(frac=1, random_state=rng), remaining[:NEW_ROW_COUNT]

    return draw


def load_concrete():
    frame = pd.read_csv(PUBLIC_DATA / "suite" / "concrete.csv")
    return frame.drop(columns="fold").rename(columns={"target": "y"})


def load_air_quality():
    """Load carbon monoxide readings of a low-cost sensor array. The errors are heavy-tailed."""
    frame = pd.read_csv(PUBLIC_DATA / "tables" / "AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
    return frame.filter(regex=r"^(PT08|T$|RH|CO\()").dropna().rename(columns={"CO(GT)": "y"})


def load_parkinsons():
    """Load voice features with the UPDRS score as the target, grouped by patient."""
    frame = pd.read_csv(PUBLIC_DATA / "tables" / "parkinsons_updrs.data")
    columns = {"subject#": GROUP_COLUMN, "total_UPDRS": "y"}
    return frame[[*columns, "age", "HNR", "RPDE", "DFA", "PPE"]].rename(columns=columns)


def load_breast_cancer():
    frame = pd.read_csv(PUBLIC_DATA / "tables" / "breast-cancer-wisconsin.data", header=None, na_values="?").dropna()
    return frame.iloc[:, 1:-1].add_prefix("x").assign(y=np.where(frame.iloc[:, -1] == 4, POSITIVE_CLASS, "no"))


def load_voices():
    """Load voice features with the speaker's sex as the target. The inputs are weakly predictive."""
    frame = pd.read_csv(PUBLIC_DATA / "tables" / "parkinsons_updrs.data")
    return frame[["Jitter(Abs)", "Shimmer", "HNR", "RPDE", "DFA"]].assign(
        y=np.where(frame.sex == 1, POSITIVE_CLASS, "no")
    )


POPULATIONS = {
    "normal": make_simulated_population(draw_normal),
    "laplace": make_simulated_population(draw_laplace),
    "subjects": make_simulated_population(draw_subjects),
    "classes": make_simulated_population(binarise_target(draw_normal, 0)),
    "rare class": make_simulated_population(binarise_target(draw_normal, 1.1)),
    "concrete": make_sampled_population(load_concrete),
    "air quality": make_sampled_population(load_air_quality),
    "parkinsons": make_sampled_population(load_parkinsons),
    "breast cancer": make_sampled_population(load_breast_cancer),
    "voices": make_sampled_population(load_voices),
}
