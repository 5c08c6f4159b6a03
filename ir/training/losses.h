#pragma once

// Losses with PyTorch's meanings. Each is the mean over all its terms, as a scalar, and labels its
// instructions Category::Loss.

#include <braid/ir/builder.h>

namespace braid::training {

/// `logits` is [..., classes], and `targets` [...] holds the integer index of the right class.
Value cross_entropy(const Value& logits, const Value& targets);

/// The two must have one shape.
Value squared_error(const Value& predictions, const Value& targets);

}  // namespace braid::training
