"""The twin of models.LSTM."""

from torch import Tensor, nn


class Outputs(nn.LSTM):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x)[0]


def tagger(layers: int, width: int, classes: int) -> nn.Module:
    return nn.Sequential(Outputs(width, width, layers, batch_first=True), nn.Linear(width, classes))
