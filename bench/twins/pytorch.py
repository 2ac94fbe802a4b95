"""PyTorch as a peer: eager, replayed as a CUDA graph, or compiled."""

import importlib
import warnings
from collections.abc import Callable

import numpy
import torch
from safetensors.torch import load_file
from side import Answer, Job, Side
from torch import Tensor, nn

WARM_UP = 3  # calls before a graph is captured


def load_model(job: Job, device: str) -> nn.Module:
    family, _, constructor = job.twin.partition(".")
    with torch.device("meta"):
        model = getattr(importlib.import_module(family), constructor)(**{k.lower(): v for k, v in job.shape.items()})
    weights = load_file(f"{job.folder}/weights.safetensors")
    model.load_state_dict({name: t.to(device, copy=True) for name, t in weights.items()}, assign=True)
    return model.to(device).train(bool(job.optimizer))  # to() also packs an LSTM's weights for cuDNN


def load_batches(job: Job) -> list[list[Tensor]]:
    tensors, count = load_file(f"{job.folder}/batches.safetensors"), 2 if job.optimizer else 1
    return [[tensors[f"{i}.{j}"].clone() for j in range(count)] for i in range(len(tensors) // count)]


def export(job: Job) -> None:
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        torch.onnx.export(
            load_model(job, "cpu"),
            (load_batches(job)[0][0],),
            f"{job.folder}/model.onnx",
            input_names=["x"],
            output_names=["y"],
            dynamic_axes={"x": {1: "time"}} if job.stream else None,
            opset_version=17,
            dynamo=False,
        )
    if job.integers:
        quantization, path = importlib.import_module("onnxruntime.quantization"), f"{job.folder}/model.onnx"
        # Without VNNI its sums of two products saturate, unless the weights have seven bits. The time is the same.
        quantization.quantize_dynamic(path, path, weight_type=quantization.QuantType.QInt8, reduce_range=True)


def make_optimizers(job: Job, model: nn.Module) -> list[torch.optim.Optimizer]:
    if job.optimizer == "sgd":
        return [torch.optim.SGD(model.parameters(), job.rate, momentum=0.9, fused=True)]
    if job.optimizer == "sparse sgd":
        return [torch.optim.SGD(model.parameters(), job.rate)]  # the fused one refuses sparse gradients
    if job.optimizer == "sparse adam":
        tables = [m.weight for m in model.modules() if isinstance(m, nn.Embedding)]
        rest = [p for p in model.parameters() if all(p is not table for table in tables)]
        return [torch.optim.SparseAdam(tables, job.rate), torch.optim.Adam(rest, job.rate, fused=True)]
    return [torch.optim.AdamW(model.parameters(), job.rate, fused=True, capturable=job.device == "cuda")]


class Eager(Side):
    compiles = False

    def __init__(self, job: Job) -> None:
        torch.set_num_threads(job.threads)
        # Both are quick only once a shape repeats.
        torch.backends.cudnn.benchmark = not job.stream
        torch.backends.cuda.enable_cudnn_sdp(not job.stream)
        self.job, self.calls = job, 0
        model, self.inputs = load_model(job, job.device), load_batches(job)
        self.batches = len(self.inputs)
        if not job.stream:
            self.inputs = [[t.to(job.device) for t in self.inputs[0]]]
        if self.inputs[0][0].dim() == 4:
            self.inputs[0][0] = self.inputs[0][0].contiguous(memory_format=torch.channels_last)
            for layer in model.modules():
                if isinstance(layer, nn.Conv2d):
                    layer.to(memory_format=torch.channels_last)
        self.feeds = [(t, t.cpu().pin_memory()) for t in self.inputs[0]] if job.fed else []
        self.step = self.training_step(model) if job.optimizer else self.inference_step(model)
        self.wait()

    def inference_step(self, model: nn.Module) -> Callable[..., Tensor]:
        forward = torch.compile(model) if self.compiles else model
        mode = torch.no_grad if self.compiles else torch.inference_mode

        def step(x: Tensor) -> Tensor:
            with mode():
                return forward(x)

        return step

    def training_step(self, model: nn.Module) -> Callable[..., Tensor]:
        job, optimizers = self.job, make_optimizers(self.job, model)

        def loss_of(x: Tensor, labels: Tensor) -> Tensor:
            return nn.functional.cross_entropy(model(x).flatten(0, -2), labels.flatten())

        forward = torch.compile(loss_of) if self.compiles else loss_of

        def step(x: Tensor, labels: Tensor) -> Tensor:
            for target, source in self.feeds:
                target.copy_(source, non_blocking=True)
            for optimizer in optimizers:
                optimizer.zero_grad()
            with torch.autocast(job.device, torch.bfloat16, enabled=job.mixed, cache_enabled=False):
                loss = forward(x, labels)
            loss.backward()
            for optimizer in optimizers:
                optimizer.step()
            return loss.detach()

        return step

    def call(self, batch: int) -> Tensor:
        result = self.step(*[t.to(self.job.device) for t in self.inputs[batch]])
        self.calls += 1
        if self.calls == 1 and self.job.device == "cuda" and not self.job.stream:
            torch.cuda.reset_peak_memory_stats()  # leaves out the workspaces that cuDNN only tried
        return result

    def read(self, result: Tensor) -> numpy.ndarray:
        return result.cpu().float().numpy()

    def wait(self) -> None:
        if self.job.device == "cuda":
            torch.cuda.synchronize()

    def peak(self) -> Answer:
        return {"bytes": torch.cuda.max_memory_allocated()}


class Replay(Eager):
    """Warms up on a side stream, as capture demands, and then replays a CUDA graph. On the CPU it stays eager."""

    graph: "torch.cuda.CUDAGraph | None" = None

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.stream = torch.cuda.Stream() if job.device == "cuda" else None

    def call(self, batch: int) -> Tensor:
        if self.stream is None:
            return super().call(batch)
        if self.graph is None:
            self.wait()
            if self.calls < WARM_UP:
                with torch.cuda.stream(self.stream):
                    result = super().call(batch)
                self.wait()
                return result
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self.stream):
                self.result = self.step(*self.inputs[0])
            self.graph = graph
        self.graph.replay()
        return self.result


class Compiled(Replay):
    compiles = True
