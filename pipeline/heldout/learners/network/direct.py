"""Linear models, solved directly: least squares, ridge and partial least squares."""

from collections.abc import Callable

import numpy as np

from ...runtime.records import StopReason
from .arrays import Tensor, get_namespace, matmul, to_numpy, to_tensor_like
from .batch import Batch, TrainingResult

RIDGE_PENALTIES = 10 ** (np.arange(-32, 17) / 4)  # relative to the mean squared singular value
RANK_TOLERANCE = 1e-11  # relative size below which a singular value or a PLS score is treated as zero


def solve_least_squares(x: Tensor, y: Tensor, mask: Tensor, component_count: int) -> Tensor:
    """Return the minimum-norm least-squares coefficients, which stay stable for collinear inputs."""
    u, singular, vt = _compute_svd(x)
    return matmul(matmul(y, u) * get_namespace(x).where(singular > 0, 1 / singular, 0)[:, None], vt)[:, None]


def solve_ridge(x: Tensor, y: Tensor, mask: Tensor, component_count: int) -> Tensor:
    """Return the ridge coefficients for the penalty with the lowest closed-form leave-one-out training error."""
    xp, (u, singular, vt) = get_namespace(x), _compute_svd(x)
    eigenvalues, projected = singular**2, matmul(y, u)
    mean_eigenvalue = eigenvalues.sum(1) / (eigenvalues > 0).sum(1).clip(min=1)
    penalties = mean_eigenvalue.clip(min=1e-300)[:, None] * to_tensor_like(RIDGE_PENALTIES, x)
    shrinkage = eigenvalues[:, None] / (eigenvalues[:, None] + penalties[..., None])  # [B, penalties, rank]
    leverage = matmul(shrinkage, (u**2).mT) + mask / mask.sum(2)[..., None]
    errors = sum(
        (((y[:, target, None] - matmul(shrinkage * projected[:, target, None], u.mT)) / (1 - leverage)) ** 2).sum(2)
        for target in range(y.shape[1])
    )
    best_penalty = penalties[xp.arange(len(x), device=x.device), xp.nan_to_num(errors, nan=np.inf).argmin(1)]
    return matmul(projected * (singular / (eigenvalues + best_penalty[:, None]))[:, None], vt)[:, None]


def solve_pls(x: Tensor, y: Tensor, mask: Tensor, component_count: int) -> Tensor:
    """Return the NIPALS coefficients for 1, 2, ... components, deflating only X'Y. They are constant beyond rank(X)."""
    xp, covariance, total_squares = get_namespace(x), matmul(y, x.mT), _sum_squares(x)
    coefficients, path = xp.zeros_like(covariance), []
    rotations, loadings = (_create_zeros(x, component_count, x.shape[1]) for _ in range(2))
    initial_norm = xp.sqrt(_sum_squares(covariance))
    for component in range(component_count):
        y_weights = xp.linalg.eigh(matmul(covariance, covariance.mT)).eigenvectors[..., -1:]
        direction = (y_weights * covariance).sum(1)[:, None]
        norm = xp.sqrt(_sum_squares(direction))
        direction = xp.where(norm > RANK_TOLERANCE * initial_norm, direction / norm, 0)
        rotation = direction - matmul(matmul(direction, loadings.mT), rotations)
        scores = matmul(rotation, x)
        score_squares = _sum_squares(scores)
        inverse = xp.where(score_squares > RANK_TOLERANCE**2 * total_squares, 1 / score_squares, 0)
        loading, slope = matmul(scores, x.mT) * inverse, matmul(covariance, rotation.mT) * inverse
        covariance = covariance - slope * loading * score_squares
        coefficients = coefficients + slope * rotation
        rotations[:, component], loadings[:, component] = rotation[:, 0], loading[:, 0]
        path.append(coefficients)
    return xp.stack(path, axis=1)


# Each takes centred x [B, D, N] and y [B, K, N], zero on padding, and gives coefficients [B, steps, K, D].
SOLVERS: dict[str, Callable[[Tensor, Tensor, Tensor, int], Tensor]] = {
    "least_squares": solve_least_squares,
    "ridge": solve_ridge,
    "pls": solve_pls,
}


def fit_linear_models(method: str, batch: Batch, component_count: int) -> TrainingResult:
    xp, x, y = get_namespace(batch.inputs), batch.inputs[:, :-1], batch.targets
    mask = xp.sign(batch.weight[:, :1])
    x_mean, y_mean = (((values * mask).sum(2) / mask.sum(2))[..., None] for values in (x, y))
    if x.shape[1]:
        slopes = SOLVERS[method]((x - x_mean) * mask, (y - y_mean) * mask, mask, component_count)
    else:
        slopes = _create_zeros(x, component_count, y.shape[1], 0)
    intercepts = y_mean[:, None] - (slopes * x_mean.mT[:, None]).sum(3)[..., None]
    layers = xp.concatenate([slopes, intercepts], axis=3)
    loss = to_numpy(batch.compute_loss(matmul(layers[:, -1], batch.inputs)) / batch.count)
    path, losses = to_numpy(layers).reshape(*layers.shape[:2], -1), np.column_stack([loss, np.full_like(loss, np.nan)])
    epochs, stops = np.zeros(len(x), np.int32), np.full(len(x), StopReason.SOLVED, np.int8)
    return TrainingResult(path[:, -1], epochs, stops, losses, losses[:, None], path if method == "pls" else None)


def _compute_svd(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    u, singular, vt = get_namespace(x).linalg.svd(x.mT, full_matrices=False)
    return u, singular * (singular > RANK_TOLERANCE * singular[:, :1]), vt


def _sum_squares(values: Tensor) -> Tensor:
    """Return the sum of squares of each batch element, `[B, 1, 1]`."""
    return (values**2).reshape(len(values), -1).sum(1)[:, None, None]


def _create_zeros(batch: Tensor, *shape: int) -> Tensor:
    return get_namespace(batch).zeros((len(batch), *shape), dtype=batch.dtype, device=batch.device)
