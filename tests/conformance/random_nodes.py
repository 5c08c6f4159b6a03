"""Random single-node models, for the combinations of attributes that ONNX's own tests lack."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from checking import Tensor


@dataclass
class Case:
    op_type: str
    opset: int
    inputs: list[Tensor | None]
    attributes: dict[str, Any] = field(default_factory=dict)
    outputs: int = 1


class Dice(random.Random):
    def sizes(self, count: int, low: int = 1, high: int = 4) -> list[int]:
        return [self.randint(low, high) for _ in range(count)]

    def flag(self) -> int:
        return self.randint(0, 1)

    def axis(self, rank: int) -> int:
        return self.randrange(-rank, rank)

    def axes(self, rank: int, least: int = 1) -> list[int]:
        chosen = self.sample(range(rank), self.randint(least, rank))
        return [axis - rank * self.flag() for axis in chosen]

    def floats(self, *shape: int) -> Tensor:
        return np.random.default_rng(self.getrandbits(32)).uniform(-1, 1, shape).astype(np.float32)

    def indices(self, size: int, *shape: int) -> Tensor:
        return np.random.default_rng(self.getrandbits(32)).integers(-size, size, shape)

    def maybe(self, tensor: Tensor) -> Tensor | None:
        return tensor if self.flag() else None


def ints(values: Sequence[int] | int) -> Tensor:
    return np.array(values, np.int64)


def window(d: Dice, rank: int) -> dict[str, Any]:
    kernel = d.sizes(rank, 1, 3)
    common = {"kernel_shape": kernel, "strides": [d.randint(1, k) for k in kernel]}
    if d.random() < 0.3:
        return common | {"auto_pad": d.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads = [d.randrange(k) for k in kernel * 2]
    return common | {"strides": d.sizes(rank, 1, 3), "dilations": d.sizes(rank, 1, 2), "pads": pads}


def convolution(d: Dice) -> Case:
    rank, group, channels, filters = d.sizes(4, 1, 3)
    attributes = window(d, rank) | {"group": group}
    x = d.floats(d.randint(1, 2), group * channels, *d.sizes(rank, 5, 7))
    bias = d.maybe(d.floats(group * filters))
    if d.flag():
        weights = d.floats(group * filters, channels, *attributes["kernel_shape"])
        return Case("Conv", 11, [x, weights, bias], attributes)
    if "pads" in attributes and d.flag():
        # As in upsampling layers, whose phases become one convolution.
        attributes["kernel_shape"] = [stride * d.randint(1, 3) for stride in attributes["strides"]]
        attributes |= {"dilations": [1] * rank, "group": 1}
        group, channels, filters = 1, group * channels, group * filters
    weights = d.floats(group * channels, filters, *attributes["kernel_shape"])
    if "pads" in attributes:
        attributes["pads"] = d.sizes(2 * rank, 0, 2)
        attributes["output_padding"] = [d.randrange(stride) for stride in attributes["strides"]]
    return Case("ConvTranspose", 11, [x, weights, bias], attributes)


def pool(d: Dice) -> Case:
    rank = d.randint(1, 3)
    attributes = window(d, rank) | {"ceil_mode": d.flag()}
    x = d.floats(*d.sizes(2, 1, 3), *d.sizes(rank, 5, 8))
    counting = {"count_include_pad": d.flag() * (attributes.get("auto_pad") != "VALID")}
    return d.choice(
        [
            Case("AveragePool", 19, [x], attributes | counting),
            Case("MaxPool", 12, [x], attributes | {"storage_order": d.flag()}, d.randint(1, 2)),
            Case("LpPool", 18, [x], attributes | {"p": d.randint(1, 3)}),
            Case("GlobalLpPool", 11, [x], {"p": d.randint(1, 4)}),
        ]
    )


def resize(d: Dice) -> Case:
    mode = d.choice(["nearest", "linear", "cubic"])
    transformations = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    # Here ONNX Runtime's own rounding errors can move a whole position to the element before.
    if mode != "nearest":
        transformations.append("half_pixel_symmetric")
    transformation = d.choice(transformations)
    attributes: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": transformation}
    if mode == "nearest":
        rounding = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
        attributes["nearest_mode"] = d.choice(rounding)
    elif mode == "cubic":
        attributes |= {"cubic_coeff_a": d.choice([-0.5, -0.75]), "exclude_outside": d.flag()}
    x = d.floats(*d.sizes(2, 1, 2), *d.sizes(2, 4, 10))
    if transformation == "align_corners" or d.flag():
        return Case(
            "Resize", 19, [x, None, None, ints([*x.shape[:2], *d.sizes(2, 1, 20)])], attributes
        )
    scales = np.array([1, 1, *d.choices([0.5, 0.7, 1, 1.5, 2, 3], k=2)], np.float32)
    return Case("Resize", 19, [x, None, scales], attributes)


def pad(d: Dice) -> Case:
    x = d.floats(*d.sizes(d.randint(1, 4), 5, 6))
    axes = d.axes(x.ndim)
    mode = d.choice(["constant", "edge", "reflect", "wrap"])
    pads = ints(d.sizes(2 * len(axes), 0 if mode == "wrap" else -1, 2))
    return Case("Pad", 19, [x, pads, d.maybe(d.floats()), ints(axes)], {"mode": mode})


def slicing(d: Dice) -> Case:
    x = d.floats(*d.sizes(d.randint(1, 4), 2, 6))
    axes = d.axes(x.ndim)
    starts = d.choices([*range(-8, 8), 2**63 - 1, -(2**63)], k=len(axes))
    ends = d.choices([*range(-8, 8), 2**62, -(2**63)], k=len(axes))
    steps = d.choices([1, 1, 2, 3, -1, -2], k=len(axes))
    return d.choice(
        [
            Case("Slice", 13, [x, ints(starts), ints(ends), ints(axes), ints(steps)]),
            Case("Tile", 13, [x, ints(d.sizes(x.ndim, 0, 3))]),
            Case("Trilu", 14, [x[None], ints(d.randint(-3, 3))], {"upper": d.flag()}),
        ]
    )


def gather_and_scatter(d: Dice) -> Case:
    x = d.floats(*d.sizes(d.randint(1, 4), 2, 4))
    axis = d.axis(x.ndim)
    spanned = [d.choice([size, d.randint(1, size)]) for size in x.shape]
    elements = d.indices(x.shape[axis], *spanned)
    listed = d.indices(x.shape[axis], *d.sizes(d.randint(0, 2)))
    reduction = {"reduction": d.choice(["add", "mul", "max", "min"])}
    batch = d.randrange(x.ndim)
    tuples = d.sizes(d.randint(0, 2))
    k = d.randint(1, x.ndim - batch)
    batched = d.indices(2, *x.shape[:batch], *tuples, k)
    updates = d.floats(*tuples, *x.shape[k:])
    return d.choice(
        [
            Case("Gather", 13, [x, listed], {"axis": axis}),
            Case("GatherElements", 13, [x, elements], {"axis": axis}),
            Case("GatherND", 13, [x, batched], {"batch_dims": batch}),
            Case(
                "ScatterElements", 18, [x, elements, d.floats(*spanned)], reduction | {"axis": axis}
            ),
            Case("ScatterND", 18, [x, d.indices(2, *tuples, k), updates], reduction),
        ]
    )


def rows(d: Dice) -> Case:
    x = d.floats(*d.sizes(d.randint(1, 4), 2, 4))
    axis = {"axis": d.axis(x.ndim)}
    kept = {"keepdims": d.flag()}
    name = "Reduce" + d.choice(["L1", "L2", "LogSumExp", "Max", "Mean", "Prod", "SumSquare"])
    ties = np.round(x * 2)
    return d.choice(
        [
            Case(name, 11, [x], kept | {"axes": d.axes(x.ndim)}),
            Case(name, 18, [x, ints(d.axes(x.ndim, 0))], kept),
            Case(d.choice(["Softmax", "LogSoftmax", "Hardmax"]), d.choice([11, 13]), [x], axis),
            Case("ArgMax", 13, [ties], axis | kept | {"select_last_index": d.flag()}),
            Case("TopK", 11, [ties, ints([2])], axis | {"largest": d.flag()}, 2),
            Case(
                "CumSum", 14, [x, ints(axis["axis"])], {"exclusive": d.flag(), "reverse": d.flag()}
            ),
        ]
    )


def normalization(d: Dice) -> Case:
    groups = d.randint(1, 3)
    x = d.floats(2, groups * 2, *d.sizes(d.randint(1, 3), 3, 4))
    scale, bias, mean, variance = (d.floats(groups * 2) for _ in range(4))
    axis = d.axis(x.ndim)
    trailing = d.floats(*x.shape[axis:])
    return d.choice(
        [
            Case(
                "BatchNormalization", 15, [x, scale, bias, mean, abs(variance)], {"epsilon": 0.01}
            ),
            Case("InstanceNormalization", 11, [x, scale, bias]),
            Case("GroupNormalization", 21, [x, scale, bias], {"num_groups": groups}),
            Case("LayerNormalization", 17, [x, trailing, d.maybe(-trailing)], {"axis": axis}, 3),
            Case("RMSNormalization", 23, [x, trailing], {"axis": axis}),
            Case("LpNormalization", 11, [x], {"axis": axis, "p": d.randint(1, 2)}),
            Case("LRN", 13, [d.floats(2, 6, 3, 2)], {"size": d.choice([3, 5]), "alpha": 0.5}),
        ]
    )


def einsum(d: Dice) -> Case:
    sizes = dict(zip("abcde", d.sizes(5, 2, 4), strict=True))
    terms = ["".join(d.choices(list(sizes), k=d.randint(1, 3))) for _ in range(d.randint(1, 3))]
    dots = d.choice(["", "..."])
    equation = ",".join(dots + term for term in terms)
    if d.flag():
        letters = sorted(set("".join(terms)))
        equation += "->" + dots + "".join(d.sample(letters, d.randint(0, len(letters))))
    inputs: list[Tensor | None] = [
        d.floats(*(d.sizes(2, 1, 2) if dots else []), *(sizes[letter] for letter in term))
        for term in terms
    ]
    return Case("Einsum", 12, inputs, {"equation": equation})


def recurrent(d: Dice) -> Case:
    op_type, gates = d.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    steps, batch, features, width = d.sizes(4)
    direction = d.choice(["forward", "reverse", "bidirectional"])
    count = 2 if direction == "bidirectional" else 1
    attributes: dict[str, Any] = {"hidden_size": width, "direction": direction}
    inputs = [
        d.floats(steps, batch, features),
        d.floats(count, gates * width, features),
        d.floats(count, gates * width, width),
        d.maybe(d.floats(count, 2 * gates * width)),
        d.maybe(np.array(d.sizes(batch, 1, steps), np.int32)),
        d.maybe(d.floats(count, batch, width)),
    ]
    if d.flag():
        attributes["clip"] = 0.8
    if d.flag():
        activations = count * max(gates - 1, 1)
        attributes["activations"] = d.choices(["Relu", "Softsign", "Sigmoid"], k=activations)
    if op_type == "GRU":
        attributes["linear_before_reset"] = d.flag()
    if op_type == "LSTM":
        attributes["input_forget"] = d.flag()
        inputs += [d.maybe(d.floats(count, batch, width)), d.maybe(d.floats(count, 3 * width))]
    return Case(op_type, 14, inputs, attributes, 3 if op_type == "LSTM" else 2)


FAMILIES: list[Callable[[Dice], Case]] = [
    convolution,
    pool,
    resize,
    pad,
    slicing,
    gather_and_scatter,
    rows,
    normalization,
    einsum,
    recurrent,
]
