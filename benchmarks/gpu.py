"""Compare GPU and CPU run time and RMSE. Each output line is one scheme, with import time excluded.

python benchmarks/gpu.py
"""

import time

import numpy as np

from heldout.evaluation.cross_validation import evaluate_scheme
from heldout.execution.process_pool import open_worker_pool
from heldout.execution.runner import Runner
from heldout.metrics.definitions import compute_mean_loss
from tables import arrays_to_dataset

WORKLOADS = [
    (400, 7, "repeated", {}),
    (400, 7, "repeated", {"repeated.runs": 10_000}),
    (400, 7, "repeated", {"recipe": "bayes"}),
    (1000, 8, "kfold", {"recipe": "accurate"}),
    (5000, 20, "repeated", {"model.hidden": [30], "repeated.runs": 200}),
    (1000, 8, "repeated", {"recipe": "adam", "repeated.runs": 200}),
]


def time_scheme(row_count, input_count, scheme, overrides):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, input_count))
    y = np.sin(1.5 * x[:, 0]) + x[:, 1] * x[:, 2] + rng.normal(scale=0.3, size=row_count)
    data, settings = arrays_to_dataset(x, y, **overrides)
    start = time.perf_counter()
    with open_worker_pool() as pool:
        result = evaluate_scheme(data, settings, scheme, Runner(pool=pool))
    return time.perf_counter() - start, np.sqrt(compute_mean_loss(result.predictions, "mse"))


if __name__ == "__main__":
    time_scheme(100, 3, "kfold", {"compute.device": "cuda"})
    for rows, inputs, scheme, choices in WORKLOADS:
        cpu, gpu = (
            time_scheme(rows, inputs, scheme, choices | {"compute.device": device}) for device in ("cpu", "cuda")
        )
        print(f"{rows} rows, {inputs} inputs, {scheme}, {choices}: ", end="")
        print(f"{cpu[0]:.1f} s on cores, {gpu[0]:.1f} s on the GPU; RMSE {cpu[1]:.4f} and {gpu[1]:.4f}", flush=True)
