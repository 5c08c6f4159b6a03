#include <braid/ir/require.h>
#include <braid/scheduler/buffers.h>
#include <braid/scheduler/memory_plan.h>

#include <algorithm>
#include <cstdint>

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

std::vector<TensorId> inputs_and_outputs(const Program& program) {
  std::vector<TensorId> ids = program.inputs;
  ids.insert(ids.end(), program.outputs.begin(), program.outputs.end());
  return ids;
}

void require_room(const Tensor& tensor, std::size_t bytes) {
  BRAID_REQUIRE(bytes >= tensor.type.bytes(),
                "'{}' is {} and needs {} bytes, but the buffer has {}", tensor.name,
                to_string(tensor.type), tensor.type.bytes(), bytes);
}

void require_reachable(const Device& device, const Tensor& tensor, const std::byte* memory) {
  BRAID_REQUIRE(memory != nullptr && device.can_reach(memory),
                "the buffer for '{}' is not memory that {} can use", tensor.name,
                device.info().name);
}

void check_overlap(const Program& program, std::span<std::byte* const> addresses) {
  const std::vector<TensorId> ids = inputs_and_outputs(program);
  const auto tensor = [&](std::size_t i) -> const Tensor& { return program.tensors[ids[i]]; };
  const auto begin = [&](std::size_t i) { return reinterpret_cast<std::uintptr_t>(addresses[i]); };
  const auto end = [&](std::size_t i) { return begin(i) + tensor(i).type.bytes(); };
  for (std::size_t written = 0; written < ids.size(); ++written) {
    if (tensor(written).role == Role::Input && !tensor(written).is_mutable) continue;
    for (std::size_t other = 0; other < ids.size(); ++other) {
      BRAID_REQUIRE(other == written || std::max(begin(written), begin(other)) >=
                                            std::min(end(written), end(other)),
                    "the buffer for '{}', which the program writes, overlaps the buffer for '{}'",
                    tensor(written).name, tensor(other).name);
    }
  }
}

}  // namespace braid::scheduler
