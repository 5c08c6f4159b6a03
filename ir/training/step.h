#pragma once

// Turns a program with a scalar loss into one step of training, which is an ordinary program:
// compile it, and each run is a step. docs/training.md is the reference.

#include <braid/ir/builder.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid::training {

/// With PyTorch's formulas.
enum class Optimiser : std::uint8_t { Sgd, Adam, AdamW };

struct Settings {
  std::string loss = "loss";  ///< The output to minimise: one floating element.

  /// Parameters to leave as they are. In a pattern, `*` stands for any text.
  std::vector<std::string> frozen;

  Optimiser optimiser = Optimiser::AdamW;
  double momentum = 0;  ///< For Sgd.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;

  /// All gradients together are scaled down to this L2 norm.
  std::optional<double> max_gradient_norm;

  /// Every this many runs, the parameters move by the mean of those runs' gradients.
  std::int64_t accumulation = 1;

  /// With BFloat16, float32 products run in that type. Master weights and moments stay float32.
  DType compute = DType::Float32;

  std::uint64_t seed = 0;  ///< Of dropout.

  /// The step stops after this category, and only Optimisation changes any state. Gradient adds
  /// an output "gradients/NAME" for each parameter.
  Category until = Category::Optimisation;
};

/// This process's place in data-parallel training.
struct Replica {
  std::int64_t rank = 0;  ///< Each rank draws its own dropout masks.

  /// Adds the instructions that average a flat, contiguous `bucket` over all ranks, and returns a
  /// new value of the same type; `bucket` is not mutable. It is called for the loss, as a bucket of
  /// one element, and then for the buckets of gradients in the order in which the backward pass
  /// fills them. The calls are the same on every rank.
  std::function<Value(const Value& bucket)> average;
};

/// All that training has learnt, in host memory, whatever the step's own layout:
///
///   parameters/NAME                    in the shape of the constant; float32, or float64 if it is
///   momentum/NAME                      for Sgd with momentum
///   first_moment/NAME, second_moment/NAME   for Adam and AdamW
///   accumulated/NAME                   with accumulation
///   state/NAME                         the forward program's own state, if it has any
///   runs                               int64[]: the runs so far. With the seed, this is all the
///                                      state of dropout's generator.
using Snapshot = std::map<std::string, Array, std::less<>>;

/// A float32 scalar, and the last input of a step that optimises.
constexpr std::string_view learning_rate_input = "learning_rate";

/// A scalar, and the first output: the loss before the update, averaged over ranks. A run changes
/// no parameter, moment or count if that or the gradients' norm is not finite, or if an index is
/// out of range.
constexpr std::string_view loss_output = "loss";

/// With `max_gradient_norm`, the second output: the norm before clipping.
constexpr std::string_view gradient_norm_output = "gradient_norm";

/// What a step trains.
struct Census {
  std::int64_t parameters = 0;       ///< Single numbers, in all that is `trained`.
  std::vector<std::string> trained;  ///< In the order of their constants.
  std::vector<std::string>
      untrained;                    ///< Buffers, numbers, and what is frozen or gets no gradient.
  std::vector<std::string> doubts;  ///< Why a new run would be refused.
};

class Step {
 public:
  /// docs/training.md says which constants of `forward` are parameters. A `start` that is not empty
  /// must be a whole snapshot of a step like this one, or hold parameters alone. Throws InputError
  /// for bad settings or a snapshot that does not fit. Throws UnsupportedError where there is no
  /// gradient, or if a new run would train an exported module otherwise than PyTorch does.
  Step(const Program& forward, const Settings& settings, const Snapshot& start = {},
       const Replica& replica = {});

  /// It has the inputs of `forward`, in their order. Its state starts at `start`.
  [[nodiscard]] const Program& program() const;

  /// In the order of their constants.
  [[nodiscard]] std::vector<std::string> parameter_names() const;

  [[nodiscard]] const Census& census() const;

  /// `read_state` is `Instance::read_state` of an instance of the program. The snapshot keeps the
  /// parameters of `start` that are not trained.
  [[nodiscard]] Snapshot snapshot(const std::function<Array(std::string_view)>& read_state) const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// `forward` with the snapshot's parameters as its constants. Dropout does nothing in it. Throws
/// InputError if a parameter is unknown or of another shape.
[[nodiscard]] Program with_parameters(Program forward, const Snapshot& snapshot);

/// Only what the named outputs need: other outputs go, and so do inputs that nothing then reads,
/// such as the targets of a loss.
[[nodiscard]] Program only_outputs(Program program, const std::vector<std::string>& names);

}  // namespace braid::training
