#include <braid/ir/onnx/operators/common.h>

namespace braid::onnx_import {
namespace {

Items lower_matmul(const Call& call) { return {matmul(call.input(0), call.input(1))}; }

Items lower_gemm(const Call& call) {
  Value a = call.input(0);
  Value b = call.input(1);
  if (call.opset() < 29) require_rank(a, 2, "A");
  require_rank(b, 2, "B");
  if (call.flag("transA") && a.rank() > 1) a = a.transpose(-1, -2);
  if (call.flag("transB")) b = b.transpose(0, 1);
  return {gemm(a, b, call.optional_input(2), call.number("alpha", 1), call.number("beta", 1))};
}

}  // namespace

OperatorRules matmul_rules() {
  return {
      {"Gemm",
       1,
       3,
       lower_gemm,
       {"alpha", "beta", "transA", "transB", before_opset(7, "broadcast")}},
      {"MatMul", 1, 2, lower_matmul},
  };
}

}  // namespace braid::onnx_import
