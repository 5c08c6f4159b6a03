#include <braid/engine/report.h>
#include <braid/engine/report/forms.h>
#include <braid/engine/report/waits.h>
#include <braid/ir/replace_file.h>
#include <braid/ir/require.h>

namespace braid {

struct Report::Parts : report::Analysis {
  using Analysis::Analysis;
};

const std::string& name_in_reports(const Program& program, InstructionId id) {
  const Instruction& instruction = program.instructions.at(id);
  if (!instruction.name.empty() || instruction.outputs.empty()) return instruction.name;
  return program.tensors[instruction.outputs.front().tensor].name;
}

Report::Report(const Plan& plan, Measurement measurement)
    : parts_(std::make_shared<const Parts>(plan, std::move(measurement))) {}

std::string Report::text() const { return overview_text(*parts_); }

std::string Report::json() const { return overview_json(*parts_); }

std::string Report::text(std::string_view instruction) const {
  return waits_text(*parts_, report::find_instructions(parts_->program(), instruction));
}

std::string Report::json(std::string_view instruction) const {
  return waits_json(*parts_, report::find_instructions(parts_->program(), instruction));
}

std::string Report::html() const { return html_page(*parts_); }

std::string Report::dot() const { return dot_graph(*parts_); }

std::string Report::chrome_trace() const {
  BRAID_REQUIRE(parts_->is_traced() || parts_->size() == 0,
                "the report has no trace; make it from the result of trace()");
  return chrome_trace_json(*parts_);
}

void write_report(const std::filesystem::path& path, std::string_view contents) {
  files::replace_file(path, {std::as_bytes(std::span(contents))});
}

}  // namespace braid
