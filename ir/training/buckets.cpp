#include <braid/ir/training/buckets.h>

#include <algorithm>

namespace braid::training {
namespace {

/// Enough that a launch costs little beside moving it, and little enough to start early.
constexpr std::int64_t full_size = 1 << 20;

/// Tensors of other sizes get buckets of their own, so that the rest stay aligned to 16 bytes.
constexpr std::int64_t round_size = 8;

/// For each tensor, the longest chain of instructions from it to the end.
std::vector<std::size_t> depths_of(const Program& program) {
  std::vector<std::size_t> depths(program.tensors.size(), 0);
  for (InstructionId id = program.instructions.size(); id-- > 0;) {
    const Instruction& instruction = program.instructions[id];
    std::size_t depth = 0;
    for (const View& output : instruction.outputs)
      depth = std::max(depth, depths[output.tensor] + 1);
    for (const View& input : instruction.inputs)
      depths[input.tensor] = std::max(depths[input.tensor], depth);
  }
  return depths;
}

}  // namespace

std::vector<Bucket> plan_buckets(const Program& forward, std::vector<TensorId> tensors) {
  const std::vector<std::size_t> depths = depths_of(forward);
  std::ranges::stable_sort(tensors, {}, [&](TensorId id) { return depths[id]; });
  std::vector<Bucket> buckets;
  std::map<std::pair<DType, bool>, std::size_t> open;
  for (const TensorId id : tensors) {
    const TensorType& type = forward.tensors[id].type;
    const std::int64_t size = element_count(type.shape);
    const std::pair kind = {type.dtype, size % round_size == 0};
    const auto [place, is_new] = open.try_emplace(kind, buckets.size());
    if (is_new) buckets.push_back({.dtype = type.dtype});
    Bucket& bucket = buckets[place->second];
    bucket.offsets[id] = bucket.size;
    bucket.size += size;
    if (bucket.size >= full_size) open.erase(kind);
  }
  std::ranges::stable_sort(buckets, {}, [&](const Bucket& bucket) {
    std::size_t last = 0;
    for (const auto& [id, offset] : bucket.offsets) last = std::max(last, depths[id]);
    return last;
  });
  return buckets;
}

View in_bucket(View view, const Bucket& bucket, const View& flat) {
  view.offset += bucket.offsets.at(view.tensor) + flat.offset;
  view.tensor = flat.tensor;
  view.dtype = flat.dtype;
  return view;
}

}  // namespace braid::training
