"""Levenberg-Marquardt for a batch of multilayer perceptrons.

It minimises loss + sum(penalty * w^2). With N values, a step solves
(J'J + diag(penalty) + N mu I) dw = J'r - penalty w.
A step that lowers the objective is accepted and mu decreases; otherwise mu increases and the step is retried.
"""

from ...core.settings import TrainConfig
from ...runtime.models.mlp import Mlp
from . import evidence
from .arrays import Tensor, get_forward_ops, get_namespace
from .batch import Batch
from .curvature import LinearSystem, build_linear_system
from .jacobian import linearise_network
from .spec import NetworkSpec
from .stopping import StoppingMonitor

MIN_MU = 1e-20  # mu is updated multiplicatively, so it must stay above zero
MAX_BIAS_PENALTY = 0.01


def train_networks(
    mlp: Mlp, weights: Tensor, batch: Batch, validation: Batch | None, monitor: StoppingMonitor, spec: NetworkSpec
) -> None:
    xp, settings = get_namespace(weights), spec.train
    mu = xp.full_like(batch.count, settings.mu)
    penalty = xp.full_like(weights, settings.decay)
    if not spec.penalises_bias:
        mlp.split_layers(penalty)[-1][..., -1] = min(settings.decay, MAX_BIAS_PENALTY)
    loss, is_converged, epoch = _compute_loss(mlp, weights, batch), None, 0
    while True:
        validation_loss = None if validation is None else _compute_loss(mlp, weights, validation) / validation.count
        active = monitor.record_epoch(weights, loss / batch.count, validation_loss, is_converged)
        if len(active) == 0:
            return
        if len(active) < len(weights):
            weights = weights[active]
            mu = mu[active]
            penalty = penalty[active]
            loss = loss[active]
            batch = batch[active]
            validation = None if validation is None else validation[active]
        epoch += 1

        jacobian, residuals = linearise_network(mlp, weights, batch)
        penalty_gradient = penalty * weights if settings.decay else None
        descent = jacobian.compute_vjp(residuals) - (0 if penalty_gradient is None else penalty_gradient)
        system = build_linear_system(jacobian, residuals, descent, penalty_gradient)
        _take_damped_step(mlp, system, batch, weights, loss, mu, penalty, settings)
        is_stationary = 2 * xp.sqrt((descent**2).sum(1)) / batch.count < settings.min_gradient
        is_converged = is_stationary | (mu > settings.mu_max)

        if settings.bayes != "none":
            # A minimum under the current penalty is not convergence while the penalty is still re-estimated.
            mu[is_converged] = settings.mu
            is_converged = None
            if evidence.is_update_due(epoch):
                penalty = evidence.reestimate_penalty(mlp, system, weights, penalty, loss, batch, settings)


def _take_damped_step(
    mlp: Mlp,
    system: LinearSystem,
    batch: Batch,
    weights: Tensor,
    loss: Tensor,
    mu: Tensor,
    penalty: Tensor,
    settings: TrainConfig,
) -> None:
    """Retry each network's step until its objective decreases or `mu` exceeds `settings.mu_max`.

    Update `weights`, `loss` and `mu` in place.
    """
    xp = get_namespace(weights)
    pending, epsilon = xp.arange(len(weights), device=weights.device), xp.finfo(weights.dtype).eps
    start, objective = xp.asarray(weights, copy=True), loss + (penalty * weights * weights).sum(1)
    while True:
        trial = start + system.solve_step(penalty + (mu[pending] * batch.count)[:, None])
        if settings.decay:  # products of decayed weights would underflow, which is slow on some CPUs
            trial[abs(trial) < epsilon] = 0
        trial_loss = _compute_loss(mlp, trial, batch)
        is_better = trial_loss + (penalty * trial * trial).sum(1) < objective
        accepted = pending[is_better]
        weights[accepted], loss[accepted] = trial[is_better], trial_loss[is_better]
        trial_mu = mu[pending]
        mu[pending] = trial_mu = xp.where(is_better, trial_mu * settings.mu_down, trial_mu * settings.mu_up).clip(
            min=MIN_MU
        )
        retry = xp.where(~is_better & (trial_mu <= settings.mu_max))[0]
        if len(retry) == 0:
            return
        if len(retry) < len(pending):
            pending, start, objective, penalty = pending[retry], start[retry], objective[retry], penalty[retry]
            system, batch = system[retry], batch[retry]


def _compute_loss(mlp: Mlp, weights: Tensor, batch: Batch) -> Tensor:
    return batch.compute_loss(mlp.forward(weights, batch.inputs, get_forward_ops(weights))[-1])
