#include <braid/ir/operators/definitions.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/require.h>

#include <algorithm>

namespace braid {
namespace {

void check_indices(const View& data, const Shape& shared, std::span<const View> indices,
                   const Shape& index_shape) {
  for (const View& index : indices) {
    BRAID_REQUIRE(!is_floating(index.dtype) && index.dtype != DType::Bool,
                  "indices must be integers, not {}", to_string(index.dtype));
    BRAID_REQUIRE(index.shape == index_shape, "indices must have the shape {}, not {}",
                  to_string(index_shape), to_string(index.shape));
  }
  BRAID_REQUIRE(data.shape.size() == shared.size() + indices.size() &&
                    std::equal(shared.begin(), shared.end(), data.shape.begin()),
                "the data must have the shape {} and then {} more axes, not {}", to_string(shared),
                indices.size(), to_string(data.shape));
  BRAID_REQUIRE(data.size() > 0 || element_count(index_shape) == 0,
                "there is nothing to index in {}", to_string(data.shape));
}

std::vector<TensorType> infer_gather(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  check_indices(inputs[0], inputs[1].shape, inputs.subspan(1), inputs[1].shape);
  return {{inputs[0].dtype, inputs[1].shape}};
}

std::vector<TensorType> infer_scatter(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  const View& updates = inputs[1];
  static_cast<void>(reduction_of(instruction));
  require_compatible(inputs[0].dtype, updates.dtype);
  BRAID_REQUIRE(updates.rank() > 0, "the updates need at least one axis");
  check_indices(inputs[0], Shape(updates.shape.begin(), updates.shape.end() - 1), inputs.subspan(2),
                updates.shape);
  return {inputs[0].type()};
}

double count_gathered(const Instruction& instruction) {
  return static_cast<double>(instruction.inputs[1].size());
}

}  // namespace

std::optional<Opcode> reduction_of(const Instruction& instruction) {
  const auto name = attribute(instruction, attr::reduction);
  if (name == "none") return std::nullopt;
  for (const Opcode known : {op::add, op::mul, op::maximum, op::minimum}) {
    if (name == to_string(known)) return known;
  }
  fail("the reduction must be none, add, mul, maximum or minimum, not '{}'", name);
}

std::string failure_of(const Instruction& instruction, std::string fallback) {
  return attribute(instruction.attributes, attr::failure.name, std::move(fallback));
}

namespace definitions {

// clang-format off
const Operator gather =
    {Gather, 2, many, {attr::from_end, attr::failure},
     Tolerant, Steady, Rule, infer_gather, count_gathered};
const Operator scatter =
    {Scatter, 3, many, {attr::from_end, attr::reduction}, Tolerant, Steady, Rule, infer_scatter};
// clang-format on

}  // namespace definitions
}  // namespace braid
