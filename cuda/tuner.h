#pragma once

#include <braid/cuda/disk_cache.h>
#include <braid/cuda/lowering.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace braid::cuda {

struct Timing {
  std::string candidate;
  double microseconds = 0;
};

/// Everything about an instruction that a kernel's speed can depend on.
[[nodiscard]] std::string signature_of(const Lowering& lowering);

/// The first few of each kind, which is a candidate's name up to its colon.
[[nodiscard]] std::vector<Candidate> worth_timing(const std::vector<Candidate>& candidates,
                                                  std::size_t most_of_a_kind);

/// How long `kernel` takes in a graph, as one link of a chain. It runs on buffers of its own.
[[nodiscard]] double time_kernel(const Kernel& kernel, const Lowering& lowering);

/// Chooses among candidates by timing them, once for each kind of instruction on each kind of
/// machine. Safe to use from many threads.
class Tuner {
 public:
  /// `machine` names the card and every library whose version could change a choice.
  Tuner(std::string machine, DiskCache cache)
      : machine_(std::move(machine)), cache_(std::move(cache)) {}

  /// The fastest, with its measured time as its cost.
  [[nodiscard]] KernelPointer choose(const Lowering& lowering,
                                     const std::vector<Candidate>& candidates);

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<Timing> best;
  };

  std::string machine_;
  DiskCache cache_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace braid::cuda
