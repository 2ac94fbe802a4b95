"""The twin of the Go models' generator: a language model with a key-value cache of a fixed size."""

from functools import partial

import torch
from attention import causal
from torch import Tensor, nn

CAPACITY = 256


class Cache(nn.Module):
    def __init__(self, heads: int, size: int) -> None:
        super().__init__()
        self.keys = nn.Buffer(torch.empty(1, heads, CAPACITY, size))
        self.values = nn.Buffer(torch.empty(1, heads, CAPACITY, size))

    def forward(self, q: Tensor, k: Tensor, v: Tensor, positions: Tensor, mask: Tensor | None) -> Tensor:
        if torch.jit.is_tracing():  # ONNX has no state
            keys, values = self.keys.index_copy(2, positions, k), self.values.index_copy(2, positions, v)
        else:
            keys, values = self.keys.index_copy_(2, positions, k), self.values.index_copy_(2, positions, v)
        if mask is None:
            return causal(q, k, v)
        # The heads that share keys attend as the queries of one head, so that the cache is not repeated.
        grouped = q.reshape(1, keys.shape[1], -1, q.shape[3])
        return nn.functional.scaled_dot_product_attention(grouped, keys, values, mask).reshape(q.shape)


class Generator(nn.Module):
    def __init__(self, model: nn.Module, layers: int, heads: int, size: int) -> None:
        super().__init__()
        self.model, self.caches = model, nn.ModuleList(Cache(heads, size) for _ in range(layers))
        self.position = nn.Buffer(torch.empty((), dtype=torch.int64))

    def forward(self, ids: Tensor) -> Tensor:
        positions, mask = torch.arange(ids.shape[1], device=ids.device) + self.position, None
        if ids.shape[1] == 1:
            hidden = torch.arange(CAPACITY, device=ids.device).view(1, 1, 1, -1) > self.position
            mask = torch.zeros_like(hidden, dtype=self.caches[0].keys.dtype).masked_fill(hidden, -torch.inf)
        attenders = [partial(cache, positions=positions, mask=mask) for cache in self.caches]
        return self.model.logits(self.model.states(ids, positions, attenders)[:, -1:])
