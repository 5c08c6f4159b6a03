#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/kernels/tiled/tiled_product.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/fusion.h>
#include <braid/ir/operators/matmul.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/operators/windows.h>
#include <braid/ir/view.h>

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>
#include <optional>
#include <set>

namespace braid::cuda {
namespace {

/// The least that the L2 cache hands out.
constexpr int sector_bytes = 32;

/// An integer product's epilogue finds its own operands. So the rest of the kernel sees a product
/// of two inputs, with a dense result.
Instruction factors_alone(Instruction product) {
  const bool is_conv = product.opcode == op::integer_conv;
  product.opcode = is_conv ? op::conv : op::matmul;
  product.inputs.resize(2);
  product.epilogue = {};
  View& result = product.outputs[0];
  const Axes order = is_conv ? channels_last_order(result.rank()) : all_axes(result.rank());
  result = select_axes(whole_view(result.tensor, select_axes(result, order).type()),
                       inverse_permutation(order));
  return product;
}

/// A matmul or conv in the kernel's terms.
class Description {
 public:
  /// Nothing if the kernel cannot take it.
  static std::optional<Description> of(const Lowering& lowering) {
    Description description(lowering);
    if (is_wrapped(description.instruction_) || !description.has_usable_types())
      return std::nullopt;
    const bool fits = description.instruction_.opcode == op::conv ? description.read_conv()
                                                                  : description.read_matmul();
    if (!fits || description.size_.copy_bytes < 4 || description.size_.batch > 65535)
      return std::nullopt;
    return description;
  }

  [[nodiscard]] const ProductSize& size() const { return size_; }
  [[nodiscard]] const TiledProblem& problem() const { return problem_; }

  [[nodiscard]] KernelPointer build(const Tiling& tiling) const {
    const Tile& tile = tiling.tile;
    KernelSource source(lowering_, "tiled/tiled_product");
    const std::size_t result = instruction_.inputs.size();
    for (const std::size_t factor : {0, 1}) source.add_slot(factor);
    source.define_type("Element", to_string(instruction_.inputs[0].dtype));
    size_.factors == Factors::Bytes ? define_bytes(source, tiling) : define_floats(source);
    source.define_flag("is_windowed", size_.is_windowed);
    source.define_index("copy_bytes", size_.copy_bytes);
    source.define_flag("splits_sectors", alignment_ < sector_bytes);
    const bool is_3xtf32 = size_.factors == Factors::ThreeTf32;
    source.define_flag("is_right_rounded", size_.factors == Factors::Tf32RightRounded);
    source.define_flag("is_3xtf32", is_3xtf32);
    source.add_code(std::string("#define BRAID_MULTIPLIER ") +
                    (tile.is_grouped ? (is_3xtf32 ? "Group3xTf32<>" : "GroupMultiplier<>")
                                     : (is_3xtf32 ? "Warp3xTf32" : "WarpMultiplier")));
    source.define_index("tile_rows", tile.rows);
    source.define_index("tile_columns", tile.columns);
    source.define_index("warp_rows", tile.warp_rows);
    source.define_index("warp_columns", tile.warp_columns);
    source.define_index("slices", tiling.slices);
    source.define_index("splits", tiling.splits);
    source.define_index("stage_bytes", tiling.stage_bytes);
    source.define_index("slice_bytes", tiling.slice_bytes);
    source.define_index("stages", tiling.stages);
    source.define_flag("refills", tiling.refills());

    TiledProblem problem = problem_;
    problem.has_bias = bias_ < result;
    problem.has_residual = residual_ < result;
    problem.floor = activation_of(instruction_) == Activation::Relu ? 0 : -INFINITY;
    problem.reads_early = lowering_.is_constant(1) &&
                          (!problem.has_bias || lowering_.is_constant(bias_)) &&
                          (!has_fill(lowering_.instruction) || lowering_.is_constant(fill_input));
    problem.column_tiles = Divisor::of(static_cast<int>(divide_up(size_.columns, tile.columns)));
    problem.steps = tiling.steps;
    // More would leave the cache before their turn, and be read twice.
    const double cached_share = 0.25 * lowering_.card().cache_bytes /
                                static_cast<double>(size_.columns * size_.depth_bytes);
    problem.prefetched_steps = static_cast<int>(std::min(cached_share, 1.0) * tiling.steps);
    const std::int64_t tiles = divide_up(size_.rows, tile.rows) * problem.column_tiles.value;
    const LaunchShape shape{.blocks = static_cast<unsigned>(tiles * tiling.splits),
                            .threads = static_cast<unsigned>(tile.slice_threads() * tiling.slices),
                            .shared_bytes = static_cast<unsigned>(tiling.shared_bytes),
                            .layers = static_cast<unsigned>(size_.batch),
                            .cluster = static_cast<unsigned>(tiling.splits)};
    KernelPointer kernel =
        source.build(shape, tiling.latency_us, std::as_bytes(std::span(&problem, 1)));
    kernel->name = tiling.name();
    return kernel;
  }

 private:
  explicit Description(const Lowering& lowering)
      : lowering_(lowering),
        bare_(is_integer_product(lowering.instruction)
                  ? std::make_shared<Instruction>(factors_alone(lowering.instruction))
                  : nullptr),
        instruction_(bare_ ? *bare_ : lowering.instruction) {
    // The kernel reads its bias along with the weights, and its residual only when its turn comes.
    if (!lowering_.is_constant(bias_)) std::swap(bias_, residual_);
    size_.factors = factors_of(lowering);
    size_.is_convolution = instruction_.opcode == op::conv;
    size_.precedes_norm = is_likely_before_norm(lowering.instruction);
  }

  void define_floats(KernelSource& source) const {
    const std::size_t result = instruction_.inputs.size();
    for (const std::size_t operand : {bias_, residual_, result})
      source.add_slot(std::min(operand, result));
    source.define_type("Result", to_string(instruction_.outputs[0].dtype));
    // A floor serves for relu, the commonest by far, so that it needs no kernels of its own.
    source.define_activation();
    source.define_index("result_width", result_width_);
  }

  void define_bytes(KernelSource& source, const Tiling& tiling) const {
    define_byte_types(source, instruction_);
    const bool is_conv = instruction_.opcode == op::conv;
    define_integer_result(source, lowering_.instruction,
                          is_conv || lowering_.is_constant(1) ? Length::Fixed : Length::Packed);
    source.define_flag("batches_rows", !is_conv);
    // A thread stores up to 16 bytes at once, if its sums have not been shared out.
    const auto width = static_cast<int>(size_of(instruction_.outputs[0].dtype));
    const int most = tiling.slices * tiling.splits > 1
                         ? 4
                         : std::gcd(tiling.tile.warp_columns / 4, std::max(16 / width, 4));
    source.define_index("result_width", std::gcd(most, lowering_.factor_of(size_.columns)));
  }

  [[nodiscard]] bool has_usable_types() const {
    const DType element = instruction_.inputs[0].dtype;
    const DType result = instruction_.outputs[0].dtype;
    const bool is_half = element == DType::Float16 || element == DType::BFloat16;
    const auto is_result = [&](const View& addend) { return addend.dtype == result; };
    const bool are_floats = (is_half || element == DType::Float32) &&
                            instruction_.inputs[1].dtype == element && result != DType::Float64;
    return lowering_.card().has_tensor_cores() && (are_floats || size_.factors == Factors::Bytes) &&
           std::all_of(instruction_.inputs.begin() + bias_input, instruction_.inputs.end(),
                       is_result) &&
           instruction_.inputs[0].size() > 0 && instruction_.outputs[0].size() > 0 &&
           !needs_wide_index(lowering_.instruction);
  }

  bool read_matmul() {
    std::vector<View> operands = matmul_operands(instruction_);
    if (operands[0].rank() > 3) return false;
    for (View& operand : operands) {
      if (operand.rank() == 2)
        operand = broadcast(operand, {1, operand.shape[0], operand.shape[1]});
    }
    operands[1] = transposed(operands[1]);
    return read_matrices(operands);
  }

  bool read_conv() {
    std::vector<WindowAxis> axes = window_of(instruction_);
    if (axes.size() > 2) return false;
    const View& x = instruction_.inputs[0];
    const std::int64_t groups = attribute(instruction_, attr::groups);
    const std::int64_t channels = x.shape[1] / groups;

    // Each operand as [group, row, column].
    std::vector<std::optional<View>> matrices;
    const auto by_pixel = [&](const View& image) -> std::optional<View> {
      const auto split = reshape(select_axes(image, channels_last_order(image.rank())),
                                 {image.size() / image.shape[1], groups, image.shape[1] / groups});
      return split ? std::optional(select_axes(*split, {1, 0, 2})) : std::nullopt;
    };
    const View weights = select_axes(instruction_.inputs[1], channels_last_order(x.rank()));
    const auto is_pointwise = [](const WindowAxis& axis) {
      return axis.window == 1 && axis.stride == 1 && axis.before == 0 && axis.after == 0;
    };
    size_.is_windowed = !std::ranges::all_of(axes, is_pointwise) || !by_pixel(x);
    // With a window, the left operand's "rows" are images, and only its strides matter.
    matrices.push_back(size_.is_windowed ? by_pixel(select_axes(x, {0, 1})) : by_pixel(x));
    matrices.push_back(
        reshape(weights, {groups, weights.shape[0] / groups, weights.size() / weights.shape[0]}));
    for (std::size_t input = bias_input; input < instruction_.inputs.size(); ++input) {
      matrices.push_back(by_pixel(addend_of(instruction_, input)));
    }
    matrices.push_back(by_pixel(instruction_.outputs[0]));
    std::vector<View> operands;
    for (const std::optional<View>& matrix : matrices) {
      if (!matrix) return false;
      operands.push_back(*matrix);
    }
    if (!read_matrices(operands)) return false;
    if (!size_.is_windowed) return true;

    Strides strides(x.strides.begin() + 2, x.strides.end());
    if (axes.size() == 1) {
      axes.insert(axes.begin(), WindowAxis{});
      strides.insert(strides.begin(), 0);
    }
    const auto narrow = [](std::int64_t value) { return static_cast<int>(value); };
    const auto describe = [&](std::size_t i) {
      if (axes[i].input == 1) strides[i] = 0;
      limit_copies(strides[i]);
      return TiledAxis{narrow(axes[i].input), narrow(axes[i].stride), narrow(axes[i].dilation),
                       narrow(axes[i].before), narrow(strides[i])};
    };
    problem_.height = describe(0);
    problem_.width = describe(1);
    problem_.output_height = Divisor::of(narrow(axes[0].output));
    problem_.output_width = Divisor::of(narrow(axes[1].output));
    problem_.window_width = Divisor::of(narrow(axes[1].window));
    problem_.channels = Divisor::of(narrow(channels));
    return true;
  }

  /// Left, right, addends and result, each as [batch, row, column].
  bool read_matrices(const std::vector<View>& operands) {
    const View& right = operands[1];
    const View& result = operands.back();
    size_.batch = result.shape[0];
    size_.rows = problem_.rows = static_cast<int>(result.shape[1]);
    size_.typical_rows = lowering_.typical(size_.rows);
    size_.columns = problem_.columns = static_cast<int>(result.shape[2]);
    problem_.depth = static_cast<int>(right.shape[2]);
    size_.depth_bytes = right.shape[2] * static_cast<std::int64_t>(size_of(right.dtype));

    std::array<TiledOperand*, residual_input + 1> places = {&problem_.left, &problem_.right};
    places[bias_] = &problem_.bias;
    places[residual_] = &problem_.residual;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const View& operand = operands[i];
      if (operand.shape[2] > 1 && operand.strides[2] != 1) return false;
      const auto stride = [&](int axis) {
        return operand.shape[axis] > 1 ? static_cast<int>(operand.strides[axis]) : 0;
      };
      *(&operand == &result ? &problem_.result : places[i]) = {stride(1), stride(0)};
      for (const std::int64_t step :
           Strides{operand.offset, stride(0), stride(1), operand.shape[2]}) {
        if (i < bias_input) limit_copies(step);
        if (i >= bias_input) result_width_ = std::gcd(result_width_, step);
      }
    }
    return true;
  }

  /// Copies must not straddle a multiple of `elements`.
  void limit_copies(std::int64_t elements) {
    const auto width = static_cast<std::int64_t>(size_of(instruction_.inputs[0].dtype));
    alignment_ = static_cast<int>(std::gcd(alignment_, elements * width));
    size_.copy_bytes = std::min(alignment_, 16);
  }

  const Lowering& lowering_;
  std::shared_ptr<const Instruction> bare_;  ///< Of an integer product.
  const Instruction& instruction_;
  std::size_t bias_ = bias_input;  ///< The inputs in these roles, which may be past the last.
  std::size_t residual_ = residual_input;
  TiledProblem problem_;
  ProductSize size_{};
  int alignment_ = sector_bytes;  ///< Of both factors' rows.
  std::int64_t result_width_ = 4;
};

}  // namespace

Factors factors_of(const Lowering& lowering) {
  if (is_integer_product(lowering.instruction)) return Factors::Bytes;
  if (lowering.instruction.inputs[0].dtype != DType::Float32) return Factors::Halves;
  if (!lowering.options.allow_tf32) return Factors::ThreeTf32;
  return lowering.options.is_factor_rounded ? Factors::Tf32RightRounded : Factors::Tf32;
}

std::optional<MatrixProduct> as_matrix_product(const Lowering& lowering) {
  const std::optional<Description> description = Description::of(lowering);
  if (!description) return std::nullopt;
  return MatrixProduct{description->problem(), description->size()};
}

void define_byte_types(KernelSource& source, const Instruction& product) {
  const auto type = [&](int i) { return product.inputs[i].dtype == DType::Int8 ? 's' : 'u'; };
  source.add_code(fmt::format("#define BRAID_BYTE_TYPES \"{}8.{}8\"", type(0), type(1)));
}

bool can_tile(const Lowering& lowering) {
  const std::optional<Description> description = Description::of(lowering);
  return description && (description->size().factors != Factors::ThreeTf32 ||
                         !rank_tilings(description->size(), lowering.card()).empty());
}

std::vector<Candidate> tiled_candidates(const Lowering& lowering) {
  const std::optional<Description> description = Description::of(lowering);
  if (!description) return {};
  const auto rank = [&](const Company& company) {
    return rank_tilings(description->size(), lowering.card(), company);
  };
  const Company company = Company::of(lowering.options);
  std::vector<Candidate> candidates;
  const auto add = [&](const Tiling& tiling) {
    candidates.push_back({tiling.name(),
                          [description, tiling] { return description->build(tiling); }, false,
                          tiling.contended_us});
  };
  if (!lowering.lists_all) {
    const std::string& choice = lowering.options.choice;
    for (const Tiling& tiling : rank(company)) {
      if (candidates.empty() || tiling.name() == choice) add(tiling);
      if (choice.empty() || candidates.back().name == choice) break;
    }
    return candidates;
  }
  // Only timing tells whether a kernel is on the critical path. So every other candidate is one
  // that is best if its slack was judged wrongly.
  const std::array rankings = {
      rank(company),
      rank({company.crowding, company.crowding > 0 && company.slack < 0.5 ? 1.0 : 0.0})};
  std::set<std::string> names;
  for (std::size_t place = 0; place < rankings[0].size(); ++place) {
    for (const std::vector<Tiling>& ranking : rankings) {
      const Tiling& tiling = ranking[place];
      if (names.insert(tiling.name()).second) add(tiling);
    }
  }
  return candidates;
}

}  // namespace braid::cuda
