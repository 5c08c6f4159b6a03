#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device.h>

#include <functional>
#include <vector>

namespace braid::scheduler {

[[nodiscard]] inline bool is_input_or_output(const Tensor& tensor) {
  return tensor.role == Role::Input || tensor.role == Role::Output;
}

/// Sets `buffers[id]` for each tensor that is `wanted`, to aligned parts of one allocation.
void allocate_together(Device& device, Memory memory, const Program& program,
                       const std::function<bool(const Tensor&)>& wanted,
                       std::vector<Buffer>& buffers);

}  // namespace braid::scheduler
