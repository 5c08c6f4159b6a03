#pragma once

// A gradient rule adds the instructions that take the gradient of an instruction's first output to
// those of its inputs. The files in this folder follow those of ir/operators/.

#include <braid/ir/element.h>
#include <braid/ir/training/adjoints.h>
#include <braid/ir/training/term.h>

#include <map>
#include <vector>

namespace braid::training {

/// What a rule works with. It is called only if some input is wanted.
struct Backward {
  const Instruction& instruction;
  Value gradient;  ///< Of the first output. It may be broadcast, and of any floating type.
  std::vector<bool> wanted;
  Adjoints& adjoints;

  [[nodiscard]] Builder& builder() const { return gradient.builder(); }
  [[nodiscard]] Value input(std::size_t i) const { return {builder(), instruction.inputs[i]}; }
  [[nodiscard]] Value output(std::size_t i = 0) const {
    return {builder(), instruction.outputs[i]};
  }

  /// False for an input that is not there.
  [[nodiscard]] bool wants(std::size_t i) const { return i < wanted.size() && wanted[i]; }

  /// The type for sums and other values between the steps of a rule.
  [[nodiscard]] DType wide() const { return arithmetic_type(instruction.outputs[0].dtype); }

  /// If it is wanted, computes `term` as the gradient of `region`, which is input `i`'s by default.
  void give(std::size_t i, const Term& term) const {
    if (wants(i)) give(i, instruction.inputs[i], term);
  }
  void give(std::size_t i, const View& region, const Term& term) const {
    if (!wants(i) || term.is_zero()) return;
    adjoints.add(region, compute(term, adjoints.type_for(region)).broadcast_to(region.shape));
  }
};

using Rules = std::map<Opcode, void (*)(const Backward&)>;

Rules elementwise_rules();
Rules matmul_rules();
Rules movement_rules();
Rules row_rules();
Rules window_rules();

/// For a matmul or conv with at most a relu: serves the addends, and gives the gradient of the
/// sums, in the type of the factors.
[[nodiscard]] Value through_epilogue(const Backward& product);

/// Those of the first `count` axes along which `view` stays on one element.
[[nodiscard]] inline Axes shared_axes(const View& view, std::int64_t count) {
  Axes axes = all_axes(count);
  std::erase_if(axes, [&](auto axis) { return view.strides[axis] != 0 && view.shape[axis] != 1; });
  return axes;
}

/// `x` itself if it has that type.
[[nodiscard]] inline Value stored_as(const Value& x, DType dtype) {
  return x.dtype() == dtype ? x : compute(as(x, dtype), dtype);
}

/// A result like `model`, zero but where `updates` are added at `indices`, as `scatter` takes them.
[[nodiscard]] Value scatter_into_zeros(const Value& model, const Value& updates,
                                       const std::vector<Value>& indices);

}  // namespace braid::training
