#pragma once

#include <braid/cuda/disk_cache.h>
#include <braid/cuda/lowering.h>

#include <map>
#include <mutex>
#include <string>

namespace braid::cuda {

/// The first few of each kind, which is a candidate's name up to its colon.
[[nodiscard]] std::vector<Candidate> worth_timing(const std::vector<Candidate>& candidates,
                                                  std::size_t most_of_a_kind);

/// How long `kernel` takes in a graph, as one link of a chain, when `chains` such chains run side
/// by side. It runs on buffers of its own.
[[nodiscard]] double time_kernel(const Kernel& kernel, const Lowering& lowering,
                                 std::size_t chains);

/// Chooses among candidates by timing them, once for each kind of instruction on each kind of
/// machine. Safe to use from many threads.
class Tuner {
 public:
  /// `machine` names the card and every library whose version could change a choice.
  Tuner(std::string machine, DiskCache cache)
      : machine_(std::move(machine)), cache_(std::move(cache)) {}

  /// The one that the lowering's options ask for, with its measured time alone as its cost.
  [[nodiscard]] KernelPointer choose(const Lowering& lowering,
                                     const std::vector<Candidate>& candidates);

  /// Answers last for the life of the process, and on disk. Empty if there is none.
  [[nodiscard]] std::string recall(const std::string& question);
  void remember(const std::string& question, const std::string& answer);

 private:
  struct Entry {
    std::string answer;
    std::mutex searching;  ///< So that only one thread looks for the answer.
  };

  std::string machine_;
  DiskCache cache_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace braid::cuda
