"""Compares Braid with ONNX Runtime on seeded random nodes, whose operands have any strides."""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from checking import Tensor, check, make_parser, write_runtime_answers
from onnx import helper, numpy_helper
from random_nodes import FAMILIES, Case, Dice

TOLERANCE = 2e-5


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


def write_case(folder: Path, case: Case, dice: Dice) -> None:
    model, feeds = build_model(case, dice)
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    write_runtime_answers(folder, [feeds])


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--count", type=int, default=60, help="cases for each family")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    root = args.work / "random"
    shutil.rmtree(root, ignore_errors=True)
    folders = []
    for family in FAMILIES:
        for number in range(args.count):
            dice = Dice(f"{args.seed}/{family.__name__}/{number}")
            case = family(dice)
            folders.append(root / f"{case.op_type}_{number}")
            write_case(folders[-1], case, dice)

    verdicts = check(args, folders, "--tolerance", str(TOLERANCE))
    wrong = [verdict for verdict in verdicts if verdict.status != "PASS"]
    for verdict in wrong:
        print(verdict)
    print(f"{len(verdicts) - len(wrong)} of {len(verdicts)} agree with ONNX Runtime")
    return 1 if wrong or not verdicts else 0


if __name__ == "__main__":
    sys.exit(main())
