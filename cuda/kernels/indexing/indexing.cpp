#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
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
    const std::string indices = source.view(input, instruction.inputs[input], {}, Length::Ragged);
    entries.push_back(fmt::format("List<{}, {}>", indices,
                                  source.axis(indexed.shape[axis], indexed.strides[axis])));
  }
  source.define_type("Indices", list_of(entries));
  source.define_flag("counts_from_end", attribute(instruction, attr::from_end));
}

constexpr double update_us = 0.5;  // A round trip to memory, which the next update waits for.

void define_combine(KernelSource& source, const Instruction& scatter) {
  const std::optional<Opcode> reduction = reduction_of(scatter);
  const std::string result =
      reduction ? fmt::format("apply_{}(old, update)", to_string(*reduction)) : "update";
  source.define_type("T",
                     to_string(arithmetic_type(scatter.inputs[0].dtype, scatter.inputs[1].dtype)));
  source.add_code(fmt::format("T combine(T old, T update) {{ return {}; }}", result));
}

/// For a scatter of whole rows into a table, such as an embedding's gradient. Null if it is not
/// one, or if the table is so tall that searching the indices for each of its rows would be slower.
KernelPointer make_scatter_rows(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const std::span inputs = instruction.inputs;
  const View& output = instruction.outputs[0];
  // The other kernel rounds after each update, which is the same only for these types.
  if (inputs.size() != 3 || output.rank() != 2 || inputs[2].strides[0] != 0 ||
      inputs[1].size() == 0 || !is_floating(output.dtype) ||
      output.dtype != arithmetic_type(inputs[0].dtype, inputs[1].dtype)) {
    return nullptr;
  }
  const std::int64_t width = output.shape[0];
  const std::int64_t targets = output.shape[1];
  const std::int64_t count = inputs[1].shape[1];
  const int vector_width = choose_vector_width(lowering, width, output.size(), output.dtype);
  const std::int64_t warps = divide_up(width / vector_width, 32);
  constexpr double votes_per_us = 200;  // On each multiprocessor.
  const double search_us = static_cast<double>(targets * warps * divide_up(count, 32)) /
                           (votes_per_us * lowering.card().multiprocessors);
  // This kernel passes over the whole table, which the other need not do in place.
  const double extra_us = same_elements(inputs[0], output)
                              ? estimate_us(lowering, search_us, scalar_operations_per_us)
                              : search_us;
  if (extra_us > update_us * static_cast<double>(count) || targets * warps >= 1 << 25)
    return nullptr;

  KernelSource source(lowering, "indexing/scatter_rows");
  define_combine(source, instruction);
  source.define_index("vector_width", vector_width);
  source.define_size("target_count", targets);
  source.define_size("update_count", count);
  source.define_size("warps_per_target", warps);
  source.define_type("Data", source.rows(0, inputs[0], 0));
  source.define_type("Updates", source.rows(1, inputs[1], 0));
  const std::string indices = source.view(2, select_axes(inputs[2], {1}), {}, Length::Ragged);
  source.define_type("Indices",
                     fmt::format("List<List<{}, {}>>", indices, source.axis(targets, 1)));
  source.define_flag("counts_from_end", attribute(instruction, attr::from_end));
  source.define_type("Output", source.rows(3, output, 0));
  KernelPointer kernel =
      source.build(spread(targets * warps * 32),
                   estimate_us(lowering, kernel_start_us + search_us, scalar_operations_per_us));
  kernel->checks_indices = true;
  return kernel;
}

/// For many updates that replace whole slices, as a prompt's do in a cache. Null for any others.
KernelPointer make_scatter_slices(const Lowering& lowering) {
  Instruction scatter = lowering.instruction;
  const View& updates = scatter.inputs[1];
  const View& output = scatter.outputs[0];
  const std::span indices = std::span(scatter.inputs).subspan(2);
  const std::int64_t last = updates.rank() - 1;
  Axes shared;  // Those of a slice, along which no index changes.
  for (const std::int64_t axis : all_axes(last)) {
    const auto is_steady = [&](const View& index) { return index.strides[axis] == 0; };
    if (updates.shape[axis] > 1 && std::ranges::all_of(indices, is_steady)) shared.push_back(axis);
  }
  const View slice = select_axes(updates, shared);
  const std::int64_t count = updates.shape.back();
  const std::int64_t blocks = updates.size() / slice.size();
  if (reduction_of(scatter) || count < 8 || count > 1 << 20 || slice.size() < 32 ||
      blocks >= 1 << 30 || output.size() == 0)
    return nullptr;

  const int vector_width =
      choose_vector_width(lowering, slice.shape.back(), updates.size(), output.dtype);
  const Axes across = other_axes(shared, updates.rank());
  const View targets =
      whole_view(0, {output.dtype, {output.shape.begin() + last, output.shape.end()}});
  for (View& index : indices) index = select_axes(index, across);
  KernelSource source(lowering, "indexing/scatter_slices");
  source.define_index("vector_width", vector_width);
  source.define_size("update_count", count);
  source.define_size("target_count", targets.size());
  define_indices(source, scatter, 2, targets);
  source.define_type("Updates", source.rows(1, select_axes(updates, across), slice));
  source.define_type("Output", source.rows(scatter.inputs.size(),
                                           select_axes(output, other_axes(shared, output.rank())),
                                           select_axes(output, shared)));
  constexpr std::int64_t threads = 128, most_layers = 256;
  const std::int64_t layers =
      std::min(divide_up(slice.size() / vector_width, 4 * threads), most_layers);
  const auto bytes = static_cast<double>(2 * updates.type().bytes());
  return source.build({.blocks = static_cast<unsigned>(blocks),
                       .threads = threads,
                       .layers = static_cast<unsigned>(layers)},
                      kernel_start_us + 2 * update_us + bytes / lowering.card().bytes_per_us);
}

KernelPointer make_scatter_in_order(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& updates = instruction.inputs[1];
  const View& output = instruction.outputs[0];
  const View rows = select_axes(output, all_axes(updates.rank() - 1));
  KernelSource source(lowering, "indexing/scatter");
  define_combine(source, instruction);
  source.define_size("row_length", updates.shape.back());
  source.define_type("Updates", source.view(1, updates, {}, Length::Ragged));
  define_indices(source, instruction, 2, output);
  source.define_type("Output", source.view(instruction.inputs.size(), rows, {}, Length::Ragged));
  return source.build(spread(rows.size()),
                      kernel_start_us + update_us * static_cast<double>(updates.shape.back()));
}

}  // namespace

KernelPointer make_gather(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& data = instruction.inputs[0];
  const View& output = instruction.outputs[0];
  const auto is_steady = [](const View& index) { return index.strides.back() == 0; };
  const bool copies_rows = output.rank() > 0 && std::all_of(instruction.inputs.begin() + 1,
                                                            instruction.inputs.end(), is_steady);
  const int vector_width =
      copies_rows ? choose_vector_width(lowering, output.shape.back(), output.size(), output.dtype)
                  : 1;

  KernelSource source(lowering, "indexing/gather");
  source.define_index("vector_width", vector_width);
  source.define_type(
      "Data", source.view(0, select_axes(data, all_axes(output.rank())),
                          Strides(data.strides.begin() + output.rank(), data.strides.end())));
  define_indices(source, instruction, 1, data);
  source.define_flag("are_indices_constant",
                     instruction.inputs.size() == 2 && lowering.is_constant(1));
  source.define_type("Output", source.view(instruction.inputs.size(), output));

  KernelPointer kernel =
      source.build(spread(output.size() / vector_width),
                   estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
  kernel->checks_indices = true;
  return kernel;
}

KernelPointer make_scatter(const Lowering& lowering) {
  if (KernelPointer by_rows = make_scatter_rows(lowering)) return by_rows;
  const Instruction& instruction = lowering.instruction;
  const View& data = instruction.inputs[0];
  const View& output = instruction.outputs[0];
  const auto make_copy = [&] {
    return make_elementwise(lowering, {}, {{0, data}, {instruction.inputs.size(), output}});
  };
  if (instruction.inputs[1].size() == 0) return make_copy();

  KernelPointer update = make_scatter_slices(lowering);
  if (!update) update = make_scatter_in_order(lowering);
  update->checks_indices = true;
  if (same_elements(data, output)) return update;
  return in_sequence(make_copy(), std::move(update));
}

}  // namespace braid::cuda
