#include <braid/cuda/kernels/common/generated.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/rows.h>
#include <braid/ir/region.h>

#include <algorithm>
#include <bit>
#include <numeric>

namespace braid::cuda {
namespace {

/// The source of a kernel over rows, with T, row_count and Input defined.
class RowSource : public KernelSource {
 public:
  RowSource(const Lowering& lowering, std::string path)
      : KernelSource(lowering, std::move(path)),
        lowering_(lowering),
        rows_(rows_of(lowering.instruction)),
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

  /// Defines what row_groups.cuh needs, `vector_width` and `kept_turns`. Few rows get large groups,
  /// to fill the card.
  KernelPointer build_with_groups() {
    const auto is_contiguous = [](const View& view) {
      return view.rank() > 0 && view.strides.back() == 1;
    };
    const std::size_t main = largest_input();
    const bool is_adjacent = is_contiguous(rows_.along[main]) || !is_contiguous(rows_.across[main]);
    const auto width = static_cast<std::int64_t>(size_of(rows_.along[main].dtype));
    std::int64_t vector_width =
        is_adjacent ? std::gcd(lowering_.factor_of(rows_.length()), 16 / width) : 1;
    const std::int64_t length = lowering_.typical(rows_.length());
    while (vector_width > 1 && length / vector_width < 32) vector_width /= 2;

    const std::int64_t packs = std::max<std::int64_t>(length / vector_width, 1);
    const std::int64_t wanted =
        256 * lowering_.card().multiprocessors / lowering_.typical(rows_.count());
    std::int64_t group =
        std::max(divide_up(length, 32),
                 std::min(packs, std::max<std::int64_t>(wanted, is_adjacent ? 32 : 1)));
    group = std::min<std::int64_t>(std::bit_ceil<std::uint64_t>(group), is_adjacent ? 1024 : 16);
    const std::int64_t threads = std::max<std::int64_t>(is_adjacent ? group : 16 * group, 128);

    const std::int64_t turns = lowering_.typical(divide_up(length, group * vector_width));
    if (family_of(lowering_.instruction) == Family::Normalize)
      define_index("kept_turns", turns * vector_width <= 32 ? turns : 0);
    define_index("vector_width", vector_width);
    define_index("group_size", group);
    define_flag("is_group_adjacent", is_adjacent);
    return build({.blocks = static_cast<unsigned>(divide_up(rows_.count(), threads / group)),
                  .threads = static_cast<unsigned>(threads)},
                 estimate_us(lowering_, kernel_start_us + 0.5, scalar_operations_per_us));
  }

 private:
  /// Of those that the prologue combines. The others are broadcast, and so matter less.
  [[nodiscard]] std::size_t largest_input() const {
    const std::vector<View>& inputs = lowering_.instruction.inputs;
    std::size_t largest = 0;
    for (const std::size_t extra : extras_of(lowering_.instruction, 0)) {
      if (footprint(inputs[extra]).size() > footprint(inputs[largest]).size()) largest = extra;
    }
    return largest;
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
  KernelSource source(lowering, "rows/sample");
  source.define_size("row_count", logits.shape[0]);
  source.define_index("group_size", threads);
  source.define_flag("is_group_adjacent", true);
  source.define_index("vector_width", std::gcd(lowering.factor_of(logits.shape[1]), 16 / width));
  source.define_type("Logits", source.rows(0, logits, 1));
  source.define_type("Settings", source.view(1, instruction.inputs[1]));
  source.define_type("Key", source.view(2, instruction.inputs[2]));
  source.define_type("Tokens", source.view(3, instruction.outputs[0]));
  constexpr double logits_per_us = 2e4;
  return source.build({.blocks = static_cast<unsigned>(logits.shape[0]), .threads = threads},
                      kernel_start_us + static_cast<double>(logits.shape[1]) / logits_per_us);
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
