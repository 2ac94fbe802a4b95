"""Make the references for fine-tuning, which needs peft.

With no argument it writes tiny adapters, and with --real the loss curve of a real model. With --check and a folder, it
checks what the Go tests saved there.
"""

import json
import shutil
import sys
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from tiny import FIXTURES

HERE = Path(__file__).parent
AUTO: dict[str, Any] = {
    "CausalLM": tf.AutoModelForCausalLM,
    "SequenceClassification": tf.AutoModelForSequenceClassification,
    "ImageClassification": tf.AutoModelForImageClassification,
}


def logits(model: torch.nn.Module, inputs: dict[str, torch.Tensor]) -> torch.Tensor:
    with torch.no_grad():
        given = {"pixel_values": inputs["pixels"]} if "pixels" in inputs else {"input_ids": inputs["ids"].long()}
        return model.eval()(**given).logits


def adapters() -> None:
    """Write an adapter for each of some fixtures, beside an input and its logits."""
    cases: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
        (
            "gpt2",
            "CausalLM",
            {},
            {"target_modules": ["c_attn", "c_fc"], "modules_to_save": ["1.attn.c_proj", "lm_head"]},
        ),
        ("llama", "CausalLM", {}, {"target_modules": ["q_proj", "down_proj", "lm_head"], "task_type": "CAUSAL_LM"}),
        ("bert", "SequenceClassification", {"num_labels": 3}, {"task_type": "SEQ_CLS"}),
        ("vit", "ImageClassification", {}, {"target_modules": "all-linear", "modules_to_save": ["classifier"]}),
    ]
    for name, head, config, settings in cases:
        torch.manual_seed(0)
        base = AUTO[head].from_pretrained(FIXTURES / name, **config)
        model = get_peft_model(base, LoraConfig(r=2, lora_alpha=3, **settings))
        for p in model.parameters():
            if p.requires_grad:
                torch.nn.init.normal_(p, std=0.3)
        model.peft_config["default"].base_model_name_or_path = "tiny/" + name
        folder = HERE / "adapters" / name
        shutil.rmtree(folder, ignore_errors=True)
        model.save_pretrained(folder)
        (folder / "README.md").unlink()
        inputs = {"pixels": torch.randn(1, 3, 12, 12)} if name == "vit" else {"ids": torch.randint(20, (1, 4))}
        save_file({**inputs, "logits": logits(model, inputs)}, folder / "expected.safetensors")


def check(root: Path) -> None:
    """Each folder has an adapter, the model with it merged, and Reef's logits."""
    for folder in sorted(root.iterdir()):
        auto, want = AUTO[folder.name.split("-")[0]], load_file(folder / "expected.safetensors")
        merged, info = auto.from_pretrained(folder / "merged", output_loading_info=True)
        assert not any(info.values()), (folder.name, info)
        torch.testing.assert_close(logits(merged, want), want["logits"], atol=1e-4, rtol=1e-4)
        if "ids" in want:
            tf.AutoTokenizer.from_pretrained(folder / "merged")
        name = json.loads((folder / "adapter/adapter_config.json").read_text())["base_model_name_or_path"]
        base = auto.from_pretrained(name, num_labels=merged.config.num_labels, ignore_mismatched_sizes=True)
        adapted = PeftModel.from_pretrained(base, folder / "adapter")
        torch.testing.assert_close(logits(adapted, want), want["logits"], atol=1e-4, rtol=1e-4)
        print("agrees:", folder.name)


def curve() -> None:
    """Tune all of MiniLM under a new head, on the messages of the example in their order."""
    name = "sentence-transformers/all-MiniLM-L6-v2"
    lines = (HERE / "../../../examples/finetune/messages.tsv").read_text().splitlines()
    labels, texts = zip(*(line.split("\t") for line in lines), strict=True)
    names = sorted(set(labels))
    tokenizer = tf.AutoTokenizer.from_pretrained(name)
    torch.manual_seed(0)
    model = AUTO["SequenceClassification"].from_pretrained(name, num_labels=len(names)).eval()  # for no dropout
    tensors = {"classifier." + key: value.clone() for key, value in model.classifier.state_dict().items()}
    optimizer, losses = torch.optim.AdamW(model.parameters(), 1e-4), []
    for first in 4 * list(range(0, len(texts), 8)):
        batch = tokenizer(texts[first : first + 8], padding=True, return_tensors="pt")
        loss = model(**batch, labels=torch.tensor([names.index(x) for x in labels[first : first + 8]])).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    save_file({**tensors, "losses": torch.tensor(losses)}, HERE / "tuning-real.safetensors")


if __name__ == "__main__":
    if "--check" in sys.argv:
        check(Path(sys.argv[-1]))
    elif "--real" in sys.argv:
        curve()
    else:
        adapters()
