#include <braid/cuda/kernels/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

namespace braid::cuda {
namespace {

/// Defines what windows.cuh needs, but for Output, and builds the kernel with a thread for `lanes`
/// channels of `span` pixels.
KernelPointer build_windowed(KernelSource& source, const Lowering& lowering, int lanes,
                             int span = 1) {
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

  source.add_code(
      "struct WindowAxis { Index input, output, window, stride, dilation, before, after; };");
  const std::array names = {"depth", "height", "width"};
  for (std::size_t i = 0; i < names.size(); ++i) {
    const WindowAxis& axis = axes[i];
    source.add_code(fmt::format("constexpr WindowAxis {} = {{{}, {}, {}, {}, {}, {}, {}}};",
                                names[i], axis.input, axis.output, axis.window, axis.stride,
                                axis.dilation, axis.before, axis.after));
  }
  source.add_code(fmt::format(
      "constexpr struct {{ Index image, depth, height, width; }} strides = {{{}, {}, {}, {}}};",
      strides[0], strides[1], strides[2], strides[3]));
  source.define_type("Input", source.wrapped("Prologue", unwrap(lowering.instruction).prologue,
                                             source.view(0, select_axes(input, {1}), strides)));
  source.define_index("lanes", lanes);
  source.define_index("pixel_count", output.size() / output.shape[1]);
  return source.build(
      spread(output.size() / (lanes * axes[2].output) * divide_up(axes[2].output, span)),
      estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
}

}  // namespace

KernelPointer make_pool(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& output = instruction.outputs[0];
  const Wrapping parts = unwrap(instruction);
  KernelSource source(lowering, "pool");
  source.define_kind();
  source.define_type("T", to_string(arithmetic_type(parts.core)));
  source.define_flag("counts_padding", counts_padding(instruction));
  const auto like_output = [&](std::size_t input) {
    return source.rows(input, instruction.inputs[input], 1);
  };
  source.define_type(
      "Output", source.wrapped("Epilogue", parts.epilogue,
                               source.rows(instruction.inputs.size(), output, 1), like_output));
  return build_windowed(
      source, lowering,
      choose_lanes(lowering.card(), output.shape[1], output.size(), output.dtype));
}

KernelPointer make_direct_conv(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& weights = instruction.inputs[1];
  KernelSource source(lowering, "direct_conv");
  define_epilogue(source, instruction, 1);
  source.define_index("group_inputs", weights.shape[1]);
  source.define_index("group_outputs", weights.shape[0] / groups_of(instruction));
  source.define_type("Weights", source.rows(1, weights, 0));
  const View& output = instruction.outputs[0];
  const std::int64_t alike =
      output.shape[1] / (is_depthwise(instruction) ? 1 : groups_of(instruction));
  return build_windowed(source, lowering,
                        choose_lanes(lowering.card(), alike, output.size(), output.dtype));
}

std::vector<Candidate> depthwise_candidates(const Lowering& lowering) {
  const Instruction& conv = lowering.instruction;
  const View& output = conv.outputs[0];
  const std::vector<WindowAxis> axes = window_of(conv);
  const std::int64_t taps = conv.inputs[1].size() / output.shape[1];
  if (axes.size() > 2 || conv.inputs[0].size() == 0 || axes.back().dilation > 4 ||
      axes.back().stride > 4)
    return {};

  const auto build = [&lowering, &conv, &output](int lanes, int span) {
    KernelSource source(lowering, "depthwise");
    define_epilogue(source, conv, 1);
    source.define_index("span", span);
    source.define_index("line_count", output.size() / (output.shape[1] * output.shape.back()));
    source.define_flag("are_weights_constant", (lowering.options.constant_inputs & 2) != 0);
    source.define_type("Weights", source.rows(1, conv.inputs[1], 0));
    return build_windowed(source, lowering, lanes, span);
  };
  // The more that a thread takes, the less work there is in all, so the best is the most that
  // leaves enough threads to fill the card.
  constexpr std::int64_t most_weight_bytes = 400;  // They stay in registers.
  const double ideal =
      static_cast<double>(output.size()) / (256.0 * lowering.card().multiprocessors);
  std::multimap<double, Candidate> ranked;
  for (const int span : {4, 2, 1}) {
    for (const int lanes : {2, 4, 8, 1}) {
      const auto bytes = static_cast<std::int64_t>(lanes * size_of(conv.inputs[1].dtype));
      if (output.shape[1] % lanes != 0 || bytes > 16 || taps * bytes > most_weight_bytes ||
          (bytes < 4 && output.shape[1] % 2 == 0))
        continue;
      ranked.emplace(std::abs(std::log(lanes * span / std::min(ideal, 16.0))),
                     Candidate{fmt::format("depthwise:{}x{}", lanes, span),
                               [=] { return build(lanes, span); }});
    }
  }
  std::vector<Candidate> candidates;
  for (auto& entry : ranked) {
    if (candidates.size() < 5) candidates.push_back(std::move(entry.second));
  }
  return candidates;
}

}  // namespace braid::cuda
