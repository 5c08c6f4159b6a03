#pragma once

// Every opcode, spelt as text programs spell it. definitions.h says where each is defined.

#include <braid/ir/operators/scalar.h>

#include <cstdint>

// The scalar ones come first, so that their opcodes index `scalar_operators()`.
// clang-format off
#define BRAID_OPCODES(X)                                                                           \
  BRAID_SCALAR_OPERATORS(X)                                                                        \
  X(fused) X(update) X(dropout) X(detach)                                                          \
  X(concat) X(pad)                                                                                 \
  X(gather) X(scatter)                                                                             \
  X(matmul) X(normed_matmul) X(attention) X(cached_attention)                                      \
  X(integer_matmul) X(integer_conv) X(block_matmul)                                                \
  X(reduce_sum) X(reduce_mean) X(reduce_prod) X(reduce_max) X(reduce_min)                          \
  X(arg_max) X(arg_min) X(cumsum) X(top_k) X(sample)                                               \
  X(softmax) X(log_softmax) X(layer_norm) X(rms_norm)                                              \
  X(conv) X(max_pool) X(arg_max_pool) X(avg_pool) X(roi_align)                                     \
  X(nonzero) X(non_max_suppression)                                                                \
  X(branch) X(loop)                                                                                \
  X(host_task) X(device_task)
// clang-format on

namespace braid {

#define BRAID_ENUMERATE(opcode, ...) opcode,
// NOLINTNEXTLINE(readability-identifier-naming)
enum class Opcode : std::uint8_t { BRAID_OPCODES(BRAID_ENUMERATE) };
#undef BRAID_ENUMERATE

/// For short: `op::add`.
namespace op {
using enum Opcode;
}

}  // namespace braid
