"""PyTorch's side of the sweep of ops. Its arguments are the folder of the operands, a device and a thread count.

Each input line is a JSON list: a method of Peer and its arguments. Each output line is the answer.
"""

import json
import sys
import time
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy
import torch
from torch import Tensor

FOLDER, DEVICE, THREADS = sys.argv[1:]
F = torch.nn.functional


@cache
def operand(name: str, floats: str) -> Tensor:
    t = torch.from_numpy(numpy.load(Path(FOLDER, name + ".npy"))).to(DEVICE)
    return t.to(getattr(torch, floats)) if t.is_floating_point() else t


def frequencies(size: int) -> Tensor:
    return 1e4 ** (torch.arange(0, size, 2, dtype=torch.float64) / -size)


def turns(x: Tensor) -> tuple[Tensor, Tensor]:
    angles = torch.arange(x.shape[2])[:, None] * frequencies(x.shape[3])
    return angles.cos().float(), angles.sin().float()


def rotary(x: Tensor) -> Tensor:
    (cos, sin), (a, b) = turns(x), x.chunk(2, 3)
    return torch.cat([a * cos - b * sin, b * cos + a * sin], 3)


def rotary_interleaved(x: Tensor) -> Tensor:
    return torch.view_as_real(torch.view_as_complex(x.unflatten(3, (-1, 2))) * torch.complex(*turns(x))).flatten(3)


def causal(q: Tensor, k: Tensor, v: Tensor, length: int, width: int) -> Tensor:
    q, k, v = (x.view(-1, x.shape[1] // width, length, width) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)


def recur(xs: Tensor) -> Tensor:
    states = [torch.zeros_like(xs[0])]
    for x in xs:
        states.append((states[-1] + x).tanh())
    return torch.stack(states[1:])


def dominant(a: Tensor) -> Tensor:
    return a + len(a) * torch.eye(len(a), dtype=a.dtype)


def shrink(x: Tensor) -> Tensor:
    while x.max() > 1:
        x = x * 0.5
    return x


class Peer:
    step: Callable[[], list[Tensor]]

    def set_up(self, expression: str, names: list[str], floats: str, grad: bool, samples: int) -> list[list[float]]:
        """Returns a sample of each result, or nothing if PyTorch fails."""
        op, inputs = (
            eval(f"lambda {', '.join(names)}: {expression}"),
            [operand(name, floats).detach() for name in names],
        )
        wrt = [t.requires_grad_() for t in inputs if grad and t.is_floating_point()]
        seeds = operand("seeds", floats) if grad else torch.zeros(1)

        def results() -> list[Tensor]:
            y = op(*inputs)
            ys = [y] if isinstance(y, Tensor) else list(y)
            if grad:
                ys += torch.autograd.grad(ys[0], wrt, seeds[: ys[0].numel()].view(ys[0].shape).to(ys[0].dtype))
            return ys

        try:
            first = results()
        except RuntimeError:
            traceback.print_exc()
            return []
        # Reef's results are tensors of their own, so those that are only views here are copied.
        given = {t.untyped_storage().data_ptr() for t in [*inputs, seeds]}
        views = [y.untyped_storage().data_ptr() in given or not y.is_contiguous() for y in first]
        self.step = lambda: [
            y.detach().clone(memory_format=torch.contiguous_format) if view else y
            for y, view in zip(results(), views, strict=True)
        ]
        if "conv" in expression:  # cuDNN's own algorithms can be off by more than the tolerance
            given_inputs, inputs = inputs, [t.detach().double().requires_grad_(grad) for t in inputs]
            given_wrt, wrt = wrt, inputs
            first, inputs, wrt = results(), given_inputs, given_wrt
        steps = [y.numel() // samples | 1 for y in first]
        return [y.detach().flatten()[step - 1 :: step].double().tolist() for y, step in zip(first, steps, strict=True)]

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
    torch.set_num_threads(int(THREADS))
    if DEVICE == "cuda":
        torch.backends.cudnn.allow_tf32 = False
        torch.set_default_device(DEVICE)
    peer = Peer()
    for line in sys.stdin:
        method, *args = json.loads(line)
        print(json.dumps(getattr(peer, method)(*args)), flush=True)


if __name__ == "__main__":
    main()
