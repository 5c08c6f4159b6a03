#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device/device.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <functional>
#include <vector>

namespace braid::scheduler {

[[nodiscard]] inline bool is_input_or_output(const Tensor& tensor) {
  return tensor.role == Role::Input || tensor.role == Role::Output;
}

/// Gives memory of at least this many bytes.
using Allocator = std::function<Buffer(std::size_t bytes)>;

// Where the device fails, these throw a RunError that names the tensor or the instruction.

/// Sets `buffers[id]` for each tensor that is `wanted`, to aligned parts of one allocation.
void allocate_together(const Allocator& allocate, const Program& program,
                       const std::function<bool(const Tensor&)>& wanted,
                       std::vector<Buffer>& buffers);
void allocate_together(Device& device, Memory memory, const Program& program,
                       const std::function<bool(const Tensor&)>& wanted,
                       std::vector<Buffer>& buffers);

[[nodiscard]] Buffer allocate_arena(const Allocator& allocate, const Program& program,
                                    std::span<const std::size_t> scratch_bytes,
                                    const MemoryPlan& memory);

void copy_tensor(Stream& stream, const Program& program, TensorId id, std::byte* to,
                 const std::byte* from);
void clear_tensor(Stream& stream, const Program& program, TensorId id, std::byte* memory);

[[nodiscard]] std::vector<TensorId> inputs_and_outputs(const Program& program);

/// These throw InputError unless a caller's memory can hold `tensor`.
void require_room(const Tensor& tensor, std::size_t bytes);
void require_reachable(const Device& device, const Tensor& tensor, const std::byte* memory);

/// The plan was verified for tensors that share no bytes. `addresses` are of `inputs_and_outputs`.
void check_overlap(const Program& program, std::span<std::byte* const> addresses);

}  // namespace braid::scheduler
