#pragma once

#include <braid/ir/builder.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

namespace braid::cuda {

/// This rank's end of an NCCL communicator. The library is opened on first use. Failures are thrown
/// as RunError.
class Nccl {
 public:
  /// Gives every rank the bytes that rank 0 has.
  using Broadcast = std::function<void(std::span<std::byte>)>;

  /// All ranks make theirs together.
  Nccl(int gpu, int rank, int ranks, const Broadcast& broadcast);

  /// Adds a capturable instruction that sets `mean` to the mean of `own` over the ranks. Both are
  /// contiguous. All ranks call this together.
  InstructionId mean_into(const Value& mean, const Value& own) const;

  /// Throws if NCCL has met a fault in work that is under way.
  void check() const;

  /// Makes the kernels that wait for other ranks give up. The communicator is then useless.
  void abort() const;

 private:
  struct Parts;
  std::shared_ptr<Parts> parts_;
};

}  // namespace braid::cuda
