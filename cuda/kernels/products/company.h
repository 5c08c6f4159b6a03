#pragma once

#include <braid/scheduler/device/device.h>

#include <algorithm>

namespace braid::cuda {

/// How far a product should spare the card for the rest of its plan. Each figure is from 0 to 1.
struct Company {
  static Company of(const scheduler::KernelOptions& options) {
    const auto scaled = [](std::size_t count) {
      return std::min(static_cast<double>(count) / 4, 1.0);
    };
    return {scaled(options.concurrent_kernels), scaled(options.slack)};
  }

  /// What the others lose to a kernel that takes `latency_us` alone, with `load` blocks on the
  /// average multiprocessor. It is fitted to the times of whole models on an H200.
  [[nodiscard]] double delay_us(double latency_us, double load) const {
    return (0.13 + 0.68 * crowding) * std::min(load, 3.0) +
           (0.26 * crowding + 0.68 * slack) * std::min(load, 1.0) * latency_us;
  }

  double crowding = 0;  ///< How many kernels run beside it.
  double slack = 0;     ///< How late it could end.
};

}  // namespace braid::cuda
