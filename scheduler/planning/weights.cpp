#include <braid/ir/interrupt.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/planning/buffers.h>
#include <braid/scheduler/planning/weights.h>

#include <algorithm>
#include <bit>
#include <cmath>

namespace braid::scheduler {

std::vector<bool> find_rounded_weights(const Program& program, Device& device,
                                       const KernelOptions& options) {
  std::vector<bool> is_rounded(program.tensors.size(), false);
  if (!options.allow_tf32) return is_rounded;
  std::vector<bool> is_read_exactly = is_rounded;
  for (const Instruction& instruction : program.instructions) {
    for (std::size_t input = 0; input < instruction.inputs.size(); ++input) {
      const TensorId id = instruction.inputs[input].tensor;
      if (program.tensors[id].role != Role::Constant) continue;
      if (input != 1 || !device.rounds_factor(instruction, options)) is_read_exactly[id] = true;
      is_rounded[id] = !is_read_exactly[id];
    }
  }
  return is_rounded;
}

float round_to_tf32(float value) {
  constexpr std::uint32_t dropped = 13;
  if (std::isnan(value)) return NAN;  // Its payload may lie in the bits that go.
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t almost_half = (1U << (dropped - 1)) - 1;
  return std::bit_cast<float>((bits + almost_half + (bits >> dropped & 1)) >> dropped << dropped);
}

std::vector<Buffer> place_weights(const Program& program, Device& device,
                                  const KernelOptions& options) {
  const std::vector<bool> is_rounded = find_rounded_weights(program, device, options);
  const auto is_constant = [](const Tensor& tensor) { return tensor.role == Role::Constant; };
  const bool in_place = device.info().is_host;
  std::vector<Buffer> weights(program.tensors.size());
  if (!in_place) allocate_together(device, Memory::Device, program, is_constant, weights);

  std::vector<float> rounded;
  const auto stream = device.create_stream(/*priority_level=*/0);
  issue_or_drain(*stream, [&] {
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      if (!is_constant(program.tensors[id])) continue;
      check_interrupt();
      const Array& value = program.tensors[id].value;
      if (in_place) {
        weights[id] = Buffer(std::make_shared<Array>(value), value.bytes().data());
      } else if (is_rounded[id]) {
        const std::span exact = value.elements<float>();
        rounded.resize(exact.size());
        std::ranges::transform(exact, rounded.begin(), round_to_tf32);
        copy_tensor(*stream, program, id, weights[id].get(),
                    std::as_bytes(std::span(rounded)).data());
        stream->synchronize();
      } else {
        copy_tensor(*stream, program, id, weights[id].get(), value.bytes().data());
      }
    }
  });
  stream->synchronize();
  return weights;
}

}  // namespace braid::scheduler
