#pragma once

// Losses with PyTorch's meanings. Each is the mean over all its terms, as a scalar, and labels its
// instructions Category::Loss.

#include <braid/ir/builder.h>

#include <cstdint>

namespace braid::training {

/// A target that is left out of the loss, as PyTorch's `ignore_index` is by default.
constexpr std::int64_t ignored_target = -100;

/// `logits` is [..., classes], and `targets` [...] holds the integer index of the right class. If
/// all are ignored, the loss is 0.
Value cross_entropy(const Value& logits, const Value& targets);

/// `model` with logits as its first output, if that was their softmax. Throws InputError if it ends
/// in a softmax that is not one over the classes.
[[nodiscard]] Program with_logits(Program model);

/// Throws InputError if the last product of `model` puts the classes on axis 1 of its first output,
/// as PyTorch's loss wants them. No shape shows that when the last axis happens to be as long.
void require_classes_last(Program model);

/// The two must have one shape.
Value squared_error(const Value& predictions, const Value& targets);

}  // namespace braid::training
