"""Seeded random quantised nodes. Each family gives a Graph, which ONNX Runtime can run.

Signed weights have 7 bits, because ONNX Runtime saturates larger ones on x86 without VNNI. The
operators' own tests have all 8.
"""

import math
import random

import ml_dtypes
import numpy as np
import onnx
from onnx import helper, numpy_helper

BYTES = [np.uint8, np.int8]
NIBBLES = [ml_dtypes.uint4, ml_dtypes.int4]


class Graph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.numbers = np.random.default_rng(self.getrandbits(32))
        self.nodes, self.weights, self.feeds = [], [], {}
        self.opset = 21
        self.steps = 0  # By how much an integer result may differ, where rounding is left open.
        self.tolerance = 1e-5

    def flag(self):
        return self.randint(0, 1)

    def floats(self, *shape):
        return self.numbers.uniform(-1, 1, shape).astype(np.float32)

    def scales(self, *shape, size=0.02):
        return np.asarray(size * self.numbers.uniform(0.5, 1.5, shape), np.float32)

    def codes(self, dtype, *shape, small=False):
        limits = ml_dtypes.iinfo(dtype)
        low, high = (-64, 63) if small and dtype == np.int8 else (limits.min, limits.max)
        return np.asarray(self.numbers.integers(low, high + 1, shape)).astype(dtype)

    def input(self, array):
        name = f"x{len(self.feeds)}"
        self.feeds[name] = np.asarray(array)
        return name

    def weight(self, array):
        name = f"w{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def either(self, array):
        is_plain = np.asarray(array).dtype.kind in "fiu"
        return self.input(array) if is_plain and self.flag() else self.weight(array)

    def maybe(self, array):
        return self.either(array) if self.flag() else ""

    def parameters(self, dtype, *shape, size=0.02):
        zero = self.codes(dtype, *shape, small=True)
        return [self.either(self.scales(*shape, size=size)), self.either(zero)]

    def quantized(self, dtype, *shape):
        return [self.input(self.codes(dtype, *shape)), *self.parameters(dtype)]

    def add(self, op_type, inputs, outputs=1, **attributes):
        names = [f"y{len(self.nodes)}_{i}" for i in range(outputs)]
        domain = "" if onnx.defs.has(op_type) else "com.microsoft"
        self.nodes.append(helper.make_node(op_type, inputs, names, domain=domain, **attributes))
        return names[0] if outputs == 1 else names

    def model(self):
        """Its outputs are those of the last node."""
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in self.nodes[-1].output]
        graph = helper.make_graph(self.nodes, "g", inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def granularity(g, shape):
    """The shape of the scales, and the attributes that go with it."""
    axis = g.randrange(-len(shape), len(shape))
    kind = g.choice(["tensor", "axis", "blocks"])
    if kind == "blocks":
        block, sizes = g.choice([2, 5, 16]), list(shape)
        sizes[axis] = math.ceil(shape[axis] / block)
        if math.prod(sizes) > 1:
            return sizes, {"axis": axis, "block_size": block}
    return ([shape[axis]], {"axis": axis}) if kind == "axis" else ([], {})


def quantize_and_back(g):
    dtype = g.choice([*BYTES, *NIBBLES, np.uint16, np.int16])
    shape = [g.randint(6, 35) for _ in range(g.randint(1, 3))]
    sizes, attributes = granularity(g, shape)
    # A scale of a power of two makes ties.
    scale = np.full(sizes, 2**-4, np.float32) if g.flag() else g.scales(*sizes)
    by = [g.either(scale), g.either(g.codes(dtype, *sizes))]
    x = g.input(np.round(g.floats(*shape) * 200) / 32)
    g.add("DequantizeLinear", [g.add("QuantizeLinear", [x, *by], **attributes), *by], **attributes)
    g.tolerance = 0


def dequantize(g):
    dtype, shape = g.choice([*BYTES, *NIBBLES, np.int32]), [g.randint(6, 19), g.randint(6, 19)]
    sizes, attributes = granularity(g, shape)
    zero = "" if dtype == np.int32 else g.maybe(g.codes(dtype, *sizes))
    inputs = [g.either(g.codes(dtype, *shape)), g.input(g.scales(*sizes)), zero]
    g.add("DequantizeLinear", inputs, **attributes)
    g.tolerance = 0


def dynamic_quantize(g):
    shape = g.choice([[g.randint(1, 9), g.randint(1, 70)], [2, 130, 300]])
    x = g.floats(*shape) * g.choice([0, 1, 50]) + g.choice([-2, 0, 2])
    g.add("DynamicQuantizeLinear", [g.input(x)], 3)


def matrices(g):
    return [g.randint(1, 3)] * g.flag(), g.randint(1, 20), g.randint(1, 70), g.randint(2, 70)


def signs(g):
    return g.choice([(np.uint8, np.uint8), (np.uint8, np.int8), (np.int8, np.int8)])


def matmul_integer(g):
    (batch, m, k, n), (left, right) = matrices(g), signs(g)
    b = g.codes(right, *batch * g.flag(), k, n, small=True)
    by_column = [n] * (g.flag() and b.ndim == 2)
    b_zero = g.choice([g.codes(right, *by_column), np.full(by_column, 128).astype(right)])
    a = g.input(g.codes(left, *batch, m, k))
    g.add("MatMulInteger", [a, g.either(b), g.maybe(g.codes(left)), g.maybe(b_zero)])


def qlinear_matmul(g):
    (batch, m, k, n), (left, right) = matrices(g), signs(g)
    b = [g.either(g.codes(right, k, n, small=True)), *g.parameters(right, *[n] * g.flag())]
    g.add("QLinearMatMul", [*g.quantized(left, *batch, m, k), *b, *g.parameters(left, size=0.3)])


def qgemm(g):
    (_, m, k, n), (left, right) = matrices(g), signs(g)
    turn_a, turn_b = g.flag(), g.flag()
    b = g.either(g.codes(right, *([n, k] if turn_b else [k, n]), small=True))
    inputs = [*g.quantized(left, *([k, m] if turn_a else [m, k])), b]
    inputs += [*g.parameters(right, *[n] * g.flag()), g.maybe(g.codes(np.int16, n).astype("i4"))]
    inputs += g.parameters(left, size=0.3) if g.flag() else []
    g.add("QGemm", inputs, transA=turn_a, transB=turn_b, alpha=g.choice([1.0, 0.5]))


def matmul_to_float(g):
    (batch, m, k, n), right = matrices(g), g.choice(BYTES)
    b = g.either(g.codes(right, k, n, small=True))
    b_scale, b_zero = g.parameters(right, *[n] * g.flag())
    bias = g.maybe(g.floats(n))
    if g.flag():
        g.add("DynamicQuantizeMatMul", [g.input(g.floats(*batch, m, k)), b, b_scale, b_zero, bias])
    else:
        a, a_scale, a_zero = g.quantized(np.uint8, *batch, m, k)
        g.add("MatMulIntegerToFloat", [a, b, a_scale, b_scale, a_zero, b_zero, bias])


def convolution(g):
    """The shapes of the image and the filters, and the attributes."""
    rank, groups = g.choice([1, 2, 2, 3]), g.choice([1, 1, 3, 20])
    channels, filters = (1, 1) if groups == 20 else (g.randint(1, 9), g.randint(2, 11))
    window = [g.randint(1, 3) for _ in range(rank)]
    attributes = {
        "group": groups,
        "strides": [g.randint(1, 2) for _ in window],
        "dilations": [g.randint(1, 2) for _ in window],
        "pads": [g.randint(0, 2) for _ in 2 * window],
    }
    image = [g.randint(1, 2), groups * channels, *(g.randint(5, 8) for _ in window)]
    return image, [groups * filters, channels, *window], attributes


def conv_integer(g):
    image, filters, attributes = convolution(g)
    factors = [g.input(g.codes(np.uint8, *image)), g.either(g.codes(np.uint8, *filters))]
    g.add("ConvInteger", factors + [g.maybe(g.codes(np.uint8)) for _ in factors], **attributes)


def qlinear_conv(g):
    (image, filters, attributes), (left, right) = convolution(g), signs(g)
    by_filter = filters[:1] * g.flag()
    zero = np.full(by_filter, g.choice([0, g.codes(right, small=True)]), right)
    w = [g.weight(g.codes(right, *filters, small=True)), g.either(g.scales(*by_filter))]
    inputs = [*g.quantized(left, *image), *w, g.either(zero), *g.parameters(left, size=0.2)]
    bias = g.maybe(g.codes(np.int16, filters[0]).astype(np.int32))
    g.add("QLinearConv", [*inputs, bias], **attributes)


def matmul_nbits(g):
    bits, block = g.choice([2, 4, 4, 8]), g.choice([16, 32, 64, 128])
    m, k, n = g.choice([1, 1, 2, 15]), g.choice([block, 3 * block, 200]), g.randint(1, 70)
    blocks, real = math.ceil(k / block), g.choice([np.float32, np.float32, np.float16])
    zeros = ["", g.weight(g.codes(np.uint8, n, math.ceil(blocks * bits / 8)))]
    zeros += [g.weight((8 + 4 * g.floats(n, blocks)).astype(real))] * (bits == 4)
    inputs = [
        g.input(g.floats(*[2] * g.flag(), m, k).astype(real)),
        g.weight(g.codes(np.uint8, n, blocks, block * bits // 8)),
        g.weight(g.scales(*g.choice([[n, blocks], [n * blocks]])).astype(real)),
        g.choice(zeros),
        "",
        g.maybe(g.floats(n).astype(real)),
    ]
    level = g.choice([0, 4])
    g.add("MatMulNBits", inputs, K=k, N=n, bits=bits, block_size=block, accuracy_level=level)
    g.tolerance = 2e-3 if real == np.float16 else 1e-4 if level else 1e-5


def matmul_reordered(g):
    block, n = g.choice([16, 32]), g.randint(1, 40)
    k = block * g.randint(1, 4) - g.choice([0, 8])
    blocks = math.ceil(k / block)
    inputs = [
        g.input(g.floats(*[2] * g.flag(), g.choice([1, 5]), k)),
        g.weight(g.codes(np.uint8, n, blocks, block // 2)),
        g.weight(g.scales(n, blocks)),
        "",  # With a 'g_idx', ONNX Runtime misreads zero points.
        g.weight(np.int32((g.numbers.permutation(k) if g.flag() else np.arange(k)) // block)),
    ]
    g.add("MatMulNBits", inputs, K=k, N=n, bits=4, block_size=block)


def matmul_bnb4(g):
    block, k, n = g.choice([16, 64, 256]), g.choice([7, 64, 200]), g.randint(1, 200)
    inputs = [
        g.input(g.floats(*[2] * g.flag(), g.choice([1, 5]), k)),
        g.weight(g.codes(np.uint8, math.ceil(n * k / 2))),
        g.weight(g.scales(math.ceil(n * k / block))),
    ]
    g.add("MatMulBnb4", inputs, K=k, N=n, block_size=block, quant_type=g.flag())


def gather_blocks(g):
    shape, block = [g.randint(17, 40), 8 * g.randint(3, 9)], g.choice([16, 32])
    dtype, attributes = g.choice([np.uint8, *NIBBLES]), {"gather_axis": 0, "quantize_axis": 1}
    if dtype != np.uint8:
        shape[1] -= g.flag()
        attributes = {"gather_axis": g.flag(), "quantize_axis": g.flag()}
    sizes = list(shape)
    sizes[attributes["quantize_axis"]] = math.ceil(shape[attributes["quantize_axis"]] / block)
    scales, length = g.weight(g.scales(*sizes)), shape[attributes["gather_axis"]]
    if dtype == np.uint8:
        attributes["bits"] = g.choice([4, 8])
        shape[1], sizes[1] = (math.ceil(x[1] * attributes["bits"] / 8) for x in (shape, sizes))
    indices = g.input(g.numbers.integers(-length, length, [3] * g.randint(1, 2)))
    zeros = g.weight(g.codes(dtype, *sizes)) if g.flag() else ""
    inputs = [g.weight(g.codes(dtype, *shape)), indices, scales, zeros]
    g.add("GatherBlockQuantized", inputs, block_size=block, **attributes)
    g.tolerance = 0


def qlinear_elementwise(g):
    dtype, shape, g.steps = g.choice(BYTES), [2, g.randint(1, 9), g.randint(2, 30)], 1
    x, result = g.quantized(dtype, *shape), g.parameters(dtype)
    kind = g.choice(["Add", "Mul", "Sigmoid", "LeakyRelu", "Where", "Concat", "Softmax"])
    if kind in ("Add", "Mul"):
        g.add(f"QLinear{kind}", [*x, *g.quantized(dtype, *shape[g.randint(0, 2) :]), *result])
    elif kind == "Where":
        g.add("QLinearWhere", [g.input(g.floats(*shape) > 0), *x, *g.quantized(dtype, 1), *result])
    elif kind == "Concat":
        g.add("QLinearConcat", [*result, *x, *g.quantized(dtype, *shape)], axis=g.randint(-1, 1))
    elif kind == "Softmax":
        result = [g.weight(np.float32(1 / 256)), g.weight(dtype(np.iinfo(dtype).min))]
        g.add("QLinearSoftmax", [*x, *result], axis=g.randint(1, 2), opset=g.choice([11, 13]))
    else:
        g.add(f"QLinear{kind}", [*x, *result], **({"alpha": 0.3} if kind == "LeakyRelu" else {}))


def qlinear_pool(g):
    dtype, attributes, g.steps = g.choice(BYTES), {"channels_last": g.flag()}, 1
    inputs = [*g.quantized(dtype, 2, 7, 6, 9), *g.parameters(dtype)]
    if g.flag():
        g.add("QLinearGlobalAveragePool", inputs, **attributes)
    else:
        attributes |= {"pads": [g.flag()] * 4, "strides": [2, 1], "count_include_pad": g.flag()}
        g.add("QLinearAveragePool", inputs, kernel_shape=[3, 2], **attributes)


def attention(g):
    batch, length, width, right = g.randint(1, 3), g.randint(1, 9), 24, g.choice(BYTES)
    x, x_scale, x_zero = g.quantized(np.uint8, batch, length, width)
    w = g.weight(g.codes(right, width, 3 * width, small=True))
    w_scale, w_zero = g.parameters(right, *[3 * width] * g.flag(), size=0.002)
    mask = g.maybe(g.numbers.integers(1, length + 1, batch).astype(np.int32))
    inputs = [x, w, g.weight(g.floats(3 * width)), x_scale, w_scale, mask, x_zero, w_zero]
    g.add("QAttention", inputs, num_heads=3, unidirectional=g.flag())


def embedding(g):
    ids, segments = (g.input(g.numbers.integers(0, n, [2, 5]).astype("i4")) for n in (30, 2))
    shapes = [[30, 16], [8, 16], [2, 16], [16], [16]]
    tables = [g.weight(g.codes(np.uint8, *shape)) for shape in shapes]
    scales, zeros = zip(*(g.parameters(np.uint8) for _ in shapes), strict=True)
    mask = g.maybe(np.int32([[1, 1, 1, 0, 0], [1] * 5]))
    g.add("QEmbedLayerNormalization", [ids, segments, *tables, mask, *scales, *zeros], 2)


def lstm(g):
    direction = g.choice(["forward", "reverse", "bidirectional"])
    ways, width, dtype = 1 + (direction == "bidirectional"), 8, g.choice(BYTES)
    sizes = [ways] + [4 * width] * g.flag()
    inputs = [g.input(g.floats(4, 2, 11))]
    inputs += [g.weight(g.codes(dtype, ways, n, 4 * width, small=True)) for n in (11, width)]
    inputs += [g.maybe(g.floats(ways, 8 * width)), ""]
    inputs += [g.maybe(g.floats(ways, 2, width)) for _ in range(2)] + [""]
    for _ in range(2):
        zero = np.full(sizes, 120 * (dtype == np.uint8), dtype)
        inputs += [g.weight(g.scales(*sizes, size=0.004)), g.weight(zero)]
    g.add("DynamicQuantizeLSTM", inputs, 3, direction=direction, hidden_size=width)
    g.tolerance = 2e-3  # A rounding can flip a step of the hidden state.


def dequantized_weights(g, *shape):
    dtype = g.choice([*BYTES, *BYTES, *NIBBLES])
    sizes, attributes = granularity(g, shape)
    zero = g.weight(g.codes(dtype, *sizes)) if g.flag() else ""
    inputs = [g.weight(g.codes(dtype, *shape)), g.weight(g.scales(*sizes)), zero]
    return g.add("DequantizeLinear", inputs, **attributes)


def perhaps_dequantized(g, *shape):
    dtype = g.choice([*BYTES, *BYTES, np.int16, None])
    if dtype is None:
        return g.input(g.floats(*shape))
    return g.add("DequantizeLinear", g.quantized(dtype, *shape))


def qdq_matmul(g):
    batch, m, k, n = matrices(g)
    if g.flag():
        b = (
            dequantized_weights(g, k, n)
            if g.randint(0, 3)
            else perhaps_dequantized(g, *batch, k, n)
        )
        g.add("MatMul", [perhaps_dequantized(g, *batch, m, k), b])
        return
    turn_a, turn_b = g.flag(), g.flag()
    a = perhaps_dequantized(g, *([k, m] if turn_a else [m, k]))
    b = dequantized_weights(g, *([n, k] if turn_b else [k, n]))
    attributes = {"alpha": g.choice([1.0, 0.3]), "beta": g.choice([1.0, 2.0])}
    g.add("Gemm", [a, b, g.maybe(g.floats(n))], transA=turn_a, transB=turn_b, **attributes)


def qdq_conv(g):
    image, filters, attributes = convolution(g)
    factors = [perhaps_dequantized(g, *image), dequantized_weights(g, *filters)]
    g.add("Conv", [*factors, g.maybe(g.floats(filters[0]))], **attributes)


def qdq_gather(g):
    indices = g.input(g.numbers.integers(-7, 7, [2] * g.randint(0, 2)))
    g.add("Gather", [dequantized_weights(g, 7, 18, 9), indices], axis=g.randint(-1, 1))


def qdq_pool(g):
    dtype = g.choice(BYTES)
    before = [g.weight(g.scales() * g.choice([1, 1, -1])), g.weight(g.codes(dtype))]
    after = g.choice([before, before, g.parameters(dtype)])
    x = g.add("DequantizeLinear", [g.input(g.codes(dtype, 2, 19, 7, 6)), *before])
    y = g.add("MaxPool", [x], kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2])
    g.add("QuantizeLinear", [y, *after])


FAMILIES = [
    *(quantize_and_back, dequantize, dynamic_quantize, gather_blocks, qlinear_elementwise),
    *(matmul_integer, qlinear_matmul, qgemm, matmul_to_float, matmul_nbits, conv_integer),
    *(qlinear_conv, qlinear_pool, attention, embedding, lstm, matmul_reordered, matmul_bnb4),
    *(qdq_matmul, qdq_conv, qdq_gather, qdq_pool),
]
