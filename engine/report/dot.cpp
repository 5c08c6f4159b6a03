#include <braid/engine/report/wording.h>

#include <fmt/core.h>

namespace braid {
namespace {

using namespace report;

/// For the inside of a quoted label, where Graphviz expands both `\N` and `&lt;`.
std::string as_label(std::string_view text) {
  std::string label;
  for (const char c : printable(text, 60)) {
    if (c == '"' || c == '\\') label += '\\';
    label += c == '&' ? "&amp;" : std::string(1, c);
  }
  return label;
}

std::string node(const Analysis& analysis, InstructionId id) {
  const Instruction& instruction = analysis.program().instructions[id];
  return fmt::format(
      "    i{0} [label=\"#{0} {1}{2}{3}\\n{4}, stream {5}\"{6}];\n", id,
      to_string(instruction.opcode), instruction.name.empty() ? "" : "\\n",
      as_label(instruction.name), in_time_units(analysis.duration_us(id)),
      analysis.summary.placements[id].physical_stream,
      analysis.is_critical[id] ? ", color=\"#c2410c\", fillcolor=\"#ffedd5\", penwidth=2" : "");
}

std::string edge(const Analysis& analysis, InstructionId from, InstructionId to, bool is_critical) {
  const Program& program = analysis.program();
  std::string label;
  for (const Conflict& conflict :
       conflicts_between(program.instructions[from], program.instructions[to])) {
    const std::string& name = program.tensors[conflict.tensor].name;
    // Most tensors are named after the instruction that writes them.
    if (name.empty() || name == program.instructions[from].name) continue;
    label += (label.empty() ? "" : "\\n") + as_label(name);
  }
  const std::vector<Placement>& placements = analysis.summary.placements;
  const bool crosses = placements[from].physical_stream != placements[to].physical_stream;
  return fmt::format("  i{} -> i{} [style={}{}{}];\n", from, to, crosses ? "dashed" : "solid",
                     label.empty() ? "" : ", label=\"" + label + '"',
                     is_critical ? ", color=\"#c2410c\", penwidth=2" : "");
}

}  // namespace

std::string Report::dot() const {
  const Analysis& analysis = *parts_;
  const std::vector<Placement>& placements = analysis.summary.placements;
  std::string text = R"(digraph plan {
  graph [fontname="sans-serif", fontsize=10, labeljust=l, style=rounded, color="#cbd5e1"];
  node [fontname="sans-serif", fontsize=10, shape=box, style="rounded,filled", fillcolor="#eff6ff"];
  edge [fontname="sans-serif", fontsize=9, color="#64748b"];
)";
  std::vector<std::string> clusters(analysis.summary.logical_streams);
  for (InstructionId id = 0; id < analysis.size(); ++id)
    clusters[placements[id].logical_stream] += node(analysis, id);
  for (std::size_t stream = 0; stream < clusters.size(); ++stream) {
    text += fmt::format("  subgraph cluster_{0} {{\n    label=\"logical stream {0}\";\n{1}  }}\n",
                        stream, clusters[stream]);
  }

  std::vector<std::optional<InstructionId>> critical_source(analysis.size());
  for (std::size_t i = 1; i < analysis.critical_path.size(); ++i)
    critical_source[analysis.critical_path[i]] = analysis.critical_path[i - 1];
  for (InstructionId id = 0; id < analysis.size(); ++id) {
    for (const InstructionId source : placements[id].depends_on)
      text += edge(analysis, source, id, critical_source[id] == source);
  }
  return text + "}\n";
}

}  // namespace braid
