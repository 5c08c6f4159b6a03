#include <braid/cpu/cores.h>
#include <braid/ir/limits.h>

#include <sched.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

namespace braid::cpu {
namespace {

namespace fs = std::filesystem;

/// Infinite if the group has no limit, which version 2 spells "max" and version 1 "-1".
double limit_of(const fs::path& group) {
  double quota = 0;
  double period = 0;
  if (std::ifstream both(group / "cpu.max"); both) {
    both >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? quota / period : HUGE_VAL;
}

}  // namespace

std::optional<int> quota_in_cores(const fs::path& root) {
  double cores = HUGE_VAL;
  for (const fs::path& group : limits::control_groups("cpu", root))
    cores = std::min(cores, limit_of(group));
  if (cores > INT16_MAX) return std::nullopt;
  // Rounded down: a thread that is throttled holds up all that wait for its slices.
  return std::max(1, static_cast<int>(cores));
}

int usable_cores() {
  cpu_set_t allowed;
  const int cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                        ? CPU_COUNT(&allowed)
                        : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min(cores, quota_in_cores().value_or(cores));
}

}  // namespace braid::cpu
