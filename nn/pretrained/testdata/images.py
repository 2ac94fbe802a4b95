"""Write the fixtures of the image families, and with --real the references of the real models."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as tf
from PIL import Image
from safetensors.torch import save_file
from tiny import family, save, tiny

HERE = Path(__file__).parent
CLASSES = {
    "ViT": tf.ViTImageProcessorPil,
    "DeiT": tf.DeiTImageProcessorPil,
    "ConvNext": tf.ConvNextImageProcessorPil,
    "Bit": tf.BitImageProcessorPil,
}
SIZES = [(41, 29), (7, 19), (16, 16), (1, 1), (3, 170)]


def picture(width: int, height: int) -> Image.Image:
    """Return what families.Picture does: ramps, rings and sharp edges."""
    y, x = np.mgrid[:height, :width]
    rings = ((x - width // 2) ** 2 + (y - height // 3) ** 2) // 37 % 256
    checks = (x * 9 // width + y * 7 // height) % 2 * 255
    return Image.fromarray(np.stack([(x * 255 // width + x * y % 23) % 256, rings, checks], -1).astype(np.uint8))


def families() -> None:
    torch.manual_seed(0)
    pixels = torch.randn(2, 3, 12, 12)
    resnet = partial(tf.ResNetConfig, embedding_size=4, num_labels=3)
    bottleneck = resnet(hidden_sizes=[12, 16], depths=[2, 2])
    family("resnet", lambda: tf.ResNetForImageClassification(bottleneck), pixels=torch.randn(2, 3, 21, 18))
    basic = resnet(hidden_sizes=[4, 6], depths=[1, 2], layer_type="basic", hidden_act="silu")
    family("resnet-basic", lambda: tf.ResNetModel(basic), pixels=pixels)
    early = resnet(hidden_sizes=[12, 12], depths=[1, 1], downsample_in_first_stage=True, downsample_in_bottleneck=True)
    family("resnet-early", lambda: tf.ResNetModel(early), pixels=torch.randn(1, 3, 43, 38))

    small: dict[str, Any] = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "num_labels": 3}
    vit = partial(tf.ViTConfig, intermediate_size=12, **small)
    family("vit", lambda: tf.ViTForImageClassification(vit(image_size=12, patch_size=4)), pixels=pixels)
    oblong = vit(image_size=[6, 12], patch_size=[2, 3], num_channels=1, qkv_bias=False)
    family("vit-oblong", lambda: tf.ViTModel(oblong, add_pooling_layer=False), pixels=pixels[:, :1, :6])

    dino = partial(tf.Dinov2Config, image_size=15, patch_size=3, mlp_ratio=2, **small)
    family("dinov2", lambda: tf.Dinov2ForImageClassification(dino()), pixels=pixels)
    family("dinov2-swiglu", lambda: tf.Dinov2Model(dino(use_swiglu_ffn=True)), pixels=torch.randn(1, 3, 7, 22))

    labels = dict(enumerate(["coral", "kelp", "sand"]))
    model = tiny("images", lambda: tf.Dinov2ForImageClassification(dino(id2label=labels, drop_path_rate=0.1)))
    folder = save("images", model)
    processor = CLASSES["Bit"](size={"shortest_edge": 14}, crop_size=12)
    processor.save_pretrained(folder)
    logits = model(**processor([picture(*size) for size in SIZES], return_tensors="pt")).logits
    (folder / "expected.json").write_text(json.dumps({"sizes": SIZES, "scores": logits.softmax(-1).tolist()}) + "\n")


def preprocessors() -> None:
    """Write configs in old and new forms, and what each makes of the pictures."""
    stats = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
    cases: list[tuple[str, dict[str, Any]]] = [("ViT", {"size": 7, "resample": r}) for r in range(6)]
    cases += [
        ("ViT", {"size": {"height": 5, "width": 9}, "image_mean": 0.25, "image_std": 2, "rescale_factor": 0.01}),
        ("ViT", {"size": [4, 6], "do_rescale": False, "do_normalize": False}),
        ("DeiT", {"size": 10, "crop_size": 7}),
        ("ConvNext", {"size": 8, "crop_pct": 0.7, **stats}),
        ("ConvNext", {"size": {"shortest_edge": 7}}),
        ("ConvNext", {"size": 384, "do_center_crop": True, "crop_size": 6}),
        ("Bit", {"size": 9, "crop_size": {"height": 6, "width": 8}}),
        ("Bit", {"size": {"shortest_edge": 5}, "crop_size": 8, **stats}),
        ("Bit", {"do_resize": False, "crop_size": 6}),
    ]
    configs, tensors = [], {}
    for i, (kind, config) in enumerate(cases):
        new = isinstance(config.get("size"), dict)
        name = {"image_processor_type": kind + "ImageProcessor"}
        configs.append({**(name if new else {"feature_extractor_type": kind + "FeatureExtractor"}), **config})
        tensors[str(i)] = CLASSES[kind](**config)(
            [picture(*s) for s in SIZES], return_tensors="pt"
        ).pixel_values.float()
    meta = {"configs": json.dumps(configs), "sizes": json.dumps(SIZES)}
    save_file(tensors, HERE / "preprocessors.safetensors", meta)


def real() -> None:
    tensors = {}
    for name, kind, auto in [
        ("microsoft/resnet-50", "ConvNext", tf.AutoModelForImageClassification),
        ("google/vit-base-patch16-224", "ViT", tf.AutoModelForImageClassification),
        ("facebook/dinov2-small", "Bit", tf.AutoModel),
    ]:
        inputs = CLASSES[kind].from_pretrained(name)([picture(640, 427)], return_tensors="pt")
        with torch.no_grad():
            result = auto.from_pretrained(name)(**inputs)
        output = result.logits.softmax(-1) if "logits" in result else result.last_hidden_state[:, ::64]
        tensors[name] = output.contiguous()
    save_file(tensors, HERE / "images-real.safetensors")


if __name__ == "__main__":
    if "--real" in sys.argv:
        real()
    else:
        families()
        preprocessors()
