"""Training cost estimates from shapes alone, used to size chunks, warn of long runs and reject infeasible ones."""

from dataclasses import dataclass

from ...runtime.errors import UserError
from ...runtime.models.mlp import Mlp
from ...runtime.records import Schema
from ..learner import Cost
from .spec import NetworkSpec

FLOPS_PER_SECOND = 3e10  # on one core, in float32
MAX_UNKNOWNS = 8_000  # unknowns in a Levenberg-Marquardt step
MAX_WEIGHTS = 5_000_000
CHUNK_BYTES, GPU_CHUNK_BYTES, CHUNK_SECONDS = 20e6, 2e9, 2.0


@dataclass(frozen=True)
class ResourceEstimate:
    """The cost and working memory of training one network."""

    cost: Cost
    working_bytes: float


def estimate_resources(spec: NetworkSpec, schema: Schema, row_count: float) -> ResourceEstimate:
    model, train = spec.model, spec.train
    mlp = Mlp(schema.encoded_width, model.hidden, schema.output_count, str(model.activation))
    weight_count = mlp.weight_count
    value_count = row_count * schema.output_count
    cell_count = row_count * (schema.encoded_width + 1)
    if weight_count > MAX_WEIGHTS:
        raise UserError(
            f"The network has {weight_count:,} weights, and the limit is {MAX_WEIGHTS:,}. Lower model.hidden."
        )
    item_size = 4 if train.precision == "float32" else 8
    if train.method == "lm":
        unknowns = min(weight_count, value_count)
        if unknowns > MAX_UNKNOWNS:
            raise UserError(
                f"{weight_count:,} weights on {row_count:,.0f} rows are too many for Levenberg-Marquardt. "
                "Use recipe=adam, fewer hidden units or fewer inputs."
            )
        build_flops = (
            weight_count**2 * value_count
            if weight_count <= value_count
            else 3 * value_count**2 * sum(map(sum, mlp.shapes))
        )
        typical_epochs = 150 if model.hidden else 10
        if spec.tolerance:
            typical_epochs = 65
        epochs = min(train.epochs, 4 * train.patience or typical_epochs)
        flops = epochs * (
            build_flops * 0.8 + 0.6 * unknowns**3 + 150 * unknowns**2 + 300 * row_count * sum(mlp.shapes[0])
        )
        memory = 3 * unknowns**2 + 2 * value_count * (
            weight_count if weight_count <= value_count or train.bayes != "none" else 30
        )
    elif train.method == "adam":
        epochs = min(train.epochs, 4 * train.patience or train.epochs)
        flops = epochs * row_count * (12 + 150 / train.batch_size) * weight_count + epochs * row_count * 3000
        memory = 8 * weight_count + 4 * row_count * max(model.hidden, default=1)
    else:
        flops = cell_count * (10 * min(row_count, schema.encoded_width) + 50 * (model.components or 1))
        memory = 150 * row_count
    seconds = (flops * item_size / 4 + 600 * cell_count) / FLOPS_PER_SECOND
    return ResourceEstimate(Cost(seconds, 8 * weight_count), item_size * memory + 40 * cell_count)


def compute_chunk_size(estimate: ResourceEstimate, network_count: int, device: str) -> int:
    """Return the networks per chunk. It ignores the worker count, so that checkpoints stay valid after any restart."""
    if device != "cpu":
        return max(1, int(GPU_CHUNK_BYTES / estimate.working_bytes))
    max_size = max(1, int(min(CHUNK_BYTES / estimate.working_bytes, CHUNK_SECONDS / estimate.cost.seconds)))
    chunk_pair_count = -(-network_count // (2 * max_size))
    return -(-network_count // (2 * chunk_pair_count))
