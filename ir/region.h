#pragma once

// Views as sets of elements.

#include <braid/ir/program.h>

namespace braid {

/// Whether two views share an element. Exact, except that a pair whose strides defeat a bounded
/// search counts as overlapping.
[[nodiscard]] bool overlaps(const View& a, const View& b);

/// Whether `outer` surely holds every element of `inner`. May say no when it does.
[[nodiscard]] bool covers(const View& outer, const View& inner);

/// Whether the view surely names each element once, as an output must.
[[nodiscard]] bool is_injective(const View& view);

/// Whether the view is a gapless block, in any order of axes.
[[nodiscard]] bool is_dense(const View& view);

/// The highest offset of any element, whatever the signs of the strides.
[[nodiscard]] std::int64_t last_offset(const View& view);

/// How many elements it names, where broadcasting alone names any twice: `footprint(view).size()`.
[[nodiscard]] std::int64_t distinct_elements(const View& view);

/// The same elements with positive, falling strides, and no axis that does not move.
[[nodiscard]] View footprint(const View& view);

}  // namespace braid
