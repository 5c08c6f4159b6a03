#include <braid/engine/runtime/signature.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace braid {
namespace {

using onnx_import::DeclaredSize;
using onnx_import::Port;

const std::vector<DeclaredSize>& sizes_of(const Port& port) {
  static const std::vector<DeclaredSize> none;
  return port.shape ? *port.shape : none;
}

Port fixed_port(const std::string& name, const TensorType& type) {
  Port port{name, type.dtype, std::vector<DeclaredSize>{}};
  for (const std::int64_t size : type.shape) port.shape->push_back({size});
  return port;
}

/// The names whose shapes or elements matter. CastLike takes only a type from its second input.
void collect_reads(const onnx_import::Graph& graph, std::set<std::string>& names) {
  for (const Port& output : graph.outputs) names.insert(output.name);
  for (const onnx_import::Node& node : graph.nodes) {
    const bool skips_last = node.op_type == "CastLike" && node.inputs.size() == 2;
    names.insert(node.inputs.begin(), node.inputs.end() - (skips_last ? 1 : 0));
    for (const auto& [name, value] : node.attributes) {
      if (const auto* body = std::get_if<onnx_import::Subgraph>(&value))
        collect_reads(**body, names);
    }
  }
}

std::string quoted_list(const std::vector<std::string>& names) {
  return names.empty() ? "none" : fmt::format("'{}'", fmt::join(names, "', '"));
}

/// "float32[batch, 3]"
std::string describe_type(const Port& port) {
  const std::string_view dtype = port.dtype ? to_string(*port.dtype) : "a tensor";
  if (!port.shape) return std::string(dtype);
  std::vector<std::string> sizes;
  for (const DeclaredSize& size : *port.shape) {
    sizes.push_back(size.fixed ? std::to_string(*size.fixed) : size.name);
  }
  return fmt::format("{}[{}]", dtype, fmt::join(sizes, ", "));
}

/// The entry for an open size: under its axis's name, or else under its own.
const Dims::value_type* find_size(const Dims& dims, const Port& port, std::size_t axis) {
  auto found = dims.find(axis_name(port.name, axis));
  if (found == dims.end()) found = dims.find(sizes_of(port)[axis].name);
  return found == dims.end() ? nullptr : &*found;
}

void check_type(const Port& port, const TensorType& type, const Dims& dims) {
  const auto refuse = [&](std::string_view condition) {
    fail("input '{}' must be {}{}, but it is {}", port.name, describe_type(port), condition,
         to_string(type));
  };
  if (port.dtype && *port.dtype != type.dtype) refuse("");
  if (port.shape && port.shape->size() != type.shape.size()) refuse("");
  for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
    if (const auto& fixed = sizes_of(port)[axis].fixed) {
      if (*fixed != type.shape[axis]) refuse("");
    } else if (const auto* dim = find_size(dims, port, axis)) {
      if (dim->second != type.shape[axis])
        refuse(fmt::format(" with {} = {} (from --dim)", dim->first, dim->second));
    }
  }
}

TensorType settle(const Port& port, const Dims& known) {
  BRAID_REQUIRE(port.dtype && port.shape,
                "the model declares no {} for input '{}'; give that input",
                port.dtype ? "shape" : "type", port.name);
  TensorType type{*port.dtype, {}};
  std::vector<std::string> open;
  for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
    const DeclaredSize& size = (*port.shape)[axis];
    if (size.fixed) {
      type.shape.push_back(*size.fixed);
    } else if (const auto* dim = find_size(known, port, axis)) {
      type.shape.push_back(dim->second);
    } else if (std::ranges::count(open, size.name) == 0) {
      open.push_back(size.name);
    }
  }
  BRAID_REQUIRE(open.empty(), "input '{}' is {}, with open sizes; give that input, or --dim {}=N",
                port.name, describe_type(port), fmt::join(open, "=N --dim "));
  return type;
}

}  // namespace

std::string axis_name(std::string_view input, std::size_t axis) {
  return fmt::format("{}:{}", input, axis);
}

Signature::Signature(const onnx_import::Graph& graph, Dims dims) : dims_(std::move(dims)) {
  std::set<std::string> read;
  collect_reads(graph, read);
  for (Port port : graph.inputs) {
    for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
      DeclaredSize& size = (*port.shape)[axis];
      if (!size.fixed && size.name.empty()) size.name = axis_name(port.name, axis);
    }
    inputs_.push_back({port, graph.initializers.contains(port.name), read.contains(port.name)});
  }
  check_dims();
}

Signature::Signature(const Program& program, Dims dims) : dims_(std::move(dims)) {
  for (const TensorId id : program.inputs) {
    inputs_.push_back({fixed_port(program.tensors[id].name, program.tensors[id].type)});
  }
  check_dims();
}

std::vector<std::string> Signature::required() const {
  std::vector<std::string> names;
  for (const Input& input : inputs_) {
    if (!input.has_default) names.push_back(input.port.name);
  }
  return names;
}

void Signature::require_all(const NamedArrays& given) const {
  check_names(given);
  for (const auto& [port, has_default, is_read] : inputs_) {
    BRAID_REQUIRE(has_default || given.contains(port.name), "input '{}' is missing; it must be {}",
                  port.name, describe_type(port));
  }
}

onnx_import::InputTypes Signature::resolve(const NamedArrays& given) const {
  check_names(given);
  onnx_import::InputTypes types;
  for (const Input& input : inputs_) {
    const auto value = given.find(input.port.name);
    if (value == given.end()) continue;
    Port port = input.port;
    if (!input.is_read) port.shape.reset();
    check_type(port, value->second.type(), dims_);
    types[input.port.name] = value->second.type();
  }
  Dims known = dims_;
  known.merge(sizes_in(types));
  for (const auto& [port, has_default, is_read] : inputs_) {
    if (!has_default && !given.contains(port.name)) types[port.name] = settle(port, known);
  }
  return types;
}

Dims Signature::sizes_in(const onnx_import::InputTypes& types) const {
  std::map<std::string, std::set<std::int64_t>> values;
  for (const Occurrence& size : occurrences(types)) values[size.name].insert(size.value);
  Dims sizes;
  for (const auto& [name, found] : values) {
    if (dims_.contains(name)) {
      sizes[name] = dims_.at(name);
    } else if (found.size() == 1) {
      sizes[name] = *found.begin();
    }
  }
  return sizes;
}

std::string Signature::describe_difference(const onnx_import::InputTypes& types) const {
  const std::vector<Occurrence> sizes = occurrences(types);
  for (const Occurrence& size : sizes) {
    const Occurrence& first = *std::ranges::find(sizes, size.name, &Occurrence::name);
    if (first.value == size.value) continue;
    return fmt::format("input '{}' is {}, which does not have {} = {} (from input '{}')",
                       size.input, to_string(types.at(size.input)), size.name, first.value,
                       first.input);
  }
  return {};
}

std::vector<Signature::Occurrence> Signature::occurrences(
    const onnx_import::InputTypes& types) const {
  std::vector<Occurrence> found;
  for (const auto& [port, has_default, is_read] : inputs_) {
    if (!is_read || !types.contains(port.name)) continue;
    for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
      const DeclaredSize& size = sizes_of(port)[axis];
      if (!size.fixed) found.push_back({size.name, types.at(port.name).shape[axis], port.name});
    }
  }
  return found;
}

void Signature::check_names(const NamedArrays& given) const {
  for (const auto& entry : given) {
    const auto matches = [&](const Input& input) { return input.port.name == entry.first; };
    BRAID_REQUIRE(std::ranges::any_of(inputs_, matches), "the model has no input '{}'; it needs {}",
                  entry.first, quoted_list(required()));
  }
}

void Signature::check_dims() const {
  std::set<std::string> open;
  std::set<std::string> axes;
  for (const Input& input : inputs_) {
    for (std::size_t axis = 0; axis < sizes_of(input.port).size(); ++axis) {
      if (sizes_of(input.port)[axis].fixed) continue;
      open.insert(sizes_of(input.port)[axis].name);
      axes.insert(axis_name(input.port.name, axis));
    }
  }
  for (const auto& [name, value] : dims_) {
    BRAID_REQUIRE(open.contains(name) || axes.contains(name),
                  "no input has a size named '{}'; the open sizes are {}", name,
                  quoted_list({open.begin(), open.end()}));
    BRAID_REQUIRE(value >= 0, "the size '{}' cannot be {}", name, value);
  }
}

}  // namespace braid
