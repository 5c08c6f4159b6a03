#pragma once

#include <optional>
#include <string>

namespace braid {
class FileRecord;
class Report;
}  // namespace braid

namespace braid::apps {

inline constexpr const char* html_help = "Write the timeline as a page: as traced, with --trace";
inline constexpr const char* trace_help = "Trace a typical run of several, for Perfetto";

/// The forms of a report that the command line asks for.
struct ReportFiles {
  std::optional<std::string> html, dot, trace;

  void add_to(FileRecord& record) const;
  void write(const Report& report) const;
};

}  // namespace braid::apps
