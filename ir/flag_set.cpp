#include <braid/ir/flag_set.h>

#include <algorithm>
#include <bit>

namespace braid {
namespace {

constexpr std::int64_t word_bits = 64;
constexpr std::uint64_t full = ~std::uint64_t{0};

/// The bits of `word` that lie from `begin` up to `end`, of which there must be some.
std::uint64_t mask_of(std::int64_t word, std::int64_t begin, std::int64_t end) {
  const std::int64_t start = word * word_bits;
  return full << std::max<std::int64_t>(begin - start, 0) &
         full >> std::max<std::int64_t>(start + word_bits - end, 0);
}

}  // namespace

FlagSet::FlagSet(std::int64_t size) {
  do {
    size = (size + word_bits - 1) / word_bits;
    levels_.emplace_back(size);
  } while (size > 1);
}

bool FlagSet::has_all(std::int64_t first, std::int64_t count) const {
  std::int64_t begin = first;
  std::int64_t end = first + count;
  for (auto level = levels_.begin(); begin < end; ++level) {
    // The level above answers for the words between these two.
    const std::int64_t low = begin / word_bits;
    const std::int64_t high = (end - 1) / word_bits;
    for (const std::int64_t word : {low, high}) {
      if ((mask_of(word, begin, end) & ~(*level)[word]) != 0) return false;
    }
    begin = low + 1;
    end = high;
  }
  return true;
}

std::int64_t FlagSet::set(std::int64_t first, std::int64_t count) {
  if (has_all(first, count)) return 0;
  std::int64_t added = 0;
  for (std::int64_t word = first / word_bits; word * word_bits < first + count; ++word) {
    std::uint64_t mask = mask_of(word, first, first + count);
    added += std::popcount(mask & ~levels_[0][word]);
    std::int64_t at = word;
    for (std::vector<std::uint64_t>& level : levels_) {
      if ((level[at] |= mask) != full) break;
      mask = std::uint64_t{1} << at % word_bits;
      at /= word_bits;
    }
  }
  return added;
}

}  // namespace braid
