"""A user's torch.nn.Module, run as a stack of networks with flat weights."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..errors import UserError
from ..records import Array, UserModule
from .user_code import resolve_target

_RNG_LOCK = threading.RLock()


class ModuleStack:
    def __init__(self, spec: UserModule, input_count: int, output_count: int) -> None:
        self.spec, self.input_count, self.output_count = spec, input_count, output_count
        self.module = self._build_module(0)
        self.shapes = {name: value.shape for name, value in self._get_trainable_parameters(self.module)}
        self.weight_count = sum(shape.numel() for shape in self.shapes.values())
        if any(getattr(layer, "track_running_stats", False) for layer in self.module.modules()):
            raise UserError(f"{spec.target} uses batch normalisation, which cannot be batched. Use nn.LayerNorm.")

    def init_weights(self, rng: np.random.Generator, method: str) -> Array:
        """Return initial weights `[P]` from the module's own initializer. `method` is ignored."""
        module = self._build_module(int(rng.integers(2**62)))
        return (
            torch.cat([value.detach().flatten() for _, value in self._get_trainable_parameters(module)])
            .double()
            .numpy()
        )

    def compute_outputs(self, weights: Tensor, inputs: Tensor, dropout_seed: int | None = None) -> Tensor:
        """Map `weights [B, P]` and `inputs [B, D + 1, rows]` to `[B, K, rows]`. `dropout_seed` enables dropout."""
        if len(weights) == 1:  # a batch of one would use another code path, which rounds differently
            return self.compute_outputs(weights.repeat(2, 1), inputs.repeat(2, 1, 1), dropout_seed)[:1]
        parts = weights.split([shape.numel() for shape in self.shapes.values()], dim=1)
        parameters = {
            name: part.reshape(-1, *shape) for (name, shape), part in zip(self.shapes.items(), parts, strict=True)
        }
        self.module.to(weights).train(dropout_seed is not None)
        with _seed_global_rng(dropout_seed or 0), self._wrap_errors():
            batched_forward = torch.vmap(partial(torch.func.functional_call, self.module), randomness="same")
            outputs = batched_forward(parameters, inputs[:, :-1].mT.contiguous())
            return outputs.reshape(len(weights), inputs.shape[-1], self.output_count).mT.contiguous()

    def predict(self, weights: Array, inputs: Array) -> Array:
        with torch.no_grad():
            return self.compute_outputs(torch.tensor(weights, dtype=torch.float64), torch.tensor(inputs)).numpy()

    def _build_module(self, seed: int) -> torch.nn.Module:
        with _seed_global_rng(seed), self._wrap_errors():
            factory = resolve_target(self.spec.target, self.spec.source)
            return factory(inputs=self.input_count, outputs=self.output_count, **self.spec.arguments)

    @staticmethod
    def _get_trainable_parameters(module: torch.nn.Module) -> list[tuple[str, Tensor]]:
        return [(name, value) for name, value in module.named_parameters() if value.requires_grad]

    @contextmanager
    def _wrap_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise UserError(
                f"{self.spec.target} failed with {type(error).__name__}: {error}. It must take the arguments `inputs` "
                f"and `outputs`, and turn a [rows, {self.input_count}] tensor into [rows, {self.output_count}]."
            ) from error


@contextmanager
def _seed_global_rng(seed: int) -> Iterator[None]:
    """Lock and seed torch's global generator, which modules draw from, and restore its state on exit."""
    with _RNG_LOCK, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
