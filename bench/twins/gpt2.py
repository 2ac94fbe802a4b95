"""The twin of models.GPT2."""

from attention import Attender, PreNormBlock
from generator import Generator
from torch import Tensor, nn


class GPT2(nn.Module):
    def __init__(self, vocabulary: int, positions: int, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(positions, width)
        self.layers = nn.ModuleList(PreNormBlock(width, heads, 1e-5, nn.GELU("tanh")) for _ in range(layers))
        self.norm = nn.LayerNorm(width)

    def states(self, ids: Tensor, positions: Tensor, attenders: list[Attender]) -> Tensor:
        x = self.words(ids) + self.positions(positions)
        for i, layer in enumerate(self.layers):
            x = layer(x, attenders[i])
        return x

    def logits(self, x: Tensor) -> Tensor:
        return nn.functional.linear(self.norm(x), self.words.weight)


def generator(**shape: int) -> nn.Module:
    return Generator(GPT2(**shape), shape["layers"], shape["heads"], shape["width"] // shape["heads"])
