"""Write a small model, adapters that PEFT made for it, and what PEFT computes with them."""

import shutil
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from torch import nn

HERE = Path(__file__).parent
CASES: dict[str, dict[str, Any]] = {
    "plain": {"target_modules": ["query", "up"], "r": 2, "lora_alpha": 6, "modules_to_save": ["classifier", "norm"]},
    "patterns": {
        "target_modules": r"blocks\.\d\.(query|cross_query)",
        "r": 3,
        "use_rslora": True,
        "rank_pattern": {"cross_query": 1},
        "alpha_pattern": {"query": 2, "1.query": 30, r"0\.cross_.*": 5},
        "bias": "all",
    },
}


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"query": (4, 4), "cross_query": (4, 4), "up": (4, 6), "down": (6, 4)}
        self.blocks = nn.ModuleList(nn.ModuleDict({k: nn.Linear(*v) for k, v in sizes.items()}) for _ in range(2))
        self.norm = nn.LayerNorm(4)
        self.classifier = nn.Linear(4, 3)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for block in self.blocks:
            x = x + block.get_submodule("query")(x) + block.get_submodule("cross_query")(x).tanh()
            x = x + block.get_submodule("down")(block.get_submodule("up")(x).tanh())
        return self.classifier(self.norm(x))


def base() -> Net:
    torch.manual_seed(0)
    return Net()


save_file(base().state_dict(), HERE / "base.safetensors")
for name, settings in CASES.items():
    model = get_peft_model(base(), LoraConfig(**settings)).eval()
    trained = {key: p for key, p in model.named_parameters() if p.requires_grad}
    for p in trained.values():
        nn.init.normal_(p, std=0.5)
    shutil.rmtree(HERE / name, ignore_errors=True)
    model.save_pretrained(HERE / name)
    (HERE / name / "README.md").unlink()
    x = torch.randn(5, 4)
    y = model(x)
    y.square().sum().backward()
    expected = {"x": x, "y": y.detach()}
    for key, p in trained.items():
        for part in ("base_model.model.", ".default", ".modules_to_save", ".base_layer"):
            key = key.replace(part, "")
        expected[key] = torch.zeros_like(p) if p.grad is None else p.grad
    save_file(expected, HERE / name / "expected.safetensors")
