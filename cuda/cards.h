#pragma once

#include <braid/cuda/lowering.h>
#include <braid/cuda/runtime/context.h>

#include <span>
#include <string>
#include <string_view>

namespace braid::cuda {

/// The best-known card of each compute capability, with the limits that NVIDIA documents.
[[nodiscard]] std::span<const Card> known_cards();

/// `card`, with no more than the features and limits of a compute capability such as "8.9".
/// Throws InputError if that is unknown, or above the card's own.
[[nodiscard]] Card restricted(Card card, std::string_view capability);

/// As the device describes itself, and restricted to BRAID_CUDA_ARCH if that is set.
[[nodiscard]] Card describe_card(const Context& context);

/// "8.9" for 89.
[[nodiscard]] std::string capability_of(int architecture);

}  // namespace braid::cuda
