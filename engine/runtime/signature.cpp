#include <braid/engine/runtime/signature.h>
#include <braid/ir/require.h>

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace braid {
namespace {

const std::vector<Size>& sizes_of(const Port& port) {
  static const std::vector<Size> none;
  return port.shape ? *port.shape : none;
}

/// Null if the size is fixed.
const std::string* open_name(const Port& port, std::size_t axis) {
  return std::get_if<std::string>(&sizes_of(port)[axis]);
}

/// The names whose shapes or elements matter. CastLike takes only a type from its second input.
void collect_reads(const onnx_import::Graph& graph, std::set<std::string>& names) {
  for (const onnx_import::Port& output : graph.outputs) names.insert(output.name);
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

/// The entry for an open size: under its axis's name, or else under its own.
const Dims::value_type* find_size(const Dims& dims, const Port& port, std::size_t axis) {
  auto found = dims.find(axis_name(port.name, axis));
  if (found == dims.end()) found = dims.find(*open_name(port, axis));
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
    if (const auto* fixed = std::get_if<std::int64_t>(&sizes_of(port)[axis])) {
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
    const std::string* name = open_name(port, axis);
    if (name == nullptr) {
      type.shape.push_back(std::get<std::int64_t>((*port.shape)[axis]));
    } else if (const auto* dim = find_size(known, port, axis)) {
      type.shape.push_back(dim->second);
    } else if (std::ranges::count(open, *name) == 0) {
      open.push_back(*name);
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

InputTypes types_of(const NamedArrays& arrays) {
  InputTypes types;
  for (const auto& [name, value] : arrays) types.emplace_hint(types.end(), name, value.type());
  return types;
}

std::vector<SizedPort> ports_of(const Program& program, const std::vector<TensorId>& ids) {
  std::vector<SizedPort> ports;
  for (const TensorId id : ids) {
    const Tensor& tensor = program.tensors[id];
    ports.push_back({tensor.name, tensor.type, tensor.is_mutable});
  }
  return ports;
}

std::vector<Port> declared(const std::vector<SizedPort>& ports) {
  std::vector<Port> result;
  result.reserve(ports.size());
  for (const auto& [name, type, is_mutable] : ports)
    result.push_back({name, type.dtype, std::vector<Size>(type.shape.begin(), type.shape.end())});
  return result;
}

Port declared(const std::string& name, const onnx_import::Port& port) {
  if (!port.shape) return {name, port.dtype};
  std::vector<Size> shape;
  for (const onnx_import::DeclaredSize& size : *port.shape) {
    if (size.fixed) {
      shape.emplace_back(*size.fixed);
    } else {
      shape.emplace_back(size.name.empty() ? axis_name(name, shape.size()) : size.name);
    }
  }
  return {name, port.dtype, shape};
}

Signature::Signature(const onnx_import::Graph& graph, Dims dims) : dims_(std::move(dims)) {
  std::set<std::string> read;
  collect_reads(graph, read);
  for (const onnx_import::Port& port : graph.inputs) {
    inputs_.push_back({declared(port.name, port), graph.initializers.contains(port.name),
                       read.contains(port.name)});
  }
  check_dims(dims_);
}

Signature::Signature(const std::vector<Port>& inputs, Dims dims) : dims_(std::move(dims)) {
  for (const Port& port : inputs) inputs_.push_back({port});
  check_dims(dims_);
}

void Signature::remove(std::string_view name) {
  std::erase_if(inputs_, [&](const Input& input) { return input.port.name == name; });
}

std::vector<Port> Signature::required() const {
  std::vector<Port> ports;
  for (const Input& input : inputs_) {
    if (!input.has_default) ports.push_back(input.port);
  }
  return ports;
}

Port Signature::with_dims(Port port) const {
  for (std::size_t axis = 0; axis < sizes_of(port).size(); ++axis) {
    if (open_name(port, axis) == nullptr) continue;
    if (const auto* dim = find_size(dims_, port, axis)) (*port.shape)[axis] = dim->second;
  }
  return port;
}

scheduler::OpenSizes Signature::open_sizes() const {
  using scheduler::OpenSizes;
  OpenSizes open = OpenSizes::None;
  for (const Input& input : inputs_) {
    if (!input.is_read || input.has_default) continue;
    const Port port = with_dims(input.port);
    if (!port.shape) return OpenSizes::Any;
    for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
      if (open_name(port, axis) == nullptr) continue;
      if (axis > 0) return OpenSizes::Any;
      open = OpenSizes::Batch;
    }
  }
  return open;
}

void Signature::require_all(const InputTypes& given) const {
  check_names(given);
  for (const auto& [port, has_default, is_read] : inputs_) {
    BRAID_REQUIRE(has_default || given.contains(port.name), "input '{}' is missing; it must be {}",
                  port.name, describe_type(port));
  }
}

InputTypes Signature::resolve(const InputTypes& given) const {
  check_names(given);
  for (const Input& input : inputs_) {
    const auto type = given.find(input.port.name);
    if (type == given.end()) continue;
    Port port = input.port;
    if (!input.is_read) port.shape.reset();
    check_type(port, type->second, dims_);
  }
  InputTypes types = given;
  Dims known = dims_;
  known.merge(sizes_in(types));
  for (const auto& [port, has_default, is_read] : inputs_) {
    if (!has_default && !given.contains(port.name)) types[port.name] = settle(port, known);
  }
  return types;
}

InputTypes Signature::resolve(const Dims& sizes, const InputTypes& like) const {
  check_dims(sizes);
  check_names(like);
  Dims known = sizes;
  known.insert(dims_.begin(), dims_.end());
  known.merge(sizes_in(like));
  for (const Input& input : inputs_) {
    const bool has_batch = !sizes_of(input.port).empty() && open_name(input.port, 0) != nullptr;
    if (has_batch) known.try_emplace(*open_name(input.port, 0), 1);
  }
  InputTypes types = like;
  for (const auto& [port, has_default, is_read] : inputs_) {
    const auto given = types.find(port.name);
    if (given == types.end()) {
      if (!has_default) types[port.name] = settle(port, known);
      continue;
    }
    Shape& shape = given->second.shape;
    for (std::size_t axis = 0; axis < std::min(shape.size(), sizes_of(port).size()); ++axis) {
      if (open_name(port, axis) == nullptr) continue;
      if (const auto* dim = find_size(sizes, port, axis)) shape[axis] = dim->second;
    }
  }
  return resolve(types);
}

Dims Signature::sizes_in(const InputTypes& types) const {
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

std::string Signature::describe_difference(const InputTypes& types) const {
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

std::vector<Signature::Occurrence> Signature::occurrences(const InputTypes& types) const {
  std::vector<Occurrence> found;
  for (const auto& [port, has_default, is_read] : inputs_) {
    if (!is_read || !types.contains(port.name)) continue;
    const Shape& shape = types.at(port.name).shape;
    for (std::size_t axis = 0; axis < std::min(shape.size(), sizes_of(port).size()); ++axis) {
      if (const std::string* name = open_name(port, axis))
        found.push_back({*name, shape[axis], port.name});
    }
  }
  return found;
}

void Signature::check_names(const InputTypes& given) const {
  for (const auto& entry : given) {
    const auto matches = [&](const Input& input) { return input.port.name == entry.first; };
    if (std::ranges::any_of(inputs_, matches)) continue;
    std::vector<std::string> names;
    for (const Port& port : required()) names.push_back(port.name);
    fail("the model has no input '{}'; it needs {}", entry.first, quoted_list(names));
  }
}

void Signature::check_dims(const Dims& dims) const {
  std::set<std::string> open;
  std::set<std::string> axes;
  for (const Input& input : inputs_) {
    for (std::size_t axis = 0; axis < sizes_of(input.port).size(); ++axis) {
      if (open_name(input.port, axis) == nullptr) continue;
      open.insert(*open_name(input.port, axis));
      axes.insert(axis_name(input.port.name, axis));
    }
  }
  for (const auto& [name, value] : dims) {
    BRAID_REQUIRE(open.contains(name) || axes.contains(name),
                  "no input has a size named '{}'; the open sizes are {}", name,
                  quoted_list({open.begin(), open.end()}));
    BRAID_REQUIRE(value >= 0, "the size '{}' cannot be {}", name, value);
  }
}

}  // namespace braid
