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
  const double alpha = call.number("alpha", 1);
  const double beta = call.number("beta", 1);
  const std::optional<Value> c = beta == 0 ? std::nullopt : call.optional_input(2);
  if (alpha == 1 && (beta == 1 || !c)) return {matmul(a, b, c)};

  const Value product =
      a.rank() > 1 ? wide_matmul(a, b) : wide_matmul(a.unsqueeze(0), b).select(0, 0);
  Value result = as_real(product) * alpha;
  if (c) result = result + (as_real(*c) * beta).broadcast_to(result.shape());
  return {cast(result, a.dtype())};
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
