#include <braid/cuda/kernels/generated.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

namespace braid::cuda {

KernelPointer make_elementwise(const Lowering& lowering, const Expression& expression,
                               const std::vector<Operand>& operands) {
  std::vector<View> views;
  views.reserve(operands.size());
  for (const Operand& operand : operands) views.push_back(operand.view);
  coalesce_unordered(views);
  const View& output = views.back();
  const int lanes = choose_lanes(lowering.card(), output.size(), output.size(), output.dtype);

  KernelSource source(lowering, "elementwise");
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i + 1 < views.size(); ++i)
    inputs.push_back(source.view(operands[i].index, views[i]));
  source.define_index("lanes", lanes);
  source.define_type("Inputs", fmt::format("List<{}>", fmt::join(inputs, ", ")));
  source.define_type("Output", source.view(operands.back().index, output));
  source.define_function("compute", expression, inputs.size());

  double bytes = 0;
  for (const View& view : views) bytes += static_cast<double>(view.type().bytes());
  return source.build(spread(output.size() / lanes),
                      kernel_start_us + bytes / lowering.card().bytes_per_us);
}

KernelPointer make_elementwise(const Lowering& lowering) {
  std::vector<Operand> operands;
  for (View& view : operands_of(lowering.instruction))
    operands.push_back({operands.size(), std::move(view)});
  return make_elementwise(lowering, expression_of(lowering.instruction), operands);
}

}  // namespace braid::cuda
