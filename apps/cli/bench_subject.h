#pragma once

#include <braid/engine/config.h>

#include <optional>
#include <vector>

#include "cli/accuracy.h"
#include "cli/commands.h"
#include "cli/json.h"
#include "cli/source.h"
#include "common/timing.h"

namespace braid::apps {

/// One combination of settings, and what has been found out about it.
struct Variant {
  Options options;
  std::optional<Plan> plan;
  double compile_ms = 0;
  std::vector<Trial> rounds;  ///< Their times alone.
  Failure outcome{Exit::Done, {}};
};

/// One model, compiled once, so that all its variants have the same kernels and must give the same
/// bits.
class Subject {
 public:
  Subject(Config config, const Request& request);

  /// Times one more round of the variant, unless it has failed. Does not throw.
  void try_once(Variant& variant) const;

  [[nodiscard]] Json describe(const Variant& variant) const;

 private:
  Source source_;
  std::optional<Plan> base_;
  double first_compile_ms_ = 0;
  int runs_ = 0;  ///< 0 if the costs are another device's, so that only predictions mean anything.
  Trial reference_;
  std::vector<Comparison> comparisons_;
};

}  // namespace braid::apps
