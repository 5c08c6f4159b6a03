#include <braid/cuda/kernels/persistent/persistent_problem.h>
#include <braid/cuda/kernels/persistent/persistent_product.h>
#include <braid/cuda/kernels/persistent/teaming.h>
#include <braid/cuda/kernels/products/products.h>
#include <braid/cuda/kernels/tiled/tiled_product.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>

namespace braid::cuda {
namespace {

/// As in persistent_epilogue.cuh.
enum class Spread : std::uint8_t { Uniform, ByColumn, ByRow, LateMatrix, EarlyMatrix };

int width_of(const View& view) { return static_cast<int>(size_of(view.dtype)); }

/// An operand that has the shape of the result.
struct Matrix {
  std::size_t operand;
  View view;

  [[nodiscard]] Spread spread() const {
    if (view.strides[0] == 0) return view.strides[1] == 0 ? Spread::Uniform : Spread::ByColumn;
    return view.strides[1] == 0 ? Spread::ByRow : Spread::LateMatrix;
  }
};

int count_instructions(const Expression& epilogue) {
  int count = 0;
  for (const Expression::Step& step : epilogue.steps) {
    const bool is_simple = step.opcode == op::add || step.opcode == op::sub ||
                           step.opcode == op::mul || step.opcode == op::copy ||
                           step.opcode == op::relu || step.opcode == op::round;
    count += is_simple ? 1 : step.opcode == op::quantize ? 2 : 12;
  }
  return count;
}

/// A product in the kernel's terms.
class Description {
 public:
  /// Null if the kernel cannot take it.
  static std::shared_ptr<const Description> of(const Lowering& lowering) {
    const Instruction& product = lowering.instruction;
    if (!lowering.card().has_warp_groups() || width_of(product.inputs[0]) > 2) return nullptr;
    const std::optional<MatrixProduct> matrices = as_matrix_product(lowering);
    if (!matrices) return nullptr;
    auto description = std::make_shared<Description>(lowering, *matrices);
    return description->has_usable_factors() && description->read_epilogue() ? description
                                                                             : nullptr;
  }

  Description(const Lowering& lowering, const MatrixProduct& matrices)
      : lowering_(lowering),
        product_(lowering.instruction),
        is_integer_(is_integer_product(product_)),
        is_conv_(traits_of(product_).has_window),
        problem_{matrices.problem},
        size_(matrices.size),
        epilogue_(is_integer_ ? product_.epilogue : rest_of_epilogue(product_, bias_input)) {}

  [[nodiscard]] PersistentSize size() const {
    const auto bytes_of = [&](Spread spread) {
      int bytes = 0;
      for (const Matrix& extra : extras_)
        bytes += extra.spread() == spread ? width_of(extra.view) : 0;
      return bytes;
    };
    return {.rows = size_.typical_rows,
            .columns = size_.columns,
            .depth_bytes = size_.depth_bytes,
            .is_integer = is_integer_,
            .is_windowed = size_.is_windowed,
            .has_short_taps = problem_.channels.value % 64 != 0,
            .epilogue_instructions = count_instructions(epilogue_),
            .column_bytes = bytes_of(Spread::ByColumn),
            .result_bytes = width_of(product_.outputs[0]) + bytes_of(Spread::LateMatrix),
            .extra_count = static_cast<int>(extras_.size())};
  }

  [[nodiscard]] KernelPointer build(const Teaming& way) const {
    KernelSource source(lowering_, "persistent/persistent_product");
    const int run_columns = std::gcd(longest_run_, way.columns / 4);
    source.add_slot(0);
    source.add_slot(product_.inputs.size());
    source.define_type("Extras", list_extras(source, way));
    source.define_type("Fill", has_fill(product_)
                                   ? source.view(fill_input, product_.inputs[fill_input])
                                   : "Absent");
    source.add_tensor_map(1, factor(size_.columns, problem_.right), way.columns, run_columns);
    if (!size_.is_windowed) source.add_tensor_map(0, factor(size_.rows, problem_.left), way.rows);
    source.define_type("Element", to_string(product_.inputs[0].dtype));
    source.define_type("Result", to_string(product_.outputs[0].dtype));
    define_epilogue(source);
    source.define_flag("is_windowed", size_.is_windowed);
    source.define_flag(
        "through_l1",
        size_.is_windowed && problem_.channels.value * width_of(product_.inputs[0]) % 32 != 0);
    source.define_index("run_columns", run_columns);
    source.define_index("teams", way.teams);
    source.define_index("team_groups", way.team_groups);
    source.define_index("bands", way.rows / 64 / way.team_groups);
    source.define_index("tile_columns", way.columns);
    source.define_index("stages", way.stages);
    source.define_index("consumer_registers", way.consumer_registers);
    source.define_index("producer_registers", way.producer_registers);

    PersistentProblem problem = problem_;
    problem.reads_early = lowering_.is_constant(1);
    problem.column_tiles = Divisor::of(static_cast<int>(divide_up(size_.columns, way.columns)));
    problem.tiles = static_cast<int>(divide_up(size_.rows, way.rows)) * problem.column_tiles.value;
    problem.steps = static_cast<int>(divide_up(size_.depth_bytes, 128));
    const int places = lowering_.card().multiprocessors;
    const LaunchShape shape{.blocks = static_cast<unsigned>(std::min(problem.tiles, places)),
                            .threads = static_cast<unsigned>(way.threads()),
                            .shared_bytes = static_cast<unsigned>(way.shared_bytes)};
    KernelPointer kernel =
        source.build(shape, way.latency_us, std::as_bytes(std::span(&problem, 1)));
    kernel->name = way.name();
    return kernel;
  }

 private:
  /// Each row of tiles reads all the weights, so these must stay in the L2 cache.
  [[nodiscard]] bool has_usable_factors() const {
    const auto weight_bytes = static_cast<double>(size_.columns * size_.depth_bytes);
    return size_.batch == 1 && size_.copy_bytes == 16 && size_.typical_rows >= 256 &&
           weight_bytes <= lowering_.card().cache_bytes / 3 &&
           problem_.right.row_stride >= problem_.depth &&
           (size_.is_windowed || problem_.left.row_stride >= problem_.depth);
  }

  [[nodiscard]] View factor(std::int64_t rows, const TiledOperand& operand) const {
    View matrix = product_.inputs[0];
    matrix.shape = {rows, problem_.depth};
    matrix.strides = {operand.row_stride, 1};
    return matrix;
  }

  /// Also shortens the runs to what its rows are aligned to.
  std::optional<Matrix> read_matrix(std::size_t operand, const View& whole) {
    const std::optional<View> view =
        reshape(is_conv_ ? select_axes(whole, channels_last_order(whole.rank())) : whole,
                {size_.rows, size_.columns});
    if (!view || (view->strides[1] != 0 && view->strides[1] != 1)) return std::nullopt;
    const Matrix matrix{operand, *view};
    if (matrix.spread() == Spread::LateMatrix)
      longest_run_ =
          static_cast<int>(std::gcd(longest_run_, std::gcd(view->offset, view->strides[0])));
    return matrix;
  }

  bool read_epilogue() {
    const View& output = product_.outputs[0];
    if (size_.columns % 16 != 0 || epilogue_.inputs > PersistentProblem::most_extras) return false;
    longest_run_ =
        static_cast<int>(std::gcd(std::max(16 / width_of(output), 4), size_.columns / 4));
    const std::size_t end = product_.inputs.size();
    const std::optional<Matrix> result = read_matrix(end, output);
    if (!result || result->spread() != Spread::LateMatrix) return false;
    problem_.result.row_stride = static_cast<int>(result->view.strides[0]);
    for (std::size_t input = end + 1 - epilogue_.inputs; input < end; ++input) {
      const std::optional<Matrix> extra =
          read_matrix(input, is_integer_ ? product_.inputs[input] : addend_of(product_, input));
      if (!extra) return false;
      problem_.extra_strides[extras_.size()] = static_cast<int>(extra->view.strides[0]);
      extras_.push_back(*extra);
    }
    return longest_run_ >= 4;
  }

  std::string list_extras(KernelSource& source, const Teaming& way) const {
    int spare_registers = way.spare_registers();
    std::vector<std::string> all;
    for (const Matrix& extra : extras_) {
      source.add_slot(extra.operand);
      Spread spread = extra.spread();
      const int registers = way.thread_sums() * width_of(extra.view) / 4;
      if (spread == Spread::LateMatrix && registers <= spare_registers) {
        spread = Spread::EarlyMatrix;
        spare_registers -= registers;
      }
      all.push_back(
          list_of({fixed_number(std::ssize(all)), std::string(to_string(extra.view.dtype)),
                   fixed_number(static_cast<int>(spread))}));
    }
    return list_of(all);
  }

  void define_epilogue(KernelSource& source) const {
    if (is_integer_) {
      define_byte_types(source, product_);
      source.add_code("#include <braid/cuda/kernels/products/requantize.cuh>");
    }
    std::vector<DType> types = {is_integer_ ? DType::Int32 : product_.inputs[0].dtype};
    for (const Matrix& extra : extras_) types.push_back(extra.view.dtype);
    source.define_result_function("activate", epilogue_, types);
  }

  const Lowering& lowering_;
  const Instruction& product_;
  bool is_integer_, is_conv_;
  PersistentProblem problem_;
  ProductSize size_;
  Expression epilogue_;  ///< With the addends of a product of halves.
  std::vector<Matrix> extras_;
  int longest_run_ = 0;
};

std::vector<Candidate> candidates_of(const std::shared_ptr<const Description>& description,
                                     const std::vector<Teaming>& ways) {
  std::vector<Candidate> candidates;
  candidates.reserve(ways.size());
  for (const Teaming& way : ways) {
    candidates.push_back({way.name(), [description, way] { return description->build(way); }, false,
                          way.latency_us});
  }
  return candidates;
}

}  // namespace

std::vector<Candidate> persistent_candidates(const Lowering& lowering) {
  const auto description = Description::of(lowering);
  if (!description) return {};
  return candidates_of(description, rank_teamings(description->size(), lowering.card()));
}

void add_persistent_candidates(const Lowering& lowering, std::vector<Candidate>& others) {
  const auto description = Description::of(lowering);
  if (!description) return;
  const PersistentSize size = description->size();
  if (!fills_card(size, lowering.card())) return;
  const std::vector<Teaming> ways = rank_teamings(size, lowering.card());
  const bool is_first = !ways.empty() && beats_other_kernels(ways[0], size, lowering.card());
  std::ranges::move(candidates_of(description, ways),
                    std::inserter(others, is_first ? others.begin() : others.end()));
}

}  // namespace braid::cuda
