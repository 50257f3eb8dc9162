"""Two forms of one linear system, (J'J + diag(penalty + damping)) dw = J'r - penalty * w. The smaller is solved."""

from dataclasses import dataclass

from .arrays import Tensor, get_diagonals, get_namespace, invert_cholesky, matmul, solve_cholesky
from .jacobian import Jacobian


@dataclass(frozen=True)
class PrimalSystem:
    """The P x P form."""

    matrices: Tensor  # J'J, whose diagonal each solution overwrites; they are too large to copy for each retry
    active: Tensor  # indices of the networks still being solved for
    diagonal: Tensor  # of their J'J
    descent: Tensor

    @classmethod
    def from_jacobian(cls, jacobian: Jacobian, descent: Tensor) -> "PrimalSystem":
        gram = jacobian.compute_gram()
        return cls(gram, _get_batch_indices(gram), get_namespace(gram).asarray(get_diagonals(gram), copy=True), descent)

    def __getitem__(self, index: Tensor) -> "PrimalSystem":
        return PrimalSystem(self.matrices, self.active[index], self.diagonal[index], self.descent[index])

    def solve_step(self, diagonal: Tensor) -> Tensor:
        get_diagonals(self.matrices)[self.active] = self.diagonal + diagonal
        return solve_cholesky(self.matrices, self.active, self.descent)

    def compute_effective_dof(self, penalty: Tensor) -> Tensor:
        """Return `[B, P]` effective degrees of freedom: 1 if the data determine a weight, 0 if the penalty does."""
        get_diagonals(self.matrices)[:] = self.diagonal + penalty
        return 1 - penalty * (invert_cholesky(self.matrices) ** 2).sum(1)


@dataclass(frozen=True)
class DualSystem:
    """The N x N form, by Woodbury's identity, for more weights than values."""

    jacobian: Jacobian
    residuals: Tensor
    penalty_gradient: Tensor | None  # penalty * w

    def __getitem__(self, index: Tensor) -> "DualSystem":
        return DualSystem(
            self.jacobian[index],
            self.residuals[index],
            None if self.penalty_gradient is None else self.penalty_gradient[index],
        )

    def solve_step(self, diagonal: Tensor) -> Tensor:
        # With u the step due to the penalty alone, dw = u + D^-1 J' (I + J D^-1 J')^-1 (r - J u).
        penalty_step, residuals = 0.0, self.residuals
        if self.penalty_gradient is not None:
            penalty_step = -self.penalty_gradient / diagonal
            residuals = residuals - self.jacobian.compute_jvp(penalty_step)
        dual = solve_cholesky(
            self._build_matrices(diagonal), _get_batch_indices(diagonal), residuals.reshape(len(residuals), -1)
        )
        return penalty_step + self.jacobian.compute_vjp(dual.reshape(residuals.shape)) / diagonal

    def compute_effective_dof(self, penalty: Tensor) -> Tensor:
        whitened = matmul(self.jacobian.build_transpose(), invert_cholesky(self._build_matrices(penalty)).mT)
        return (whitened**2).sum(2) / penalty

    def _build_matrices(self, diagonal: Tensor) -> Tensor:
        matrices = self.jacobian.compute_kernel(1 / diagonal)
        get_diagonals(matrices)[:] += 1
        return matrices


LinearSystem = PrimalSystem | DualSystem


def build_linear_system(
    jacobian: Jacobian, residuals: Tensor, descent: Tensor, penalty_gradient: Tensor | None
) -> LinearSystem:
    if residuals.shape[1] * residuals.shape[2] < jacobian.mlp.weight_count:
        return DualSystem(jacobian, residuals, penalty_gradient)
    return PrimalSystem.from_jacobian(jacobian, descent)


def _get_batch_indices(batch: Tensor) -> Tensor:
    return get_namespace(batch).arange(len(batch), device=batch.device)
