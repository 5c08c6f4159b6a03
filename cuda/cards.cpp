#include <braid/cuda/cards.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

namespace braid::cuda {
namespace {

constexpr Card card_with(int architecture, int multiprocessors, int shared_kib, int threads,
                         int blocks) {
  return {.architecture = architecture,
          .multiprocessors = multiprocessors,
          .shared_bytes_per_block = shared_kib << 10,
          .reserved_bytes_per_block = architecture >= 80 ? 1024 : 0,
          .threads_per_multiprocessor = threads,
          .blocks_per_multiprocessor = blocks};
}

}  // namespace

std::span<const Card> known_cards() {
  static constexpr std::array cards = {
      card_with(75, 40, 64, 1024, 16),     // T4
      card_with(80, 108, 163, 2048, 32),   // A100
      card_with(86, 82, 99, 1536, 16),     // RTX 3090
      card_with(89, 128, 99, 1536, 24),    // RTX 4090
      card_with(90, 132, 227, 2048, 32),   // H100
      card_with(100, 148, 227, 2048, 32),  // B200
      card_with(120, 170, 99, 1536, 24),   // RTX 5090
  };
  return cards;
}

std::string capability_of(int architecture) {
  return fmt::format("{}.{}", architecture / 10, architecture % 10);
}

Card restricted(Card card, std::string_view capability) {
  std::vector<std::string> choices;
  for (const Card& other : known_cards()) {
    if (other.architecture > card.architecture) break;
    choices.push_back(capability_of(other.architecture));
    if (capability != choices.back() && capability != std::to_string(other.architecture)) continue;
    for (int Card::*limit : {&Card::architecture, &Card::shared_bytes_per_block,
                             &Card::threads_per_multiprocessor, &Card::blocks_per_multiprocessor})
      card.*limit = std::min(card.*limit, other.*limit);
    return card;
  }
  fail<InputError>("on this GPU, BRAID_CUDA_ARCH must be one of {}, not '{}'",
                   fmt::join(choices, ", "), capability);
}

Card describe_card(const Context& context) {
  const double transfers_per_us = 2e-3 * context.attribute(cudaDevAttrMemoryClockRate);
  const Card card{
      .architecture = 10 * context.attribute(cudaDevAttrComputeCapabilityMajor) +
                      context.attribute(cudaDevAttrComputeCapabilityMinor),
      .multiprocessors = context.attribute(cudaDevAttrMultiProcessorCount),
      .shared_bytes_per_block = context.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
      .reserved_bytes_per_block = context.attribute(cudaDevAttrReservedSharedMemoryPerBlock),
      .threads_per_multiprocessor = context.attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
      .blocks_per_multiprocessor = context.attribute(cudaDevAttrMaxBlocksPerMultiprocessor),
      .registers_per_multiprocessor = context.attribute(cudaDevAttrMaxRegistersPerMultiprocessor),
      .bytes_per_us = transfers_per_us * context.attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
      .cycles_per_us = 1e-3 * context.attribute(cudaDevAttrClockRate),
      .cache_bytes = static_cast<double>(context.attribute(cudaDevAttrL2CacheSize)),
      .is_shared = context.attribute(cudaDevAttrMpsEnabled) != 0,
      .launches_clusters = context.attribute(cudaDevAttrClusterLaunch) != 0};
  const char* capability = std::getenv("BRAID_CUDA_ARCH");
  return capability == nullptr || *capability == '\0' ? card : restricted(card, capability);
}

}  // namespace braid::cuda
