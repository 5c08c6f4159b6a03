#pragma once

#include <braid/scheduler/planning/buffers.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <span>
#include <vector>

namespace braid::scheduler {

/// Carries host arrays to and from one set of input and output buffers. They pass through pinned
/// memory, so that the copies neither block the host nor hold up other streams.
class Staging {
 public:
  /// `buffers` has an entry for each tensor, and `pin` gives the pinned memory.
  Staging(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, const Allocator& pin);

  /// The arrays, one for each input, are not read after this returns.
  void upload(std::span<const Array> inputs, Stream& stream, bool only_mutable = false) const;
  void download(Stream& stream) const;

  /// Once the download is complete: the outputs, as new arrays. Mutable `inputs` are updated.
  [[nodiscard]] std::vector<Array> collect(std::span<const Array> inputs) const;

 private:
  void copy(TensorId id, const std::vector<Buffer>& to, const std::vector<Buffer>& from,
            Stream& stream) const;

  const Program& program_;
  std::vector<Buffer> on_device_;
  std::vector<Buffer> on_host_;
};

}  // namespace braid::scheduler
