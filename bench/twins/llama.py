"""The twin of models.Llama."""

import torch
from attention import Attender, causal, join_heads, split_heads
from generator import Generator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

ROTARY_POSITIONS = 1024


class RMSNorm(nn.RMSNorm):
    def __init__(self, width: int) -> None:
        super().__init__(width, 1e-5)

    def forward(self, x: Tensor) -> Tensor:
        if torch.jit.is_tracing():  # the form that ONNX Runtime fuses
            return x / (x.pow(2).mean(-1, keepdim=True) + self.eps).sqrt() * self.weight
        return super().forward(x)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, 3)
    return (x * cos + torch.cat((-second, first), 3) * sin).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, width: int, heads: int, keyheads: int, hidden: int) -> None:
        super().__init__()
        self.heads, self.keyheads = heads, keyheads
        self.norm1, self.norm2 = RMSNorm(width), RMSNorm(width)
        self.query, self.out = (nn.Linear(width, width, bias=False) for _ in range(2))
        self.key, self.value = (nn.Linear(width, keyheads * width // heads, bias=False) for _ in range(2))
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, attend: Attender) -> Tensor:
        h = self.norm1(x)
        q = rotate(split_heads(self.query(h), self.heads), cos, sin)
        k = rotate(split_heads(self.key(h), self.keyheads), cos, sin)
        x = x + self.out(join_heads(attend(q, k, split_heads(self.value(h), self.keyheads))))
        h = self.norm2(x)
        return x + self.down(nn.functional.silu(self.gate(h)) * self.up(h))


class Llama(nn.Module):
    recomputes = False

    def __init__(
        self,
        vocabulary: int,
        layers: int,
        width: int,
        heads: int,
        keyheads: int,
        hidden: int,
        tied: int,
        theta: float,
        start: int = 0,
    ) -> None:
        super().__init__()
        self.words, self.norm = nn.Embedding(vocabulary, width), RMSNorm(width)
        self.head = None if tied else nn.Linear(width, vocabulary, bias=False)
        self.layers = nn.ModuleList(Layer(width, heads, keyheads, hidden) for _ in range(layers))
        with torch.device("cpu"):
            frequencies = theta ** -(torch.arange(0, width // heads, 2, dtype=torch.float64) / (width // heads))
            angles = torch.arange(start + ROTARY_POSITIONS).outer(frequencies).repeat(1, 2)
        self.cos, self.sin = (nn.Buffer(t.float(), persistent=False) for t in (angles.cos(), angles.sin()))

    def forward(self, ids: Tensor) -> Tensor:
        positions = torch.arange(ids.shape[1], device=ids.device)
        return self.logits(self.states(ids, positions, [causal] * len(self.layers)))

    def states(self, ids: Tensor, positions: Tensor, attenders: list[Attender]) -> Tensor:
        x = self.words(ids)
        cos, sin = self.cos[positions].to(x.dtype), self.sin[positions].to(x.dtype)
        for i, layer in enumerate(self.layers):
            if self.recomputes:  # nothing here draws, and a CUDA graph cannot save the generator's state
                x = checkpoint(layer, x, cos, sin, attenders[i], use_reentrant=False, preserve_rng_state=False)
            else:
                x = layer(x, cos, sin, attenders[i])
        return x

    def logits(self, x: Tensor) -> Tensor:
        return nn.functional.linear(self.norm(x), self.words.weight if self.head is None else self.head.weight)


def predictor(**shape: int) -> nn.Module:
    return Llama(**shape)


def recomputing(**shape: int) -> nn.Module:
    model = Llama(**shape)
    model.recomputes = True
    return model


def generator(**shape: int) -> nn.Module:
    size = shape["width"] // shape["heads"]
    return Generator(Llama(**shape), shape["layers"], shape["keyheads"], size, shape["start"])
