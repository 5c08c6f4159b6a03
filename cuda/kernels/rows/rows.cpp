#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace braid::cuda {
namespace {

/// Of those that the prologue combines. The others are broadcast, and so matter less.
std::size_t largest_input(const Instruction& instruction) {
  const std::vector<View>& inputs = instruction.inputs;
  std::size_t largest = 0;
  for (const std::size_t extra : extras_of(instruction, 0)) {
    if (footprint(inputs[extra]).size() > footprint(inputs[largest]).size()) largest = extra;
  }
  return largest;
}

/// Its rows, with their elements in the order in which they are stored, unless their order matters.
Rows rows_as_stored(Instruction instruction) {
  const Family family = family_of(instruction);
  if (family == Family::Scan || family == Family::TopK || instruction.opcode == op::arg_max ||
      instruction.opcode == op::arg_min)
    return rows_of(instruction);
  const Axes order = storage_order(instruction.inputs[largest_input(instruction)]);
  Axes axes = row_axes(instruction);
  for (std::int64_t& axis : axes) axis = inverse_permutation(order)[axis];
  attr::axes.set(instruction.attributes, axes);
  for (auto* views : {&instruction.inputs, &instruction.outputs}) {
    for (View& view : *views) view = select_axes(view, order);
  }
  return rows_of(instruction);
}

/// The source of a kernel over rows, with T, row_count and Input defined.
class RowSource : public KernelSource {
 public:
  RowSource(const Lowering& lowering, std::string path)
      : KernelSource(lowering, std::move(path)),
        lowering_(lowering),
        rows_(rows_as_stored(lowering.instruction)),
        core_(core_of(lowering.instruction)) {
    define_type("T", to_string(arithmetic_type(core_)));
    define_size("row_count", rows_.count());
    define_type("Input", wrapped(0, type_of_));
  }

  void define_operand(std::string_view name, std::size_t operand) {
    define_type(name, type_of_(operand));
  }

  void define_output() {
    define_type("Output", wrapped(lowering_.instruction.inputs.size(), type_of_));
  }

  [[nodiscard]] const Instruction& core() const { return core_; }

  /// Defines what row_clusters.cuh needs, `vector_width` and `kept_turns`.
  KernelPointer build_with_groups() {
    const Family family = family_of(lowering_.instruction);
    const auto [vector_width, side_by_side, has_short_runs] = choose_reading();
    const std::int64_t length = lowering_.typical(rows_.length());
    const std::int64_t rows = lowering_.typical(rows_.count());
    const Card& card = lowering_.card();

    // Few rows are shared out among many threads, to fill the card.
    const std::int64_t most_per_block =
        (family == Family::Reduce ? 8192 : 4096) / (has_short_runs ? 4 : 1);
    std::int64_t splits = 1;
    while (card.has_clusters() && family != Family::Scan && splits < 8 &&
           divide_up(rows, side_by_side) * splits <= card.multiprocessors &&
           side_by_side * length > most_per_block * splits)
      splits *= 2;
    const std::int64_t share = divide_up(length, splits);
    const std::int64_t wanted = std::max<std::int64_t>(256 * card.multiprocessors / (rows * splits),
                                                       side_by_side == 1 ? 32 : 1);
    // A large block finds no room until the kernel before it has ended.
    const std::int64_t roomy = (side_by_side == 1 ? 512 : 256) / side_by_side;
    const std::int64_t fewest = std::max(std::min({share / vector_width, wanted, roomy}), splits);
    const auto group = static_cast<std::int64_t>(
        std::bit_ceil<std::uint64_t>(std::clamp(divide_up(share, 32), fewest, 2 * roomy)));
    const std::int64_t threads = std::max<std::int64_t>(side_by_side * group, 128);

    const std::int64_t turns = lowering_.typical(divide_up(share, group * vector_width));
    const std::int64_t most_turns = 32 / vector_width;
    if (family == Family::Normalize) define_index("kept_turns", turns <= most_turns ? turns : 0);
    if (family == Family::Reduce) {
      // Open lengths share one kernel.
      const std::int64_t at_once = lowering_.has_open_sizes() ? 8 : turns;
      define_index("kept_turns", std::clamp<std::int64_t>(at_once, 1, most_turns));
    }
    define_index("vector_width", vector_width);
    define_index("group_size", group);
    define_index("splits", splits);
    define_flag("is_group_adjacent", side_by_side == 1);
    return build(
        {.blocks = static_cast<unsigned>(divide_up(rows_.count(), threads / group) * splits),
         .threads = static_cast<unsigned>(threads),
         .cluster = static_cast<unsigned>(splits)},
        estimate_us(lowering_, kernel_start_us + 0.5, scalar_operations_per_us));
  }

 private:
  struct Reading {
    std::int64_t vector_width;
    std::int64_t side_by_side;  ///< How many neighbouring threads take neighbouring rows.
    bool has_short_runs;        ///< Whether a row lies in pieces that are smaller than a sector.
  };

  [[nodiscard]] Reading choose_reading() const {
    const std::size_t main = largest_input(lowering_.instruction);
    const View& along = rows_.along[main];
    const View& across = rows_.across[main];
    const auto width = static_cast<std::int64_t>(size_of(along.dtype));
    const bool is_contiguous = along.rank() > 0 && along.strides.back() == 1;
    const std::int64_t run = is_contiguous ? along.shape.back() : 1;
    const bool has_short_runs = run < rows_.length() && run * width < 32;
    std::int64_t vector_width = std::gcd(lowering_.factor_of(run), 16 / width);
    if (has_short_runs && run == vector_width && across.rank() > 0 &&
        across.strides.back() == run && run < 16)
      return {run, run == 1 ? 16 : std::min<std::int64_t>(16 / run, 4), true};
    while (vector_width > 1 && lowering_.typical(rows_.length()) / vector_width < 32)
      vector_width /= 2;
    return {vector_width, 1, has_short_runs};
  }

  const Lowering& lowering_;
  Rows rows_;
  Instruction core_;
  std::function<std::string(std::size_t)> type_of_ = [this](std::size_t operand) {
    return rows(operand, rows_.across[operand], rows_.along[operand]);
  };
};

}  // namespace

KernelPointer make_reduce(const Lowering& lowering) {
  RowSource source(lowering, "rows/reduce");
  source.define_kind();
  source.define_output();
  return source.build_with_groups();
}

KernelPointer make_normalize(const Lowering& lowering) {
  RowSource source(lowering, "rows/normalize");
  source.define_kind();
  source.define_number("epsilon", attribute(lowering.instruction, attr::epsilon));
  source.define_flag("masked_to_zero", attribute(lowering.instruction, attr::masked_to_zero));
  std::size_t input = 1;
  bool are_weights_constant = true;
  for (const char* name : {"Scale", "Bias"}) {
    const bool is_given = input < source.core().inputs.size();
    if (is_given && !lowering.is_constant(input)) are_weights_constant = false;
    is_given ? source.define_operand(name, input++) : source.define_type(name, "Absent");
  }
  source.define_flag("are_weights_constant", are_weights_constant);
  source.define_output();
  return source.build_with_groups();
}

KernelPointer make_scan(const Lowering& lowering) {
  RowSource source(lowering, "rows/scan");
  source.define_output();
  return source.build_with_groups();
}

KernelPointer make_sample(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  const View& logits = instruction.inputs[0];
  const auto width = static_cast<std::int64_t>(size_of(logits.dtype));
  constexpr unsigned threads = 1024;
  const Card& card = lowering.card();
  const bool is_split = card.has_clusters() && logits.shape[1] > std::int64_t{8} * threads &&
                        8 * logits.shape[0] <= card.multiprocessors;
  const unsigned splits = is_split ? 8 : 1;
  KernelSource source(lowering, "rows/sample");
  source.define_index("splits", splits);
  source.define_size("row_count", logits.shape[0]);
  source.define_index("group_size", threads);
  source.define_flag("is_group_adjacent", true);
  source.define_index("vector_width", std::gcd(lowering.factor_of(logits.shape[1]), 16 / width));
  source.define_type("Logits", source.rows(0, logits, 1));
  source.define_type("Settings", source.view(1, instruction.inputs[1]));
  source.define_type("Key", source.view(2, instruction.inputs[2]));
  source.define_type("Tokens", source.view(3, instruction.outputs[0]));
  constexpr double logits_per_us = 2e4;
  return source.build(
      {.blocks = static_cast<unsigned>(logits.shape[0] * splits),
       .threads = threads,
       .cluster = splits},
      kernel_start_us + static_cast<double>(logits.shape[1]) / (splits * logits_per_us));
}

KernelPointer make_top_k(const Lowering& lowering) {
  const Instruction& instruction = lowering.instruction;
  RowSource source(lowering, "rows/top_k");
  source.define_flag("wants_largest", attribute(instruction, attr::largest) != 0);
  source.define_operand("Values", 1);
  source.define_operand("Positions", 2);
  constexpr double comparison_us = 0.02;  // The winners compare themselves with their whole row.
  const auto length = static_cast<double>(instruction.inputs[0].shape[axis_of(instruction)]);
  return source.build(
      spread(instruction.inputs[0].size()),
      estimate_us(lowering, kernel_start_us + comparison_us * length, scalar_operations_per_us));
}

}  // namespace braid::cuda
