"""Batched Adam with a separate row order per network. Implemented here because torch.optim is slow to import."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ...core.settings import TrainConfig
from ...runtime.models.mlp import Mlp
from ...runtime.models.user_module import ModuleStack
from .arrays import get_forward_ops
from .batch import Batch
from .stopping import StoppingMonitor

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


@contextmanager
def _flush_denormals() -> Iterator[None]:
    torch.set_flush_denormal(True)  # for this thread; decayed weights would otherwise slow it tenfold
    try:
        yield
    finally:
        torch.set_flush_denormal(False)  # otherwise later results would depend on the thread's history


@_flush_denormals()
def train_networks(
    stack: Mlp | ModuleStack,
    weights: Tensor,
    batch: Batch,
    validation: Batch | None,
    monitor: StoppingMonitor,
    settings: TrainConfig,
    generators: list[np.random.Generator],
) -> None:
    moment1, moment2, step = torch.zeros_like(weights), torch.zeros_like(weights), 0
    row_count = batch.inputs.shape[-1]
    while True:
        with torch.no_grad():
            loss = batch.compute_loss(_compute_outputs(stack, weights, batch)) / batch.count
            validation_loss = (
                validation.compute_loss(_compute_outputs(stack, weights, validation)) / validation.count
                if validation
                else None
            )
        active = monitor.record_epoch(weights, loss, validation_loss)
        if len(active) == 0:
            return
        if len(active) < len(weights):
            weights, moment1, moment2, batch = weights[active], moment1[active], moment2[active], batch[active]
            validation = validation and validation[active]

        permutations = np.stack([generators[network].permutation(row_count) for network in monitor.active])
        for indices in torch.from_numpy(permutations).to(weights.device).split(settings.batch_size, dim=1):
            step += 1
            minibatch, params = _select_minibatch(batch, indices), weights.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(
                minibatch.compute_loss(_compute_outputs(stack, params, minibatch, noise=step)).sum(), params
            )
            gradient *= row_count / min(settings.batch_size, row_count)
            if settings.decay:
                gradient += weights * (2 * settings.decay)
            gradient /= batch.count[:, None]
            moment1.mul_(BETA1).add_(gradient * (1 - BETA1))
            moment2.mul_(BETA2).add_(gradient.square_().mul_(1 - BETA2))
            denominator = (moment2 / (1 - BETA2**step)).sqrt_().add_(EPSILON)
            weights -= (moment1 / denominator).mul_(settings.learning_rate / (1 - BETA1**step))


def _compute_outputs(stack: Mlp | ModuleStack, weights: Tensor, batch: Batch, noise: int | None = None) -> Tensor:
    if isinstance(stack, ModuleStack):
        return stack.compute_outputs(weights, batch.inputs, noise)
    return stack.forward(weights, batch.inputs, get_forward_ops(weights))[-1]


def _select_minibatch(batch: Batch, indices: Tensor) -> Batch:
    inputs, targets, weight = (
        tensor.gather(2, indices[:, None].expand(-1, tensor.shape[1], -1))
        for tensor in (batch.inputs, batch.targets, batch.weight)
    )
    return Batch(inputs, targets, weight, batch.count, batch.is_classifier)
