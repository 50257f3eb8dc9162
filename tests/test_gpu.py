"""GPU training, compared with the same training on the CPU."""

import numpy as np
import pytest
import torch

from support import load_frame, make_nonlinear_frame, run_scheme

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")

# Training amplifies rounding errors, so the devices are compared after a few epochs in double precision.
QUICK_OVERRIDES = {"schemes": ["kfold"], "kfold.folds": 4, "train.epochs": 16, "train.precision": "float64"}
CONFIGURATIONS = {
    "mlp": {},
    "more weights than rows": {"model.hidden": [30]},
    "deep": {"model.hidden": [4, 3]},
    "bayes": {"recipe": "bayes"},
    "accurate": {"recipe": "accurate", "model.members": 2},
    "adam": {"recipe": "adam"},
    "custom": {"recipe": "custom"},
    "linear": {"recipe": "linear"},
    "ridge": {"recipe": "ridge"},
    "pls": {"recipe": "pls", "model.components": 2},
    "preprocessed": {"preprocess": ["pca"], "pca.components": 2},
    "auto": {"recipe": "auto", "model.members": 2, "inner.folds": 3},
}


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("setup", CONFIGURATIONS)
def test_gpu_matches_cpu_and_is_deterministic(setup, classes):
    frame = make_nonlinear_frame(120)
    if classes:
        frame["y"] = np.where(frame.y > 0, "high", "low")
    expected, first, second = (
        run_scheme(
            *load_frame(frame, compute__device=device, **QUICK_OVERRIDES | CONFIGURATIONS[setup])
        ).predictions.predicted
        for device in ("cpu", "cuda", "cuda")
    )
    np.testing.assert_allclose(first, expected, atol=1e-4)
    np.testing.assert_array_equal(first, second)
