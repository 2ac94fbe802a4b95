"""The twin of models.BERT."""

from attention import join_heads, split_heads
from torch import Tensor, nn


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-12), nn.LayerNorm(width, 1e-12)
        self.mlp = nn.Sequential(nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = (split_heads(project(x), self.heads) for project in (self.query, self.key, self.value))
        x = self.norm1(x + self.out(join_heads(nn.functional.scaled_dot_product_attention(q, k, v))))
        return self.norm2(x + self.mlp(x))


class BERT(nn.Module):
    def __init__(self, vocabulary: int, positions: int, layers: int, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(count, width) for count in (vocabulary, positions, 2))
        self.norm = nn.LayerNorm(width, 1e-12)
        self.layers = nn.Sequential(*[Layer(width, heads, hidden) for _ in range(layers)])

    def forward(self, ids: Tensor) -> Tensor:
        x = self.words(ids) + self.types.weight[0] + self.positions.weight[: ids.shape[1]]
        return self.layers(self.norm(x)).mean(1)


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x)


def embedder(**shape: int) -> nn.Module:
    return nn.Sequential(BERT(**shape), Normalize())


def classifier(**shape: int) -> nn.Module:
    return nn.Sequential(BERT(**shape), nn.Linear(shape["width"], 2))
