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
  std::int64_t begin = first;
  std::int64_t end = first + count;
  for (auto level = levels_.begin(); level != levels_.end() && begin < end; ++level) {
    const std::int64_t low = begin / word_bits;
    const std::int64_t high = (end - 1) / word_bits;
    std::uint64_t* const words = level->data();
    for (std::int64_t word = low; word <= high; ++word) {
      const std::uint64_t mask = word == low || word == high ? mask_of(word, begin, end) : full;
      const std::uint64_t fresh = mask & ~words[word];
      if (level == levels_.begin()) added += fresh == full ? word_bits : std::popcount(fresh);
      words[word] |= mask;
    }
    // The level above is told of the words that are now full.
    begin = words[low] == full ? low : low + 1;
    end = words[high] == full ? high + 1 : high;
  }
  return added;
}

}  // namespace braid
