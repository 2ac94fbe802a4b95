"""Exports tiny random models by both of PyTorch's exporters, and saves ONNX Runtime's results at other sizes.

Usage: zoo.py FOLDER [ARCHITECTURE...]. Each becomes a folder like those of the standard's cases, which TestZoo checks.
zoo.zip has bert, llama, t5, lstm, one_stage and mask_rcnn, from `python -m zipfile -c zoo.zip FOLDER/*`.
"""

import shutil
import sys
import warnings
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import timm
import torch
import transformers as hf
from torch import Tensor, nn
from torchvision import models, ops
from torchvision.models import detection, segmentation

BATCH, LENGTH, PAST = "batch", "length", "past"
Input = tuple[Tensor, dict[int, str]]  # with its dynamic axes


@dataclass
class Case:
    """A model, its inputs for a batch and a length, and how it is called."""

    model: nn.Module
    inputs: Callable[[int, int], list[Input]]
    call: Callable[..., Any] = lambda model, *args: model(*args)
    opset: int = 17  # of the TorchScript exporter; the other has its default
    varies: bool = True  # whether dynamo can leave the length open
    optimize: bool = True  # dynamo's optimizer gives two convolutions of one input the same bias


class Wrapper(nn.Module):
    """Gives a case plain tensors as inputs and outputs."""

    def __init__(self, case: Case) -> None:
        super().__init__()
        self.model, self.call = case.model, case.call

    def forward(self, *args: Tensor) -> object:
        return self.call(self.model, *args)


def images(batch: int, length: int) -> list[Input]:
    return [(torch.randn(batch, 3, 32 + 8 * length, 24 + 4 * length), {0: BATCH, 2: "height", 3: "width"})]


def squares(batch: int, _: int) -> list[Input]:
    return [(torch.randn(batch, 3, 32, 32), {0: BATCH})]


def photo(_: int, length: int) -> list[Input]:
    return [(torch.rand(3, 32 + 4 * length, 50 + length), {1: "height", 2: "width"})]


def ids(batch: int, length: int, axis: str = LENGTH) -> Input:
    return torch.randint(3, 50, (batch, length)), {0: BATCH, 1: axis}


def mask(batch: int, length: int, axis: str = LENGTH) -> Input:
    return (torch.arange(length) < length - torch.arange(batch)[:, None]).long(), {0: BATCH, 1: axis}


def text(batch: int, length: int) -> list[Input]:
    return [ids(batch, length), mask(batch, length)]


def encoder(model: nn.Module, opset: int = 17) -> Case:
    return Case(model, text, lambda m, ids, mask: m(input_ids=ids, attention_mask=mask).last_hidden_state, opset)


def decoder(model: nn.Module, heads: int, opset: int = 17) -> Case:
    def inputs(batch: int, length: int) -> list[Input]:
        past = [(torch.randn(batch, heads, length + 2, 8), {0: BATCH, 2: PAST}) for _ in range(2)]
        return [ids(batch, length), mask(batch, 2 * length + 2, "total"), *past]

    def call(model: nn.Module, ids: Tensor, mask: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        cache = hf.DynamicCache()
        cache.update(keys, values, 0)
        logits = model(input_ids=ids, attention_mask=mask, past_key_values=cache, use_cache=True).logits
        return logits, cache.layers[0].keys, cache.layers[0].values

    return Case(model, inputs, call, opset)


def backbone() -> nn.Module:
    return nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.ReLU())


def detector(model: nn.Module) -> Case:
    return Case(model, photo, lambda m, image: tuple(m([image])[0].values()))


def mask_rcnn() -> Case:
    net = nn.Sequential(backbone(), nn.Conv2d(8, 8, 3, 2, 1))
    pyramid = detection.backbone_utils.BackboneWithFPN(net, {"0": "0", "1": "1"}, [8, 8], 8)
    return detector(
        detection.MaskRCNN(
            pyramid,
            min_size=48,
            max_size=80,
            rpn_anchor_generator=detection.rpn.AnchorGenerator(((8,), (24,), (48,)), ((0.5, 1.0),) * 3),
            rpn_pre_nms_top_n_test=40,
            rpn_post_nms_top_n_test=20,
            box_head=detection.faster_rcnn.TwoMLPHead(8 * 7 * 7, 8),
            box_predictor=detection.faster_rcnn.FastRCNNPredictor(8, 3),
            box_detections_per_img=12,
            mask_head=detection.mask_rcnn.MaskRCNNHeads(8, (8,), 1),
            mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(8, 8, 3),
        )
    )


def ssd() -> Case:
    boxes = detection.anchor_utils.DefaultBoxGenerator([[2]])
    return detector(detection.ssd.SSD(backbone(), boxes, (32, 32), 3, score_thresh=0.3, topk_candidates=30))


def one_stage() -> Case:
    """A detector that both exporters take."""

    def call(model: nn.Module, image: Tensor) -> tuple[Tensor, ...]:
        cells = model(image[None])[0].flatten(1).T.sigmoid()
        cells = cells[cells[:, 4] > 0.4]
        boxes = ops.box_convert(cells[:, :4], "cxcywh", "xyxy")
        kept = ops.nms(boxes, cells[:, 4], 0.7)
        return boxes[kept], cells[kept, 4], cells[kept, 5:].argmax(1)

    return Case(nn.Sequential(backbone(), nn.Conv2d(8, 8, 3, 2)), photo, call)


def resnet() -> Case:
    model = models.ResNet(models.resnet.Bottleneck, [1, 1, 1, 1], 5, groups=2, width_per_group=4)
    return Case(model, images, opset=9, optimize=False)


def deeplab() -> Case:
    net = models._utils.IntermediateLayerGetter(nn.Sequential(OrderedDict(body=backbone())), {"body": "out"})
    head = nn.Sequential(segmentation.deeplabv3.ASPP(8, [2, 4], 8), nn.Conv2d(8, 3, 1))
    return Case(segmentation.DeepLabV3(net, head), images, lambda m, x: m(x)["out"])


def recurrent(layer: nn.Module) -> Case:
    model = nn.Sequential(nn.Embedding(50, 8), layer)
    return Case(model, lambda batch, length: [ids(batch, length)], lambda m, ids: m(ids)[0], varies=False)


def whisper() -> Case:
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sides = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in sizes.items()}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 1)
    config = hf.WhisperConfig(
        vocab_size=50, num_mel_bins=8, d_model=16, max_source_positions=10, max_target_positions=32, **sides, **tokens
    )
    return Case(
        hf.WhisperForConditionalGeneration(config),
        lambda batch, length: [(torch.randn(batch, 8, 20), {0: BATCH}), *text(batch, length)],
        lambda m, sound, ids, mask: (
            m(sound, decoder_input_ids=ids, decoder_attention_mask=mask, use_cache=False).logits
        ),
    )


def t5() -> Case:
    config = hf.T5Config(
        vocab_size=50, d_model=16, d_kv=8, d_ff=32, num_layers=1, num_heads=2, relative_attention_num_buckets=8
    )
    config._attn_implementation = "eager"
    return Case(
        hf.T5ForConditionalGeneration(config),
        lambda batch, length: [*text(batch, length), ids(batch, length + 3, "target")],
        lambda m, ids, mask, target: (
            m(input_ids=ids, attention_mask=mask, decoder_input_ids=target, use_cache=False).logits
        ),
    )


def wav2vec2() -> Case:
    convolutions = {"conv_dim": (8, 8), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 8}
    return Case(
        hf.Wav2Vec2Model(hf.Wav2Vec2Config(**TINY, **convolutions, num_conv_pos_embedding_groups=2)),
        lambda batch, length: [(torch.randn(batch, 37 * length), {0: BATCH, 1: LENGTH})],
        lambda m, sound: m(sound).last_hidden_state,
    )


def segformer() -> Case:
    stages = {"depths": [1, 1], "sr_ratios": [2, 1], "hidden_sizes": [8, 16], "patch_sizes": [7, 3], "strides": [4, 2]}
    config = hf.SegformerConfig(
        num_encoder_blocks=2, num_attention_heads=[1, 2], mlp_ratios=[2, 2], decoder_hidden_size=8, **stages
    )
    return Case(hf.SegformerForSemanticSegmentation(config), images, lambda m, x: m(x).logits)


def clip() -> Case:
    config = hf.CLIPConfig(
        text_config=TINY | {"eos_token_id": 2},
        vision_config=TINY | {"image_size": 32, "patch_size": 8},
        projection_dim=8,
    )
    return Case(
        hf.CLIPModel(config),
        lambda batch, length: text(batch, length) + squares(batch, length),
        lambda m, ids, mask, x: m(input_ids=ids, attention_mask=mask, pixel_values=x).logits_per_image,
    )


TINY: dict[str, Any] = {
    "vocab_size": 50,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TINY |= {"max_position_embeddings": 64}
RELATIVE: dict[str, Any] = {"relative_attention": True, "position_buckets": 8, "pos_att_type": ["p2c", "c2p"]}

ZOO: dict[str, Callable[[], Case]] = {
    "bert": lambda: encoder(hf.BertModel(hf.BertConfig(**TINY)), 14),
    "llama": lambda: decoder(
        hf.LlamaForCausalLM(
            hf.LlamaConfig(**TINY | {"hidden_size": 32, "num_attention_heads": 4}, num_key_value_heads=2)
        ),
        2,
    ),
    "mask_rcnn": mask_rcnn,
    "lstm": lambda: recurrent(nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True)),
    "t5": t5,
    "whisper": whisper,
    "deeplab": deeplab,
    "ssd": ssd,
    "one_stage": one_stage,
    "gpt2": lambda: decoder(
        hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, n_positions=64, n_embd=16, n_layer=1, n_head=2)), 2, 14
    ),
    "vit": lambda: Case(
        timm.create_model("test_vit", img_size=32, patch_size=8, embed_dim=16, depth=1, num_classes=5), squares
    ),
    "convnext": lambda: Case(
        timm.create_model("test_convnext", depths=(1, 1, 1, 1), use_grn=True, num_classes=5), images
    ),
    "efficientnet": lambda: Case(timm.create_model("test_efficientnet", num_classes=5), images),
    "resnet": resnet,
    "shufflenet": lambda: Case(models.ShuffleNetV2([2, 1, 1], [8, 8, 16, 16, 32], 5), images, opset=11, optimize=False),
    "swin": lambda: Case(models.SwinTransformer([4, 4], 8, [2, 1], [2, 2], [3, 3], num_classes=5), squares),
    "gru": lambda: recurrent(nn.GRU(8, 8, batch_first=True)),
    "deberta": lambda: encoder(hf.DebertaV2Model(hf.DebertaV2Config(**TINY, **RELATIVE))),
    "wav2vec2": wav2vec2,
    "segformer": segformer,
    "clip": clip,
}


def randomize(model: nn.Module) -> None:
    """Moves biases, gains and statistics off 0 and 1, and makes the other weights large enough to matter."""
    for name, weight in model.state_dict().items():
        if weight.is_floating_point() and weight.dim() > 1:
            weight.normal_(0, weight[0].numel() ** -0.5)
        elif weight.is_floating_point():
            weight.add_(0.2 * (torch.rand_like(weight) if name.endswith("running_var") else torch.randn_like(weight)))


def export(case: Case, dynamo: bool, folder: Path) -> None:
    args, axes = zip(*case.inputs(2, 6), strict=True)
    names, path = [f"input{i}" for i in range(len(args))], folder / "model.onnx"
    options: dict[str, Any] = {"dynamic_axes": dict(zip(names, axes, strict=True)), "opset_version": case.opset}
    if dynamo:
        shapes = tuple(dict.fromkeys(a if case.varies else [0], torch.export.Dim.AUTO) for a in axes)
        options = {"dynamic_shapes": (shapes,), "optimize": case.optimize, "verbose": False}
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(Wrapper(case).eval(), args, path, input_names=names, dynamo=dynamo, **options)
    model = onnx.load(path, load_external_data=False)
    for node in model.graph.node:
        node.ClearField("metadata_props")  # stack traces
    onnx.save(model, path)
    session = onnxruntime.InferenceSession(path)
    lengths = (9, 4) if case.varies or not dynamo else (6, 6)
    for i, (batch, length) in enumerate(zip((3, 1), lengths, strict=True)):
        given = dict(zip(names, (x.numpy() for x, _ in case.inputs(batch, length)), strict=True))
        feed = {info.name: given[info.name] for info in session.get_inputs()}
        data = folder / f"test_data_set_{i}"
        data.mkdir(exist_ok=True)
        for kind, arrays in (("input", feed.values()), ("output", session.run(None, feed))):
            for j, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), data / f"{kind}_{j}.pb")


def main() -> None:
    warnings.simplefilter("ignore")
    for name in sys.argv[2:] or ZOO:
        for exporter in ("script", "dynamo"):
            folder = Path(sys.argv[1], f"{name}_{exporter}")
            try:
                torch.manual_seed(0)
                case = ZOO[name]()
                randomize(case.model)
                export(case, exporter == "dynamo", folder)
                print(f"{folder.name}: saved", flush=True)
            except Exception as error:  # of the exporter, or of ONNX Runtime on what that wrote
                shutil.rmtree(folder, ignore_errors=True)
                print(f"{folder.name}: left out: {error.__cause__ or error}"[:300], flush=True)


if __name__ == "__main__":
    main()
