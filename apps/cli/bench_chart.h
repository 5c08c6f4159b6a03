#pragma once

#include <string>

#include "cli/json.h"

namespace braid::apps {

/// An SVG with a panel for each source and a bar for each of its rows. `results` must be UTF-8.
[[nodiscard]] std::string draw_chart(const Json& results);

}  // namespace braid::apps
