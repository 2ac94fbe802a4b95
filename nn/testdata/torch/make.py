"""Writes one state dict in the forms that torch.save has, and the same values as safetensors."""

import argparse
import json
from collections import OrderedDict
from pathlib import Path

import torch
from safetensors.torch import save_file

FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]


class Code:
    """Calls a function when it is unpickled."""

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return print, ("this ran",)


def main() -> None:
    here = Path(__file__).parent
    torch.manual_seed(1)
    grid = torch.randn(4, 6)
    noted = torch.randn(2)
    noted.__dict__["note"] = "an attribute"
    state = OrderedDict(
        grid=grid,
        tied=grid,
        turned=grid.t(),
        window=grid[1:, 1::2],
        repeated=grid[2].expand(2, 6),
        parameter=torch.nn.Parameter(torch.randn(3)),
        noted=noted,
        half=torch.randn(3).half(),
        brain=torch.randn(3).bfloat16(),
        double=torch.randn(2, dtype=torch.float64),
        count=torch.tensor(-(2**40)),
        mask=torch.tensor([True, False]),
        empty=torch.zeros(0, 3),
    )
    save_file({k: v.detach().contiguous().clone() for k, v in state.items()}, here / "want.safetensors")
    torch.save(state, here / "zip.pt")
    torch.save(state, here / "protocol5.pt", pickle_protocol=5)
    torch.save(state, here / "legacy.pt", _use_new_zipfile_serialization=False)
    extras = {"epoch": 3, "loss": 0.5, "args": argparse.Namespace(rate=1), "adam": {0: [grid]}, "set": {b"x"}}
    torch.save({"model": state, **extras}, here / "checkpoint.pt")

    places = {name: f"shard{i % 2}.bin" for i, name in enumerate(state)}
    for shard in set(places.values()):
        torch.save({k: v for k, v in state.items() if places[k] == shard}, here / shard)
    (here / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}) + "\n")

    codes = {str(t): torch.arange(256, dtype=torch.uint8).view(t) for t in FLOAT8}
    torch.save(codes, here / "float8.pt")
    save_file(codes, here / "float8.safetensors")
    save_file({k: v.float() for k, v in codes.items()}, here / "float8_want.safetensors")
    torch.save({"grid": grid, "code": Code()}, here / "code.pt")


if __name__ == "__main__":
    main()
