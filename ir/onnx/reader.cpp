#include <braid/ir/in_context.h>
#include <braid/ir/interrupt.h>
#include <braid/ir/onnx/custom.h>
#include <braid/ir/onnx/element_type.h>
#include <braid/ir/onnx/limits.h>
#include <braid/ir/onnx/quantization/narrow_types.h>
#include <braid/ir/onnx/quantization/qdq.h>
#include <braid/ir/onnx/reader.h>
#include <braid/ir/onnx/refusals.h>
#include <braid/ir/onnx/tensor_proto.h>

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <onnx_schema.pb.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <random>
#include <set>
#include <tuple>

namespace braid::onnx_import {
namespace {

using namespace onnx_schema;
using google::protobuf::io::CodedInputStream;
using google::protobuf::io::FileInputStream;

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

std::string domain_of(const std::string& written) { return written == "ai.onnx" ? "" : written; }

DeclaredSize read_size(const TensorShapeProto::Dimension& size) {
  if (size.has_dim_value() && size.dim_value() >= 0) return {size.dim_value()};
  const std::string& name = size.dim_param();
  // Converters write these where they have no name, so two of them need not be equal.
  const bool is_placeholder = name == "?" || name == "None" || name == "-1";
  return {std::nullopt, is_placeholder ? "" : name};
}

Metadata read_metadata(const Repeated<StringStringEntryProto>& entries) {
  Metadata metadata;
  for (const StringStringEntryProto& entry : entries) metadata[entry.key()] = entry.value();
  return metadata;
}

/// The tensors that are only ever looked up in, as embeddings are. This decides only where they
/// are kept, so it does no harm that a subgraph may read one too.
std::set<std::string> tables_of(const GraphProto& graph) {
  std::set<std::string> tables;
  std::set<std::string> others;
  for (const NodeProto& node : graph.node()) {
    const std::string& type = node.op_type();
    const int table = type == "Gather" || type == "GatherBlockQuantized" ? 0
                      : type == "EmbedLayerNormalization"                ? 2
                                                                         : -1;
    for (int i = 0; i < node.input_size(); ++i)
      (i == table ? tables : others).insert(node.input(i));
  }
  std::erase_if(tables, [&](const std::string& name) { return others.contains(name); });
  return tables;
}

/// The value of a Constant of 2 or 4 bits, which is read as a weight is.
TensorProto* narrow_constant(NodeProto& node) {
  const bool is_narrow = node.op_type() == "Constant" && domain_of(node.domain()).empty() &&
                         node.output_size() == 1 && node.attribute_size() == 1 &&
                         find_narrow_type(node.attribute(0).t().data_type());
  return is_narrow ? node.mutable_attribute(0)->mutable_t() : nullptr;
}

/// Makes a weight of 2 or 4 bits a list of bytes, with a node that unpacks them.
void keep_packed(TensorProto& tensor, Graph& graph) {
  const std::string bytes = tensor.name() + " (packed)";
  std::erase_if(graph.inputs, [&](const Port& port) { return port.name == tensor.name(); });
  graph.nodes.push_back(unpacking_node(tensor.name(), bytes, tensor.data_type(),
                                       {tensor.dims().begin(), tensor.dims().end()}));
  tensor.set_name(bytes);
  declare_as_bytes(tensor);
}

/// What a node's meaning depends on, apart from the node.
struct Surroundings {
  std::map<std::string, std::int64_t> opsets;
  std::map<std::string, NodeAttribute, std::less<>> arguments;  ///< Of the enclosing function.
  std::vector<const FunctionProto*> call_stack;

  void import_opsets(const Repeated<OperatorSetIdProto>& imports) {
    for (const auto& import : imports) opsets[domain_of(import.domain())] = import.version();
  }
};

/// Turns the messages into a Graph, and empties their tensors on the way.
class ModelReader {
 public:
  ModelReader(const ModelProto& model, std::filesystem::path file, const CustomOperators& custom,
              std::uint64_t seed)
      : weights_(std::move(file)),
        custom_(custom),
        is_from_pytorch_(model.producer_name() == "pytorch"),
        seed_(seed) {
    for (const FunctionProto& function : model.functions()) {
      const FunctionKey key{domain_of(function.domain()), function.name(), function.overload()};
      BRAID_REQUIRE(functions_.emplace(key, &function).second, "two functions are named '{}'",
                    function.name());
    }
  }

  Graph read_main_graph(GraphProto& proto, const Surroundings& around,
                        const std::vector<FilePlace>& raw_places) {
    for (const auto& input : proto.input()) require_tensor(input, "input");
    for (const auto& output : proto.output()) require_tensor(output, "output");
    weights_.set_tables(tables_of(proto));
    Graph graph = read_graph(proto, around, raw_places);
    refusals_.throw_if_any();
    graph.metadata = read_metadata(proto.metadata_props());
    for (const auto* values : {&proto.input(), &proto.output(), &proto.value_info()}) {
      for (const ValueInfoProto& value : *values) {
        if (value.metadata_props_size() > 0)
          graph.value_metadata[value.name()].merge(read_metadata(value.metadata_props()));
      }
    }
    graph.data_files.assign(weights_.paths().begin(), weights_.paths().end());
    return graph;
  }

 private:
  using FunctionKey = std::tuple<std::string, std::string, std::string>;

  /// Sequences can live within a graph, but callers pass tensors alone.
  void require_tensor(const ValueInfoProto& port, std::string_view role) {
    const TypeProto& type = port.type();
    if (type.has_tensor_type() || type.value_case() == TypeProto::VALUE_NOT_SET) return;
    const char* kind = type.has_sequence_type()   ? "sequence"
                       : type.has_optional_type() ? "optional"
                       : type.has_map_type()      ? "map"
                                                  : "sparse tensor";
    refusals_.add(fmt::format("type {} as a model's {}", kind, role),
                  fmt::format("'{}'", port.name()));
  }

  Port read_port(const ValueInfoProto& proto, std::string_view role) {
    Port port{proto.name()};
    const TypeProto::Tensor& type = proto.type().tensor_type();
    if (const std::optional<NarrowType> narrow = find_narrow_type(type.elem_type())) {
      port.dtype = narrow->holder;
      port.bits = narrow->bits;
    } else if (type.elem_type() != TensorProto::UNDEFINED) {
      refusals_.check_type(type.elem_type(), fmt::format("{} '{}'", role, port.name));
      port.dtype = find_dtype(type.elem_type());
    }
    if (type.has_shape()) {
      port.shape.emplace();
      for (const auto& size : type.shape().dim()) port.shape->push_back(read_size(size));
    }
    return port;
  }

  /// A model that will be refused is only surveyed, so that the answer comes quickly.
  Weight read_tensor(TensorProto& proto, const std::string& where,
                     const std::optional<FilePlace>& raw_place = {}) {
    if (!refusals_.check_type(proto.data_type(), where) || !refusals_.empty()) return {{}, {}};
    return in_context([&] { return where; }, [&] { return weights_.take(proto, raw_place); });
  }

  Graph read_graph(GraphProto& proto, const Surroundings& around,
                   const std::vector<FilePlace>& raw_places = {}) {
    Graph graph;
    for (const auto& input : proto.input()) graph.inputs.push_back(read_port(input, "input"));
    for (const auto& output : proto.output()) graph.outputs.push_back(read_port(output, "output"));
    for (NodeProto& node : *proto.mutable_node()) {
      if (TensorProto* tensor = narrow_constant(node)) {
        tensor->set_name(node.output(0));
        proto.add_initializer()->Swap(tensor);
      } else {
        graph.nodes.push_back(read_node(node, around));
      }
    }
    for (const SparseTensorProto& sparse : proto.sparse_initializer()) {
      refusals_.add("type sparse tensor", fmt::format("weight '{}'", sparse.values().name()));
    }
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      check_interrupt();
      if (find_narrow_type(tensor.data_type())) keep_packed(tensor, graph);
      const std::size_t index = graph.initializers.size();
      Weight value =
          read_tensor(tensor, fmt::format("weight '{}'", tensor.name()),
                      index < raw_places.size() ? std::optional(raw_places[index]) : std::nullopt);
      BRAID_REQUIRE(graph.initializers.emplace(tensor.name(), std::move(value)).second,
                    "two weights are named '{}'", tensor.name());
    }
    return graph;
  }

  NodeAttribute read_attribute(AttributeProto& proto, const Node& node,
                               const Surroundings& around) {
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return double{proto.f()};
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::INTS:
        return Integers(proto.ints().begin(), proto.ints().end());
      case AttributeProto::FLOATS:
        return Numbers(proto.floats().begin(), proto.floats().end());
      case AttributeProto::STRINGS:
        return Strings(proto.strings().begin(), proto.strings().end());
      case AttributeProto::TENSOR:
        return read_tensor(*proto.mutable_t(), fmt::format("node '{}'", node.name)).value();
      case AttributeProto::GRAPH:
        return std::make_shared<Graph>(read_graph(*proto.mutable_g(), around));
      default:
        return {};
    }
  }

  void count_node() {
    check_interrupt();
    BRAID_REQUIRE(++node_count_ <= most_nodes, "it has more than {} nodes", most_nodes);
  }

  void count_nodes(const Graph& graph) {
    for (const Node& node : graph.nodes) {
      count_node();
      if (node.function) count_nodes(*node.function);
      for (const auto& attribute : node.attributes) count_nodes(attribute.second);
    }
  }

  /// A graph that is an argument of a function counts at each use.
  void count_nodes(const NodeAttribute& attribute) {
    if (const auto* graph = std::get_if<Subgraph>(&attribute)) count_nodes(**graph);
  }

  Node read_node(NodeProto& proto, const Surroundings& around) {
    count_node();
    Node node{.name = proto.name(),
              .domain = domain_of(proto.domain()),
              .op_type = proto.op_type(),
              .is_from_pytorch = is_from_pytorch_,
              .seed = seed_,
              .inputs = {proto.input().begin(), proto.input().end()},
              .outputs = {proto.output().begin(), proto.output().end()},
              .metadata = read_metadata(proto.metadata_props())};
    for (const std::string& output : node.outputs) {
      if (node.name.empty()) node.name = output;
    }
    if (node.name.empty()) node.name = node.op_type;

    for (AttributeProto& attribute : *proto.mutable_attribute()) {
      BRAID_REQUIRE(!node.attributes.contains(attribute.name()), "{} has two attributes '{}'",
                    describe(node), attribute.name());
      if (attribute.ref_attr_name().empty()) {
        node.attributes[attribute.name()] = read_attribute(attribute, node, around);
      } else if (around.arguments.contains(attribute.ref_attr_name())) {
        const NodeAttribute& argument = around.arguments.at(attribute.ref_attr_name());
        count_nodes(argument);
        node.attributes[attribute.name()] = argument;
      }
    }

    node.lowering = find_custom(custom_, node, refusals_);
    if (node.lowering) return node;
    const auto function = functions_.find({node.domain, node.op_type, proto.overload()});
    if (function != functions_.end()) {
      node.function = instantiate(*function->second, node, around);
      node.attributes.clear();
      return node;
    }
    if (!proto.overload().empty()) node.op_type += ":" + proto.overload();
    if (node.domain.empty()) {
      BRAID_REQUIRE(around.opsets.contains(""), "{} needs an opset, but the model imports none",
                    describe(node));
    }
    // ONNX Runtime's tools do not always import the domain that they write.
    node.opset = around.opsets.contains(node.domain) ? around.opsets.at(node.domain) : 1;
    refusals_.check_node(node);
    return node;
  }

  Subgraph instantiate(const FunctionProto& function, const Node& call,
                       const Surroundings& around) {
    BRAID_REQUIRE(std::ranges::count(around.call_stack, &function) == 0,
                  "the function '{}' calls itself, which is a cycle", function.name());
    BRAID_REQUIRE(around.call_stack.size() < deepest_call,
                  "function calls are nested more than {} deep", deepest_call);
    expanded_bytes_ += function.ByteSizeLong();
    BRAID_REQUIRE(expanded_bytes_ <= most_expanded_bytes,
                  "with each call of a function expanded, it has more than 512 MiB of nodes");
    Surroundings inside{around.opsets, call.attributes, around.call_stack};
    inside.call_stack.push_back(&function);
    inside.import_opsets(function.opset_import());

    // Reading empties tensors, and the next call needs them again.
    FunctionProto copy = function;
    Strings parameters(copy.attribute().begin(), copy.attribute().end());
    for (AttributeProto& fallback : *copy.mutable_attribute_proto()) {
      parameters.push_back(fallback.name());
      if (inside.arguments.contains(fallback.name())) continue;
      inside.arguments[fallback.name()] = read_attribute(fallback, call, inside);
    }
    for (const auto& [name, value] : call.attributes) {
      if (std::ranges::count(parameters, name) > 0) continue;
      refusals_.add(fmt::format("attribute '{}' of {}", name, call.op_type),
                    fmt::format("node '{}'", call.name));
    }

    auto body = std::make_shared<Graph>();
    for (const std::string& name : copy.input()) body->inputs.push_back({name});
    for (const std::string& name : copy.output()) body->outputs.push_back({name});
    for (NodeProto& node : *copy.mutable_node()) body->nodes.push_back(read_node(node, inside));
    return body;
  }

  WeightReader weights_;
  const CustomOperators& custom_;
  bool is_from_pytorch_;
  std::uint64_t seed_;
  std::map<FunctionKey, const FunctionProto*> functions_;
  Refusals refusals_;
  std::size_t node_count_ = 0;
  std::size_t expanded_bytes_ = 0;
};

FileInputStream from_start(const OpenFile& file) {
  lseek(file.descriptor(), 0, SEEK_SET);
  return FileInputStream(file.descriptor());
}

bool is_lfs_pointer(const OpenFile& file) {
  constexpr std::string_view start = "version https://git-lfs";
  if (file.size() < start.size()) return false;
  const Array bytes = file.read(0, {DType::UInt8, {std::ssize(start)}});
  return std::string_view(bytes.elements<char>().data(), start.size()) == start;
}

/// Calls `visit` at the start of each `field` of the current message, which must be one with a
/// length, and skips the other fields unread.
template <class Visit>
void for_each_field(CodedInputStream& stream, int field, const Visit& visit) {
  using Wire = google::protobuf::internal::WireFormatLite;
  while (const std::uint32_t tag = stream.ReadTag()) {
    if (tag != Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED)) {
      BRAID_REQUIRE(Wire::SkipField(&stream, tag), "it changed while it was being read");
      continue;
    }
    const CodedInputStream::Limit outer = stream.ReadLengthAndPushLimit();
    visit();
    stream.Skip(stream.BytesUntilLimit());
    stream.PopLimit(outer);
  }
}

/// Where the raw data of each initializer of the main graph starts, in a file that has parsed.
std::vector<FilePlace> raw_data_places(const std::shared_ptr<const OpenFile>& file) {
  FileInputStream source = from_start(*file);
  CodedInputStream stream(&source);
  std::vector<FilePlace> places;
  for_each_field(stream, ModelProto::kGraphFieldNumber, [&] {
    for_each_field(stream, GraphProto::kInitializerFieldNumber, [&] {
      places.push_back({file});
      for_each_field(stream, TensorProto::kRawDataFieldNumber,
                     [&] { places.back().offset = stream.CurrentPosition(); });
    });
  });
  return places;
}

/// Streams the file, which is therefore never in memory beside the message. Throws InputError, with
/// the likely cause, if it is not a whole model.
ModelProto parse_model(const OpenFile& file) {
  BRAID_REQUIRE(file.size() > 0, "the file is empty");
  BRAID_REQUIRE(file.size() <= INT_MAX,
                "an ONNX file must be under 2 GiB; export the weights as external data");
  BRAID_REQUIRE(!is_lfs_pointer(file), "it is a Git LFS pointer; `git lfs pull` fetches the model");
  ModelProto model;
  FileInputStream stream = from_start(file);
  BRAID_REQUIRE(model.ParseFromZeroCopyStream(&stream) && model.has_graph(),
                "it is truncated or damaged, or it is not an ONNX model");
  BRAID_REQUIRE(model.opset_import_size() > 0,
                "it imports no opset: it is truncated, or older than ONNX 1.0");
  // A later version may have fields that change the meaning, and the parser would skip them.
  constexpr std::int64_t newest_ir_version = 14;
  if (model.ir_version() > newest_ir_version) {
    fail<UnsupportedError>("it has IR version {}, and Braid reads those up to {}",
                           model.ir_version(), newest_ir_version);
  }
  return model;
}

Graph read_file(const std::shared_ptr<const OpenFile>& file, const std::filesystem::path& path,
                const CustomOperators& custom, std::uint64_t seed) {
  ModelProto model = parse_model(*file);
  Surroundings around;
  around.import_opsets(model.opset_import());
  Graph graph = ModelReader(model, path, custom, seed)
                    .read_main_graph(*model.mutable_graph(), around, raw_data_places(file));
  sort_nodes(graph);
  Refusals refusals;
  trace_narrow_types(graph, refusals);
  refusals.throw_if_any();
  fuse_qdq(graph);
  return graph;
}

}  // namespace

Graph read_model(const std::filesystem::path& path, const CustomOperators& custom,
                 std::optional<std::uint64_t> seed) {
  std::random_device entropy;
  if (!seed) seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
  const auto file = std::make_shared<const OpenFile>(path);
  return in_context([&] { return path.string(); },
                    [&] { return read_file(file, path, custom, *seed); });
}

}  // namespace braid::onnx_import
