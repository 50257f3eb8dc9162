"""The trainers, compared with autograd, a reference implementation, closed forms and scikit-learn."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.io
import torch
from sklearn.cross_decomposition import PLSRegression
from sklearn.datasets import make_friedman1
from sklearn.linear_model import LogisticRegression, RidgeCV

import plain
from heldout import UserError
from heldout.evaluation.cross_validation import train_final
from heldout.evaluation.scores import score_predictions
from heldout.execution.runner import Runner
from heldout.learners import build_learner
from heldout.learners.network import stack
from heldout.learners.network.batch import Batch
from heldout.learners.network.curvature import DualSystem, PrimalSystem
from heldout.learners.network.jacobian import linearise_network
from heldout.learners.network.stopping import StoppingMonitor
from heldout.resampling import build_folds
from heldout.runtime import serialization
from heldout.runtime.models.mlp import Mlp
from heldout.runtime.models.predict import predict
from heldout.runtime.records import SplitRole, StopReason
from support import (
    EXAMPLE_CSV,
    get_public_data_path,
    load_file,
    load_frame,
    make_nonlinear_frame,
    open_warm_pool,
    run_scheme,
)


def make_random_problem(hidden, activation, output_count, is_classification=False):
    rng = torch.Generator().manual_seed(0)
    mlp = Mlp(3, hidden, output_count, activation)
    weights, x, y = (
        torch.randn(*shape, generator=rng).double()
        for shape in ((2, mlp.weight_count), (2, 4, 8), (2, output_count, 8))
    )
    x[:, -1] = 1
    y = (y == y.amax(1, keepdim=True)).double() if is_classification else y
    return mlp, weights / 2, Batch(x, y, torch.ones_like(y), torch.full((2,), 8.0), is_classification)


@pytest.mark.parametrize("activation", ["tanh", "logistic", "relu", "elu"])
@pytest.mark.parametrize(
    ("hidden", "outputs"), [((), 1), ((4,), 1), ((4,), 2), ((40,), 1), ((14,), 2), ((4, 3), 2), ((14, 12, 2), 1)]
)
def test_jacobian_and_its_products_agree_with_autograd(hidden, activation, outputs):
    mlp, weights, rows = make_random_problem(hidden, activation, outputs)
    jacobian, residuals = linearise_network(mlp, weights, rows)
    full_jacobian = torch.autograd.functional.jacobian(
        lambda trial_weights: mlp.forward(trial_weights, rows.inputs, torch)[-1].flatten(1), weights
    )
    expected = torch.stack([full_jacobian[0, :, 0], full_jacobian[1, :, 1]])
    torch.testing.assert_close(jacobian.build_transpose().mT, expected)
    torch.testing.assert_close(jacobian.compute_gram(), expected.mT @ expected)
    torch.testing.assert_close(jacobian.compute_kernel(torch.ones_like(weights)), expected @ expected.mT)
    torch.testing.assert_close(jacobian.compute_jvp(weights).flatten(1), (expected @ weights[..., None])[..., 0])
    torch.testing.assert_close(jacobian.compute_vjp(residuals), (residuals.flatten(1)[:, None] @ expected)[:, 0])


def test_linearisation_matches_logistic_gradient_and_hessian():
    mlp, weights, rows = make_random_problem((), "tanh", 3, is_classification=True)
    jacobian, residuals = linearise_network(mlp, weights, rows)

    def compute_half_deviance(trial_weights):
        logits = mlp.forward(trial_weights[None], rows.inputs[:1], torch)[-1][0]
        return torch.nn.functional.cross_entropy(logits.T, rows.targets[0].T, reduction="sum")

    torch.testing.assert_close(-jacobian.compute_vjp(residuals)[0], torch.func.grad(compute_half_deviance)(weights[0]))
    torch.testing.assert_close(
        jacobian.compute_gram()[0], torch.autograd.functional.hessian(compute_half_deviance, weights[0])
    )


def test_weight_space_and_row_space_steps_agree():
    mlp, weights, rows = make_random_problem((5, 3), "tanh", 2)
    jacobian, residuals = linearise_network(mlp, weights, rows)
    penalty = torch.full_like(weights, 0.3)
    mlp.split_layers(penalty)[0][..., 0] = 4.0
    penalty_gradient = penalty * weights
    weight_space = PrimalSystem.from_jacobian(jacobian, jacobian.compute_vjp(residuals) - penalty_gradient)
    row_space = DualSystem(jacobian, residuals, penalty_gradient)
    torch.testing.assert_close(weight_space.solve_step(penalty + 0.5), row_space.solve_step(penalty + 0.5))
    torch.testing.assert_close(weight_space.compute_effective_dof(penalty), row_space.compute_effective_dof(penalty))


@pytest.mark.parametrize(("rows", "decay"), [(120, 0.0), (30, 0.0), (120, 0.05), (30, 0.05)])
def test_batched_trainer_matches_reference_implementation(rows, decay):
    frame = make_nonlinear_frame(rows).drop(columns="kind")
    data, settings = load_frame(
        frame, repeated__runs=8, model__hidden=[6], train__precision="float64", train__decay=decay
    )
    folds = build_folds(data, "repeated", settings)
    fit_result = build_learner(settings).fit(data, folds, Runner())
    for fold, roles in enumerate(folds.roles):
        is_train, is_validation = roles == SplitRole.TRAIN, roles == SplitRole.VALIDATION
        x, y = (
            (values - values[is_train].mean(0)) / values[is_train].std(0)
            for values in (data.inputs, data.targets[:, 0])
        )
        initial_weights = Mlp(3, (6,), 1, "tanh").init_weights(
            np.random.default_rng([fit_result.seeds[fold], 0]), "small"
        )
        weights, epoch = plain.train_network(
            initial_weights, x[is_train], y[is_train], x[is_validation], y[is_validation], 6, decay
        )
        assert fit_result.history.best_epochs[fold, 0] == epoch
        np.testing.assert_allclose(fit_result.models.weights[fold, 0], weights, atol=1e-6)


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize(
    "choices",
    [
        {},
        {"model.hidden": [30], "model.activation": "relu"},
        {"recipe": "accurate", "model.members": 1, "model.hidden": [4, 3]},
        {"recipe": "bayes", "model.hidden": [40]},
        {"recipe": "linear"},
        {"recipe": "ridge"},
        {"recipe": "pls", "model.components": 2},
    ],
    ids=str,
)
def test_trainers_agree_on_torch_and_numpy_backends(choices, classes, monkeypatch):
    """GPU training uses the torch backend."""
    frame = make_nonlinear_frame(90)
    if classes:
        frame["y"] = np.where(frame.y > 0, "high", "low")
    quick_overrides = {"schemes": ["kfold"], "kfold.folds": 2, "train.epochs": 16, "train.precision": "float64"}
    expected = run_scheme(*load_frame(frame, **quick_overrides | choices)).predictions.predicted
    monkeypatch.setattr("heldout.learners.network.spec.NetworkSpec.needs_torch", True)
    np.testing.assert_allclose(
        run_scheme(*load_frame(frame, **quick_overrides | choices)).predictions.predicted, expected, atol=1e-5
    )


def test_early_stopping_matches_matlab_training_record():
    with warnings.catch_warnings(action="ignore"):  # loadmat warns about the file's MATLAB objects
        losses = scipy.io.loadmat(get_public_data_path("matlab/outputs.mat"), simplify_cells=True)["tr"]["vperf"]
    monitor = StoppingMonitor(torch.zeros(1, 1), np.array([1000]), patience=6)
    running_counts = [
        len(monitor.record_epoch(torch.zeros(1, 1), torch.ones(1).double(), torch.tensor([loss]))) for loss in losses
    ]
    assert (monitor.epochs[0], running_counts.index(0), monitor.stops[0]) == (52, 58, StopReason.VALIDATION)


def test_tolerance_stops_only_networks_whose_loss_has_plateaued():
    monitor, epoch = StoppingMonitor(np.zeros((3, 1)), np.full(3, 100), patience=0, tolerance=0.2), 0
    while len(monitor.active):
        losses = np.array([1.0, max(0.9**epoch, 0.9**42), 0.9**epoch])
        monitor.record_epoch(np.zeros((len(monitor.active), 1)), losses[monitor.active], None)
        epoch += 1
    assert monitor.epochs.tolist() == [30, 55, 100]
    assert monitor.stops.tolist() == [StopReason.CONVERGED, StopReason.CONVERGED, StopReason.EPOCHS]


def test_fit_is_bit_identical_across_worker_counts_and_chunk_sizes(monkeypatch):
    data, settings = load_frame(make_nonlinear_frame(90), repeated__runs=30)
    folds, learner = build_folds(data, "repeated", settings), build_learner(settings)
    results = {serialization.to_bytes(learner.fit(data, folds, Runner(worker_count))) for worker_count in (1, 2)}
    with open_warm_pool() as pool:
        results.add(serialization.to_bytes(learner.fit(data, folds, Runner(2, pool=pool))))
    for size in (1, 7):
        monkeypatch.setattr(stack, "compute_chunk_size", lambda *_, size=size: size)
        results.add(serialization.to_bytes(learner.fit(data, folds, Runner(2))))
    assert len(results) == 1


@pytest.mark.parametrize(("degree", "mse"), [*enumerate([24.23151, 19.24821, 19.33498, 19.42443, 19.03321], 1)])
def test_polynomial_loocv_mse_matches_textbook(degree, mse):
    cars = pd.read_csv(EXAMPLE_CSV)
    power = (cars.horsepower - cars.horsepower.mean()) / cars.horsepower.std()
    frame = cars[["name", "year", "mpg"]].assign(**{f"p{order}": power**order for order in range(1, degree + 1)})
    data, settings = load_frame(frame, "mpg", recipe="linear", data__features="p*")
    assert score_predictions(run_scheme(data, settings).predictions)["mse"] == pytest.approx(mse, abs=5e-6)


def test_mtcars_scores_match_caret():
    scores = score_predictions(
        run_scheme(*load_file(get_public_data_path("tables/mtcars_write_csv.csv"), "mpg", recipe="linear")).predictions
    )
    assert (round(scores["rmse"], 6), round(scores["r2"], 4)) == (3.490209, 0.6538)


def predict_with_final_model(frame, target="y", **overrides):
    data, settings = load_frame(frame, target, **overrides)
    return data, predict(train_final(data, settings, Runner()).model, data.inputs)[0]


def standardise_columns(values):
    return (values - values.mean(0)) / values.std(0)


def test_ridge_agrees_with_scikit_learn():
    data, actual = predict_with_final_model(make_nonlinear_frame(25, noise=2).drop(columns="kind"), recipe="ridge")
    x = standardise_columns(data.inputs)
    reference = RidgeCV(alphas=25 * 10 ** (np.arange(-32, 17) / 4)).fit(x, data.targets)
    assert reference.alpha_ > 0.1
    np.testing.assert_allclose(actual.ravel(), reference.predict(x).ravel(), atol=1e-9)


def test_pls_with_two_targets_agrees_with_scikit_learn():
    frame = make_nonlinear_frame().drop(columns="kind").assign(z=lambda table: table.c - table.a**2)
    data, actual = predict_with_final_model(
        frame, ["y", "z"], recipe="pls", model__components=2, model__scaling="standard"
    )
    reference = PLSRegression(2, tol=1e-20, max_iter=10_000).fit(data.inputs, data.targets)
    np.testing.assert_allclose(actual, reference.predict(data.inputs), atol=1e-7)


def test_logistic_regression_agrees_with_scikit_learn():
    frame = (
        make_nonlinear_frame(80)
        .drop(columns="kind")
        .assign(y=lambda table: pd.qcut(table.y, 3, labels=["a", "b", "c"]))
    )
    data, actual = predict_with_final_model(frame, recipe="linear")
    x = np.column_stack([standardise_columns(data.inputs), np.ones(80)])
    reference = LogisticRegression(fit_intercept=False, tol=1e-10, max_iter=1000).fit(x, data.targets[:, 0])
    np.testing.assert_allclose(actual, reference.predict_proba(x), atol=1e-4)


def test_pls_matches_published_gasoline_rmsecv_and_rmsep():
    from heldout.inspection.residuals import compute_rmse_by_components

    matrices = scipy.io.loadmat(get_public_data_path("matlab/Gasoline Octane_nir_data.mat"))
    frame = pd.DataFrame(matrices["NIR"]).add_prefix("nm").assign(y=matrices["octane"])
    data, settings = load_frame(frame[:50], recipe="pls", model__components=10)
    rmsecv = compute_rmse_by_components(data, run_scheme(data, settings))
    published = [1.357, 0.2966, 0.2524, 0.2476, 0.2398, 0.2319, 0.2386, 0.2316, 0.2449, 0.2673]
    assert [float(f"{error:.4g}") for error in rmsecv] == published
    rmsep = []
    for component_count in range(1, 11):
        network = train_final(*load_frame(frame[:50], recipe="pls", model__components=component_count), Runner()).model
        errors = predict(network, matrices["NIR"][50:])[0] - matrices["octane"][50:]
        rmsep.append(round(float(np.sqrt(np.mean(errors**2))), 4))
    assert rmsep == [1.1696, 0.2445, 0.2341, 0.3287, 0.2780, 0.2703, 0.3301, 0.3571, 0.4090, 0.6116]


def test_default_recipe_fits_spectra():
    data, settings = load_file(get_public_data_path("matlab/Gasoline Octane_nir_data.mat"), "octane", schemes=["kfold"])
    assert score_predictions(run_scheme(data, settings).predictions)["r2"] > 0.9


def test_nguyen_widrow_init_has_expected_norms_and_evenly_spaced_biases():
    mlp = Mlp(4, (9,), 1, "tanh")
    first_layer = mlp.split_layers(mlp.init_weights(np.random.default_rng(0), "nguyen_widrow"))[0]
    norm = 1.4 * 9**0.25
    np.testing.assert_allclose(np.linalg.norm(first_layer[:, :-1], axis=1), norm)
    np.testing.assert_allclose(np.abs(first_layer[:, -1]), np.abs(np.linspace(-norm, norm, 9)))


def test_adam_matches_torch_optimizer():
    frame = make_nonlinear_frame(32).drop(columns="kind")
    options = {"train__patience": 0, "train__epochs": 20, "train__precision": "float64", "final__starts": 1}
    data, settings = load_frame(frame, recipe="adam", model__hidden=[5], **options)
    fit_result, mlp = train_final(data, settings, Runner()).fit_result, Mlp(3, (5,), 1, "relu")
    weights = torch.tensor(
        mlp.init_weights(np.random.default_rng([fit_result.seeds[0], 0]), "wide")[None], requires_grad=True
    )
    x = torch.tensor(plain.append_ones(standardise_columns(data.inputs)).T[None])
    y = torch.tensor(standardise_columns(data.targets).T)
    optimiser = torch.optim.Adam([weights], lr=settings.train.learning_rate)
    for _ in range(20):
        optimiser.zero_grad()
        (mlp.forward(weights, x, torch)[-1] - y).square().mean().backward()
        optimiser.step()
    np.testing.assert_allclose(fit_result.models.weights[0], weights.detach().numpy(), atol=1e-7)


def test_per_input_regularization_shrinks_irrelevant_weights():
    x, y = make_friedman1(200, noise=1, random_state=0)  # the last five inputs are noise
    ratios = {}
    for bayes in ("shared", "inputs"):
        data, settings = load_frame(pd.DataFrame(x).assign(y=y), recipe="bayes", train__bayes=bayes, final__starts=1)
        weights = train_final(data, settings, Runner()).model.weights[0, 0]
        squared_norms = np.square(Mlp(10, (10,), 1, "tanh").split_layers(weights)[0]).sum(0)
        ratios[bayes] = squared_norms[5:10].sum() / squared_norms[:5].sum()
    assert ratios["inputs"] < ratios["shared"] / 2


def test_final_model_uses_all_rows_and_start_closest_to_mean_prediction():
    data, settings = load_frame(make_nonlinear_frame())
    final = train_final(data, settings, Runner())
    np.testing.assert_allclose(final.model.target_centre[0], data.targets.mean(0))
    predicted = predict(final.fit_result.models, data.inputs)
    assert final.selected_index == np.square(predicted - predicted.mean(0)).sum(axis=(1, 2)).argmin()
    assert len(set(final.fit_result.history.best_epochs.ravel())) == 1


def test_a_diverged_network_is_counted_and_still_scored():
    data, settings = load_frame(make_nonlinear_frame(), recipe="adam", train__learning_rate=1e12, schemes=["kfold"])
    result = run_scheme(data, settings)
    assert result.fit_result.diverged_count == 10
    assert len(result.predictions.row) == 60
    assert np.isfinite(result.predictions.predicted).all()


def test_dropout_module_is_reproducible_and_batch_norm_is_rejected(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "from torch import nn\n"
        "def net(inputs, outputs, width, middle):\n"
        "    between = nn.Dropout(0.3) if middle == 'dropout' else nn.BatchNorm1d(width)\n"
        "    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), between, nn.Linear(width, outputs))\n"
    )
    options = {"recipe": "custom", "train__epochs": 5, "schemes": ["kfold"], "model.module._target_": "own.net"}
    data, settings = load_frame(make_nonlinear_frame(), **options, **{"model.module.middle": "dropout"})
    folds, learner = build_folds(data, "kfold", settings), build_learner(settings)
    single_fold, all_folds = learner.fit(data, folds[3:4], Runner()), learner.fit(data, folds, Runner())
    np.testing.assert_array_equal(single_fold.models.weights[0], all_folds.models.weights[3])
    with pytest.raises(UserError, match="batch normalisation"):
        run_scheme(*load_frame(make_nonlinear_frame(), **options, **{"model.module.middle": "norm"}))
