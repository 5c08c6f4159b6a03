#pragma once

#include <braid/ir/builder.h>
#include <braid/ir/evaluator.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

namespace braid::onnx_import {

using InputValues = std::map<std::string, Array, std::less<>>;

/// Which inputs may be compiled in by value, where a size or a condition depends on them.
enum class Pinning : std::uint8_t {
  Any,    ///< All small ones, whatever is computed from them.
  Sizes,  ///< Only those that are themselves the size or the condition.
  None,
};

/// Computes, on demand, values of a program that is still being built: shapes, axes, conditions.
class KnownValues {
 public:
  /// A larger input is data, not a setting, and a plan for each of its values would never be
  /// reused.
  static constexpr std::int64_t largest_pinned_input = 4096;

  /// With `origins`, their parameters and buffers may yet be given other values.
  KnownValues(const Program& program, const InputValues& given, const Evaluator& evaluator,
              const training::Origins* origins = nullptr, Pinning pinning = Pinning::Any)
      : program_(program),
        given_(given),
        evaluator_(evaluator),
        weights_(origins),
        pinning_(pinning) {}

  [[nodiscard]] Pinning pinning() const { return pinning_; }

  /// Whether the program may have branches and loops. Neither training nor a growing cache can
  /// pass through one.
  [[nodiscard]] bool allows_bodies() const { return allows_bodies_ && weights_ == nullptr; }
  void forbid_bodies() { allows_bodies_ = false; }

  /// The builder is about to take back its instructions from `first` on.
  void forget_from(InstructionId first);

  /// Whether `value` depends on no input, state or task, and on no weight that may change.
  [[nodiscard]] bool is_constant(const Value& value);

  /// Pins every input that `value` depends on. Throws InputError if one of them was not given, and
  /// DependsOnDataError if one cannot be pinned, or if `value` depends on state or a task.
  [[nodiscard]] Array evaluate(const Value& value);

  /// Copies of the inputs whose values have been used.
  [[nodiscard]] const InputValues& pinned() const { return pinned_; }

  /// The names of the constants whose values have been used.
  [[nodiscard]] std::vector<std::string> used_constants() const;

 private:
  struct Origin {
    std::vector<InstructionId> writers;
    bool varies = false;       ///< From one run to the next.
    bool is_computed = false;  ///< From what varies, and not just copied from it.
  };

  [[nodiscard]] bool may_change(const Tensor& tensor) const;
  void catch_up();
  void pin(TensorId input);
  void require_known(TensorId id, const Value& wanted) const;

  /// In program order. Gives storage in `values_` to all that they read or write.
  std::vector<InstructionId> prepare(const Value& wanted);

  const Program& program_;
  const InputValues& given_;
  const Evaluator& evaluator_;
  const training::Origins* weights_;
  Pinning pinning_;
  bool allows_bodies_ = true;
  std::vector<Origin> origins_;  ///< One for each tensor.
  std::size_t instructions_seen_ = 0;
  std::unordered_map<TensorId, Array> values_;
  InputValues pinned_;
};

}  // namespace braid::onnx_import
