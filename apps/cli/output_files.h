#pragma once

// Where a command may write. Each refusal is an InputError.

#include <filesystem>
#include <string_view>

#include "cli/commands.h"

namespace braid::apps {

[[nodiscard]] inline std::filesystem::path or_default_folder(const std::filesystem::path& given) {
  return given.empty() ? "out" : given;
}

/// Makes its folder, so that a bad path is refused before the work whose result it is to hold.
void prepare_to_write(const std::filesystem::path& file);

/// Refuses to write `output`, which `what` describes, over `needed`: through links too, and even if
/// neither exists yet.
void refuse_to_replace(const std::filesystem::path& needed, const std::filesystem::path& output,
                       std::string_view what);

/// The same for the plan and the reports that `request` asks for.
void refuse_to_replace(const std::filesystem::path& needed, const Request& request);

void require_distinct(const ReportFiles& reports);

}  // namespace braid::apps
