"""The few operations in which NumPy and torch differ, so that each trainer is written once for both.

On the CPU, NumPy and SciPy are faster than torch for these shapes, and much faster to import.
"""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.linalg import get_lapack_funcs

from ...runtime.records import Array

Tensor = Any  # a NumPy array or a torch tensor

LOOP_THRESHOLD = 4_000_000  # multiplications; from this count up, looping over the batch has negligible overhead


def get_namespace(values: Tensor) -> Any:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def to_numpy(values: Tensor) -> Array:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def to_tensor_like(values: Array, other: Tensor) -> Tensor:
    """Convert `values` to the array library and device of `other`."""
    return get_namespace(other).asarray(values, device=other.device)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return the batched matrix product, using the same code path for every batch size."""
    xp = get_namespace(left)
    if xp is np:
        return left @ right
    if left.shape[1] * left.shape[2] * right.shape[2] >= LOOP_THRESHOLD and left.is_cpu:
        return xp.stack([left_matrix @ right_matrix for left_matrix, right_matrix in zip(left, right, strict=True)])
    if len(left) == 1:
        return xp.bmm(left.expand(2, -1, -1), right.expand(2, -1, -1))[:1]
    return xp.bmm(left, right)


def get_forward_ops(values: Tensor) -> SimpleNamespace:
    """Return the array operations that the forward pass needs, for the library of `values`."""
    xp = get_namespace(values)
    return SimpleNamespace(matmul=matmul, tanh=xp.tanh, exp=xp.exp, concatenate=xp.concatenate)


def take_columns(values: Tensor, indices: Tensor) -> Tensor:
    """Return `values[:, indices]` in row-major order. NumPy's indexing would return it column-major."""
    return values.take(indices, axis=1, mode="wrap") if isinstance(values, np.ndarray) else values[:, indices]


def get_diagonals(matrices: Tensor) -> Tensor:
    """Return a writable view of the diagonals of contiguous `matrices [B, P, P]`."""
    return matrices.reshape(len(matrices), -1)[:, :: matrices.shape[1] + 1]


def solve_cholesky(matrices: Tensor, indices: Tensor, rhs: Tensor) -> Tensor:
    """Solve the symmetric systems `matrices[indices]`: `[len(indices), P]`, NaN where one is not positive definite."""
    xp = get_namespace(matrices)
    if xp is not np:
        return xp.cholesky_solve(rhs[..., None], _compute_torch_cholesky(matrices[indices]))[..., 0]
    posv, solutions = get_lapack_funcs("posv", dtype=matrices.dtype), np.empty_like(rhs)
    for position, index in enumerate(indices.tolist()):
        _, solution, failed = posv(matrices[index].T, rhs[position], True)
        solutions[position] = np.nan if failed else solution
    return solutions


def invert_cholesky(matrices: Tensor) -> Tensor:
    """Return the inverse of each matrix's lower Cholesky factor, or NaN where it is not positive definite."""
    xp = get_namespace(matrices)
    if xp is not np:
        identity = xp.eye(matrices.shape[1], dtype=matrices.dtype, device=matrices.device)
        return xp.linalg.solve_triangular(_compute_torch_cholesky(matrices), identity, upper=False)
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), dtype=matrices.dtype)
    inverses = np.empty_like(matrices).mT  # column-major, for LAPACK
    for matrix, inverse in zip(matrices, inverses, strict=True):
        factor, failed = potrf(matrix.T, lower=True)
        inverse[:] = np.nan if failed else trtri(factor, lower=True, overwrite_c=True)[0]
    return inverses


def _compute_torch_cholesky(matrices: Tensor) -> Tensor:
    factors, failed = get_namespace(matrices).linalg.cholesky_ex(matrices)
    return factors.masked_fill_(failed[:, None, None] != 0, np.nan)
