// See sample.h.

#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>

namespace braid {
namespace {

std::vector<TensorType> infer_sample(const Instruction& instruction) {
  const View& logits = instruction.inputs[0];
  BRAID_REQUIRE(logits.rank() == 2 && logits.shape[1] > 0 && is_floating(logits.dtype),
                "the logits must be a matrix of floats, with at least one column");
  const TensorType settings{DType::Float32, {3}}, key{DType::Int64, {2}};
  BRAID_REQUIRE(instruction.inputs[1].type() == settings, "the settings must be float32[3]");
  BRAID_REQUIRE(instruction.inputs[2].type() == key, "the key must be int64[2]");
  return {{DType::Int64, {logits.shape[0]}}};
}

}  // namespace

const Operator definitions::sample = {Sample, 3, 3, {}, Sensitive, Steady, NoRule, infer_sample};

}  // namespace braid
