"""Make the fixtures of the decoders and the Generator. With the argument "real", make generation.json instead."""

import json
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from tiny import family, save, tiny
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

SIZES = {
    "vocab_size": 24,
    "hidden_size": 16,
    "intermediate_size": 12,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
CHATML = (
    "{% for m in messages %}{{ '<|' + m.role + '|>' + m.content + eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)


def families() -> None:
    """Between them, these have every setting that changes the result."""
    ids = torch.randint(1, 24, (3, 12), generator=torch.Generator().manual_seed(0))
    ids[0, 4] = 0  # the token of padding gets no gradient from its lookups
    lengths = torch.tensor([12, 7, 1])

    def make(name: str, model: type, config: type, /, **settings: object) -> Path:
        padded = ids * (torch.arange(12) < lengths[:, None]) if "classifier" in name else ids
        return family(name, lambda: model(config(**settings)), ids=padded, lengths=lengths)

    gpt2 = {"vocab_size": 24, "n_embd": 12, "n_layer": 2, "n_head": 3, "n_positions": 16}
    make("gpt2", tf.GPT2LMHeadModel, tf.GPT2Config, **gpt2)
    other = {"n_inner": 8, "scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "pad_token_id": 0}
    make("gpt2-classifier", tf.GPT2ForSequenceClassification, tf.GPT2Config, **gpt2, **other)
    llama3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope = {**llama3, "original_max_position_embeddings": 32, "rope_theta": 50.0}
    other = {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "pad_token_id": 0, "head_dim": 8}
    make("llama", tf.LlamaForCausalLM, tf.LlamaConfig, **SIZES, **other, rope_parameters=rope)
    rope = {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}
    folder = make("mistral", tf.MistralForCausalLM, tf.MistralConfig, **SIZES, sliding_window=4, rope_parameters=rope)
    respell(folder)
    rope = {"rope_type": "yarn", "factor": 2.0, "original_max_position_embeddings": 32, "rope_theta": 20.0}
    other = {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1, "head_dim": 8}
    respell(make("qwen2", tf.Qwen2ForCausalLM, tf.Qwen2Config, **SIZES, **other, rope_parameters=rope))
    kinds = ["sliding_attention", "full_attention"]
    make("qwen3", tf.Qwen3ForCausalLM, tf.Qwen3Config, **SIZES, **other, layer_types=kinds)
    make("qwen3-bare", tf.Qwen3Model, tf.Qwen3Config, **SIZES, head_dim=2, attention_bias=True)


def respell(folder: Path) -> None:
    """Write the config as transformers 4 did."""
    config = json.loads((folder / "config.json").read_text())
    rope = config["rope_scaling"] = config.pop("rope_parameters")
    config["rope_theta"], rope["type"] = rope.pop("rope_theta"), rope.pop("rope_type")
    config.pop("layer_types", None)
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")


def continuation(
    model: tf.PreTrainedModel, tokenizer: tf.PreTrainedTokenizerBase, prompt: object, tokens: int, penalty: float = 1.0
) -> dict[str, Any]:
    """Return greedy text after a string or messages."""
    chat = not isinstance(prompt, str)
    if chat:
        inputs = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    n = inputs["input_ids"].shape[1]
    new = model.generate(**inputs, do_sample=False, max_new_tokens=tokens, repetition_penalty=penalty)[0, n:]
    text = tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    case = {"MaxTokens": tokens, "Penalty": penalty, "Text": text, "PromptTokens": n, "NewTokens": len(new)}
    return {"Messages" if chat else "Prompt": prompt, **case}


def write(path: Path, value: object) -> None:
    """Write JSON that a person can read."""
    path.write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def generator() -> None:
    """Write a Llama that chats in the bytes of a few characters, so that some take several tokens."""
    split = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = sorted(set(split.pre_tokenize_str("abcdefghijklmnopqrstuvwxyz <|>.\né€")[0][0]))
    core = Tokenizer(models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    core.pre_tokenizer, core.decoder = split, decoders.ByteLevel()
    roles = ["<|system|>", "<|user|>", "<|assistant|>"]
    tokenizer = tf.TokenizersBackend(
        tokenizer_object=core, bos_token="<|begin|>", eos_token="<|end|>", extra_special_tokens=roles
    )
    tokenizer.chat_template = CHATML
    sizes: dict[str, Any] = {**SIZES, "vocab_size": len(tokenizer), "max_position_embeddings": 1024}
    model = tiny("generator", lambda: tf.LlamaForCausalLM(tf.LlamaConfig(**sizes)))
    ends = tokenizer.convert_tokens_to_ids(["<|end|>", "<|user|>"])
    model.generation_config = tf.GenerationConfig(bos_token_id=tokenizer.bos_token_id, eos_token_id=ends)
    folder = save("generator", model)
    model.generation_config.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    chat = [{"role": "system", "content": "be brief."}, {"role": "user", "content": "a café for five €"}]
    prompts = ["a", "coral reef", "<|user|>the sea", "a barrier of living stone. " * 12, "low tide " * 27, chat]
    cases = [continuation(model, tokenizer, p, 40, penalty) for p in prompts for penalty in (1.0, 1.5)]
    write(folder / "expected.json", cases)


def real() -> None:
    """Write what the models of the hub say."""
    story = "The reef stretched for miles along the coast, and every morning the divers went out to count its fish. "
    question = [{"role": "user", "content": "Name three animals of a coral reef."}]
    talk = [
        {"role": "system", "content": "You answer briefly."},
        {"role": "user", "content": "Translate 'coffee' into French."},
        {"role": "assistant", "content": "Café."},
        {"role": "user", "content": "And into Japanese? ☕"},
    ]
    prompts: dict[str, list[object]] = {
        "distilbert/distilgpt2": ["The meaning of life is", story * 8, "日本語の"],
        "openai-community/gpt2": ["The meaning of life is", story * 8, "日本語の"],
        "HuggingFaceTB/SmolLM2-135M-Instruct": ["def fibonacci(n):", story * 8, question, talk],
    }
    cases = {}
    for name, all_prompts in prompts.items():
        model = tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = tf.AutoTokenizer.from_pretrained(name)
        cases[name] = [continuation(model, tokenizer, p, 32) for p in all_prompts]
        cases[name].append(continuation(model, tokenizer, all_prompts[0], 32, 1.3))
    write(Path(__file__).with_name("generation.json"), cases)


if __name__ == "__main__":
    if sys.argv[1:] == ["real"]:
        real()
    else:
        families()
        generator()
