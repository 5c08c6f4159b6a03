#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>

namespace braid {

/// Calls `body` with each index below `count`, from several threads, and rethrows its first
/// exception.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& body);

/// The same for light work on each of an array's elements: `body` gets the first and the count of
/// some of them.
template <class Body>
void for_each_chunk(std::size_t elements, const Body& body) {
  constexpr std::size_t chunk = 1 << 16;
  if (elements <= 2 * chunk) return body(std::size_t{0}, elements);
  parallel_for((elements + chunk - 1) / chunk, [&](std::size_t index) {
    body(index * chunk, std::min(chunk, elements - index * chunk));
  });
}

}  // namespace braid
