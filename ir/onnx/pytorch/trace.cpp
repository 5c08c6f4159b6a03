#include <braid/ir/onnx/pytorch/trace.h>

#include <sstream>

namespace braid::onnx_import {
namespace {

using Kind = training::Origin::Kind;
using Renames = std::map<std::string, std::string, std::less<>>;

std::string_view lookup(const Metadata& metadata, std::string_view key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? std::string_view() : found->second;
}

/// Empty unless both ends are there.
std::string_view between(std::string_view text, std::string_view open, std::string_view close) {
  const std::size_t start = text.find(open);
  if (start == text.npos) return {};
  text.remove_prefix(start + open.size());
  const std::size_t end = text.find(close);
  return end == text.npos ? std::string_view() : text.substr(0, end);
}

/// The strings of a Python list.
Strings quoted_in(std::string_view list) {
  Strings parts;
  std::istringstream stream{std::string(list)};
  for (std::string gap, part; getline(stream, gap, '\'') && getline(stream, part, '\'');)
    parts.push_back(part);
  return parts;
}

Strings split_arguments(std::string_view text) {
  Strings arguments(1);
  int depth = 0;
  for (const char letter : text) {
    depth += (letter == '(' || letter == '[' ? 1 : 0) - (letter == ')' || letter == ']' ? 1 : 0);
    if (letter == ',' && depth == 0) {
      arguments.emplace_back();
    } else if (letter != ' ') {
      arguments.back() += letter;
    }
  }
  return arguments;
}

Kind kind_of(std::string_view kind, bool is_saved) {
  if (kind == "PARAMETER") return Kind::Parameter;
  return kind == "BUFFER" && is_saved ? Kind::Buffer : Kind::Fixed;
}

/// The text is like "%y : [...] = call_function[target=torch.ops.aten.mul.Tensor](args = (%x, 2),
/// kwargs = {})".
TracedCall parse_call(const Node& node, std::string_view text, const Renames& placeholders) {
  TracedCall call{.name = std::string(between(text, "%", " ")),
                  .op = std::string(between(text, "target=torch.ops.aten.", ".")),
                  .arguments = split_arguments(between(text, "(args = (", "), kwargs = "))};
  for (std::size_t at = 0; (at = text.find('%', at + 1)) != text.npos;) {
    const std::string_view name = text.substr(at + 1, text.find_first_of(",)]}", at) - at - 1);
    const auto member = placeholders.find(name);
    call.reads.emplace_back(member == placeholders.end() ? name : member->second);
  }
  const Strings scopes = quoted_in(lookup(node.metadata, "pkg.torch.onnx.name_scopes"));
  if (scopes.size() > 1) call.module = scopes[scopes.size() - 2];
  std::istringstream stack{std::string(lookup(node.metadata, "pkg.torch.onnx.stack_trace"))};
  for (std::string line; getline(stack, line);) {
    if (call.stack.empty() || line.find("File \"") != line.npos) call.stack.emplace_back();
    call.stack.back() += line;
  }
  return call;
}

}  // namespace

Trace::Trace(const Graph& graph) {
  Renames placeholders;
  // Each line is like "b_mask: BUFFER target='mask' persistent=True".
  std::istringstream signature{
      std::string(lookup(graph.metadata, "pkg.torch.export.ExportedProgram.graph_signature"))};
  for (std::string line; getline(signature, line) && line != "# outputs";) {
    const std::string name(between(line, " target='", "'"));
    if (name.empty()) continue;
    placeholders[line.substr(0, line.find(':'))] = name;
    members[name] = kind_of(between(line, ": ", " "), !line.ends_with("persistent=False"));
  }
  for (const auto& [name, metadata] : graph.value_metadata) {
    const std::string traced(lookup(metadata, "pkg.torch.onnx.original_node_name"));
    const auto kind = lookup(metadata, "pkg.torch.export.graph_signature.InputSpec.kind");
    const auto saved = lookup(metadata, "pkg.torch.export.graph_signature.InputSpec.persistent");
    if (!kind.empty() && graph.initializers.contains(name)) {
      placeholders[traced] = name;
      members[name] = kind_of(kind, saved != "False");
    } else {
      values[traced] = name;
    }
    folds[name] = quoted_in(lookup(metadata, "pkg.onnxscript.optimizer.folded_from"));
  }
  for (const auto& [name, kind] : members) values.emplace(name, name);
  for (const auto& [name, weight] : graph.initializers) values.emplace(name, name);
  for (const Port& input : graph.inputs) values.emplace(input.name, input.name);

  std::map<std::string_view, std::size_t> places;
  for (std::size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    for (const std::string& output : node.outputs) values.emplace(output, output);
    const std::string_view text = lookup(node.metadata, "pkg.torch.onnx.fx_node");
    if (text.empty()) continue;
    const auto [place, is_new] = places.try_emplace(text, calls.size());
    if (is_new) calls.push_back(parse_call(node, text, placeholders));
    calls[place->second].nodes.push_back(i);
  }
  for (const TracedCall& call : calls) {
    const Strings& results = graph.nodes[call.nodes.back()].outputs;
    if (!results.empty()) values.emplace(call.name, results[0]);
  }
}

const Strings& Trace::folded_from(const std::string& constant) const {
  static const Strings nothing;
  const auto found = folds.find(constant);
  return found == folds.end() ? nothing : found->second;
}

std::string_view stem_of(std::string_view value) {
  const std::size_t last = value.find_last_not_of("0123456789");
  return last != value.npos && value[last] == '_' ? value.substr(0, last) : value;
}

}  // namespace braid::onnx_import
