#include <braid/scheduler/buffers.h>
#include <braid/scheduler/memory_plan.h>

#include <algorithm>

namespace braid::scheduler {

void allocate_together(Device& device, Memory memory, const Program& program,
                       const std::function<bool(const Tensor&)>& wanted,
                       std::vector<Buffer>& buffers) {
  std::vector<std::pair<TensorId, std::size_t>> offsets;
  std::size_t total = 0;
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    if (!wanted(program.tensors[id])) continue;
    offsets.emplace_back(id, total);
    total += aligned(program.tensors[id].type.bytes());
  }
  if (offsets.empty()) return;
  const Buffer block = device.allocate(std::max(total, alignment), memory);
  for (const auto& [id, offset] : offsets) buffers[id] = Buffer(block, block.get() + offset);
}

}  // namespace braid::scheduler
