#pragma once

// Work across processes: mpirun starts one for each device.

#include <braid/ir/builder.h>

#include <chrono>
#include <future>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// The processes of one job. A call that waits for the others must be made by all, in one order,
/// and throws RunError if they do not answer in time.
class Ranks {
 public:
  using Seconds = std::chrono::duration<double>;
  static constexpr Seconds default_timeout{600};

  /// This process alone. It needs no MPI.
  Ranks() = default;

  /// The job that mpirun started, or else this process alone. If this call starts MPI, a process
  /// that exits with a failure makes mpirun end the others.
  [[nodiscard]] static Ranks join(Seconds timeout = default_timeout);

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int count() const { return count_; }

  /// Resolves "auto" and "cuda" so that the ranks of a machine each get a GPU of their own.
  [[nodiscard]] std::string own_device(std::string_view device) const;

  /// Replaces each value with its sum over the ranks. Not while a plan with an AllReduce runs.
  void sum(std::span<double> values) const;

 private:
  friend class AllReduce;

  int rank_ = 0;
  int count_ = 1;
  int rank_on_machine_ = 0;
  bool uses_mpi_ = false;
  Seconds timeout_ = default_timeout;
};

/// Adds all-reduce instructions to programs for one device: NCCL's on a GPU, which a graph can
/// hold, and host tasks with MPI on the CPU. All ranks make the same calls, and run one such plan
/// at a time.
class AllReduce {
 public:
  /// Throws InputError if this build has no NCCL and `device` is a GPU.
  AllReduce(const Ranks& ranks, std::string_view device);

  /// The mean over the ranks of a float32 or float64 value. The instruction waits for the
  /// program's previous all-reduce, so that all ranks keep one order whatever their schedules.
  [[nodiscard]] Value mean(const Value& value) const;

  /// `run.get()`, except that it throws RunError if a rank is lost, where a GPU would wait forever.
  [[nodiscard]] std::vector<Array> await(std::future<std::vector<Array>> run) const;

 private:
  struct Gpu;

  Ranks ranks_;
  std::shared_ptr<const Gpu> gpu_;
};

}  // namespace braid
