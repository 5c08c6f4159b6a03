#pragma once

// Compiles a step of training, and runs it. docs/training.md is the guide.

#include <braid/engine/instance.h>
#include <braid/engine/ranks.h>
#include <braid/ir/training/step.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

enum class Loss : std::uint8_t {
  CrossEntropy,  ///< The output is [..., classes], and the targets are int64 [...].
  SquaredError,  ///< The targets have the output's type.
  None,          ///< The output is the loss itself, and there are no targets.
};

constexpr std::string_view targets_input = "targets";

/// `model` with one output, "loss", and a last input, "targets". `output` is the one to train, or
/// the first if it is empty. For cross-entropy, it may be logits or their softmax.
[[nodiscard]] Program with_loss(Program model, Loss loss, std::string_view output = {});

/// A step of training on one device, with its parameters and the optimiser's state.
class Trainer {
 public:
  struct Result {
    double loss = 0;                      ///< Before the update, and the mean over all ranks.
    std::optional<double> gradient_norm;  ///< Before clipping, if there is any.
  };

  /// `forward` computes the loss. Precision::BFloat16 sets `settings.compute`, and Float16 is
  /// refused. With `ranks`, even if there is one, gradients are averaged by an AllReduce, and all
  /// ranks make their trainers together and step together.
  Trainer(const Program& forward, training::Settings settings, Options options = {},
          const training::Snapshot& start = {}, const std::optional<Ranks>& ranks = {});
  Trainer(Trainer&& other) noexcept;
  Trainer& operator=(Trainer&& other) noexcept;
  ~Trainer();

  /// One run on this rank's `batch`, which has each input of `forward`. Throws RunError if the run
  /// fails or the loss is not finite. The step is then not taken, and training may go on, unless a
  /// task, the device or another rank failed: after that, every call throws.
  Result step(NamedArrays batch, double learning_rate);

  /// Throws RunError, naming the tensor, if a value is not finite: a snapshot is always usable.
  /// It keeps the frozen parameters that `start` gave, and the kernels that tuning chose.
  [[nodiscard]] training::Snapshot snapshot();

  [[nodiscard]] const Plan& plan() const;
  [[nodiscard]] const training::Census& census() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace braid
