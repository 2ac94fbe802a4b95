"""The twin of models.ODE."""

import torch
from torch import Tensor, nn


class Solver(nn.Module):
    def __init__(self, steps: int) -> None:
        super().__init__()
        self.log_rates = nn.Parameter(torch.empty(4))
        self.steps = steps

    def forward(self, x: Tensor) -> Tensor:
        rates, h = self.log_rates.exp().split(1), 5 / self.steps

        def slope(state: Tensor) -> Tensor:
            prey, predators = state.split(1, 1)
            meetings = prey * predators
            return torch.cat([rates[0] * prey - rates[1] * meetings, rates[2] * meetings - rates[3] * predators], 1)

        state = x.sigmoid() + 1
        for _ in range(self.steps):
            k1 = slope(state)
            k2 = slope(state.add(k1, alpha=h / 2))
            k3 = slope(state.add(k2, alpha=h / 2))
            k4 = slope(state.add(k3, alpha=h))
            state = state.add((k1 + k4).add(k2 + k3, alpha=2), alpha=h / 6)
        return state
