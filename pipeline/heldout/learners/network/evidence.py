"""Bayesian regularisation: MacKay's re-estimation of the weight penalty from the training rows alone.

With gamma effective parameters, the weights' prior variance is sum(w^2) / gamma and the noise variance is
loss / (N - gamma). The penalty is the noise variance divided by the prior variance.
"""

from ...core.settings import TrainConfig
from ...runtime.models.mlp import Mlp
from .arrays import Tensor, get_namespace
from .batch import Batch
from .curvature import LinearSystem

WARM_UP_EPOCHS = 10  # on an untrained network, the estimate would attribute all variance to noise
UPDATE_INTERVAL = 5  # epochs between estimates, each of which costs about as much as a step
MAX_CHANGE_FACTOR = 4.0
SHRINKAGE_STRENGTH = 0.1  # in effective parameters
PENALTY_BOUNDS = (1e-6, 1e4)
MIN_DOF_FRACTION = 0.05  # of N; as gamma nears N the noise estimate tends to 0, and the network would overfit


def is_update_due(epoch: int) -> bool:
    return epoch >= WARM_UP_EPOCHS and epoch % UPDATE_INTERVAL == 0


def reestimate_penalty(
    mlp: Mlp, system: LinearSystem, weights: Tensor, penalty: Tensor, loss: Tensor, batch: Batch, settings: TrainConfig
) -> Tensor:
    xp = get_namespace(weights)
    effective_dof = system.compute_effective_dof(penalty).clip(0, 1)
    squares = weights * weights
    gamma = effective_dof.sum(1)
    noise = 1.0 if batch.is_classifier else loss / xp.maximum(batch.count - gamma, MIN_DOF_FRACTION * batch.count)
    estimate = xp.tile((settings.caution * noise * gamma / squares.sum(1))[:, None], (1, mlp.weight_count))
    if settings.bayes == "inputs":
        mlp.split_layers(estimate)[0][..., :-1] /= _compute_relevance(mlp, effective_dof, squares)[:, None]
    estimate = xp.where(xp.isfinite(estimate), estimate, penalty * MAX_CHANGE_FACTOR)
    return estimate.clip(penalty / MAX_CHANGE_FACTOR, penalty * MAX_CHANGE_FACTOR).clip(*PENALTY_BOUNDS)


def _compute_relevance(mlp: Mlp, effective_dof: Tensor, squares: Tensor) -> Tensor:
    """Return `[B, D]`: the prior variance of each input's weights, relative to the pooled variance of all inputs.

    Only inputs get separate penalties. With per-layer penalties, scale shifts between layers until one layer is
    almost unpenalised.
    """
    gamma, square_sums = (mlp.split_layers(values)[0][..., :-1].sum(1) for values in (effective_dof, squares))
    pooled_variance = (square_sums.sum(1) / gamma.sum(1))[:, None]
    # Shrink towards the pooled variance, so that an input whose weights reached zero can recover.
    return (square_sums + SHRINKAGE_STRENGTH * pooled_variance) / (gamma + SHRINKAGE_STRENGTH) / pooled_variance
