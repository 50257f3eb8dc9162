"""False positive rate of nested cross-validation on pure noise. At most 5% of the datasets should show skill.

python benchmarks/noise.py [--sets 200] [--only search auto]
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import heldout

CONFIGURATIONS = {
    "search": {
        "search": {"model.hidden": [[1], [2], [3], [5], [8]], "train.decay": [0, 0.01, 0.1, 1, 10]}
        | {"preprocess": [[], ["pca"]]},
        "pca": {"components": 2},
    },
    "auto": {"recipe": "auto"},
}


def make_noise_frame(seed):
    """Return the target type (normal, skewed or binary) and a noise frame of 30 to 90 rows and 3 to 12 inputs."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(30, 91))
    y = rng.normal(size=row_count)
    target_type, target = [("normal", y), ("skewed", np.exp(y)), ("classes", np.where(y > 0.3, "up", "down"))][seed % 3]
    return target_type, pd.DataFrame(rng.normal(size=(row_count, rng.integers(3, 13)))).add_prefix("x").assign(y=target)


def evaluate_noise(seed, overrides):
    """Return the target type, and whether the model is reported to beat the naive baseline."""
    target_type, frame = make_noise_frame(seed)
    evaluation = heldout.evaluate(
        frame, "y", schemes=["kfold"], kfold={"folds": 5}, compute={"workers": 1}, **overrides
    )
    return target_type, evaluation.scores["kfold"]["versus_naive"] == "better"


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--only", nargs="*", default=list(CONFIGURATIONS))
    arguments = parser.parse_args()
    for name in arguments.only:
        skill_verdicts = Parallel(-1)(
            delayed(evaluate_noise)(seed, CONFIGURATIONS[name]) for seed in range(arguments.sets)
        )
        skilful = Counter(kind for kind, is_skilful in skill_verdicts if is_skilful)
        print(f"{name}: {skilful.total()} of {arguments.sets} called skilful", dict(skilful), flush=True)
