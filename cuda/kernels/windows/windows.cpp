#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/element.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/roi_align.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <fmt/format.h>

#include <array>

namespace braid::cuda {

void define_window(KernelSource& source, const Lowering& lowering, int vector_width) {
  const View& input = lowering.instruction.inputs[0];
  const View& output = lowering.instruction.outputs[0];
  std::vector<WindowAxis> axes = window_of(lowering.instruction);
  const std::size_t missing = 3 - axes.size();
  axes.insert(axes.begin(), missing, WindowAxis{});
  Strides strides = input.strides;
  for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
    if (input.shape[axis] == 1) strides[axis] = 0;
  }
  strides.erase(strides.begin() + 1);
  strides.insert(strides.begin() + 1, missing, 0);

  const auto of_image = [&](std::int64_t value) {
    return lowering.options.open_sizes == OpenSizes::Any ? source.number(value)
                                                         : fixed_number(value);
  };
  source.add_code("#include <braid/cuda/kernels/windows/window_axis.cuh>");
  const std::array names = {"depth", "height", "width"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const WindowAxis& axis = axes[i];
    const std::array numbers = {of_image(axis.input), of_image(axis.output),
                                of_image(strides[1 + i])};
    source.add_code(fmt::format("constexpr WindowAxis<{}> {} = {{{}, {}, {}, {}, {}}};",
                                fmt::join(numbers, ", "), names[i], axis.window, axis.stride,
                                axis.dilation, axis.before, axis.after));
  }
  source.define_size("image_step", strides[0]);
  source.define_type("Input", source.view(0, select_axes(input, {1}), strides, Length::Fixed));
  // `runs_compound` allows no other prologue.
  source.define_flag("rectifies", !lowering.instruction.prologues.empty());
  source.define_index("vector_width", vector_width);
  source.define_size("pixel_count", output.size() / output.shape[1]);
}

namespace {

/// With a thread for `vector_width` channels of a pixel.
KernelPointer build_windowed(KernelSource& source, const Lowering& lowering, int vector_width) {
  define_window(source, lowering, vector_width);
  return source.build(spread(lowering.instruction.outputs[0].size() / vector_width),
                      estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
}

}  // namespace

KernelPointer make_pool(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& output = instruction.outputs[0];
  KernelSource source(lowering, "windows/pool");
  source.define_kind();
  const bool takes_bytes = size_of(instruction.inputs[0].dtype) == 1;  // They need no 64 bits.
  source.define_type("T",
                     to_string(takes_bytes ? DType::Int32 : arithmetic_type(core_of(instruction))));
  source.define_flag("counts_padding", attribute(instruction, attr::count_padding));
  const std::vector<View> operands = operands_of(instruction);
  const auto by_pixel = [&](std::size_t i) {
    return source.rows(i, operands[i], 1, Length::Fixed);
  };
  source.define_type("Output", source.wrapped(instruction.inputs.size(), by_pixel));
  return build_windowed(
      source, lowering,
      choose_vector_width(lowering, output.shape[1], output.size(), output.dtype));
}

KernelPointer make_roi_align(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& x = instruction.inputs[0];
  const View& boxes = instruction.inputs[roi::boxes];
  const View& output = instruction.outputs[0];
  const int vector_width = choose_vector_width(lowering, x.shape[1], output.size(), output.dtype);
  const auto step = [&](std::size_t axis) { return x.shape[axis] > 1 ? x.strides[axis] : 0; };
  KernelSource source(lowering, "windows/roi_align");
  source.define_type("T", to_string(arithmetic_type(x.dtype, boxes.dtype)));
  source.define_index("vector_width", vector_width);
  source.define_number("scale", attribute(instruction, attr::scale));
  source.define_index("samples", attribute(instruction, attr::samples));
  source.define_flag("is_aligned", attribute(instruction, attr::aligned));
  source.define_flag("takes_maximum", attribute(instruction, attr::takes_maximum));
  source.define_index("bins_down", output.shape[2]);
  source.define_index("bins_across", output.shape[3]);
  source.define_size("image_count", x.shape[0]);
  source.define_size("height", x.shape[2]);
  source.define_size("width", x.shape[3]);
  source.define_size("image_step", step(0));
  source.define_size("row_step", step(2));
  source.define_size("column_step", step(3));
  source.define_size("bin_count", output.size() / output.shape[1]);
  source.define_type(
      "Input", source.view(0, select_axes(x, {1}), {step(0), step(2), step(3)}, Length::Fixed));
  source.define_type("Boxes", source.rows(roi::boxes, boxes, 1, Length::Fixed));
  source.define_type("Images",
                     source.view(roi::images, instruction.inputs[roi::images], {}, Length::Ragged));
  source.define_type("Output", source.rows(instruction.inputs.size(), output, 1, Length::Fixed));
  KernelPointer kernel =
      source.build(spread(output.size() / vector_width),
                   estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
  kernel->checks_indices = true;
  return kernel;
}

KernelPointer make_direct_conv(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& weights = instruction.inputs[1];
  KernelSource source(lowering, "windows/direct_conv");
  define_epilogue(source, instruction, 1);
  source.define_index("group_inputs", weights.shape[1]);
  source.define_index("group_outputs", weights.shape[0] / attribute(instruction, attr::groups));
  source.define_type("Weights", source.rows(1, weights, 0, Length::Fixed));
  const View& output = instruction.outputs[0];
  const std::int64_t alike =
      output.shape[1] / (is_depthwise(instruction) ? 1 : attribute(instruction, attr::groups));
  return build_windowed(source, lowering,
                        choose_vector_width(lowering, alike, output.size(), output.dtype));
}

}  // namespace braid::cuda
