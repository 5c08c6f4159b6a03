#pragma once

#include <string_view>

namespace braid::report {

/// page/page.html, with its styles and scripts inline. The build generates the definition.
[[nodiscard]] std::string_view page_template();

}  // namespace braid::report
