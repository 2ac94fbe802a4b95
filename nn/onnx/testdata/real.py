"""Writes real.safetensors: inputs of published models, and what ONNX Runtime gives for them."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file

TEXT = {
    "input_ids": np.array([[101, 1037, 11034, 12664, 102], [101, 3869, 102, 0, 0]]),
    "attention_mask": np.array([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]]),
    "token_type_ids": np.zeros((2, 5), np.int64),
}
SPEECH = {
    "input": np.array([[1, 0, 88, 0, 120, 0, 21, 0, 122, 0, 19, 0, 2]]),
    "input_lengths": np.array([13]),
    "scales": np.array([0, 0.5, 0], np.float32),  # no noise
}
MODELS: list[tuple[str, str, dict[str, Any]]] = [
    ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", TEXT),
    ("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx", TEXT),
    ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx", SPEECH),
]

tensors: dict[str, Any] = {}
for repo, file, inputs in MODELS:
    session = onnxruntime.InferenceSession(hf_hub_download(repo, file))
    outputs = dict(zip((o.name for o in session.get_outputs()), session.run(None, inputs), strict=True))
    tensors |= {f"{file}:{name}": value.copy() for name, value in (inputs | outputs).items()}
save_file(tensors, Path(__file__).with_name("real.safetensors"))
