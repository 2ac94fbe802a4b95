"""The PyTorch side of the benchmarks. The Go command starts it with a device and a thread count.

Each input line is a JSON list: a method of Peer and its arguments. Each output line is the answer.
"""

import json
import math
import sys
import time
from collections.abc import Callable
from itertools import pairwise

import numpy
import torch
from torch import Tensor, nn

DEVICE = sys.argv[1]
Step = Callable[[], Tensor]


def chain(x: Tensor) -> Tensor:
    return torch.linalg.vector_norm(x.sigmoid().pow(2.5), 3, dim=1).mean()


def gradient(f: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(f(leaf), leaf)[0]


def mlp(activation: Callable[[], nn.Module], *sizes: int) -> nn.Module:
    return nn.Sequential(*[layer for a, b in pairwise(sizes) for layer in (nn.Linear(a, b), activation())][:-1])


def cnn() -> nn.Module:
    stages = [(nn.Conv2d(a, b, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for a, b in pairwise((1, 32, 64))]
    return nn.Sequential(*stages[0], *stages[1], nn.Flatten(), *mlp(nn.ReLU, 3136, 128, 10))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.n1, self.n2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = mlp(lambda: nn.GELU("tanh"), width, 4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.n1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.mlp(self.n2(x))


class GPT(nn.Module):
    def __init__(self, layers: int, width: int, heads: int, length: int) -> None:
        super().__init__()
        self.tok, self.pos = nn.Embedding(256, width), nn.Parameter(torch.zeros(length, width))
        blocks = [Block(width, heads) for _ in range(layers)]
        self.body = nn.Sequential(*blocks, nn.LayerNorm(width), nn.Linear(width, 256))

    def forward(self, ids: Tensor) -> Tensor:
        return self.body(self.tok(ids) + self.pos).flatten(0, 1)


def replayed(step: Step, feeds: list[tuple[Tensor, Tensor]]) -> Callable[[], None]:
    """Captures a step as a CUDA graph, which is PyTorch's fastest way to repeat it."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay() -> None:
        for target, source in feeds:
            target.copy_(source, non_blocking=True)
        graph.replay()

    return replay


class Peer:
    numbers: Tensor
    x: Tensor
    step: Callable[[], object]
    checked: Step
    trains: bool
    feeds: list[tuple[Tensor, Tensor]]  # what each step first copies, to the device from the host

    def version(self) -> str:
        return str(torch.__version__)

    def set_up(
        self,
        expression: str,
        files: dict[str, str],
        dtype: str,
        shape: list[int],
        mixed: bool,
        compiled: bool,
        from_host: bool,
        strict: bool,
    ) -> None:
        torch.backends.cudnn.allow_tf32 = not strict
        tensors = {name: torch.from_numpy(numpy.load(path)).to(DEVICE) for name, path in files.items()}
        if "numbers" in tensors:
            self.numbers = tensors.pop("numbers").to(getattr(torch, dtype))
        self.x = self.numbers[: math.prod(shape)].view(shape)
        self.trains = "labels" in tensors
        if self.trains:
            labels, model = tensors.pop("labels"), eval(expression).to(DEVICE)
            model.load_state_dict(tensors)
            self.feeds = [(t, t.cpu()) for t in (self.x, labels)] if from_host else []
            self.step = self.checked = self.training_step(model, labels, mixed, compiled)
            return
        scope = globals() | {"norm": torch.linalg.vector_norm, "inf": math.inf}
        fast = eval(f"lambda x, y: {expression}", scope | ({"chain": torch.compile(chain)} if compiled else {}))
        plain, y = eval(f"lambda x, y: {expression}", scope), torch.empty_like(self.x)
        self.step = lambda: fast(self.x, y)
        # PyTorch's float32 sums drift, so the reference is its float64 result.
        self.checked = lambda: plain(self.x.double(), y.double())

    def training_step(self, model: nn.Module, labels: Tensor, mixed: bool, compiled: bool) -> Step:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True, capturable=DEVICE == "cuda")
        forward = torch.compile(model) if compiled else model

        def step() -> Tensor:
            optimizer.zero_grad()
            with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed, cache_enabled=False):
                loss = nn.functional.cross_entropy(forward(self.x), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return step

    def results(self, size: int, steps: int) -> list[float]:
        values = []
        for _ in range(steps if self.trains else 1):
            flat = self.checked().flatten()
            values += flat[:: len(flat) // size | 1].tolist()
        if self.trains and DEVICE == "cuda":
            self.step = replayed(self.checked, self.feeds)
        return values

    def time(self, repeats: int) -> float:
        wait = torch.cuda.synchronize if DEVICE == "cuda" else lambda: None
        self.step()  # wakes the threads
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            self.step()
        wait()
        return (time.perf_counter() - start) / repeats


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    torch.optim.AdamW([torch.zeros(1)])  # imports what optimizers need, before memory is measured
    peer = Peer()
    for line in sys.stdin:
        method, *args = json.loads(line)
        print(json.dumps(getattr(peer, method)(*args)), flush=True)


if __name__ == "__main__":
    main()
