"""What the transformers share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

# Mixes queries, keys and values of shape [batch, heads, time, size].
Attender = Callable[[Tensor, Tensor, Tensor], Tensor]


def causal(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    groups = int(q.shape[1]) // int(k.shape[1])
    # CUDA's fused kernels for float32 take no grouped queries.
    if groups > 1 and (torch.jit.is_tracing() or q.is_cuda and q.dtype == torch.float32):
        k, v, groups = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1), 1
    return scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=groups > 1)


def split_heads(x: Tensor, heads: int) -> Tensor:
    return x.view(x.shape[0], -1, heads, int(x.shape[2]) // heads).transpose(1, 2)


def join_heads(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


class PreNormBlock(nn.Module):
    def __init__(self, width: int, heads: int, eps: float, activation: nn.Module) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), activation, nn.Linear(4 * width, width))

    def forward(self, x: Tensor, attend: Attender) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).view(*x.shape[:2], 3, self.heads, -1).permute(2, 0, 3, 1, 4).unbind()
        x = x + self.proj(join_heads(attend(q, k, v)))
        return x + self.mlp(self.norm2(x))
