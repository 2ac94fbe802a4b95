"""ONNX Runtime as a peer, on a model that is exported from its PyTorch twin."""

import numpy
import onnxruntime
from pytorch import load_batches
from side import Job, Side

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


class Runtime(Side):
    def __init__(self, job: Job) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = job.threads, 3
        self.job, self.inputs = job, [batch[0].numpy() for batch in load_batches(job)]
        # The other sides allow TF32 only in convolutions.
        settings = {"use_tf32": int(self.inputs[0].ndim == 4)} if job.device == "cuda" else {}
        providers = [(PROVIDERS[job.device], settings)]
        self.session = onnxruntime.InferenceSession(f"{job.folder}/model.onnx", options, providers)
        if PROVIDERS[job.device] not in self.session.get_providers():
            raise RuntimeError(f"{PROVIDERS[job.device]} did not load")
        self.batches, self.binding = len(self.inputs), self.session.io_binding()
        self.resident = onnxruntime.OrtValue.ortvalue_from_numpy(self.inputs[0], job.device, 0)
        self.binding.bind_ortvalue_input("x", self.resident)
        self.binding.bind_output("y", job.device)

    def call(self, batch: int) -> object:
        if self.job.stream:
            return self.session.run(None, {"x": self.inputs[batch]})[0]
        return self.session.run_with_iobinding(self.binding)

    def read(self, result: object) -> numpy.ndarray:
        return result if self.job.stream else self.binding.copy_outputs_to_cpu()[0]

    def wait(self) -> None:
        self.binding.synchronize_outputs()
