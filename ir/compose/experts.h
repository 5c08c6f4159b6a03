#pragma once

// Mixtures of experts: each token goes through a few of many networks, which a router chooses.

#include <braid/ir/compose/basics.h>

#include <functional>

namespace braid::compose {

/// Each is [tokens, k].
struct Routing {
  Value experts;  ///< int64.
  Value shares;   ///< What their results are multiplied by.
};

/// The `k` best of `logits`, which are [tokens, experts]. The shares are a softmax over all
/// experts, or with `is_normalized` over the chosen ones.
[[nodiscard]] Routing route_top_k(const Value& logits, std::int64_t k, bool is_normalized);

/// SparseMixer's two best. Each share is a softmax over the experts left that score nearly as well.
[[nodiscard]] Routing route_sparse_mixer(const Value& logits);

/// Takes rows through the expert whose number is the scalar `which`, and keeps their type and
/// shape.
using Expert = std::function<Value(const Value& rows, const Value& which)>;

/// For each row of `x`, the sum of its experts' results. The others of the `count` do no work.
[[nodiscard]] Value mix_experts(const Value& x, const Routing& routing, std::int64_t count,
                                const Expert& expert);

}  // namespace braid::compose
