#include <braid/cuda/kernel_trials.h>
#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/graph.h>
#include <braid/cuda/runtime/stream_memory.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <algorithm>
#include <cmath>
#include <optional>

namespace braid::cuda {
namespace {

/// Stand-ins for an instruction's operands, with their real alignment, on which to try a kernel.
class TrialOperands {
 public:
  enum class Fill : std::uint8_t {
    Zeros = 0,           ///< Valid as indices too.
    SmallNumbers = 0x2c  ///< Positive in every floating type.
  };

  /// They live in the order of `stream`.
  TrialOperands(const Instruction& instruction, std::size_t scratch_bytes, StreamView stream,
                Fill fill) {
    const std::size_t first = scheduler::alignment + scheduler::aligned(scratch_bytes);
    std::size_t end = first;
    std::vector<std::size_t> offsets;
    for (const View& view : operands_of(instruction)) {
      offsets.push_back(end + view.offset * size_of(view.dtype));
      end += scheduler::aligned((std::max<std::int64_t>(last_offset(view), 0) + 1) *
                                size_of(view.dtype));
    }
    memory_ = allocate_ordered(end, stream);
    stream.clear(memory_.get(), first);
    check(cudaMemsetAsync(memory_.get() + first, static_cast<int>(fill), end - first, stream.get()),
          "fill a kernel's trial operands");
    for (const std::size_t offset : offsets) operands_.push_back(memory_.get() + offset);
  }

  [[nodiscard]] Arguments arguments() const {
    return {operands_, memory_.get() + scheduler::alignment,
            reinterpret_cast<scheduler::IndexFault*>(memory_.get())};
  }

 private:
  StreamOrderedMemory memory_;
  std::vector<std::byte*> operands_;
};

double time_chains(const Kernel& kernel, const Instruction& instruction,
                   std::span<StreamContext> streams) {
  constexpr int links = 8;
  std::vector<TrialOperands> operands;
  for (StreamContext& stream_context : streams) {
    operands.emplace_back(instruction, kernel.scratch_bytes, stream_context.stream(),
                          TrialOperands::Fill::Zeros);
    kernel.launch(stream_context, operands.back().arguments());
    stream_context.stream().synchronize();
  }
  const Stream& origin = streams[0].stream();
  const Graph graph(origin, [&] {
    Event fork;
    Event join;
    origin.record(fork);
    for (std::size_t chain = 0; chain < streams.size(); ++chain) {
      if (chain > 0) streams[chain].stream().wait(fork);
      for (int link = 0; link < links; ++link)
        kernel.launch(streams[chain], operands[chain].arguments());
    }
    for (const StreamContext& stream_context : streams.subspan(1)) {
      stream_context.stream().record(join);
      origin.wait(join);
    }
  });

  double best = INFINITY;
  Event start(Event::Timing::On);
  Event stop(Event::Timing::On);
  for (int trial = 0; trial < 4; ++trial) {
    graph.launch(origin);  // Keeps the GPU busy while the timed launch is on its way.
    origin.record(start);
    graph.launch(origin);
    origin.record(stop);
    origin.synchronize();
    best = std::min(best, stop.microseconds_since(start) / links);
  }
  return best;
}

/// Writes `value` to `count` elements that lie `stride` apart.
void fill(std::byte* first, const Array& value, std::int64_t count, std::int64_t stride,
          StreamView stream) {
  const std::span bytes = value.bytes();
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    check(cudaMemset2DAsync(first + i, stride * bytes.size(), static_cast<int>(bytes[i]), 1, count,
                            stream.get()),
          "fill a kernel's trial operands");
  }
}

double read(const std::byte* first, DType dtype, std::int64_t offset, StreamView stream) {
  const Array value({dtype, {}});
  stream.copy(value.bytes().data(), first + offset * size_of(dtype), size_of(dtype));
  stream.synchronize();
  return value.to_doubles()[0];
}

/// What `special` among positive numbers leads to.
double result_from(double special, const Instruction& product, bool has_relu) {
  if (product.opcode == op::attention)
    return special < 0 && attribute(product, attr::masked_to_zero) ? 0 : std::nan("");
  return has_relu && special < 0 ? 0 : special;
}

/// For each input, the offset of an element that counts towards the first result. Nothing if that
/// result's window is all padding.
std::optional<std::vector<std::int64_t>> reach_first_result(const Instruction& product) {
  std::vector<std::int64_t> offsets(product.inputs.size());
  if (product.opcode != op::conv) return offsets;
  std::size_t axis = 2;
  for (const WindowAxis& window : window_of(product)) {
    const std::int64_t tap = (window.before + window.dilation - 1) / window.dilation;
    const std::int64_t pixel = tap * window.dilation - window.before;
    if (tap >= window.window || pixel >= window.input) return std::nullopt;
    offsets[0] += pixel * product.inputs[0].strides[axis];
    offsets[1] += tap * product.inputs[1].strides[axis++];
  }
  return offsets;
}

}  // namespace

double time_kernel(const Kernel& kernel, const Instruction& instruction, JitContext& jit,
                   std::size_t chains) {
  double time_us = 0;
  jit.with_streams([&](std::span<StreamContext> streams) {
    time_us = time_chains(kernel, instruction, streams.first(chains));
  });
  return time_us;
}

bool keeps_special_values(const Kernel& kernel, const Instruction& product, bool has_relu,
                          StreamContext& stream_context) {
  const View& input = product.inputs[0];
  const View& output = product.outputs[0];
  const StreamView stream(stream_context.stream().get());
  const TrialOperands operands(product, kernel.scratch_bytes, stream,
                               TrialOperands::Fill::SmallNumbers);
  const Arguments arguments = operands.arguments();

  // The first element reaches the first result. In a convolution the first channel reaches the
  // first group, and a pixel in the middle is the furthest from the padding.
  const bool is_conv = product.opcode == op::conv;
  const std::int64_t channels = is_conv ? input.shape[1] : 1;
  const std::int64_t pixels = is_conv ? input.size() / input.shape[0] / channels : 1;
  std::int64_t middle = 0;
  for (std::int64_t axis = 2; is_conv && axis < output.rank(); ++axis)
    middle += output.shape[axis] / 2 * output.strides[axis];
  const auto result = [&](std::int64_t offset) {
    return read(arguments.operands.back(), output.dtype, middle + offset, stream);
  };

  for (const double special : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
    fill(arguments.operands[0], Array::from_doubles({input.dtype, {}}, {special}), pixels, channels,
         stream);
    kernel.launch(stream_context, arguments);
    const double found = result(0);
    const double expected = result_from(special, product, has_relu);
    if (std::isnan(expected) ? !std::isnan(found) : found != expected) return false;
    if (is_conv && attribute(product, attr::groups) > 1 &&
        !std::isfinite(result(output.shape[1] / attribute(product, attr::groups))))
      return false;
  }
  return true;
}

bool rounds_once(const Kernel& kernel, const Instruction& product, JitContext& jit) {
  if (size_of(product.outputs[0].dtype) != 2 || product.inputs.size() == bias_input) return true;
  const std::optional<std::vector<std::int64_t>> offsets = reach_first_result(product);
  if (!offsets) return true;

  // The last bit of this square is too fine for a half type until all the addends have cancelled
  // the rest of it.
  constexpr double factor = 1 + 0x1p-6;
  constexpr double last_bit = 0x1p-12;
  std::vector<double> values(product.inputs.size(), 2);
  values[0] = values[1] = factor;
  values.back() = last_bit - factor * factor - 2 * static_cast<double>(values.size() - 3);

  double found = 0;
  jit.with_stream([&](StreamContext& stream_context) {
    const StreamView stream(stream_context.stream().get());
    const TrialOperands operands(product, kernel.scratch_bytes, stream, TrialOperands::Fill::Zeros);
    const Arguments arguments = operands.arguments();
    for (std::size_t i = 0; i < values.size(); ++i) {
      const Array value = Array::from_doubles({product.inputs[i].dtype, {}}, {values[i]});
      fill(arguments.operands[i] + (*offsets)[i] * std::ssize(value.bytes()), value, 1, 1, stream);
    }
    kernel.launch(stream_context, arguments);
    found = read(arguments.operands.back(), product.outputs[0].dtype, 0, stream);
  });
  return found == last_bit;
}

}  // namespace braid::cuda
