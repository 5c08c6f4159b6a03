#include "cli/output_files.h"

#include <braid/ir/error.h>

#include <fmt/core.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

namespace braid::apps {
namespace {

bool is_same_file(const std::filesystem::path& a, const std::filesystem::path& b) {
  if (a.empty() || b.empty()) return false;
  std::error_code unknown;
  if (equivalent(a, b, unknown)) return true;
  const auto resolved = [&](const auto& path) {
    return weakly_canonical(absolute(path, unknown), unknown);
  };
  return !resolved(a).empty() && resolved(a) == resolved(b);
}

}  // namespace

void prepare_to_write(const std::filesystem::path& file) {
  const std::filesystem::path folder = absolute(file).parent_path();
  std::error_code error;
  create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK) != 0) error = {errno, std::generic_category()};
  if (!error && is_directory(file)) error = std::make_error_code(std::errc::is_a_directory);
  if (error) throw InputError(fmt::format("cannot write {}: {}", file.string(), error.message()));
}

void refuse_to_replace(const std::filesystem::path& needed, const std::filesystem::path& output,
                       std::string_view what) {
  if (!is_same_file(needed, output)) return;
  throw InputError(fmt::format("{} would replace {}, which the command needs; write it elsewhere",
                               what, output.string()));
}

void refuse_to_replace(const std::filesystem::path& needed, const Request& request) {
  refuse_to_replace(needed, request.plan_file, "the plan");
  const ReportFiles& reports = request.report_files;
  for (const auto& report : {reports.html, reports.dot, reports.trace}) {
    if (report) refuse_to_replace(needed, *report, "the report");
  }
}

void require_distinct(const ReportFiles& reports) {
  for (const auto& [a, b] :
       {std::pair(reports.html, reports.dot), std::pair(reports.html, reports.trace),
        std::pair(reports.dot, reports.trace)}) {
    // A pipe or a terminal takes one after the other.
    std::error_code absent;
    if (a && b && is_same_file(*a, *b) && !std::filesystem::is_other(*a, absent))
      throw InputError(fmt::format("two reports would be written to {}; name a file for each", *a));
  }
}

}  // namespace braid::apps
