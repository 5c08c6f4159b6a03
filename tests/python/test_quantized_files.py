"""Small models as ONNX Runtime's quantisers write them."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime import quantization as tools
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from test_quantized_operators import runtime_outputs

import braid

QDQ, QOPERATOR = tools.QuantFormat.QDQ, tools.QuantFormat.QOperator
U8, S8, U16 = tools.QuantType.QUInt8, tools.QuantType.QInt8, tools.QuantType.QUInt16

IMAGES = """g (float[n, 3, 20, 20] x) => (float[n, 24] y) {
    a = Conv<pads=[1, 1, 1, 1]>(x, stem, stem_bias)
    b = Relu(a)
    c = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(b)
    d = Conv<pads=[1, 1, 1, 1], group=64>(c, depthwise)
    e = Sigmoid(d)
    f = Mul(d, e)
    h = Conv<pads=[1, 1, 1, 1]>(f, dense)
    i = Conv<group=4>(c, grouped)
    j = Add(h, i)
    k = LeakyRelu(j)
    l = Concat<axis=1>(k, c)
    m = AveragePool<kernel_shape=[2, 2]>(l)
    o = GlobalAveragePool(m)
    p = Flatten(o)
    y = Gemm<transB=1>(p, head, head_bias)
}"""
IMAGE_WEIGHTS = {
    "stem": (64, 3, 3, 3),
    "stem_bias": (64,),
    "depthwise": (64, 1, 3, 3),
    "dense": (64, 64, 3, 3),
    "grouped": (64, 16, 1, 1),
    "head": (24, 128),
    "head_bias": (24,),
}

TEXTS = """g (int64[n, 9] x) => (float[n, 9, 160] y) {
    a = Gather(table, x)
    b = LayerNormalization(a, gain)
    c = MatMul(b, query)
    d = Transpose<perm=[0, 2, 1]>(b)
    e = MatMul(c, d)
    f = Softmax(e)
    h = MatMul(f, b)
    i = MatMul(h, up)
    j = Add(i, up_bias)
    k = Gelu(j)
    l = MatMul(k, down)
    y = Add(l, a)
}"""
TEXT_WEIGHTS = {
    "table": (400, 160),
    "gain": (160,),
    "query": (160, 160),
    "up": (160, 384),
    "up_bias": (384,),
    "down": (384, 160),
}


def images(numbers, count):
    return numbers.normal(size=(count, 3, 20, 20)).astype(np.float32)


def texts(numbers, count):
    return numbers.integers(0, 400, (count, 9))


class Samples(tools.CalibrationDataReader):
    def __init__(self, make):
        self.left = iter([{"x": make(np.random.default_rng(1), 8)}])

    def get_next(self):
        return next(self.left, None)


def static(**options):
    return lambda path, make: tools.quantize_static(path, path, Samples(make), **options)


def dynamic(**options):
    return lambda path, _: tools.quantize_dynamic(path, path, **options)


def optimized(quantize):
    """Saved at ONNX Runtime's default level, which puts the channels of 8-bit images last."""

    def save(path, make):
        quantize(path, make)
        options = onnxruntime.SessionOptions()
        options.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(path.read_bytes(), options)
        assert "NhwcMaxPool" in {node.op_type for node in onnx.load(path).graph.node}

    return save


def in_blocks(operators=("MatMul", "Gather"), **options):
    def quantize(path, _):
        config = nbits.DefaultWeightOnlyQuantConfig(op_types_to_quantize=operators, **options)
        quantizer = nbits.MatMulNBitsQuantizer(str(path), algo_config=config)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return quantize


# Without VNNI, ONNX Runtime's own operators need weights that are unsigned, or have 7 bits.
SEVEN_BITS = {"activation_type": U8, "reduce_range": True, "per_channel": True}
UNSIGNED = {"activation_type": U8, "weight_type": U8}
# Where activations are floats, their products with each other are an attention.
INTEGER, BLOCK = {"integer_matmul"}, {"block_matmul"}
FILES = {
    "qdq": (images, static(), {"integer_conv", *INTEGER}),
    "qdq_by_channel": (images, static(per_channel=True, **UNSIGNED), {"integer_conv", *INTEGER}),
    "qoperator": (images, static(quant_format=QOPERATOR, **SEVEN_BITS), {"integer_conv", *INTEGER}),
    "asymmetric": (images, static(quant_format=QOPERATOR, **UNSIGNED), {"integer_conv", *INTEGER}),
    "optimized": (
        images,
        optimized(static(quant_format=QOPERATOR, **SEVEN_BITS)),
        {"integer_conv", *INTEGER},
    ),
    "dynamic_images": (images, dynamic(weight_type=U8), {"integer_conv", *INTEGER}),
    "qdq_texts": (texts, static(), INTEGER),
    "qoperator_texts": (texts, static(quant_format=QOPERATOR, **SEVEN_BITS), INTEGER),
    "dynamic": (texts, dynamic(per_channel=True, reduce_range=True), INTEGER),
    "16_bits": (texts, static(activation_type=U16), {"matmul", *BLOCK}),
    "4_bits": (texts, in_blocks(block_size=32, is_symmetric=True), BLOCK),
    "4_bits_with_zeros": (texts, in_blocks(block_size=16), BLOCK),
    "4_bits_qdq": (texts, in_blocks(("MatMul",), block_size=32, quant_format=QDQ), BLOCK),
}


@pytest.fixture(params=FILES)
def quantized(request, write_onnx):
    make, quantize, products = FILES[request.param]
    graph, shapes = (IMAGES, IMAGE_WEIGHTS) if make is images else (TEXTS, TEXT_WEIGHTS)
    numbers = np.random.default_rng(0)
    weights = {
        name: (numbers.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)
        for name, shape in shapes.items()
    }
    if make is texts:
        weights["gain"] /= 2
    path = write_onnx(graph, **weights)
    quantize(path, make)
    return path, make(numbers, 3), products


def test_a_file_agrees_with_onnx_runtime(quantized, device):
    path, x, _ = quantized
    (expected,) = runtime_outputs(onnx.load(path), {"x": x})
    error = np.linalg.norm(braid.compile(path, device=device)(x) - expected)
    # A rounding can flip a step here and there, which is far less than quantising did.
    has_steps = "QuantizeLinear" in {node.op_type[-14:] for node in onnx.load(path).graph.node}
    assert error <= (5e-3 if has_steps else 1e-5) * np.linalg.norm(expected)


def test_a_plan_keeps_its_weights_packed_and_its_bits(quantized, tmp_path):
    path, x, products = quantized
    model = braid.compile(path, (x,), device="cpu", threads=1, streams=1)
    model.save(tmp_path / "saved.plan")
    text = (tmp_path / "saved.plan").read_text()
    assert set(re.findall(r"= (\w*matmul|\w*conv)\(", text)) == products
    (weights,) = tmp_path.glob("saved.plan.*.safetensors")
    stored = sum(file.stat().st_size for file in tmp_path.glob("model.onnx*"))
    assert weights.stat().st_size <= 1.2 * stored
    for other in (tmp_path / "saved.plan", path):
        np.testing.assert_array_equal(braid.compile(other, device="cpu", streams=3)(x), model(x))
