#include <braid/ir/parallel_for.h>
#include <braid/scheduler/execution/staging.h>

#include <algorithm>

namespace braid::scheduler {

Staging::Staging(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, const Allocator& pin)
    : program_(plan.program), on_device_(buffers), on_host_(buffers) {
  if (!plan.device->info().is_host) allocate_together(pin, program_, is_input_or_output, on_host_);
}

void Staging::upload(std::span<const Array> inputs, Stream& stream, bool only_mutable) const {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (only_mutable && !program_.tensors[program_.inputs[i]].is_mutable) continue;
    std::ranges::copy(inputs[i].bytes(), on_host_[program_.inputs[i]].get());
    copy(program_.inputs[i], on_device_, on_host_, stream);
  }
}

void Staging::download(Stream& stream) const {
  for (const TensorId id : program_.outputs) copy(id, on_host_, on_device_, stream);
  for (const TensorId id : program_.inputs) {
    if (program_.tensors[id].is_mutable) copy(id, on_host_, on_device_, stream);
  }
}

std::vector<Array> Staging::collect(std::span<const Array> inputs) const {
  const auto fill = [&](const Array& array, TensorId id) {
    std::copy_n(on_host_[id].get(), array.bytes().size(), array.bytes().begin());
  };
  std::vector<Array> outputs;
  std::size_t bytes = 0;
  for (const TensorId id : program_.outputs)
    bytes += outputs.emplace_back(program_.tensors[id].type).bytes().size();
  const auto fill_output = [&](std::size_t i) { fill(outputs[i], program_.outputs[i]); };
  // So much memory comes fresh from the system, and its page faults take longer than the copy.
  constexpr std::size_t fresh_bytes = 4 << 20;
  if (bytes >= fresh_bytes) {
    parallel_for(outputs.size(), fill_output);
  } else {
    for (std::size_t i = 0; i < outputs.size(); ++i) fill_output(i);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (program_.tensors[program_.inputs[i]].is_mutable) fill(inputs[i], program_.inputs[i]);
  }
  return outputs;
}

void Staging::copy(TensorId id, const std::vector<Buffer>& to, const std::vector<Buffer>& from,
                   Stream& stream) const {
  if (to[id] != from[id]) copy_tensor(stream, program_, id, to[id].get(), from[id].get());
}

}  // namespace braid::scheduler
