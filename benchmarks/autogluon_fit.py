"""Time one fit of AutoGluon's `medium` preset. accuracy.py runs this script with AutoGluon's interpreter."""

import os
import sys
import tempfile
import time

import pandas as pd
from autogluon.tabular import TabularPredictor


def time_fit(frame):
    task = "regression" if pd.api.types.is_numeric_dtype(frame.target) else None
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        predictor = TabularPredictor("target", task, path=directory, verbosity=0)
        predictor.fit(frame, presets="medium", num_cpus=len(os.sched_getaffinity(0)))
        return time.perf_counter() - start


if __name__ == "__main__":
    for line in sys.stdin:  # one process for all datasets, so that libraries are imported once
        print("seconds", time_fit(pd.read_csv(line.strip())), flush=True)
