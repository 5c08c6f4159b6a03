#pragma once

#include <braid/engine/file_record.h>
#include <braid/engine/report.h>

#include <optional>
#include <string>

namespace braid::apps {

inline constexpr const char* html_help = "Write the timeline as a page: as traced, with --trace";
inline constexpr const char* trace_help = "Trace a typical run of several, for Perfetto";

/// The forms of a report that the command line asks for.
struct ReportFiles {
  std::optional<std::string> html, dot, trace;

  void add_to(FileRecord& record) const {
    if (html) record.write(FileRole::Timeline, *html);
    if (dot) record.write(FileRole::Graph, *dot);
    if (trace) record.write(FileRole::Trace, *trace);
  }

  void write(const Report& report) const {
    if (trace) write_report(*trace, report.chrome_trace());
    if (html) write_report(*html, report.html());
    if (dot) write_report(*dot, report.dot());
  }
};

}  // namespace braid::apps
