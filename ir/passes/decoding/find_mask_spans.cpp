#include <braid/ir/operator.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace braid::passes {
namespace {

/// Inserts the work that finds a mask's spans: see operators/matmul.h. Each is the largest of some
/// counts, over the keys whose mask is not a certain value.
View insert_spans(Rewrite& rewrite, InstructionId id, View mask) {
  const std::int64_t keys = mask.shape.back();
  Shape result = mask.shape;
  result.back() = 2;
  for (std::int64_t axis = 0; axis + 1 < mask.rank(); ++axis) {
    if (mask.strides[axis] == 0) mask.shape[axis] = 1;
  }
  mask.shape.insert(mask.shape.end() - 1, 2);
  mask.strides.insert(mask.strides.end() - 1, 0);

  const Array counts({DType::Float32, {2, keys}});
  for (std::int64_t key = 0; key < keys; ++key) {
    counts.elements<float>()[key] = static_cast<float>(key + 1);
    counts.elements<float>()[keys + key] = static_cast<float>(keys - key);
  }
  const auto constant = [&](Array values) {
    return broadcast(rewrite.add_constant(std::move(values)), mask.shape);
  };
  Instruction each{op::fused,
                   {mask, constant(Array::from_doubles({DType::Float32, {2, 1}}, {-HUGE_VAL, 0})),
                    constant(Array({DType::Float32, {}})), constant(counts)},
                   {rewrite.add_temporary({DType::Float32, mask.shape})}};
  each.epilogue = {
      4, {}, {{op::equal, {0, 1}, DType::Bool}, {op::where, {4, 2, 3}, DType::Float32}}};
  const View counted = each.outputs[0];
  rewrite.insert_before(id, std::move(each));
  const View spans = rewrite.compute_before(id, op::reduce_max, {counted}, DType::Float32,
                                            {attr::axes({mask.rank() - 1})});
  return broadcast(*reshape(spans, {mask.shape.begin(), mask.shape.end() - 1}), result);
}

/// Whether it has a prompt's many queries, and a cache that the run has just written to.
bool fills_cache(const Rewrite& rewrite, const Instruction& attention) {
  constexpr std::int64_t fewest_queries = 32, fewest_keys = 128, most_keys = 1 << 20;
  if (attention.opcode != op::attention || attention.inputs.size() != spans_input) return false;
  const View& mask = attention.inputs[mask_input];
  return rewrite.is_updated(attention.inputs[1]) && mask.shape.end()[-2] > fewest_queries &&
         mask.shape.back() > fewest_keys && mask.shape.back() <= most_keys && mask.size() > 0 &&
         size_of(attention.inputs[1].dtype) == 2 && size_of(mask.dtype) <= 4;
}

}  // namespace

Program find_mask_spans(Program program) {
  if (!contains(program, op::attention) || !contains(program, op::scatter)) return program;
  Rewrite rewrite(std::move(program));
  std::vector<std::pair<View, View>> known;  // Layers share their mask.
  for (const InstructionId id : rewrite.ids()) {
    if (!rewrite.is_pure(id) || !fills_cache(rewrite, rewrite[id])) continue;
    Instruction attention = rewrite[id];
    const View& mask = attention.inputs[mask_input];
    auto found = std::ranges::find_if(
        known, [&](const auto& one) { return same_elements(one.first, mask); });
    if (found == known.end()) found = known.emplace(found, mask, insert_spans(rewrite, id, mask));
    attention.inputs.push_back(found->second);
    rewrite.replace(id, std::move(attention));
  }
  return rewrite.finish();
}

}  // namespace braid::passes
