"""What the scripts that make the fixtures of internal/testing/families share."""

import copy
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import PreTrainedModel

FIXTURES = Path(__file__).resolve().parents[3] / "internal/testing/families/fixtures"


def tiny(name: str, make: Callable[[], PreTrainedModel]) -> PreTrainedModel:
    """Return make() in eval mode, with weights so large that every part matters."""
    torch.manual_seed(zlib.crc32(name.encode()))
    model = make().eval()
    with torch.no_grad():
        for key, p in model.named_parameters():
            if p.dim() > 1:
                p.normal_(0, 1.2 / p[0].numel() ** 0.5)
            else:
                p.normal_(0 if key.endswith("bias") else 1, 0.3)
        for key, b in model.named_buffers():
            if key.endswith(("running_mean", "running_var")):
                b.uniform_(*((0.5, 1.5) if key.endswith("var") else (-0.6, 0.2)))
    return model


def save(name: str, model: PreTrainedModel) -> Path:
    """Write config.json and model.safetensors into an emptied folder, and return it."""
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    return folder


def family(name: str, make: Callable[[], PreTrainedModel], **inputs: torch.Tensor) -> Path:
    """Write a model, and its output and gradients as Float64 gives them.

    The inputs are ids, lengths and type_ids, or pixels. The output is the logits, or else the last hidden states.
    """
    model = tiny(name, make)
    folder = save(name, model)
    exact = copy.deepcopy(model).double()
    real = None
    if "pixels" in inputs:
        result = exact(pixel_values=inputs["pixels"].double())
    else:
        real = torch.arange(inputs["ids"].shape[1]) < inputs["lengths"][:, None]
        types = {"token_type_ids": inputs["type_ids"]} if "type_ids" in inputs else {}
        result = exact(input_ids=inputs["ids"], attention_mask=real.long(), **types)
    output = result.logits if "logits" in result else result.last_hidden_state
    # The loss is the sum of the output times these weights, which are 0 where the output means nothing.
    weights = torch.randn(output.shape)
    if real is not None and output.dim() == 3:
        weights *= real[:, :, None]
    (output * weights).sum().backward()
    tensors = {"output": output.detach().float(), "weights": weights, **inputs}
    save_file({k: v.contiguous() for k, v in tensors.items()}, folder / "expected.safetensors")
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        for p, q in zip(model.parameters(), exact.parameters(), strict=True):
            p.copy_(torch.zeros_like(q) if q.grad is None else q.grad)
        model.save_pretrained(scratch)
        shutil.copyfile(Path(scratch) / "model.safetensors", folder / "gradients.safetensors")
    return folder
