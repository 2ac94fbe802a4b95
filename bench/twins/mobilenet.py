"""The twin of models.MobileNet."""

from resnet import IMAGE_CLASSES, Residual, conv_norm, global_pool
from torch import nn


def classifier(first: int, last: int, stages: list[list[int]]) -> nn.Module:
    relu6, inputs = nn.ReLU6(inplace=True), first
    layers = [conv_norm(3, first, 3, 2), relu6]
    for expansion, outputs, blocks, stride in stages:
        for _ in range(blocks):
            wide = inputs * expansion
            branch = [conv_norm(inputs, wide, 1), relu6] if expansion > 1 else []
            branch += [conv_norm(wide, wide, 3, stride, wide), relu6, conv_norm(wide, outputs, 1)]
            adds = inputs == outputs and stride == 1
            layers.append(Residual(branch, nn.Identity()) if adds else nn.Sequential(*branch))
            inputs, stride = outputs, 1
    return nn.Sequential(*layers, conv_norm(inputs, last, 1), relu6, global_pool(), nn.Linear(last, IMAGE_CLASSES))
