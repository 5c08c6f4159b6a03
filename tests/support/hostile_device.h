#pragma once

#include <braid/scheduler/device/device.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace braid::testing {

/// Queues work under CUDA's rules for streams and events, and runs the CPU's kernels in a seeded
/// order that uses every freedom those rules leave. It knows nothing of plans: it watches the bytes
/// that kernels touch, and reports what streams and events did not order, whether or not this
/// run's result shows it.
///
/// A run is taken to last from one `synchronize` to the next on the same stream. The handle of
/// a stream, for `borrow_stream`, is its address.
class HostileDevice : public scheduler::Device {
 public:
  static std::shared_ptr<HostileDevice> create(std::uint64_t seed);

  /// Also checks the explicit edges of `program`, whose instructions must have distinct names.
  virtual void watch_explicit_edges(const Program& program) = 0;

  /// Makes the `count`th launch from now throw.
  virtual void fail_launch(int count) = 0;

  /// Makes every later `when_done` report a fault.
  virtual void break_down() = 0;

  /// Whether every kernel and copy has run. Those of a stream that is destroyed first never do.
  [[nodiscard]] virtual bool is_idle() = 0;

  /// Missing orders and misuses of streams, in words. Forgets them.
  virtual std::vector<std::string> take_reports() = 0;
};

}  // namespace braid::testing
