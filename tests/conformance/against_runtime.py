"""Compares Braid with ONNX Runtime on seeded random nodes, whose operands have any strides.

The reference always works in float32, on operands that have been rounded to the type under test.
"""

import shutil
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import onnx
from checking import Tensor, check, make_parser, open_runtime, write_data_set
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper
from random_nodes import FAMILIES, Case, Dice

# Relative L2 errors. Those of the half types allow for one rounding of each side's result.
TOLERANCES = {
    TensorProto.FLOAT: 2e-5,
    TensorProto.DOUBLE: 2e-5,
    TensorProto.FLOAT16: 2**-10,
    TensorProto.BFLOAT16: 2**-7,
}


def build_model(case: Case, dice: Dice) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
    """Each operand is a weight or an input, and is stored with its axes in a random order."""
    nodes, weights, feeds, names = [], [], {}, []
    for i, tensor in enumerate(case.inputs):
        names.append("" if tensor is None else f"x{i}")
        if tensor is None:
            continue
        name = names[-1]
        if tensor.ndim > 1:
            order = dice.sample(range(tensor.ndim), tensor.ndim)
            back = np.argsort(order).tolist()
            nodes.append(helper.make_node("Transpose", [f"stored{i}"], [name], perm=back))
            name, tensor = f"stored{i}", tensor.transpose(order).copy()
        if i == 0 or dice.flag():
            feeds[name] = tensor
        else:
            weights.append(numpy_helper.from_array(tensor, name))
    results = [f"y{i}" for i in range(case.outputs)]
    nodes.append(helper.make_node(case.op_type, names, results, **case.attributes))
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in results]
    graph = helper.make_graph(nodes, case.op_type, inputs, outputs, weights)
    opsets = [helper.make_opsetid("", case.opset)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10), feeds


def convert(case: Case, dtype: DTypeLike) -> Case:
    """The scales of a Resize are float32 whatever its type."""
    count = 1 if case.op_type == "Resize" else len(case.inputs)
    operands = [
        x if x is None or x.dtype.kind == "i" else x.astype(dtype) for x in case.inputs[:count]
    ]
    return replace(case, inputs=operands + case.inputs[count:])


def write_case(folder: Path, case: Case, element_type: int) -> None:
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    case = convert(case, dtype)
    reference, reference_feeds = build_model(convert(case, np.float32), Dice(folder.name))
    outputs = open_runtime(reference.SerializeToString()).run(None, reference_feeds)
    for i, y in enumerate(outputs):
        is_statistic = case.op_type == "LayerNormalization" and i > 0
        outputs[i] = y if is_statistic or y.dtype.kind == "i" else y.astype(dtype)

    model, feeds = build_model(case, Dice(folder.name))
    write_data_set(folder, list(feeds.values()), outputs)
    onnx.save(model, folder / "model.onnx")


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=30, help="cases for each family and type")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    root = args.work / "random"
    shutil.rmtree(root, ignore_errors=True)
    verdicts = []
    for element_type, tolerance in TOLERANCES.items():
        folders = []
        for family, number in product(FAMILIES, range(args.count)):
            name = f"{TensorProto.DataType.Name(element_type)}_{family.__name__}_{number}"
            case = family(Dice(f"{args.seed}/{name}"))
            folders.append(root / f"{name}_{case.op_type}")
            write_case(folders[-1], case, element_type)
        verdicts += check(args, folders, "--tolerance", str(tolerance))

    wrong = [verdict for verdict in verdicts if verdict.status != "PASS"]
    for verdict in wrong:
        print(verdict)
    print(f"{len(verdicts) - len(wrong)} of {len(verdicts)} agree with ONNX Runtime")
    return 1 if wrong or not verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
