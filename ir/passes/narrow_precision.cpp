#include <braid/ir/passes/passes.h>
#include <braid/ir/passes/rewrite.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace braid::passes {
namespace {

template <std::size_t Count>
bool is_among(std::string_view opcode, const std::array<std::string_view, Count>& opcodes) {
  return std::ranges::find(opcodes, opcode) != opcodes.end();
}

/// Whether ordinary inputs can give results beyond float16, which ends at 65504, or, as with a cast
/// of positions, whole numbers that it cannot tell apart.
bool can_grow(const Instruction& instruction) {
  constexpr std::array<std::string_view, 9> growing = {
      "exp", "pow", "sinh", "cosh", "reciprocal", "reduce_sum", "reduce_prod", "cumsum", "fused"};
  const std::vector<View>& inputs = instruction.inputs;
  const bool is_square = instruction.opcode == "mul" && inputs[0] == inputs[1];
  const bool is_from_integer = instruction.opcode == "copy" && !is_floating(inputs[0].dtype) &&
                               inputs[0].dtype != DType::Bool;
  return is_among(instruction.opcode, growing) || is_square || is_from_integer;
}

/// Whether the results are of ordinary size, whatever the inputs.
bool brings_back(const Instruction& instruction) {
  constexpr std::array<std::string_view, 9> bounded = {
      "attention", "softmax", "layer_norm", "rms_norm", "sigmoid", "tanh", "erf", "sin", "cos"};
  return is_among(instruction.opcode, bounded);
}

bool overflows_float16(const Array& constant) {
  return std::ranges::any_of(constant.elements<float>(), [](float value) {
    return std::isfinite(value) && std::fabs(value) > 65504;
  });
}

class Narrower {
 public:
  Narrower(Program program, DType dtype)
      : tensors_(program.tensors.size()), rewrite_(std::move(program)), dtype_(dtype) {}

  Program run() {
    find_tensors_to_narrow();
    for (const InstructionId id : rewrite_.ids()) retype(id);
    return rewrite_.finish();
  }

 private:
  /// How large a tensor's values may be.
  enum class Range : std::uint8_t {
    Ordinary,
    Grown,  ///< Until the next product, which takes it that a normalisation has come between.
    Huge,   ///< It holds a constant that float16 cannot.
  };

  void find_tensors_to_narrow() {
    ranges_.assign(tensors_, Range::Ordinary);
    for (TensorId id = 0; id < tensors_; ++id) {
      const Tensor& tensor = rewrite_.tensor(id);
      if (tensor.role == Role::Constant && tensor.type.dtype == DType::Float32 &&
          overflows_float16(tensor.value)) {
        ranges_[id] = Range::Huge;
      }
    }
    for (const InstructionId id : rewrite_.ids()) {
      const Range range = range_of_result(rewrite_[id]);
      for (const View& output : rewrite_[id].outputs) {
        ranges_[output.tensor] = std::max(ranges_[output.tensor], range);
      }
    }
    for (TensorId id = 0; id < tensors_; ++id) {
      Tensor& tensor = rewrite_.tensor(id);
      // A lone number costs nothing to keep, and is often an epsilon that would round to zero.
      const bool is_weight = tensor.role == Role::Constant && tensor.value.size() > 1;
      const bool is_activation =
          tensor.role == Role::Temporary && !tensor.is_mutable && !tensor.on_host;
      if (tensor.type.dtype == DType::Float32 && ranges_[id] == Range::Ordinary &&
          (is_weight || is_activation)) {
        tensor.type.dtype = dtype_;
        if (is_weight) tensor.value = tensor.value.converted(dtype_);
      }
    }
  }

  [[nodiscard]] Range range_of_result(const Instruction& instruction) const {
    Range range = Range::Ordinary;
    for (const View& input : instruction.inputs) {
      if (is_floating(input.dtype)) range = std::max(range, ranges_[input.tensor]);
    }
    if (brings_back(instruction) || (is_product(instruction) && range != Range::Huge)) {
      return Range::Ordinary;
    }
    return can_grow(instruction) ? std::max(range, Range::Grown) : range;
  }

  static bool is_product(const Instruction& instruction) {
    return instruction.opcode == "matmul" || instruction.opcode == "conv" ||
           instruction.opcode == "attention";
  }

  void retype(InstructionId id) {
    Instruction instruction = rewrite_[id];
    for (auto* views : {&instruction.inputs, &instruction.outputs}) {
      for (View& view : *views) view.dtype = rewrite_.tensor(view.tensor).type.dtype;
    }
    if (is_product(instruction) && rewrite_.is_pure(id)) {
      for (View& factor :
           std::span(instruction.inputs).first(instruction.opcode == "attention" ? 3 : 2)) {
        if (factor.dtype == DType::Float32 && factor.size() > 0 &&
            ranges_[factor.tensor] != Range::Huge) {
          const Axes order = instruction.opcode == "conv" ? channels_last_order(factor.rank())
                                                          : storage_order(factor);
          factor = rewrite_.copy_before(id, factor, dtype_, order, factor.rank());
        }
      }
    }
    rewrite_.replace(id, std::move(instruction));
  }

  std::size_t tensors_;
  Rewrite rewrite_;
  DType dtype_;
  std::vector<Range> ranges_;
};

}  // namespace

Program narrow_precision(Program program, DType dtype) {
  return Narrower(std::move(program), dtype).run();
}

}  // namespace braid::passes
