#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <algorithm>
#include <optional>

namespace braid::cuda {
namespace {

/// If an input is transposed, reorders the axes so that a warp takes a patch and not a line. Then
/// it uses whole sectors of both that input and the output. Gives the length of a patch's lines.
std::optional<std::int64_t> arrange_in_patches(const Lowering& lowering, std::vector<View>& views) {
  const std::int64_t last = views.back().rank() - 1;
  const auto across = std::ranges::find_if(views, [&](const View& view) {
    return last > 0 && view.strides[last] > 1 && std::ranges::count(view.strides, 1) > 0;
  });
  if (across == views.end() || views.back().size() == 0) return std::nullopt;
  const std::int64_t down = std::ranges::find(across->strides, 1) - across->strides.begin();
  const std::int64_t length = views.back().shape[last];
  const std::int64_t factor = lowering.factor_of(length);
  const std::int64_t line = factor >= 4 ? factor : length;
  if (line == length && down == last - 1) return std::nullopt;
  Axes order = other_axes({down}, last + 1);
  order.insert(order.end(), {down, last + 1});
  for (View& view : views) {
    view.shape.push_back(line);
    view.strides.push_back(view.strides[last]);
    view.shape[last] /= line;
    view.strides[last] *= line;
    view = select_axes(view, order);
  }
  return line;
}

KernelPointer make_update(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const Expression& expression = instruction.epilogue;
  const std::size_t inputs = instruction.inputs.size();
  std::vector<View> views = operands_of(instruction);
  coalesce_unordered(views);
  const std::int64_t size = views[0].size();
  const int vector_width = choose_vector_width(lowering, size, size, views[inputs].dtype);

  KernelSource source(lowering, "elementwise/update");
  std::vector<std::string> types;
  for (std::size_t i = 0; i < views.size(); ++i) types.push_back(source.view(i, views[i]));
  DType widest = DType::Float32;
  std::vector<std::string> results;
  for (const std::int64_t value : attribute(instruction, attr::results)) {
    widest = arithmetic_type(widest, expression.steps[value - inputs].dtype);
    results.push_back(fmt::format("convert<T>(v{})", value));
  }
  const auto outputs = types.begin() + static_cast<std::ptrdiff_t>(inputs);
  source.define_index("vector_width", vector_width);
  source.define_size("element_count", size);
  source.define_type("T", to_string(widest));
  source.define_type("Results", fmt::format("Pack<T, {}>", results.size()));
  source.define_type("Inputs", list_of({types.begin(), outputs}));
  source.define_type("Outputs", list_of({outputs, types.end()}));
  source.define_function("compute", expression, dtypes_of(instruction.inputs),
                         fmt::format("Results{{{{{}}}}}", fmt::join(results, ", ")));
  return source.build(spread(size / vector_width),
                      estimate_us(lowering, kernel_start_us, 4 * scalar_operations_per_us));
}

}  // namespace

KernelPointer make_elementwise(const Lowering& lowering, const Expression& expression,
                               const std::vector<Operand>& operands) {
  std::vector<View> views;
  views.reserve(operands.size());
  for (const Operand& operand : operands) views.push_back(operand.view);
  coalesce_unordered(views);
  const View& output = views.back();
  const std::int64_t line = arrange_in_patches(lowering, views).value_or(output.size());
  const int vector_width = choose_vector_width(lowering, line, output.size(), output.dtype);

  KernelSource source(lowering, "elementwise/elementwise");
  std::vector<std::string> inputs;
  for (std::size_t i = 0; i + 1 < views.size(); ++i)
    inputs.push_back(source.view(operands[i].index, views[i]));
  source.define_index("vector_width", vector_width);
  source.define_type("Inputs", list_of(inputs));
  source.define_type("Output", source.view(operands.back().index, output));
  if (is_eight_bit(output.dtype) &&
      std::ranges::count(expression.steps, op::quantize, &Expression::Step::opcode) > 0)
    source.add_code("#include <braid/cuda/kernels/products/requantize.cuh>");
  source.define_function("compute", expression, dtypes_of(std::span(views).first(inputs.size())));

  double bytes = 0;
  for (const View& view : views) bytes += static_cast<double>(footprint(view).type().bytes());
  return source.build(spread(output.size() / vector_width),
                      kernel_start_us + bytes / lowering.card().bytes_per_us);
}

KernelPointer make_elementwise(const Lowering& lowering) {
  if (lowering.instruction.opcode == op::update) return make_update(lowering);
  std::vector<Operand> operands;
  for (View& view : operands_of(lowering.instruction))
    operands.push_back({operands.size(), std::move(view)});
  return make_elementwise(lowering, expression_of(lowering.instruction), operands);
}

}  // namespace braid::cuda
