"""Runs ONNX's own node tests: Debian's, and those of the installed `onnx` package.

Passes if no test fails or crashes, and at least 95% of those within Braid's stated scope pass.
"""

import argparse
import sys
import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
from checking import Verdict, check, make_parser, write_data_set
from onnx import TensorProto
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

LEAST_SHARE = 0.95

# What Braid sets out to read. This is not its own table, so that an operator that goes missing
# from that table lowers the share.
OPERATORS = """
    Abs Acos Acosh Add And Asin Asinh Atan Atanh BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor
    Cast CastLike Ceil Clip Cos Cosh Div Dropout Equal Erf Exp Floor Greater GreaterOrEqual IsInf
    IsNaN Less LessOrEqual Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Round Sign Sin Sinh
    Sqrt Sub Sum Tan Where Xor
    Celu Elu Gelu HardSigmoid HardSwish LeakyRelu Mish PRelu Relu Selu Shrink Sigmoid Softplus
    Softsign SwiGLU Swish Tanh ThresholdedRelu
    MatMul Gemm Einsum Conv ConvTranspose
    AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool MaxUnpool
    BatchNormalization GroupNormalization InstanceNormalization LRN LayerNormalization
    LpNormalization MeanVarianceNormalization RMSNormalization
    Softmax LogSoftmax Hardmax ArgMax ArgMin TopK CumSum Trilu ReduceL1 ReduceL2 ReduceLogSum
    ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare
    Attention RotaryEmbedding LSTM GRU RNN LinearAttention CausalConvWithState
    AffineGrid Col2Im DeformConv GridSample RoiAlign
    DFT STFT BlackmanWindow HammingWindow HannWindow MelWeightMatrix
    Gather GatherElements GatherND Scatter ScatterElements ScatterND TensorScatter
    Slice Split Concat Pad CenterCropPad Tile Expand Resize Upsample OneHot DepthToSpace
    SpaceToDepth Constant ConstantOfShape EyeLike Flatten Identity Range Reshape Shape Size Squeeze
    Transpose Unsqueeze
    If Loop ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase
    SequenceInsert SequenceLength SplitToSequence Scan
    ConvInteger DequantizeLinear DynamicQuantizeLinear MatMulInteger QLinearConv QLinearMatMul
    QuantizeLinear
    Compress NonMaxSuppression NonZero Unique
"""
TYPES = "BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"


def operators_in(graph: onnx.GraphProto) -> Iterable[str]:
    for node in graph.node:
        yield f"{node.domain}.{node.op_type}" if node.domain else node.op_type
        for attribute in node.attribute:
            yield from operators_in(attribute.g)


def is_in_scope(folder: Path) -> bool:
    graph = onnx.load(folder / "model.onnx").graph
    ports = [*graph.input, *graph.output]
    types = {TensorProto.DataType.Name(port.type.tensor_type.elem_type) for port in ports}
    return types <= set(TYPES.split()) and set(operators_in(graph)) <= set(OPERATORS.split())


def check_suite(args: argparse.Namespace, root: Path) -> list[Verdict]:
    folders = sorted(model.parent for model in root.glob("*/model.onnx"))
    # These expect the very draws of NumPy, so tests/python/ checks the distribution instead.
    folders = [path for path in folders if not path.name.startswith("test_bernoulli")]
    # These expect NumPy's rounding error in bins that are exactly zero, so they go by their norm.
    noisy = [path for path in folders if path.name.startswith("test_dft_inverse")]
    others = [path for path in folders if path not in noisy]
    return check(args, others) + check(args, noisy, "--tolerance", "1e-6")


def write_package_case(folder: Path, case: TestCase) -> None:
    assert case.model is not None
    for number, (inputs, outputs) in enumerate(case.data_sets or []):
        # The model of a test on sequences or optionals is refused before its data is read.
        if all(isinstance(x, np.ndarray | np.generic | TensorProto) for x in (*inputs, *outputs)):
            write_data_set(folder, inputs, outputs, number)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")


def package_tests(work: Path) -> Path:
    """Recent packages ship only the generators of their tests."""
    shipped = Path(onnx.__file__).parent / "backend/test/data/node"
    if shipped.is_dir():
        return shipped
    folder = work / f"onnx-{onnx.__version__}"
    if not (folder / "complete").exists():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for case in collect_testcases():
                write_package_case(folder / case.name, case)
        (folder / "complete").touch()
    return folder


def report(title: str, verdicts: list[Verdict]) -> bool:
    scope = [verdict for verdict in verdicts if is_in_scope(verdict.folder)]
    broken = [verdict for verdict in verdicts if verdict.status in ("FAIL", "CRASH")]
    for verdict in [*(v for v in scope if v.status == "UNSUPPORTED"), *broken]:
        print(verdict)
    passed = sum(verdict.status == "PASS" for verdict in scope)
    counts = Counter(verdict.status for verdict in verdicts)
    totals = ", ".join(f"{counts[s]} {s}" for s in ("PASS", "UNSUPPORTED", "FAIL", "CRASH"))
    print(f"{title}: {totals}; in scope, {passed} of {len(scope)} pass", flush=True)
    return not broken and passed >= LEAST_SHARE * len(scope) > 0


def main() -> int:
    parser = make_parser(__doc__)
    parser.add_argument("--suite", choices=["debian", "package"], help="only this one")
    parser.add_argument(
        "--debian", type=Path, default=Path("/usr/share/libonnx-testdata/data/node")
    )
    args = parser.parse_args()

    suites: dict[str, Path] = {}
    if args.suite != "package":
        if not args.debian.is_dir():
            parser.error(f"{args.debian} is missing; install libonnx-testdata, or use --suite")
        suites["libonnx-testdata"] = args.debian
    if args.suite != "debian":
        suites[f"onnx {onnx.__version__}"] = package_tests(args.work)
    outcomes = [report(title, check_suite(args, root)) for title, root in suites.items()]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
