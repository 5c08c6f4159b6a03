#include <braid/ir/require.h>
#include <braid/scheduler/device/error_context.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>

namespace braid::scheduler {
namespace {

std::string describe_arena(const Program& program, std::span<const std::size_t> scratch_bytes,
                           const MemoryPlan& memory) {
  std::size_t most = 0;
  InstructionId largest_user = 0;
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    std::size_t bytes = scratch_bytes[id];
    for (const View& output : program.instructions[id].outputs) {
      if (memory.tensors[output.tensor]) bytes += program.tensors[output.tensor].type.bytes();
    }
    if (bytes <= most) continue;
    most = bytes;
    largest_user = id;
  }
  if (most == 0) return "the arena";
  return fmt::format("the arena, of which {} needs the most, {} bytes",
                     describe_instruction(program, largest_user), most);
}

}  // namespace

void allocate_together(Device& device, Memory memory, const Program& program,
                       const std::function<bool(const Tensor&)>& wanted,
                       std::vector<Buffer>& buffers) {
  allocate_together([&](std::size_t bytes) { return device.allocate(bytes, memory); }, program,
                    wanted, buffers);
}

void allocate_together(const Allocator& allocate, const Program& program,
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
  const auto describe = [&] {
    const auto bytes_of = [&](const auto& one) { return program.tensors[one.first].type.bytes(); };
    const std::string largest =
        describe_tensor(program, std::ranges::max(offsets, {}, bytes_of).first);
    if (offsets.size() == 1) return "memory for " + largest;
    return fmt::format("memory for {} tensors, of which {} is the largest", offsets.size(),
                       largest);
  };
  const Buffer block =
      with_error_context(describe, [&] { return allocate(std::max(total, alignment)); });
  for (const auto& [id, offset] : offsets) buffers[id] = Buffer(block, block.get() + offset);
}

Buffer allocate_arena(const Allocator& allocate, const Program& program,
                      std::span<const std::size_t> scratch_bytes, const MemoryPlan& memory) {
  return with_error_context([&] { return describe_arena(program, scratch_bytes, memory); },
                            [&] { return allocate(std::max(memory.arena_bytes, alignment)); });
}

void copy_tensor(Stream& stream, const Program& program, TensorId id, std::byte* to,
                 const std::byte* from) {
  const std::size_t bytes = program.tensors[id].type.bytes();
  if (bytes == 0) return;
  with_error_context([&] { return "copying " + describe_tensor(program, id); },
                     [&] { stream.copy(to, from, bytes); });
}

void clear_tensor(Stream& stream, const Program& program, TensorId id, std::byte* memory) {
  const std::size_t bytes = program.tensors[id].type.bytes();
  if (bytes == 0) return;
  with_error_context([&] { return "clearing " + describe_tensor(program, id); },
                     [&] { stream.clear(memory, bytes); });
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
  const auto is_written = [&](std::size_t i) {
    return tensor(i).role != Role::Input || tensor(i).is_mutable;
  };
  std::vector<std::size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t i) { return begin(i) == end(i); });
  std::ranges::stable_sort(order, {}, begin);

  // Of the buffers so far, the one that reaches furthest. A written one that overlaps any other
  // overlaps this, or is this when the other comes.
  std::optional<std::size_t> furthest;
  for (const std::size_t i : order) {
    if (furthest && begin(i) < end(*furthest) && (is_written(i) || is_written(*furthest))) {
      const auto [written, other] =
          is_written(*furthest) ? std::pair(*furthest, i) : std::pair(i, *furthest);
      fail("the buffer for '{}', which the program writes, overlaps the buffer for '{}'",
           tensor(written).name, tensor(other).name);
    }
    if (!furthest || end(i) > end(*furthest)) furthest = i;
  }
}

}  // namespace braid::scheduler
