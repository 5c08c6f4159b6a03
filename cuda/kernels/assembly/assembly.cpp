#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/operators/assembly.h>
#include <braid/ir/view.h>

#include <array>

namespace braid::cuda {
namespace {

/// One launch for the given inputs.
KernelPointer make_concat_of(const Lowering& lowering, const std::vector<View>& targets,
                             std::span<const std::size_t> inputs, double cost_us) {
  const Instruction& instruction = lowering.instruction;
  const View& output = instruction.outputs[0];
  KernelSource source(lowering, "assembly/concat");
  LaunchShape shape = spread(0);
  shape.blocks = 0;
  std::vector<std::string> parts;
  for (const std::size_t input : inputs) {
    std::array views = {instruction.inputs[input], targets[input]};
    coalesce_unordered(views);
    const std::int64_t size = views[1].size();
    const std::int64_t offset = views[1].offset - output.offset;
    const int vector_width = choose_vector_width(lowering, size, output.size(), output.dtype);
    parts.push_back(list_of({source.number(shape.blocks), fixed_number(vector_width),
                             source.number(offset), source.view(input, views[0]),
                             source.view(instruction.inputs.size(), views[1], {offset})}));
    shape.blocks += spread(size / vector_width).blocks;
  }
  source.define_type("Parts", list_of(parts));
  return source.build(shape, cost_us);
}

}  // namespace

KernelPointer make_concat(const Lowering& lowering) {
  const std::size_t most_per_launch = lowering.has_open_sizes() ? 16 : 32;
  const std::vector<View> targets = concat_parts(lowering.instruction);
  std::vector<std::size_t> inputs;
  for (std::size_t input = 0; input < targets.size(); ++input) {
    if (targets[input].size() > 0) inputs.push_back(input);
  }
  const double moving_us = estimate_us(lowering, 0, scalar_operations_per_us);
  std::vector<KernelPointer> launches;
  for (std::size_t first = 0; first < inputs.size(); first += most_per_launch) {
    const auto some =
        std::span(inputs).subspan(first, std::min(most_per_launch, inputs.size() - first));
    launches.push_back(
        make_concat_of(lowering, targets, some, kernel_start_us + (first == 0 ? moving_us : 0)));
  }
  return in_sequence(std::move(launches));
}

KernelPointer make_pad(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& input = instruction.inputs[0];
  const View& output = instruction.outputs[0];
  const Padding padding = padding_of(instruction);
  const Axes order = storage_order(output);
  // Along an innermost axis with no padding, a thread takes its elements as one.
  View packs = input;
  View pack = select_axes(input, {});
  Shape sizes = output.shape;
  int vector_width = 1;
  const std::int64_t inner = order.empty() ? 0 : order.back();
  const bool is_whole = !order.empty() && input.size() > 0 && input.shape[inner] == sizes[inner];
  std::int64_t length = order.empty() ? 1 : sizes[inner];
  // An image's four channels are too few for a thread.
  if (!is_whole && length == 4) length = output.size();
  const int per_thread = choose_vector_width(lowering, length, output.size(), output.dtype);
  if (is_whole) {
    vector_width = per_thread;
    packs = slice(input, inner, 0, sizes[inner] /= vector_width, vector_width);
    pack = slice(select_axes(input, {inner}), 0, 0, vector_width);
  }

  KernelSource source(lowering, "assembly/pad");
  std::vector<std::string> axes;
  for (const std::int64_t axis : order) {
    axes.insert(axes.begin(),
                list_of({source.number(sizes[axis]), source.number(padding.before[axis]),
                         fixed_number(packs.shape[axis] > 1 ? padding.between[axis] + 1 : 1),
                         source.axis(packs.shape[axis], packs.strides[axis])}));
  }
  source.define_index("span", per_thread / vector_width);
  source.define_index("vector_width", vector_width);
  source.define_type("Input", source.view(0, pack, packs.strides, Length::Fixed));
  source.define_type("Value", source.view(1, instruction.inputs[1]));
  source.define_type("Output", source.view(2, select_axes(output, order)));
  source.define_type("Padding", list_of(axes));
  return source.build(spread(output.size() / per_thread),
                      estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
}

}  // namespace braid::cuda
