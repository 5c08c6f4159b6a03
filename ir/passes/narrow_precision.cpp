// Only what pays is narrowed: the factors of products, their results, and what leads to a factor
// through operators that rounding does not upset. So are the rows of a norm that is rounded to 8
// bits, which are as good as a factor. Of those, whatever may not fit stays as it is,
// and so do the operands of an instruction that asks for full precision.
//
// Nothing is known of the caller's values, so there is a limit: an input that reaches a product as
// a factor, and the sums of a product of ordinary factors, must lie within the narrow type's range.

#include <braid/ir/expression.h>
#include <braid/ir/operator.h>
#include <braid/ir/operators/quantized.h>
#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/ranges.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/precision.h>
#include <braid/ir/region.h>
#include <braid/ir/view.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <map>

namespace braid::passes {
namespace {

bool is_tolerant(Opcode opcode) { return definition_of(opcode).rounding == Rounding::Tolerant; }

bool is_tolerant(const Expression& expression) {
  return std::ranges::all_of(expression.steps, [](const Expression::Step& step) {
    const Opcode opcode = step.opcode;
    return is_tolerant(opcode) && (is_floating(step.dtype) || opcode == op::is_nan);
  });
}

/// Of a product, this concerns the addends or the mask.
bool is_tolerant(const Instruction& instruction) {
  if (has_full_precision(instruction)) return false;
  if (family_of(instruction) == Family::Elementwise) return is_tolerant(expression_of(instruction));
  return is_tolerant(instruction.opcode) && is_tolerant(instruction.epilogue);
}

bool survives_conversion(const Array& values, DType dtype) {
  const TensorType flag{DType::Bool, {}};
  const auto compare = [=](std::span<const Array> sources) {
    const Array& exact = sources[0];
    return Array::from_integers(flag, {exact.converted(dtype).converted(exact.dtype()) == exact});
  };
  const std::string recipe = "survives " + std::string(to_string(dtype));
  return derive(recipe, {values}, flag, compare).elements<bool>()[0];
}

class Narrower {
 public:
  Narrower(Program program, DType dtype)
      : uses_(program.tensors.size(), Use::Indifferent),
        factor_elements_(program.tensors.size(), 0),
        rewrite_(std::move(program)),
        ranges_(find_ranges(rewrite_, uses_.size())),
        dtype_(dtype) {}

  Program run() {
    const std::vector<InstructionId> ids = rewrite_.ids();
    std::for_each(ids.rbegin(), ids.rend(), [&](InstructionId id) { note_uses(id); });
    for (TensorId id = 0; id < uses_.size(); ++id) {
      if (!should_narrow(id)) continue;
      Tensor& tensor = rewrite_.tensor(id);
      tensor.type.dtype = dtype_;
      if (tensor.role == Role::Constant) tensor.value = derive_converted(tensor.value, dtype_);
    }
    for (const InstructionId id : ids) retype(id);
    return rewrite_.finish();
  }

 private:
  /// What a tensor's readers want of it. The last of these that any of them wants holds.
  enum class Use : std::uint8_t { Indifferent, Narrow, Exact };

  Use& use_of(const View& view) { return uses_[rewrite_.home(view.tensor)]; }
  void want(const View& view, Use use) { use_of(view) = std::max(use_of(view), use); }

  [[nodiscard]] bool fits(TensorId id) const { return ranges_[id] <= Range::Scale; }

  [[nodiscard]] bool should_narrow(TensorId id) const {
    const Tensor& tensor = rewrite_.tensor(id);
    const bool is_ours = tensor.role == Role::Constant ||
                         (tensor.role == Role::Temporary && !tensor.is_mutable && !tensor.on_host);
    return is_ours && tensor.type.dtype == DType::Float32 && uses_[id] == Use::Narrow && fits(id);
  }

  [[nodiscard]] bool is_narrow_product(InstructionId id) const {
    const std::span factors = factors_of(rewrite_[id]);
    const auto can_narrow = [&](const View& factor) {
      return rewrite_.is_updated(factor) ? factor.dtype == dtype_ : fits(factor.tensor);
    };
    return !factors.empty() && rewrite_.is_pure(id) && !has_full_precision(rewrite_[id]) &&
           std::ranges::all_of(factors, can_narrow);
  }

  /// Whether all that reads `result` divides it by a scale, and rounds that to at most 8 bits.
  [[nodiscard]] bool is_only_quantized(const View& result) const {
    const auto all_readers = [&](const View& view, Opcode opcode, const auto& holds) {
      const Instructions& readers = rewrite_.readers(view.tensor);
      return rewrite_.tensor(view.tensor).role == Role::Temporary &&
             std::ranges::all_of(readers, [&](InstructionId id) {
               const Instruction& reader = rewrite_[id];
               return reader.opcode == opcode && reader.inputs[0].tensor == view.tensor &&
                      holds(reader);
             });
    };
    const auto has_few_codes = [&](const Instruction& rounding) {
      const std::optional<double> low = rewrite_.scalar_value(rounding.inputs[1]);
      const std::optional<double> high = rewrite_.scalar_value(rounding.inputs[2]);
      return low && high && *high - *low < 256;
    };
    return all_readers(result, op::div, [&](const Instruction& division) {
      return all_readers(division.outputs[0], op::quantize, has_few_codes);
    });
  }

  /// Passes what is wanted of an instruction's result on to its inputs.
  void note_uses(InstructionId id) {
    const Instruction& instruction = rewrite_[id];
    const std::span factors = factors_of(instruction);
    for (const View& output : instruction.outputs) {
      if (is_opaque(instruction) || has_full_precision(instruction)) want(output, Use::Exact);
    }
    const Use of_factors = is_narrow_product(id) ? Use::Narrow : Use::Exact;
    for (const View& factor : factors) {
      want(factor, of_factors);
      if (of_factors == Use::Narrow && !rewrite_.is_updated(factor))
        factor_elements_[factor.tensor] += distinct_elements(factor);
    }
    if (!factors.empty()) want(instruction.outputs[0], of_factors);

    const bool is_norm = instruction.opcode == op::layer_norm || instruction.opcode == op::rms_norm;
    const Use use = !is_tolerant(instruction) ? Use::Exact
                    : is_norm && is_only_quantized(instruction.outputs[0])
                        ? Use::Narrow
                        : use_of(instruction.outputs[0]);
    for (const View& input : std::span(instruction.inputs).subspan(factors.size())) {
      const bool is_kept =
          use == Use::Narrow && rewrite_.is_constant(input) && !gains(instruction, input);
      want(input, is_kept ? Use::Indifferent : use);
    }
  }

  /// Whether to narrow a constant that is not a factor. Most are small, and cost nothing to keep.
  [[nodiscard]] bool gains(const Instruction& reader, const View& constant) const {
    if (reader.opcode == op::attention)
      return is_floating(constant.dtype) &&
             survives_conversion(rewrite_.tensor(constant.tensor).value, dtype_);
    if (reader.opcode == op::block_matmul && constant == reader.inputs[scales_input]) return false;
    if (reader.opcode == op::block_matmul && constant == reader.inputs[zeros_input]) return false;
    const bool is_table_or_addend = reader.opcode == op::gather || !factors_of(reader).empty();
    return is_table_or_addend && should_narrow(reader.outputs[0].tensor);
  }

  void retype(InstructionId id) {
    Instruction instruction = rewrite_[id];
    for (auto* views : {&instruction.inputs, &instruction.outputs}) {
      for (View& view : *views) view.dtype = rewrite_.tensor(view.tensor).type.dtype;
    }
    if (is_narrow_product(id)) {
      for (View& factor : std::span(instruction.inputs).first(factors_of(instruction).size())) {
        if (factor.dtype == DType::Float32 && factor.size() > 0) factor = narrow_copy(id, factor);
      }
    }
    rewrite_.replace(id, std::move(instruction));
  }

  /// Matrices that make up most of a tensor share one copy of it, and so stay siblings.
  View narrow_copy(InstructionId id, View factor) {
    const std::int64_t rank = factor.rank();
    if (rewrite_[id].opcode == op::conv) {
      return rewrite_.copy_before(id, factor, dtype_, channels_last_order(rank), rank);
    }
    const View whole = whole_view(factor.tensor, rewrite_.tensor(factor.tensor).type);
    if (rewrite_.arrives_in_parts(whole.tensor) ||
        2 * factor_elements_[whole.tensor] < whole.size()) {
      return rewrite_.copy_before(id, factor, dtype_, storage_order(factor), rank);
    }
    const auto [copy, is_new] = copies_.try_emplace(whole.tensor);
    if (is_new) copy->second = rewrite_.copy_before(id, whole, dtype_, {}).tensor;
    factor.tensor = copy->second;
    factor.dtype = dtype_;
    return factor;
  }

  std::vector<Use> uses_;
  std::vector<std::int64_t> factor_elements_;  ///< How many of each tensor's are read as factors.
  Rewrite rewrite_;
  std::vector<Range> ranges_;
  DType dtype_;
  std::map<TensorId, TensorId> copies_;
};

}  // namespace

Program narrow_precision(Program program, DType dtype) {
  return Narrower(std::move(program), dtype).run();
}

}  // namespace braid::passes
