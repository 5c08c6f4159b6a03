#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/state.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

namespace braid::scheduler {
namespace {

bool is_zeros(const Array& array) {
  const std::span bytes = array.bytes();
  return bytes.empty() || (bytes[0] == std::byte{0} &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

Buffer allocate_for(Device& device, const Tensor& tensor) {
  try {
    return device.allocate(std::max<std::size_t>(tensor.type.bytes(), 1), Memory::Device);
  } catch (const RunError& error) {
    fail<RunError>("there is no room for the state '{}' as {}: {}", tensor.name,
                   to_string(tensor.type), error.what());
  }
}

}  // namespace

void reset_state(Workspace& workspace) {
  workspace.check_enqueued_runs();
  Stream& stream = workspace.origin();
  std::map<const std::byte*, bool> is_zero;  // The caches of all layers share one first value.
  issue_or_drain(stream, [&] {
    for (const auto& [key, state] : workspace.states()) {
      const std::span first = state.tensor.value.bytes();
      if (!state.memory || first.empty()) continue;
      if (!is_zero.contains(first.data())) is_zero[first.data()] = is_zeros(state.tensor.value);
      if (is_zero[first.data()]) {
        stream.clear(state.memory.get(), first.size());
      } else {
        stream.copy(state.memory.get(), first.data(), first.size());
      }
    }
  });
  stream.synchronize();
}

std::shared_ptr<Workspace> copy_state(Workspace& workspace, const std::vector<Tensor>& retyped) {
  workspace.check_enqueued_runs();
  auto copy = std::make_shared<Workspace>(workspace.device(), workspace.priority_level());
  copy->add_streams_and_events(1, 0);
  Stream& stream = workspace.origin();
  issue_or_drain(stream, [&] {
    for (const auto& [key, state] : workspace.states()) {
      if (!state.memory) continue;
      const auto found = std::ranges::find(retyped, state.tensor.name, &Tensor::name);
      const Tensor& tensor = found != retyped.end() ? *found : state.tensor;
      const Buffer& memory = copy->state(tensor) = allocate_for(*workspace.device(), tensor);
      if (found != retyped.end()) stream.clear(memory.get(), tensor.type.bytes());
      if (found == retyped.end() || is_longer(tensor.type, state.tensor.type))
        copy_into_longer(stream, memory.get(), tensor.type, state.memory.get(), state.tensor.type);
    }
  });
  stream.synchronize();
  return copy;
}

std::vector<Tensor> retyped_state(const Workspace& workspace, const Program& program) {
  std::vector<Tensor> retyped;
  for (const Tensor& tensor : program.tensors) {
    const Workspace::State* held =
        tensor.role == Role::State ? workspace.find_state(tensor.name) : nullptr;
    if (held != nullptr && held->tensor.type != tensor.type) retyped.push_back(tensor);
  }
  return retyped;
}

bool is_longer(const TensorType& longer, const TensorType& type) {
  if (longer.dtype != type.dtype || longer.shape.size() != type.shape.size()) return false;
  const auto [more, fewer] = std::ranges::mismatch(longer.shape, type.shape);
  return more != longer.shape.end() && *more > *fewer &&
         std::equal(more + 1, longer.shape.end(), fewer + 1);
}

void copy_into_longer(Stream& stream, std::byte* to, const TensorType& longer,
                      const std::byte* from, const TensorType& type) {
  if (type.bytes() == 0) return;
  const auto axis = std::ranges::mismatch(type.shape, longer.shape).in1;
  const std::size_t blocks =
      axis == type.shape.end() ? 1 : element_count({type.shape.begin(), axis});
  const std::size_t bytes = type.bytes() / blocks;
  for (std::size_t i = 0; i < blocks; ++i)
    stream.copy(to + i * (longer.bytes() / blocks), from + i * bytes, bytes);
}

}  // namespace braid::scheduler
