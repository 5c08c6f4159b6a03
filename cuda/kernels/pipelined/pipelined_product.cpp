#include <braid/cuda/kernels/pipelined/pipelined_problem.h>
#include <braid/cuda/kernels/pipelined/pipelining.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>

namespace braid::cuda {
namespace {

constexpr std::int64_t step_depth = 64;

using WindowMaps = std::array<WindowMapShape, 2>;

std::optional<View> by_pixel(const View& images) {
  return reshape(select_axes(images, channels_last_order(images.rank())),
                 {images.size() / images.shape[1], images.shape[1]});
}

/// Whether a convolution's input is a plain matrix, with a row for each pixel of the result.
bool is_matrix_product(const Instruction& conv) {
  const auto is_pointwise = [](const WindowAxis& axis) {
    return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
  };
  return std::ranges::all_of(window_of(conv), is_pointwise) && by_pixel(conv.inputs[0]);
}

std::optional<WindowMaps> window_maps_of(const Instruction& conv) {
  std::vector<WindowAxis> axes = window_of(conv);
  const auto left = WindowMapShape::of(0, conv.inputs[0], axes);
  for (WindowAxis& axis : axes) axis = {.input = axis.window, .window = axis.window};
  const auto right = WindowMapShape::of(1, conv.inputs[1], axes);
  if (!left || !right) return std::nullopt;
  return WindowMaps{*left, *right};
}

/// Each operand as a matrix with a row for each pixel. With windows, the factors are stand-ins for
/// what their maps give.
std::vector<View> matrices_of_conv(const Instruction& conv, bool is_windowed) {
  if (attribute(conv, attr::groups) != 1) return {};
  std::vector<View> matrices = operands_of(conv);
  if (conv.inputs.size() > bias_input) matrices[bias_input] = addend_of(conv, bias_input);
  for (View& image : std::span(matrices).subspan(is_windowed ? bias_input : 0)) {
    const std::optional<View> matrix = by_pixel(image);
    if (!matrix) return {};
    image = *matrix;
  }
  if (!is_windowed) return matrices;
  const View& weights = conv.inputs[1];
  const std::int64_t taps = weights.size() / (weights.shape[0] * weights.shape[1]);
  const std::int64_t depth = taps * divide_up(weights.shape[1], step_depth) * step_depth;
  for (const std::size_t i : {0, 1})
    matrices[i] = whole_view(0, {matrices[i].dtype, {matrices.back().shape[i], depth}});
  return matrices;
}

/// The operands, with the weights as [columns, depth] and the bias spread over the rows.
std::vector<View> matrices_of(const Instruction& product, bool is_windowed) {
  if (product.opcode == op::conv) return matrices_of_conv(product, is_windowed);
  std::vector<View> matrices;
  if (product.opcode == op::matmul) {
    matrices = matmul_operands(product);
  } else {
    matrices = operands_of(product);
    for (View& vector : matrices) {
      if (vector.rank() == 1) vector = broadcast(vector, {matrices[0].shape[0], vector.size()});
    }
  }
  if (matrices[0].rank() != 2) return {};
  matrices[1] = transposed(matrices[1]);
  return matrices;
}

int row_stride(const View& matrix) {
  return matrix.shape[0] > 1 ? static_cast<int>(matrix.strides[0]) : 0;
}

void add_windows(const WindowMapShape& images, PipelinedProblem& problem) {
  const auto narrow = [](auto value) { return static_cast<int>(value); };
  std::ranges::transform(images.axes, problem.axes, [&](const WindowAxis& axis) {
    return PipelinedAxis{Divisor::of(narrow(axis.output)), Divisor::of(narrow(axis.window)),
                         narrow(axis.stride), narrow(axis.before), narrow(axis.dilation)};
  });
  problem.tap_steps = Divisor::of(narrow(divide_up(narrow(images.sizes[0]), step_depth)));
}

/// A product in the kernel's terms.
class Description {
 public:
  /// Nothing if the kernel cannot take it.
  static std::optional<Description> of(const Card& card, const Instruction& product) {
    const DType element = product.inputs[0].dtype;
    if (!card.has_warp_groups() || !is_floating(element) || size_of(element) != 2 ||
        !product.prologues.empty() || product.epilogue.inputs != 1 || norm_of(product) ||
        product.inputs[0].size() == 0 || product.outputs[0].size() == 0 ||
        needs_wide_index(product))
      return std::nullopt;
    const bool is_windowed = product.opcode == op::conv && !is_matrix_product(product);
    const std::optional<WindowMaps> windows = is_windowed ? window_maps_of(product) : std::nullopt;
    if (is_windowed && !windows) return std::nullopt;
    Description description(product, windows);
    return description.assign_roles() ? std::optional(std::move(description)) : std::nullopt;
  }

  [[nodiscard]] PipelinedSize size(std::int64_t typical_rows) const {
    return {.rows = typical_rows,
            .columns = result().shape[1],
            .depth = matrices_[0].shape[1],
            .has_gate = gate_ != 0,
            .has_norm = has_norm_,
            .has_residual = residual_.has_value(),
            .keeps_normed = product_.outputs.size() > 1,
            .has_activation = activation_of(product_) == Activation::Other,
            .precedes_norm = is_likely_before_norm(product_),
            .is_windowed = windows_.has_value(),
            .has_short_taps = windows_ && product_.inputs[1].shape[1] % step_depth != 0};
  }

  [[nodiscard]] const View& result() const { return matrices_[product_.inputs.size()]; }

  [[nodiscard]] KernelPointer build(const Lowering& lowering, const Pipelining& way) const {
    KernelSource source(lowering, "pipelined/pipelined_product");
    const std::size_t first_output = product_.inputs.size();
    const bool keeps_normed = product_.outputs.size() > 1;
    for (const std::size_t operand :
         {std::size_t{0}, std::size_t{1}, bias_.value_or(0), residual_.value_or(0),
          keeps_normed ? scale_input : 0, keeps_normed ? shift_input : 0, first_output,
          matrices_.size() - 1})
      source.add_slot(operand);
    for (const auto& [factor, box_rows] : {std::pair(0, way.rows), {1, way.panel_columns}}) {
      windows_ ? source.add_window_map(windows_->at(factor), box_rows)
               : source.add_tensor_map(factor, matrices_[factor], box_rows);
    }
    source.add_code(std::string("#define BRAID_BOXES ") +
                    (windows_ ? "WindowBoxes" : "MatrixBoxes"));
    source.define_type("Element", to_string(matrices_[0].dtype));
    source.define_type("Bias", to_string(matrices_[bias_.value_or(0)].dtype));
    source.define_activation();
    source.define_flag("has_floor", activation_of(product_) != Activation::Other);
    source.define_flag("has_residual", residual_.has_value());
    source.define_flag("has_gate", gate_ != 0);
    source.define_flag("has_norm", has_norm_);
    source.define_flag("keeps_normed", keeps_normed);
    source.define_index("panels", way.panels);
    source.define_index("panel_columns", way.panel_columns);
    source.define_index("splits", way.splits);
    source.define_index("stages", way.stages);
    source.define_index("ring_bytes", way.ring_bytes);
    source.define_index("tile_rows", way.rows);
    source.define_index("consumer_registers", way.consumer_registers);
    source.define_flag("loads_early", way.loads_early);
    source.define_index("resident_blocks", way.resident_blocks);

    PipelinedProblem problem = problem_for(lowering, way);
    if (windows_) add_windows(windows_->front(), problem);
    const auto tiles = divide_up(problem.rows, way.rows) * problem.column_tiles;
    const LaunchShape shape{.blocks = static_cast<unsigned>(tiles * way.splits),
                            .threads = static_cast<unsigned>(way.threads),
                            .shared_bytes = static_cast<unsigned>(way.shared_bytes),
                            .cluster = static_cast<unsigned>(way.splits)};
    KernelPointer kernel =
        source.build(shape, way.latency_us, std::as_bytes(std::span(&problem, 1)));
    kernel->name = way.name();
    return kernel;
  }

 private:
  Description(const Instruction& product, const std::optional<WindowMaps>& windows)
      : product_(product),
        windows_(windows),
        matrices_(matrices_of(product, windows.has_value())),
        has_norm_(product.opcode == op::normed_matmul),
        gate_(attribute(product, attr::gate)) {}

  bool assign_roles() {
    if (matrices_.empty()) return false;
    const DType element = matrices_[0].dtype;
    for (std::size_t i = 0; i < matrices_.size(); ++i) {
      const View& matrix = matrices_[i];
      const bool is_input = i < product_.inputs.size();
      const bool is_affine = has_norm_ && is_input && i >= scale_input;
      const bool is_addend = is_input && i >= bias_input && !is_affine;
      if (matrix.strides[1] != 1 || matrix.shape[1] % 8 != 0) return false;
      if (is_addend && !bias_ && row_stride(matrix) == 0 && matrix.dtype != DType::Float64) {
        bias_ = i;
        continue;
      }
      if (matrix.dtype != (is_affine ? DType::Float32 : element) || byte_alignment(matrix) < 16 ||
          (i < bias_input && matrix.shape[0] > 1 && matrix.strides[0] < matrix.shape[1]) ||
          (is_addend && (residual_ || gate_ != 0)))
        return false;
      if (is_addend) residual_ = i;
    }
    // Each tile of columns repeats the norm, so longer rows leave it to a kernel of its own.
    const std::int64_t depth = matrices_[0].shape[1];
    return !has_norm_ || (depth % 16 == 0 && depth >= 64 && depth <= 1024);
  }

  [[nodiscard]] PipelinedProblem problem_for(const Lowering& lowering,
                                             const Pipelining& way) const {
    const auto rows = static_cast<int>(result().shape[0]);
    const auto columns = static_cast<int>(result().shape[1]);
    const auto row_tiles = static_cast<int>(divide_up(rows, way.rows));
    const auto column_tiles = static_cast<int>(divide_up(columns, way.columns));
    bool reads_early = true;
    for (std::size_t i = 1; i < product_.inputs.size(); ++i)
      reads_early = reads_early && (i == residual_ || lowering.is_constant(i));
    const bool are_rows_inner = rows < matrices_[1].shape[0];
    const bool is_one_wave = row_tiles * column_tiles * way.splits <=
                             lowering.card().multiprocessors * way.resident_blocks;
    const bool fits_in_cache = matrices_[1].type().bytes() < 12 << 20;
    return {.rows = rows,
            .columns = columns,
            .depth = static_cast<int>(matrices_[0].shape[1]),
            .result_stride = row_stride(result()),
            .residual_stride = residual_ ? row_stride(matrices_[*residual_]) : 0,
            .left_stride = row_stride(matrices_[0]),
            .right_stride = row_stride(matrices_[1]),
            .normed_stride = row_stride(matrices_.back()),
            .has_bias = bias_.has_value(),
            .reads_early = reads_early,
            .floor = activation_of(product_) == Activation::Relu ? 0 : -INFINITY,
            .epsilon = has_norm_ ? static_cast<float>(attribute(product_, attr::epsilon)) : 0,
            .gate_row = gate_ == 2 ? columns : 0,
            .gated_row = gate_ == 1 ? columns : 0,
            .are_rows_inner = are_rows_inner,
            .inner_tiles = Divisor::of(are_rows_inner ? row_tiles : column_tiles),
            .column_tiles = column_tiles,
            .steps = way.steps,
            .prefetched_steps = reads_early && is_one_wave && fits_in_cache ? way.steps : 0};
  }

  const Instruction& product_;
  std::optional<WindowMaps> windows_;
  std::vector<View> matrices_;
  bool has_norm_;
  std::int64_t gate_;
  std::optional<std::size_t> bias_, residual_;  ///< The inputs in these roles.
};

}  // namespace

bool can_pipeline(const Card& card, const Instruction& product) {
  return Description::of(card, product).has_value();
}

std::vector<Candidate> pipelined_candidates(const Lowering& lowering) {
  const auto description = Description::of(lowering.card(), lowering.instruction);
  if (!description) return {};
  const PipelinedSize size = description->size(lowering.typical(description->result().shape[0]));
  std::vector<Candidate> candidates;
  for (const Pipelining& way :
       rank_pipelinings(size, lowering.card(), Company::of(lowering.options))) {
    const bool is_asked_for =
        !lowering.options.choice.empty() && way.name() == lowering.options.choice;
    if (!lowering.lists_all && !candidates.empty() && !is_asked_for) continue;
    candidates.push_back(
        {way.name(), [&lowering, description, way] { return description->build(lowering, way); },
         false, way.contended_us});
  }
  return candidates;
}

}  // namespace braid::cuda
