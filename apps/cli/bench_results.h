#pragma once

// The forms of the rows that `braid bench` gives.

#include <array>
#include <filesystem>

#include "cli/json.h"

namespace braid::apps {

inline constexpr std::array result_names = {"bench.json", "bench.svg"};

/// As a table. A column that no row fills is left out.
void print_results(const Json& results);

/// As JSON, and as a chart with a panel for each source and a bar for each of its rows.
void write_results(const std::filesystem::path& folder, const Json& results);

}  // namespace braid::apps
