#include <braid/cuda/kernels/generated.h>
#include <braid/ir/element.h>
#include <braid/ir/operators/indexing.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>

namespace braid::cuda {
namespace {

/// The inputs from `first_index` on pick along the last axes of `indexed`, one each.
void define_indices(KernelSource& source, const Instruction& instruction, std::size_t first_index,
                    const View& indexed) {
  std::vector<std::string> entries;
  for (std::size_t input = first_index; input < instruction.inputs.size(); ++input) {
    const std::size_t axis = indexed.shape.size() - (instruction.inputs.size() - input);
    entries.push_back(fmt::format("List<{}, Axis<{}, {}>>",
                                  source.view(input, instruction.inputs[input]),
                                  indexed.shape[axis], indexed.strides[axis]));
  }
  source.define_type("Indices", fmt::format("List<{}>", fmt::join(entries, ", ")));
}

}  // namespace

KernelPointer make_gather(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& data = instruction.inputs[0];
  const View& output = instruction.outputs[0];
  const auto is_steady = [](const View& index) { return index.strides.back() == 0; };
  const bool copies_rows = output.rank() > 0 && std::all_of(instruction.inputs.begin() + 1,
                                                            instruction.inputs.end(), is_steady);
  const int lanes =
      copies_rows ? choose_lanes(lowering.card(), output.shape.back(), output.size(), output.dtype)
                  : 1;

  KernelSource source(lowering, "gather");
  source.define_index("lanes", lanes);
  source.define_type(
      "Data", source.view(0, select_axes(data, all_axes(output.rank())),
                          Strides(data.strides.begin() + output.rank(), data.strides.end())));
  define_indices(source, instruction, 1, data);
  source.define_type("Output", source.view(instruction.inputs.size(), output));

  KernelPointer kernel =
      source.build(spread(output.size() / lanes),
                   estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
  kernel->checks_indices = true;
  return kernel;
}

KernelPointer make_scatter(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& data = instruction.inputs[0];
  const View& updates = instruction.inputs[1];
  const View& output = instruction.outputs[0];
  const std::size_t result = instruction.inputs.size();
  KernelPointer copy = make_elementwise(lowering, {}, {{0, data}, {result, output}});
  if (updates.size() == 0) return copy;

  const View rows = select_axes(output, all_axes(updates.rank() - 1));
  const std::string reduction = reduction_of(instruction);
  KernelSource source(lowering, "scatter");
  source.define_type("T", to_string(arithmetic_type(data.dtype, updates.dtype)));
  source.define_type("Updates", source.view(1, updates));
  define_indices(source, instruction, 2, output);
  source.define_type("Output", source.view(result, rows));
  source.add_code(
      fmt::format("T combine(T old, T update) {{ return {}; }}",
                  reduction == "none" ? "update" : "apply_" + reduction + "(old, update)"));
  constexpr double update_us = 0.5;  // A round trip to memory, which the next update waits for.
  KernelPointer update = source.build(
      spread(rows.size()), kernel_start_us + update_us * static_cast<double>(updates.shape.back()));
  update->checks_indices = true;
  return in_sequence(std::move(copy), std::move(update));
}

}  // namespace braid::cuda
