#pragma once

// What may follow a tensor's name: `[1, 2:6]` or `{shape=[3, 2], strides=[1, 3], offset=0}`.

#include <braid/ir/program.h>
#include <braid/ir/text/scanner.h>

#include <string>

namespace braid::text {

[[nodiscard]] bool at_view(Scanner& scanner);

/// `whole` itself if no view follows.
[[nodiscard]] View read_view(Scanner& scanner, const View& whole);

/// Nothing if `view` is `whole`.
[[nodiscard]] std::string print_view(const View& view, const View& whole);

}  // namespace braid::text
