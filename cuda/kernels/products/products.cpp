#include <braid/cuda/kernels/persistent/persistent_product.h>
#include <braid/cuda/kernels/products/company.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/error.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace braid::cuda {
namespace {

/// Braid's own kernel has the lower latency and the libraries the higher peak. This is 1 where they
/// draw level, as tests/cuda/kernel_survey measures on an H100.
double relative_size(const Lowering& lowering) {
  const Instruction& product = lowering.instruction;
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1;
  };
  const bool is_plain =
      product.opcode == op::matmul || std::ranges::all_of(window_of(product), is_pointwise);
  // The libraries' float32 has no tensor cores. It takes over twice as long as warp groups at any
  // size, but on many other cards TF32 is no faster than float32, and only latency is to be won.
  if (factors_of(lowering) == Factors::ThreeTf32) {
    if (lowering.card().has_warp_groups()) return 0;
    return work_of(product).operations / (2e6 * lowering.card().multiprocessors);
  }
  // cuDNN pads narrow channels, or has only slow kernels for them.
  const Shape& weights = product.inputs[1].shape;
  if (product.opcode == op::conv && attribute(product, attr::groups) == 1 &&
      (weights[1] < 16 || weights[1] % 8 != 0 || weights[0] % 8 != 0))
    return 0;
  // The tensor memory accelerator gathers whole steps of a window faster than cuDNN does.
  if (!is_plain && weights[1] % 64 == 0 && can_pipeline(lowering.card(), product)) return 0.5;
  double level = is_plain ? 6e6 : 1.4e7;
  if (lowering.card().has_warp_groups()) {
    if (size_of(product.inputs[0].dtype) == 2) level = 2.5e7;
    if (lowering.options.is_factor_rounded) level = 1.4e7;
  }
  if (activation_of(product) == Activation::Other) {  // A library needs a second kernel.
    if (suits_pipelined_epilogue(lowering.card(), product)) return 0.5;
    level *= 4;
  }
  return work_of(product).operations / (level * lowering.card().multiprocessors);
}

/// The tiled kernel starts sooner, and the pipelined one has the higher peak.
std::vector<Candidate> own_candidates(const Lowering& lowering) {
  std::vector<Candidate> all = tiled_candidates(lowering);
  std::vector<Candidate> pipelined = pipelined_candidates(lowering);
  if (pipelined.empty()) return all;
  // The two estimates were fitted apart, and this comparison to the times of whole models. A short
  // sum with a residual usually lies between an attention and a norm, which leave a tiled one no
  // room to start early.
  const Instruction& product = lowering.instruction;
  const bool ends_attention =
      product.opcode == op::matmul && product.inputs[0].shape.back() <= 1024 &&
      std::any_of(product.inputs.begin() + bias_input, product.inputs.end(),
                  [](const View& addend) { return footprint(addend).size() == addend.size(); });
  const double margin_us =
      (ends_attention ? -0.15 : 0.65) + 0.55 * Company::of(lowering.options).crowding;
  // With few rows all the time goes on waiting for weights, of which slices read the longer runs.
  const bool has_few_rows = product.opcode == op::matmul &&
                            product.outputs[0].size() <= 16 * product.outputs[0].shape.back();
  const bool is_faster =
      all.empty() ||
      (!has_few_rows && 0.9 * pipelined[0].estimate_us + margin_us < all[0].estimate_us);
  std::ranges::move(pipelined, std::inserter(all, is_faster ? all.begin() : all.end()));
  return all;
}

std::vector<Candidate> with_library(const Lowering& lowering, std::string_view library,
                                    KernelPointer (*make)(const Lowering&, int)) {
  constexpr int suggestions = 3;
  std::vector<Candidate> candidates = own_candidates(lowering);
  const double size = candidates.empty() ? 1 : relative_size(lowering);
  const bool is_hopeless = size < 0.4 && work_of(lowering.instruction).bytes < 16e6;
  for (int choice = 0; choice < suggestions; ++choice) {
    const auto build = [&lowering, make, choice] {
      KernelPointer kernel = make(lowering, choice);
      if (kernel && lowering.card().has_early_launch()) kernel->hold_up_us = 1.3;
      return kernel;
    };
    candidates.insert(size >= 1 ? candidates.begin() + choice : candidates.end(),
                      {fmt::format("{}:{}", library, choice), build, is_hopeless});
  }
  add_persistent_candidates(lowering, candidates);
  return candidates;
}

}  // namespace

#ifndef BRAID_WITH_CUDNN
KernelPointer make_dnn_conv(const Lowering& /*lowering*/, int /*choice*/) { return nullptr; }
KernelPointer make_dnn_attention(const Lowering& /*lowering*/) { return nullptr; }
std::string dnn_version() { return {}; }
cudnnContext* dnn_handle_of(StreamContext& /*stream_context*/) {
  throw RunError("this build of Braid has no cuDNN");
}
#endif

KernelPointer make_direct_matmul(const Lowering& lowering,
                                 const std::function<std::string(KernelSource&)>& right_of) {
  const Instruction& instruction = lowering.instruction;
  const View& output = instruction.outputs[0];
  KernelSource source(lowering, "products/direct_matmul");
  define_epilogue(source, instruction, -1);
  source.define_size("row_count", output.size() / output.shape.back());
  source.define_size("rows_per_matrix", output.shape.end()[-2]);
  const auto along = [&](std::int64_t axis) {
    return [&, axis](std::size_t i) {
      return source.rows(i, instruction.inputs[i], axis, Length::Ragged);
    };
  };
  source.define_type("Left", source.wrapped(0, along(-1)));
  source.define_type("Right", right_of ? right_of(source) : source.wrapped(1, along(-2)));
  return source.build(spread(output.size()),
                      estimate_us(lowering, kernel_start_us, scalar_operations_per_us));
}

bool suits_pipelined_epilogue(const Card& card, const Instruction& product) {
  const View& result = product.outputs[0];
  const double depth = work_of(product).operations / (2.0 * static_cast<double>(result.size()));
  return depth <= (has_norm_or_gate(product) ? 2 : 1) * 2048 && can_pipeline(card, product);
}

bool is_likely_before_norm(const Instruction& product) {
  const View& result = product.outputs[0];
  return product.opcode == op::matmul && product.inputs.size() > residual_input &&
         result.shape.back() <= 1024 && result.size() > 16 * result.shape.back();
}

bool takes_layout(const Lowering& lowering) {
  const Instruction& product = lowering.instruction;
  if (product.opcode == op::block_matmul) return true;
  if (product.opcode != op::conv || !is_depthwise(product)) return can_tile(lowering);
  const auto has_adjacent_channels = [](const View& image) {
    return image.shape[1] == 1 || image.strides[1] == 1;
  };
  return has_adjacent_channels(product.inputs[0]) && has_adjacent_channels(product.outputs[0]);
}

bool rounds_factor(const Lowering& lowering) {
  const Instruction& product = lowering.instruction;
  const bool is_dense =
      product.opcode == op::matmul || (product.opcode == op::conv && !is_depthwise(product));
  return is_dense && lowering.options.allow_tf32 && product.inputs[1].dtype == DType::Float32 &&
         can_tile(lowering);
}

std::vector<Candidate> matmul_candidates(const Lowering& lowering) {
  const Instruction& matmul = lowering.instruction;
  std::vector<Candidate> candidates = matvec_candidates(lowering);
  if (has_norm_or_gate(matmul)) {
    std::ranges::move(pipelined_candidates(lowering), std::back_inserter(candidates));
    return candidates;
  }
  if (!is_wrapped(matmul))
    std::ranges::move(with_library(lowering, "cublasLt", make_blas_matmul),
                      std::back_inserter(candidates));
  candidates.push_back(
      {"direct", [&lowering] { return make_direct_matmul(lowering); }, !candidates.empty()});
  return candidates;
}

std::vector<Candidate> conv_candidates(const Lowering& lowering) {
  const bool by_channel = is_depthwise(lowering.instruction);
  std::vector<Candidate> candidates =
      by_channel ? depthwise_candidates(lowering) : with_library(lowering, "cudnn", make_dnn_conv);
  candidates.push_back({"direct", [&lowering] { return make_direct_conv(lowering); }, !by_channel});
  return candidates;
}

std::vector<Candidate> integer_candidates(const Lowering& lowering) {
  const Instruction& product = lowering.instruction;
  const bool is_conv = product.opcode == op::integer_conv;
  std::vector<Candidate> candidates = tiled_candidates(lowering);
  add_persistent_candidates(lowering, candidates);
  const auto direct = [&lowering, is_conv] {
    return is_conv ? make_direct_conv(lowering) : make_direct_matmul(lowering);
  };
  candidates.push_back({"direct", direct, !candidates.empty()});
  return candidates;
}

bool has_fill(const Instruction& product) {
  const auto is_padded = [](const WindowAxis& axis) { return axis.before > 0 || axis.after > 0; };
  return product.opcode == op::integer_conv && std::ranges::any_of(window_of(product), is_padded);
}

void define_integer_result(KernelSource& source, const Instruction& product, Length length) {
  const std::vector<View> operands = operands_of(product);
  source.define_type("Fill",
                     has_fill(product) ? source.view(fill_input, operands[fill_input]) : "Absent");
  source.define_type("Output", source.wrapped(product.inputs.size(), [&](std::size_t i) {
    return source.rows(i, operands[i], product.opcode == op::integer_conv ? 1 : -1, length);
  }));
}

void define_epilogue(KernelSource& source, const Instruction& product, std::int64_t axis) {
  // The channels of a convolution are those of its weights.
  const Length length = traits_of(product).has_window ? Length::Fixed : Length::Ragged;
  if (is_integer_product(product)) {
    source.add_code("using T = int32;\nusing Bias = Absent;\nusing Residual = Absent;");
    source.define_function("activate", {}, {DType::Int32});
    return define_integer_result(source, product, length);
  }
  const Instruction core = core_of(product);
  source.define_type("T", to_string(arithmetic_type(core)));
  source.define_type("Fill", "Absent");
  source.define_function("activate", product.epilogue, {product.inputs[0].dtype});
  const auto addend = [&](std::size_t input) {
    return input < core.inputs.size() ? source.rows(input, addend_of(product, input), axis, length)
                                      : "Absent";
  };
  source.define_type("Bias", addend(first_addend(product)));
  source.define_type("Residual", addend(first_addend(product) + 1));
  source.define_type("Output",
                     source.rows(product.inputs.size(), product.outputs[0], axis, length));
}

KernelPointer with_rest_of_epilogue(const Lowering& lowering, KernelPointer product,
                                    std::size_t first_addend) {
  const Instruction& instruction = lowering.instruction;
  const Expression rest = rest_of_epilogue(instruction, first_addend);
  if (rest.steps.empty()) return product;
  const Operand result{instruction.inputs.size(), instruction.outputs[0]};
  std::vector<Operand> operands = {result};
  for (std::size_t input = first_addend; input < instruction.inputs.size(); ++input) {
    operands.push_back({input, addend_of(instruction, input)});
  }
  operands.push_back(result);
  return in_sequence(std::move(product), make_elementwise(lowering, rest, operands));
}

double estimate_library_us(const Lowering& lowering) {
  constexpr double start_us = 4;
  const DType dtype = lowering.instruction.inputs[0].dtype;
  if (size_of(dtype) == 2) return estimate_us(lowering, start_us, 5e6);
  return estimate_us(lowering, start_us,
                     dtype == DType::Float32 && lowering.options.allow_tf32 ? 1.5e6 : 1.5e5);
}

std::size_t byte_alignment(const View& view) {
  const auto width = static_cast<std::int64_t>(size_of(view.dtype));
  std::int64_t bytes = std::gcd<std::int64_t>(scheduler::alignment, view.offset * width);
  for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != 1)
      bytes = std::gcd(bytes, view.strides[axis] * width);
  }
  return bytes;
}

}  // namespace braid::cuda
