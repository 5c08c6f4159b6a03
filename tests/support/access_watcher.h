#pragma once

#include <braid/scheduler/device/device.h>

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace braid::testing {

/// How much of each stream is sure to have run.
using VectorClock = std::map<std::size_t, std::uint64_t>;

/// One piece of queued work.
struct Moment {
  std::size_t stream = 0;
  VectorClock clock;  ///< Includes the work itself.

  [[nodiscard]] bool is_before(const VectorClock& later) const {
    const auto seen = later.find(stream);
    return seen != later.end() && seen->second >= clock.at(stream);
  }
};

/// A race detector over real addresses.
class AccessWatcher {
 public:
  void watch_explicit_edges(const Program& program);

  /// Notes a kernel as it runs.
  void observe(const Moment& moment, const Instruction& instruction,
               const scheduler::Arguments& arguments, std::size_t scratch_bytes);

  /// The host has waited for `moment`. All work so far must precede it, and all later work follow.
  void end_run(const Moment& moment, bool has_work_left);

  /// A new stream belongs to no earlier run.
  void forget_run() { run_start_.clear(); }

  std::vector<std::string> reports;

 private:
  using Bytes = std::vector<std::pair<const std::byte*, const std::byte*>>;

  struct Observation {
    Moment moment;
    std::string name;
    Bytes reads;
    Bytes writes;
  };

  std::vector<Observation> seen_;
  std::vector<Moment> run_start_;  ///< Empty before the first run.
  std::multimap<std::string, std::string> must_follow_;
};

}  // namespace braid::testing
