"""The twin of the Go models' generator: a language model with a key-value cache of a fixed size."""

from functools import partial

import torch
from attention import causal
from torch import Tensor, nn


class Cache(nn.Module):
    def __init__(self, layers: int, heads: int, size: int, capacity: int) -> None:
        super().__init__()
        self.lengths = nn.Buffer(torch.empty(1, dtype=torch.int64))
        self.keys, self.values = nn.Module(), nn.Module()
        for i in range(layers):
            self.keys.register_buffer(str(i), torch.empty(1, heads, capacity, size))
            self.values.register_buffer(str(i), torch.empty(1, heads, capacity, size))

    def attend(self, q: Tensor, k: Tensor, v: Tensor, layer: int, positions: Tensor, length: int) -> Tensor:
        keys, values = getattr(self.keys, str(layer)), getattr(self.values, str(layer))
        if torch.jit.is_tracing():  # ONNX has no state
            keys, values = keys.index_copy(2, positions, k), values.index_copy(2, positions, v)
        else:
            keys, values = keys.index_copy_(2, positions, k), values.index_copy_(2, positions, v)
        if q.shape[2] > 1:
            return causal(q, k, v)
        keys, values = keys[:, :, :length], values[:, :, :length]
        # The heads that share keys attend as the queries of one head, so that the cache is not repeated.
        grouped = q.reshape(1, keys.shape[1], -1, q.shape[3])
        if q.is_cuda and q.dtype == torch.float32:  # whose fused kernel does not split the keys among blocks
            return ((grouped * q.shape[3] ** -0.5 @ keys.mT).softmax(-1) @ values).reshape(q.shape)
        return nn.functional.scaled_dot_product_attention(grouped, keys, values).reshape(q.shape)


class Generator(nn.Module):
    """Unlike Reef's, it knows its position beforehand, and so reads only the keys it needs, with no mask."""

    def __init__(self, model: nn.Module, layers: int, heads: int, size: int, start: int = 0) -> None:
        super().__init__()
        self.model, self.cache = model, Cache(layers, heads, size, max(start + 128, 256))
        self.layers, self.start = layers, start
        self.position = nn.Buffer(torch.empty(1, dtype=torch.int64))

    def forward(self, ids: Tensor) -> Tensor:
        positions = torch.arange(ids.shape[1], device=ids.device) + self.position
        attend = partial(self.cache.attend, positions=positions, length=self.start + 1)
        attenders = [partial(attend, layer=i) for i in range(self.layers)]
        return self.model.logits(self.model.states(ids, positions, attenders)[:, -1:])
