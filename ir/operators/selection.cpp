// See selection.h.

#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>

#include <cstdint>
#include <vector>

namespace braid {
namespace {

/// `scores` with k in place of its last size.
std::vector<TensorType> positions_in(const View& scores, const Instruction& instruction) {
  const std::int64_t k = attribute(instruction, attr::k);
  BRAID_REQUIRE(k >= 0 && k <= scores.shape.back(), "k must be from 0 to {}, not {}",
                scores.shape.back(), k);
  Shape shape = scores.shape;
  shape.back() = k;
  return {{DType::Int64, shape}};
}

std::vector<TensorType> infer_nonzero(const Instruction& instruction) {
  const View& mask = instruction.inputs[0];
  BRAID_REQUIRE(mask.rank() == 1 && mask.dtype == DType::Bool,
                "the mask must be a vector of bools, not {}", to_string(mask.type()));
  return positions_in(mask, instruction);
}

std::vector<TensorType> infer_suppression(const Instruction& instruction) {
  const View& scores = instruction.inputs[1];
  BRAID_REQUIRE(scores.rank() > 0 && scores.dtype == DType::Float32,
                "the scores must be rows of float32, not {}", to_string(scores.type()));
  TensorType boxes = scores.type();
  boxes.shape.push_back(4);
  BRAID_REQUIRE(instruction.inputs[0].type() == boxes, "the boxes must be {}, not {}",
                to_string(boxes), to_string(instruction.inputs[0].type()));
  const TensorType threshold{DType::Float32, {}};
  BRAID_REQUIRE(instruction.inputs[2].type() == threshold, "the threshold must be float32[]");
  return positions_in(scores, instruction);
}

}  // namespace

namespace definitions {

// clang-format off
const Operator nonzero = {Selection, 1, 1, {attr::k}, Sensitive, Steady, NoRule, infer_nonzero};
const Operator non_max_suppression =
    {Selection, 3, 3, {attr::k}, Sensitive, Steady, NoRule, infer_suppression};
// clang-format on

}  // namespace definitions
}  // namespace braid
