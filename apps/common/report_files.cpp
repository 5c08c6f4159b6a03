#include "common/report_files.h"

#include <braid/engine/file_record.h>
#include <braid/engine/report.h>

namespace braid::apps {

void ReportFiles::add_to(FileRecord& record) const {
  if (html) record.write(FileRole::Timeline, *html);
  if (dot) record.write(FileRole::Graph, *dot);
  if (trace) record.write(FileRole::Trace, *trace);
}

void ReportFiles::write(const Report& report) const {
  if (trace) write_report(*trace, report.chrome_trace());
  if (html) write_report(*html, report.html());
  if (dot) write_report(*dot, report.dot());
}

}  // namespace braid::apps
