"""The twin of models.ViT."""

import torch
from attention import PreNormBlock
from resnet import IMAGE_CLASSES
from torch import Tensor, nn


class ViT(nn.Module):
    def __init__(self, side: int, patch: int, layers: int, width: int, heads: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, patch, patch)
        self.token = nn.Parameter(torch.empty(1, 1, width))
        self.positions = nn.Parameter(torch.empty(1 + (side // patch) ** 2, width))
        self.layers = nn.ModuleList(PreNormBlock(width, heads, 1e-6, nn.GELU()) for _ in range(layers))
        self.norm, self.head = nn.LayerNorm(width, 1e-6), nn.Linear(width, IMAGE_CLASSES)

    def forward(self, images: Tensor) -> Tensor:
        x = self.patches(images).flatten(2).transpose(1, 2)
        x = torch.cat((self.token.expand(x.shape[0], -1, -1), x), 1) + self.positions
        for layer in self.layers:
            x = layer(x, nn.functional.scaled_dot_product_attention)
        return self.head(self.norm(x[:, 0]))


def classifier(**shape: int) -> nn.Module:
    return ViT(**shape)
