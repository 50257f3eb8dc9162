"""The model and training settings shared by a batch of networks."""

from dataclasses import dataclass, replace
from typing import Any

from ...core.settings import ModelConfig, TrainConfig
from ...runtime.records import Architecture

TOLERANCE_WINDOW = 10  # epochs over which the change in loss is compared with the tolerance


@dataclass(frozen=True)
class NetworkSpec:
    model: ModelConfig
    train: TrainConfig
    device: str
    penalises_bias: bool = True  # the output bias; a strong penalty would equalise the class priors

    @property
    def is_iterative(self) -> bool:
        return self.train.method in ("lm", "adam")

    @property
    def needs_torch(self) -> bool:
        """Whether training needs torch, for autograd or a GPU. Otherwise it runs on NumPy arrays."""
        return self.train.method == "adam" or self.device != "cpu"

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("torch",) if self.needs_torch else ()

    @property
    def stops_early(self) -> bool:
        return self.train.patience > 0

    @property
    def tolerance(self) -> float:
        return 0.0 if self.train.bayes == "none" else self.train.tolerance

    @property
    def architecture(self) -> Architecture:
        assert self.model.activation is not None  # resolved by the learner
        return Architecture(self.model.hidden, self.model.activation, self.model.module)

    def with_updates(self, model: dict[str, Any] | None = None, train: dict[str, Any] | None = None) -> "NetworkSpec":
        return replace(self, model=self.model.model_copy(update=model), train=self.train.model_copy(update=train))


def build_linear_spec(device: str, scaling: str, components: int | None = None, **train_params: Any) -> NetworkSpec:
    """Return the spec of a network without hidden layers. Only the fields that training reads are set."""
    model = ModelConfig.model_construct(
        hidden=(), activation="tanh", members=1, components=components, scaling=scaling, module=None, clip=None
    )
    defaults: dict[str, Any] = {
        "epochs": 1,
        "patience": 0,
        "precision": "float64",
        "error_units": "scaled",
        "bayes": "none",
    }
    return NetworkSpec(model, TrainConfig.model_construct(**defaults | train_params), device)
