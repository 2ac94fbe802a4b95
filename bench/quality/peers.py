"""The figures of the Go command in this folder, for llama.cpp and ONNX Runtime.

    python bench/quality/peers.py TEXT FOLDER

It writes SmolLM2 to FOLDER as GGUF files, which also serve llama-bench. llama.cpp's commands must be on the PATH.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import gguf
import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer

DECODER, ENCODER = "HuggingFaceTB/SmolLM2-135M-Instruct", "Xenova/all-MiniLM-L6-v2"
CHUNK, CHUNKS, PASSAGES = 512, 8, 200


def write_gguf(path: Path) -> None:
    config = json.loads(Path(hf_hub_download(DECODER, "config.json")).read_text())
    tokenizer = json.loads(Path(hf_hub_download(DECODER, "tokenizer.json")).read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    w = gguf.GGUFWriter(path, "llama")
    w.add_block_count(config["num_hidden_layers"])
    w.add_context_length(config["max_position_embeddings"])
    w.add_embedding_length(config["hidden_size"])
    w.add_feed_forward_length(config["intermediate_size"])
    w.add_head_count(heads["q_proj"])
    w.add_head_count_kv(heads["k_proj"])
    w.add_rope_freq_base(config["rope_theta"])
    w.add_layer_norm_rms_eps(config["rms_norm_eps"])
    vocabulary, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    w.add_tokenizer_model("gpt2")
    w.add_tokenizer_pre("smollm")
    w.add_token_list(tokens)
    w.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    w.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    w.add_bos_token_id(config["bos_token_id"])
    w.add_eos_token_id(config["eos_token_id"])
    w.add_add_bos_token(False)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(DECODER, "model.safetensors")).items():
        weight = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, and not halves
            weight = weight.reshape(count, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        w.add_tensor(str(names.get_name(name, try_suffixes=[".weight"])), weight)
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()


def output_of(*command: object) -> str:
    return subprocess.run(
        [str(word) for word in command], check=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ).stdout


def perplexities(text: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_gguf(folder / "F32.gguf")
    for kind in "F32", "Q8_0", "Q4_0":
        model = folder / f"{kind}.gguf"
        if kind != "F32":
            output_of("llama-quantize", folder / "F32.gguf", model, kind)
        log = output_of(
            "llama-perplexity", "-m", model, "-f", text, "--no-escape", "-c", CHUNK, "-b", CHUNK, "--chunks", CHUNKS
        )
        print(f"llama.cpp {kind}: perplexity", *re.findall(r"PPL = (\S+)", log), flush=True)


def embeddings(texts: list[str], file: str) -> numpy.ndarray:
    tokenizer = Tokenizer.from_file(hf_hub_download(ENCODER, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    session, vectors = onnxruntime.InferenceSession(hf_hub_download(ENCODER, file)), []
    for text in texts:
        ids = numpy.array([tokenizer.encode(text).ids])
        feed = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        mean = session.run(None, feed)[0][0].mean(0)
        vectors.append(mean / numpy.linalg.norm(mean))
    return numpy.array(vectors)


def cosines(text: Path) -> None:
    paragraphs = [paragraph.split() for paragraph in text.read_text().split("\n\n")]
    texts = [" ".join(words[:40]) for words in paragraphs if len(words) >= 8][:PASSAGES]
    each = (embeddings(texts, "onnx/model.onnx") * embeddings(texts, "onnx/model_quantized.onnx")).sum(1)
    print(f"ONNX Runtime, dynamic int8: cosine {each.mean():.5f} on average, and at least {each.min():.5f}", flush=True)


if __name__ == "__main__":
    cosines(Path(sys.argv[1]))
    perplexities(Path(sys.argv[1]), Path(sys.argv[2]))
