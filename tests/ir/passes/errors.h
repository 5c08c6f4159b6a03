#pragma once

#include <braid/cpu/device.h>

#include <algorithm>
#include <vector>

#include "support/differential.h"

namespace braid::passes {

inline double worst_error(const std::vector<Array>& actual, const std::vector<Array>& expected) {
  double worst = 0;
  for (std::size_t i = 0; i < expected.size(); ++i)
    worst = std::max(worst, relative_error(actual.at(i), expected[i]));
  return worst;
}

inline double error_on_cpu(const Program& changed, const Program& original) {
  const auto device = cpu::make_device();
  return worst_error(testing::observe_serial_runs(changed, device),
                     testing::observe_serial_runs(original, device));
}

}  // namespace braid::passes
