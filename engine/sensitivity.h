#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/options.h>
#include <braid/ir/program.h>

#include <cstdint>
#include <vector>

namespace braid {

/// How far rounding moves a program's outputs for one set of inputs.
///
/// It interprets the program as it was written, on the CPU in float32, and rounds at random to as
/// many bits as `precision` and the program's types keep. No pass, plan, half-precision kernel or
/// GPU takes part, so a fault in those cannot enlarge the result.
class Sensitivity {
 public:
  /// Runs the program once without that rounding. Throws UnsupportedError for a host or device
  /// task.
  Sensitivity(Program program, const NamedArrays& inputs, Precision precision);

  /// For each element of each output, its distance from the first run in a run with the rounding of
  /// `seed`, to `fewer_bits` less than usual. It is 0 where either is not finite.
  [[nodiscard]] std::vector<std::vector<double>> deviations(std::uint32_t seed,
                                                            int fewer_bits = 0) const;

 private:
  class Run;

  /// The significant bits that a tensor keeps; 0 for all that it has.
  struct Bits {
    int written = 0;
    int read = 0;  ///< Of a half type's input or constant, which was rounded before the run.
  };

  Program program_;  ///< With float32 for the half types, and with the inputs as values.
  std::vector<Bits> bits_;
  int factor_bits_ = 0;
  std::vector<Array> exact_;
};

}  // namespace braid
