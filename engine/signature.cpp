#include <braid/engine/signature.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace braid {
namespace {

using onnx_import::DeclaredSize;
using onnx_import::Port;

struct BoundSize {
  std::int64_t value;
  std::string source;  ///< For messages.
};

using BoundSizes = std::map<std::string, BoundSize>;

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

/// Checks `type` against the port, and binds the open sizes that it is the first to give.
void bind_sizes(const Port& port, const TensorType& type, BoundSizes& bound) {
  const auto refuse = [&](std::string_view condition) {
    fail("input '{}' must be {}{}, but it is {}", port.name, describe_type(port), condition,
         to_string(type));
  };
  if (port.dtype && *port.dtype != type.dtype) refuse("");
  if (port.shape && port.shape->size() != type.shape.size()) refuse("");
  for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
    const DeclaredSize& size = sizes_of(port)[axis];
    if (size.fixed) {
      if (*size.fixed != type.shape[axis]) refuse("");
      continue;
    }
    const BoundSize& known =
        bound.emplace(size.name, BoundSize{type.shape[axis], fmt::format("input '{}'", port.name)})
            .first->second;
    if (known.value != type.shape[axis]) {
      refuse(fmt::format(" with {} = {} (from {})", size.name, known.value, known.source));
    }
  }
}

TensorType settle(const Port& port, const BoundSizes& bound) {
  BRAID_REQUIRE(port.dtype && port.shape,
                "the model declares no {} for input '{}'; give that input",
                port.dtype ? "shape" : "type", port.name);
  TensorType type{*port.dtype, {}};
  std::vector<std::string> open;
  for (const DeclaredSize& size : *port.shape) {
    if (size.fixed || bound.contains(size.name)) {
      type.shape.push_back(size.fixed ? *size.fixed : bound.at(size.name).value);
    } else if (std::ranges::count(open, size.name) == 0) {
      open.push_back(size.name);
    }
  }
  BRAID_REQUIRE(open.empty(), "input '{}' is {}, with open sizes; give that input, or --dim {}=N",
                port.name, describe_type(port), fmt::join(open, "=N --dim "));
  return type;
}

}  // namespace

Signature::Signature(const onnx_import::Graph& graph, Dims dims) : dims_(std::move(dims)) {
  std::set<std::string> read;
  collect_reads(graph, read);
  for (Port port : graph.inputs) {
    for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
      DeclaredSize& size = (*port.shape)[axis];
      if (!size.fixed && size.name.empty()) size.name = fmt::format("{}:{}", port.name, axis);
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
  BoundSizes bound;
  for (const auto& [name, value] : dims_) bound[name] = {value, "--dim"};
  onnx_import::InputTypes types;
  for (const Input& input : inputs_) {
    const auto value = given.find(input.port.name);
    if (value == given.end()) continue;
    Port port = input.port;
    if (!input.is_read) port.shape.reset();
    bind_sizes(port, value->second.type(), bound);
    types[input.port.name] = value->second.type();
  }
  for (const auto& [port, has_default, is_read] : inputs_) {
    if (!has_default && !given.contains(port.name)) types[port.name] = settle(port, bound);
  }
  return types;
}

Dims Signature::sizes_in(const onnx_import::InputTypes& types) const {
  Dims sizes;
  for (const auto& [port, has_default, is_read] : inputs_) {
    const auto type = types.find(port.name);
    for (std::size_t axis = 0; is_read && type != types.end() && axis < sizes_of(port).size();
         ++axis) {
      if (!sizes_of(port)[axis].fixed) sizes[sizes_of(port)[axis].name] = type->second.shape[axis];
    }
  }
  return sizes;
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
  for (const Input& input : inputs_) {
    for (const DeclaredSize& size : sizes_of(input.port)) {
      if (!size.fixed) open.insert(size.name);
    }
  }
  for (const auto& [name, value] : dims_) {
    BRAID_REQUIRE(open.contains(name), "no input has a size named '{}'; the open sizes are {}",
                  name, quoted_list({open.begin(), open.end()}));
    BRAID_REQUIRE(value >= 0, "the size '{}' cannot be {}", name, value);
  }
}

}  // namespace braid
