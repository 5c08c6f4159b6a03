#pragma once

#include <braid/ir/builder.h>
#include <braid/ir/evaluator.h>

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

namespace braid::onnx_import {

using InputValues = std::map<std::string, Array, std::less<>>;

/// Computes, on demand, values of a program that is still being built: shapes, axes, conditions.
class KnownValues {
 public:
  /// A larger input is data, not a setting, and a plan for each of its values would never be
  /// reused.
  static constexpr std::int64_t largest_pinned_input = 4096;

  /// With `origins`, their parameters and buffers may yet be given other values.
  KnownValues(const Program& program, const InputValues& given, const Evaluator& evaluator,
              const training::Origins* origins = nullptr)
      : program_(program), given_(given), evaluator_(evaluator), weights_(origins) {}

  /// Whether `value` depends on no input, state or task, and on no weight that may change.
  [[nodiscard]] bool is_constant(const Value& value);

  /// Pins every input that `value` depends on. Throws InputError if one of them was not given, and
  /// UnsupportedError if it is too large, or if `value` depends on state or a task.
  [[nodiscard]] Array evaluate(const Value& value);

  /// Copies of the inputs whose values have been used.
  [[nodiscard]] const InputValues& pinned() const { return pinned_; }

  /// The names of the constants whose values have been used.
  [[nodiscard]] std::vector<std::string> used_constants() const;

 private:
  struct Origin {
    std::vector<InstructionId> writers;
    bool varies = false;  ///< From one run to the next.
  };

  [[nodiscard]] bool may_change(const Tensor& tensor) const;
  void catch_up();
  void pin(TensorId input);

  /// In program order. Gives storage in `values_` to all that they read or write.
  std::vector<InstructionId> prepare(TensorId wanted);

  const Program& program_;
  const InputValues& given_;
  const Evaluator& evaluator_;
  const training::Origins* weights_;
  std::vector<Origin> origins_;  ///< One for each tensor.
  std::size_t instructions_seen_ = 0;
  std::unordered_map<TensorId, Array> values_;
  InputValues pinned_;
};

}  // namespace braid::onnx_import
