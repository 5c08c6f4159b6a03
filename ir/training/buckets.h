#pragma once

// Parameters lie end to end in a few flat tensors, and so do their gradients and moments. One
// kernel updates a bucket, and one collective averages it, while the backward pass goes on.

#include <braid/ir/program.h>

#include <cstdint>
#include <map>
#include <vector>

namespace braid::training {

struct Bucket {
  DType dtype = DType::Float32;  ///< The type in which the forward pass reads it.
  std::int64_t size = 0;
  std::map<TensorId, std::int64_t> offsets;
};

/// The buckets that hold `tensors`, in the order in which the backward pass of `forward` ends with
/// them.
[[nodiscard]] std::vector<Bucket> plan_buckets(const Program& forward,
                                               std::vector<TensorId> tensors);

/// `view` of one of the bucket's tensors, as a view of `flat`, which is laid out like the bucket.
[[nodiscard]] View in_bucket(View view, const Bucket& bucket, const View& flat);

}  // namespace braid::training
