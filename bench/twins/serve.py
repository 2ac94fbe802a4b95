"""One peer of one real model. The Go command starts it with the peer's name.

Each input line is a JSON list: a method and its arguments. Each output line is the answer. An error ends the process.
"""

import ctypes
import gc
import importlib
import json
import os
import sys

import pytorch
import torch
from side import Answer, Job, Side


class Server:
    """ort is imported only on demand, since ONNX Runtime may be missing."""

    side: Side

    def __init__(self, peer: str) -> None:
        self.peer = peer
        torch.optim.AdamW([torch.zeros(1)])  # imports what PyTorch would import later, before anything is measured
        if peer == "ort":
            importlib.import_module("ort")

    def ready(self) -> Answer:
        return {}

    def probe(self, device: str) -> Answer:
        """Returns the version of each library, or why it cannot run on the device."""
        versions, missing = {}, {}
        if device == "cuda" and not torch.cuda.is_available():
            missing["PyTorch"] = "it finds no GPU"
        else:
            versions["PyTorch"] = str(torch.__version__)
        try:
            importlib.import_module("onnx")
        except ImportError as error:
            return {"versions": versions, "missing": missing | {"ONNX": str(error)}}
        try:
            import ort

            runtime = importlib.import_module("onnxruntime")
            if ort.PROVIDERS[device] in runtime.get_available_providers():
                versions["ONNX Runtime"] = runtime.__version__
            else:
                missing["ONNX Runtime"] = f"it has no {ort.PROVIDERS[device]}"
        except ImportError as error:
            missing["ONNX Runtime"] = str(error)
        return {"versions": versions, "missing": missing}

    def export(self, job: Answer) -> Answer:
        pytorch.export(Job(**job))
        return {}

    def load(self, job: Answer) -> Answer:
        if self.peer == "ort":
            import ort

            self.side = ort.Runtime(Job(**job))
        else:
            sides = {"eager": pytorch.Eager, "replay": pytorch.Replay, "compiled": pytorch.Compiled}
            self.side = sides[self.peer](Job(**job))
        gc.collect()
        if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(0)  # what loading left behind does not count as the model's memory
        return {}


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries may print
    server = Server(sys.argv[1])
    for line in sys.stdin:
        method, *args = json.loads(line)
        answer = getattr(server if hasattr(server, method) else server.side, method)(*args)
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
