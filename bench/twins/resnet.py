"""The twin of models.ResNet."""

from torch import Tensor, nn

IMAGE_CLASSES = 1000


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs))


def global_pool() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Residual(nn.Module):
    def __init__(self, branch: list[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.branch, self.shortcut = nn.Sequential(*branch), shortcut

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x))


def classifier(blocks: list[int], width: int, bottleneck: bool) -> nn.Module:
    relu, inputs = nn.ReLU(inplace=True), width
    layers = [conv_norm(3, width, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for stage, count in enumerate(blocks):
        for i in range(count):
            inner, stride = width << stage, 2 if stage > 0 and i == 0 else 1
            outputs = 4 * inner if bottleneck else inner
            if bottleneck:
                branch = [conv_norm(inputs, inner, 1), relu, conv_norm(inner, inner, 3, stride), relu]
            else:
                branch = [conv_norm(inputs, inner, 3, stride), relu]
            branch.append(conv_norm(inner, outputs, 1 if bottleneck else 3))
            shortcut = conv_norm(inputs, outputs, 1, stride) if inputs != outputs or stride > 1 else nn.Identity()
            layers += [Residual(branch, shortcut), relu]
            inputs = outputs
    return nn.Sequential(*layers, global_pool(), nn.Linear(inputs, IMAGE_CLASSES))
