"""An example for `recipe=custom`: a linear model plus a small network that corrects it."""

from torch import Tensor, nn


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.correction = nn.Sequential(nn.Linear(inputs, width), nn.Tanh(), nn.Linear(width, outputs))

    def forward(self, rows: Tensor) -> Tensor:
        """Scaled inputs `[rows, inputs]` to scaled targets or class logits `[rows, outputs]`."""
        return self.linear(rows) + self.correction(rows)
