#include <braid/ir/operators/attention.h>
#include <braid/ir/operators/cached_attention.h>
#include <braid/ir/operators/definitions.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>

namespace braid {
namespace {

std::vector<TensorType> infer_cached_attention(const Instruction& instruction) {
  const std::span inputs = instruction.inputs;
  const View& keys = inputs[cached::keys];
  const View& values = inputs[cached::values];
  const TensorType result =
      infer_results({op::attention,
                     {inputs[cached::queries], keys, values, inputs[cached::mask]},
                     {},
                     {attr::scale(attribute(instruction, attr::scale)),
                      attr::softcap(attribute(instruction, attr::softcap))}})[0];
  const auto require = [&](std::size_t input, const Shape& last, bool is_index = false) {
    Shape shape(keys.shape.begin(), keys.shape.end() - 2);
    shape.insert(shape.end(), last.begin(), last.end());
    const DType dtype = inputs[input].dtype;
    BRAID_REQUIRE(
        inputs[input].shape == shape && dtype != DType::Bool && is_floating(dtype) != is_index,
        "input {} must be {} of the shape {}", input, is_index ? "integers" : "floats",
        to_string(shape));
  };
  require(cached::new_key, {keys.shape.back()});
  require(cached::new_value, {values.shape.back()});
  require(cached::position, {}, true);
  if (inputs.size() > cached::cosines) {
    const View& cosines = inputs[cached::cosines];
    BRAID_REQUIRE(inputs.size() > cached::sines && cosines.rank() > 0 && cosines.shape.back() > 0 &&
                      2 * cosines.shape.back() <= keys.shape.back(),
                  "it needs both cosines and sines, for pairs that a head has");
    for (const std::size_t table : {cached::cosines, cached::sines})
      require(table, {2, cosines.shape.back()});
  }
  return {keys.type(), values.type(), result};
}

}  // namespace

View cached::pair_member(const View& heads, std::int64_t pairs, bool is_interleaved,
                         std::int64_t which) {
  return slice(heads, heads.rank() - 1, is_interleaved ? which : which * pairs, pairs,
               is_interleaved ? 2 : 1);
}

// clang-format off
const Operator definitions::cached_attention =
    {CachedAttention, 7, 9,
     {attr::scale, attr::softcap, attr::masked_to_zero, attr::nan_to_zero, attr::interleaved,
      attr::from_end},
     Tolerant, Steady, NoRule, infer_cached_attention};
// clang-format on

}  // namespace braid
