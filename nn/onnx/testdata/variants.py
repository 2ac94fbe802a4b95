"""Writes variants.zip: single ops with the settings that the standard's cases leave out, and ONNX Runtime's results."""

import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import DTypeLike, NDArray
from onnx import helper, numpy_helper

RNG = np.random.default_rng(0)
Case = tuple[str, int, list[Any], int, dict[str, Any]]  # op, opset, inputs, number of outputs, attributes


def floats(*shape: int, scale: float = 1) -> NDArray[Any]:
    """Returns positive numbers, so that no sum cancels."""
    return (RNG.integers(1, 33, shape) / 32 * scale).astype(np.float32)


def integers(dtype: DTypeLike, low: int, high: int, *shape: int) -> NDArray[Any]:
    return np.asarray(RNG.integers(low, high, shape), dtype)


def windows() -> Iterator[Case]:
    x = floats(2, 2, 7, 6)
    paddings: list[dict[str, Any]] = [{"pads": [0, 2, 2, 1]}, {"pads": [1, 1, 1, 1]}, {"auto_pad": "SAME_LOWER"}]
    for padding in paddings:
        s = padding | {"strides": [2, 3]}
        yield "Conv", 11, [x, floats(4, 1, 3, 2), floats(4)], 1, s | {"group": 2}
        yield "ConvTranspose", 11, [floats(1, 2, 3, 2), floats(2, 1, 3, 4), floats(2)], 1, s | {"group": 2}
        for ceil, dilations in itertools.product([0, 1], [[1, 1], [2, 1]]) if "pads" in s else [(0, [1, 1])]:
            pool = s | {"kernel_shape": [3, 3], "ceil_mode": ceil, "dilations": dilations}
            yield "MaxPool", 12, [x], 2, pool | {"storage_order": ceil}
            yield "AveragePool", 19, [x], 1, pool | {"count_include_pad": 0}
            if "pads" in s:  # at this opset ONNX Runtime does not count all of an auto_pad
                yield "AveragePool", 19, [x], 1, pool | {"count_include_pad": 1}
        yield "AveragePool", 11, [x], 1, s | {"kernel_shape": [3, 4], "count_include_pad": 1}
    for more in [
        {"pads": [4, 0], "output_padding": [1]},
        {"pads": [1, 1], "output_padding": [1]},
        {"output_shape": [8]},
    ]:
        yield "ConvTranspose", 11, [floats(1, 2, 5), floats(2, 2, 3)], 1, more | {"strides": [2]}
    yield "Conv", 11, [floats(1, 2, 4, 3, 3), floats(2, 2, 2, 3, 1)], 1, {"pads": [1, 0, 0, 0, 1, 1]}
    yield "MaxPool", 12, [floats(1, 1, 4, 5, 6)], 1, {"kernel_shape": [1, 2, 3], "strides": [3, 1, 2]}
    image, weight, zero = (
        integers(np.uint8, 0, 256, 1, 32, 3, 3),
        integers(np.uint8, 0, 256, 2, 32, 3, 3),
        np.uint8(120),
    )
    yield "ConvInteger", 10, [image, weight, np.uint8(3), zero], 1, {"pads": [1, 1, 1, 1]}
    scaled = [image, floats(), zero, weight, floats(2, scale=0.003), zero, np.float32(0.7), np.uint8(101)]
    yield "QLinearConv", 10, [*scaled, integers(np.int32, -999, 999, 2)], 1, {"pads": [1, 0, 1, 1]}
    yield "MaxUnpool", 11, [floats(1, 2, 3), np.array([[[1, 1, 3], [4, 6, 6]]])], 1, {"kernel_shape": [2]}
    yield (
        "Col2Im",
        18,
        [floats(2, 8, 6), np.array([5, 4]), np.array([2, 2])],
        1,
        {"strides": [2, 3], "pads": [1, 0, 0, 1]},
    )


def resizes() -> Iterator[Case]:
    x, scales = floats(1, 2, 5, 10), np.array([1, 1, 1.7, 0.7], np.float32)
    transforms = ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"]
    for mode in ["nearest", "linear"]:
        yield "Resize", 10, [x, scales], 1, {"mode": mode}
        yield "Upsample", 9, [x, np.array([1, 1, 2, 1.5], np.float32)], 1, {"mode": mode}
        for transform, sizes in itertools.product(transforms, [[1, 2, 7, 4], [1, 2, 1, 20]]):
            yield (
                "Resize",
                13,
                [x, None, None, np.array(sizes)],
                1,
                {"mode": mode, "coordinate_transformation_mode": transform},
            )
    yield "Resize", 13, [floats(1, 3, 4, 2), None, np.array([1, 2, 1.5, 1], np.float32)], 1, {"mode": "linear"}
    boxes = np.array([[1, 1, 17, 9], [-5, 2, 4, 14], [3, 3, 3.5, 3.25]], np.float32)
    for mode, ratio, opset in itertools.product(["avg", "max"], [0, 2], [10, 16]):
        settings = {"mode": mode, "sampling_ratio": ratio, "spatial_scale": 0.5, "output_height": 2, "output_width": 3}
        yield "RoiAlign", opset, [floats(2, 2, 5, 10), boxes, np.array([1, 0, 1])], 1, settings
    for mode in ["constant", "reflect", "edge"]:
        yield "Pad", 13, [floats(3, 5), np.array([1, -1, 0, 2])], 1, {"mode": mode}
    yield "Pad", 10, [floats(3, 5)], 1, {"pads": [1, 0, 0, 2], "value": 1.5}


def recurrences() -> Iterator[Case]:
    cells: list[tuple[str, int, dict[str, Any]]] = [
        ("RNN", 1, {"activations": ["LeakyRelu", "Tanh"], "activation_alpha": [0.1], "clip": 0.9}),
        ("GRU", 3, {"linear_before_reset": 0}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {"input_forget": 1}),
        ("LSTM", 4, {"clip": 0.9, "activations": ["HardSigmoid", "Softsign", "Tanh"] * 2}),
    ]
    for op, gates, settings in cells:
        weights = [
            floats(2, gates * 2, 3, scale=0.3),
            floats(2, gates * 2, 2, scale=0.3),
            floats(2, gates * 4, scale=0.2),
        ]
        inputs = [floats(4, 3, 3), *weights, np.array([4, 1, 3], np.int32), floats(2, 3, 2)]
        inputs += [floats(2, 3, 2), floats(2, 6)] * (op == "LSTM")
        yield op, 14, inputs, 2 + (op == "LSTM"), settings | {"direction": "bidirectional", "hidden_size": 2}


def others() -> Iterator[Case]:
    for op in ["Softmax", "LogSoftmax", "Hardmax"]:
        yield op, 11, [floats(2, 3, 4)], 1, {}
    yield "LRN", 13, [floats(2, 5, 2, 2)], 1, {"size": 3, "alpha": 2.0}
    yield "GroupNormalization", 18, [floats(2, 4, 3), floats(2), floats(2) + 3], 1, {"num_groups": 2}
    for length, inverse in [(150, 0), (67, 1)]:
        yield "DFT", 17, [RNG.random((1, 70, 2)), np.int64(length)], 1, {"inverse": inverse}
    q, k, past = floats(2, 4, 3, 4), floats(2, 2, 3, 4), floats(2, 2, 2, 4)
    yield "Attention", 23, [q, k, floats(2, 2, 3, 4), None, past, floats(2, 2, 2, 4)], 3, {"is_causal": 1}
    yield "Attention", 23, [q, k, floats(2, 2, 3, 4)], 1, {"softcap": 2.0}


def runtime() -> Iterator[Case]:
    """ONNX Runtime's own ops. The shifts keep their results away from zero."""
    ms, x, gain, shift = "com.microsoft.", floats(2, 3, 8), floats(8), floats(8) + 4
    for op, inputs in {"Gelu": [x], "BiasGelu": [x, gain], "FastGelu": [x, gain], "QuickGelu": [x]}.items():
        yield ms + op, 17, inputs, 1, {}
    yield "SimplifiedLayerNormalization", 17, [x, gain], 1, {"epsilon": 0.5}
    yield ms + "SkipLayerNormalization", 17, [x, floats(2, 3, 8), gain, shift, floats(8)], 1, {}
    yield ms + "SkipSimplifiedLayerNormalization", 17, [x, floats(2, 3, 8), gain], 1, {"epsilon": 0.5}
    ids, mask = integers(np.int32, 0, 5, 2, 3), np.array([[1, 1, 1], [1, 1, 0]], np.int32)
    embedded = [ids, ids % 2, floats(5, 8), floats(4, 8), floats(2, 8), gain, shift, mask]
    yield ms + "EmbedLayerNormalization", 17, embedded, 3, {}
    yield ms + "RotaryEmbedding", 17, [x, np.array([2]), floats(9, 2) + 4, floats(9, 2) / 9], 1, {}
    turned = [x, integers(np.int64, 0, 9, 2, 3), floats(9, 2) + 4, floats(9, 2) / 9]
    yield ms + "RotaryEmbedding", 17, turned, 1, {"interleaved": 1, "num_heads": 1, "rotary_embedding_dim": 4}
    heads, causal = {"num_heads": 2}, {"num_heads": 2, "unidirectional": 1, "scale": 0.7}
    projected, split = [x, floats(8, 24), floats(24)], [x, floats(2, 3, 8), floats(2, 3, 8), floats(24)]
    for hidden in [mask, np.array([3, 2], np.int32), integers(np.int32, 0, 2, 2, 3, 3) | np.eye(3, dtype=np.int32)]:
        yield ms + "Attention", 17, [*projected, hidden], 1, heads | {"qkv_hidden_sizes": [6, 6, 12]}
        yield ms + "MultiHeadAttention", 17, [*split, hidden, floats(1, 2, 3, 3)], 1, heads
    yield ms + "Attention", 17, [*projected, None, floats(2, 2, 2, 4, 4)], 2, causal
    yield ms + "MultiHeadAttention", 17, [*split, None, None, floats(2, 2, 4, 4), floats(2, 2, 4, 4)], 3, causal
    yield ms + "MultiHeadAttention", 17, [x, floats(2, 2, 5, 4), floats(2, 2, 5, 4), floats(24)], 1, heads
    tables = [floats(9, 8) + 1, floats(9, 8) / 99]
    for time, past, lengths in [(3, 0, [3, 3]), (1, 4, [5, 3]), (2, 4, [6]), (1, 8, [4, 6])]:
        n, grouped = len(lengths), heads | {"kv_num_heads": 1}
        rest = [floats(n, 1, past, 16), floats(n, 1, past, 16), np.array(lengths, np.int32) - 1, np.int32(max(lengths))]
        qkv = [floats(n, time, 32), floats(n, time, 16), floats(n, time, 16)]
        yield ms + "GroupQueryAttention", 17, qkv + rest, 3, grouped | {"local_window_size": 2}
        packed = [floats(n, time, 64), None, None, *rest, *tables]
        yield ms + "GroupQueryAttention", 17, packed, 3, grouped | {"do_rotary": 1, "rotary_interleaved": time % 2}


def fractions() -> Iterator[Case]:
    """Scales that give no whole size."""
    x = floats(1, 2, 5, 9)
    for mode, scale in itertools.product(["nearest", "linear", "cubic"], [0.5, 1.1, 1.7]):
        for transform in ["align_corners", "asymmetric"]:
            settings = {"mode": mode, "coordinate_transformation_mode": transform, "nearest_mode": "floor"}
            yield "Resize", 13, [x + 1, None, np.array([1, 1, scale, scale], np.float32)], 1, settings


def fused() -> Iterator[Case]:
    ms, x = "com.microsoft.", floats(2, 3, 4, 4) - 0.5
    batched: dict[str, Any] = {"transBatchA": 1, "transBatchB": 1, "transB": 1}
    for flags in ({"transB": 1, "alpha": 0.3}, {"transA": 1}, batched):
        yield ms + "FusedMatMul", 17, [x + 1, floats(2, 3, 4, 4)], 1, flags
    convolved = [x, floats(3, 3, 1, 1), floats(3) - 0.5, floats(2, 3, 4, 4) - 0.5]
    yield ms + "FusedConv", 17, convolved, 1, {"activation": "Relu"}
    for name, params in {"Clip": [-0.1, 0.3], "HardSigmoid": [0.25, 0.125], "LeakyRelu": [0.5]}.items():
        yield ms + "FusedConv", 17, convolved[:3], 1, {"activation": name, "activation_params": params}
    leaky = {"activation": "LeakyRelu", "activation_alpha": 0.25, "transB": 1}
    yield ms + "FusedGemm", 17, [x[0, 0], floats(3, 4), floats(3)], 1, leaky


def quantized() -> Iterator[Case]:
    """The ops of ONNX Runtime's quantiser."""
    ms = "com.microsoft."

    def codes(dtype: DTypeLike, *shape: int) -> list[NDArray[Any]]:
        low = -60 if dtype == np.int8 else 0  # so that no kernel of ONNX Runtime saturates a pair of products
        scale = np.asarray(RNG.uniform(0.01, 0.03), np.float32)
        return [integers(dtype, low, low + 120, *shape), scale, integers(dtype, low + 40, low + 80)]

    for dtype in (np.uint8, np.int8):
        a, result = codes(dtype, 2, 3, 4, 4), codes(dtype)[1:]
        for op in ["Add", "Mul"]:
            yield ms + "QLinear" + op, 17, [*a, *codes(dtype, 3, 1, 1), *result], 1, {}
        unary: dict[str, dict[str, Any]] = {"Sigmoid": {}, "LeakyRelu": {"alpha": 0.3}, "GlobalAveragePool": {}}
        unary["AveragePool"] = {"kernel_shape": [3, 3], "pads": [1, 1, 1, 1], "strides": [2, 2]}
        for op, settings in unary.items():
            yield ms + "QLinear" + op, 17, [*a, *result], 1, settings
        shares = [np.float32(1 / 256), np.asarray(-128 if dtype == np.int8 else 0, dtype)]
        for opset in (11, 13):
            yield ms + "QLinearSoftmax", 17, [*codes(dtype, 2, 3, 2), *shares], 1, {"axis": 1, "opset": opset}
        yield ms + "QLinearConcat", 17, [*result, *a, *codes(dtype, 2, 1, 4, 4)], 1, {"axis": 1}
        product = [*codes(dtype, 3, 8), *codes(dtype, 5, 8), integers(np.int32, -999, 999, 5)]
        yield ms + "QGemm", 17, product, 1, {"transB": 1, "alpha": 0.5}
        yield ms + "QGemm", 17, product + result, 1, {"transB": 1}
    (x, unit, zero), (w, _, _), units = codes(np.uint8, 2, 3, 8), codes(np.int8, 8, 24), floats(24, scale=0.02)
    zeros, bias = integers(np.int8, -3, 3, 24), floats(24) + 4
    yield ms + "MatMulIntegerToFloat", 17, [x, w, unit, units, zero, zeros, bias], 1, {}
    yield ms + "DynamicQuantizeMatMul", 17, [floats(2, 3, 8) - 0.3, w, units, zeros, bias], 1, {}
    yield ms + "QAttention", 17, [x, w, bias, unit, units, np.array([3, 2], np.int32), zero, zeros], 1, {"num_heads": 2}
    for (width, h), kind, axes, n in itertools.product([(7, 5), (8, 4)], [np.uint8, np.int8], [1, 2], [1, 2]):
        weights, shape = [codes(kind, n, depth, 4 * h)[0] for depth in (width, h)], [n, 4 * h][:axes]
        state = [floats(n, 8 * h), None, np.sqrt(floats(n, 3, h)) - 0.3, floats(n, 3, h) + 1, floats(n, 3 * h)]
        steps = [[floats(*shape, scale=0.01), np.full(shape, 60 * (kind == np.uint8), kind)] for _ in weights]
        inputs = [np.sqrt(floats(4, 3, width)) - 0.3, *weights, *state, *steps[0], *steps[1]]
        direction = "reverse" if n == 1 else "bidirectional"
        yield ms + "DynamicQuantizeLSTM", 17, inputs, 3, {"direction": direction, "hidden_size": h}


def main() -> None:
    onnxruntime.set_default_logger_severity(3)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # each thread of a quantised LSTM rounds its own rows of the state
    with zipfile.ZipFile(Path(__file__).with_suffix(".zip"), "w") as archive:
        cases = itertools.chain(
            windows(), resizes(), recurrences(), others(), runtime(), fractions(), fused(), quantized()
        )
        for number, (op, opset, inputs, results, attributes) in enumerate(cases):
            given = {f"x{i}": np.asarray(x) for i, x in enumerate(inputs) if x is not None}
            outputs = [f"y{i}" for i in range(results)]
            names = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)]
            declared = [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in given.items()
            ]
            domain, _, kind = op.rpartition(".")
            node = helper.make_node(kind, names, outputs, domain=domain or None, **attributes)
            graph = helper.make_graph([node], op, declared, [helper.make_empty_tensor_value_info(y) for y in outputs])
            imports = [helper.make_opsetid("", opset)] + [helper.make_opsetid(domain, 1)] * bool(domain)
            model = helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString()
            files = {"model.onnx": model}
            for kind, tensors in {
                "input": given.values(),
                "output": onnxruntime.InferenceSession(model, options).run(None, given),
            }.items():
                for i, tensor in enumerate(tensors):
                    files[f"test_data_set_0/{kind}_{i}.pb"] = numpy_helper.from_array(tensor).SerializeToString()
            for name, data in files.items():
                archive.writestr(zipfile.ZipInfo(f"{number}_{op}/{name}"), data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
