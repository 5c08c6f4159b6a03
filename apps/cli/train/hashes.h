#pragma once

// Checkpoints rely on these exact values, so they cannot give way to a library's.

#include <cstddef>
#include <cstdint>
#include <span>

namespace braid::apps {

/// FNV-1a, by which a checkpoint names its data.
[[nodiscard]] inline std::uint64_t fingerprint(std::span<const std::byte> bytes) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  for (const std::byte byte : bytes)
    hash = (hash ^ std::to_integer<unsigned>(byte)) * 0x100000001b3U;
  return hash;
}

/// Random numbers that are a function of a seed and an index, so a count is all their state.
class Draws {
 public:
  explicit Draws(std::uint64_t seed) : key_(scramble(seed)) {}

  [[nodiscard]] std::uint64_t bits(std::uint64_t index) const { return scramble(key_ + index); }

  [[nodiscard]] std::int64_t below(std::int64_t bound, std::uint64_t index) const {
    return static_cast<std::int64_t>(bits(index) % bound);
  }

  /// In [0, 1).
  [[nodiscard]] double fraction(std::uint64_t index) const {
    return static_cast<double>(bits(index) >> 11) * 0x1p-53;
  }

 private:
  /// SplitMix64. The layers have their own, which is not public and is free to differ.
  static std::uint64_t scramble(std::uint64_t index) {
    std::uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15U;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
    return bits ^ (bits >> 31);
  }

  std::uint64_t key_;
};

}  // namespace braid::apps
