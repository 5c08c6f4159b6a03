// Decoders and encoder-decoders with the inputs and outputs that Optimum gives them. Those of
// ONNX Runtime's GenAI builder have the same, unless their config renames them.

#include <braid/cpu/device.h>
#include <braid/engine/generation/decoder_source.h>
#include <braid/engine/generation/export_folder.h>
#include <braid/engine/runtime/signature.h>
#include <braid/ir/compose/basics.h>
#include <braid/ir/link.h>
#include <braid/ir/onnx/reader.h>

#include <algorithm>
#include <string_view>
#include <utility>

namespace braid {
namespace {

using onnx_import::Graph;

constexpr std::string_view past = "past_key_values.";
constexpr const char* encoded = "encoder_hidden_states";
constexpr const char* encoder_mask = "encoder_attention_mask";

bool takes(const Graph& graph, std::string_view input) {
  return std::ranges::count(graph.inputs, input, &onnx_import::Port::name) > 0;
}

std::vector<Port> inputs_of(const Graph& graph) { return Signature(graph, {}).required(); }

/// With Optimum's names for its inputs and outputs, and one open size after the batch of a cache.
Graph read_decoder(const std::filesystem::path& file, const ExportFolder& folder,
                   const Options& options) {
  Graph graph = onnx_import::read_model(file, options.custom_operators, options.seed);
  const auto rename = [&](onnx_import::Port& port, bool is_input) {
    const auto usual = folder.usual_names.find(port.name);
    if (usual == folder.usual_names.end() || usual->second == port.name) return;
    onnx_import::Node alias{.name = usual->second, .op_type = "Identity", .opset = 1};
    alias.inputs = {is_input ? usual->second : port.name};
    alias.outputs = {is_input ? port.name : usual->second};
    graph.nodes.insert(is_input ? graph.nodes.begin() : graph.nodes.end(), std::move(alias));
    port.name = usual->second;
  };
  for (onnx_import::Port& port : graph.outputs) rename(port, false);
  for (onnx_import::Port& port : graph.inputs) {
    rename(port, true);
    const bool is_cache = port.name.starts_with(past) && port.shape && port.shape->size() == 4;
    if (is_cache && !port.shape->back().fixed) port.shape->back().fixed = folder.head_size;
  }
  if (!folder.usual_names.empty()) onnx_import::sort_nodes(graph);  // No new name may be taken.
  return graph;
}

/// A merged decoder, with one of its two branches chosen for good.
Graph branch_of(Graph graph, bool has_past) {
  const auto flag = std::ranges::find(graph.inputs, "use_cache_branch", &onnx_import::Port::name);
  if (flag == graph.inputs.end()) return graph;
  const Array value = Array::from_integers({DType::Bool, {1}}, {has_past ? 1 : 0});
  graph.initializers.insert_or_assign(flag->name, onnx_import::Weight(value, std::nullopt));
  return graph;
}

/// Two files hold the same weights, mostly under other names.
void share_weights(const Graph& first, Graph& second) {
  std::multimap<std::string, std::pair<const onnx_import::Weight*, Array>> by_type;
  for (const auto& [name, weight] : first.initializers) {
    Array value = weight.value();
    by_type.emplace(to_string(value.type()), std::pair(&weight, value));
  }
  for (auto& [name, weight] : second.initializers) {
    const Array value = weight.value();
    const auto [begin, end] = by_type.equal_range(to_string(value.type()));
    const auto same =
        std::find_if(begin, end, [&](auto& one) { return one.second.second == value; });
    if (same != end) weight = *same->second.first;
  }
}

/// With a batch of one, and `length` for its other open size.
TensorType type_of(const Port& port, std::int64_t length) {
  BRAID_REQUIRE(port.dtype && port.shape, "the model declares no type for '{}'", port.name);
  TensorType type{*port.dtype, {}};
  // A multimodal rotation has several positions for each token, along an axis before the batch.
  const auto rank = std::ssize(*port.shape);
  const std::int64_t batch = rank < 2 || port.name == "position_ids" ? rank - 2 : 0;
  for (const Size& size : *port.shape) {
    const auto* fixed = std::get_if<std::int64_t>(&size);
    type.shape.push_back(fixed != nullptr ? *fixed : std::ssize(type.shape) == batch ? 1 : length);
  }
  return type;
}

/// The axis of a cache's rows. The state of a convolution or a linear attention has none.
std::optional<std::int64_t> growing_axis(const Port& port) {
  if (port.name.ends_with(".conv") || port.name.ends_with(".recurrent")) return std::nullopt;
  Axes open;
  for (std::int64_t axis = 1; port.shape && axis < std::ssize(*port.shape); ++axis) {
    if (std::holds_alternative<std::string>((*port.shape)[axis])) open.push_back(axis);
  }
  if (open.size() != 1) {
    fail<UnsupportedError>("the cache '{}' is {}, but needs just one open size after the batch",
                           port.name, describe_type(port));
  }
  return open[0];
}

bool is_from_encoder(const std::string& input) {
  return input == encoded || input == encoder_mask ||
         (input.starts_with(past) && input.find(".encoder.") != std::string::npos);
}

bool has_one_for_each_token(const std::string& input) {
  return input == "input_ids" || input == "position_ids" || input == "cache_position";
}

/// Makes the decoder's other inputs from "tokens" and the number of rows.
Program feed(const InputTypes& types, std::int64_t count) {
  Builder builder;
  const Value tokens = builder.input("tokens", {DType::Int64, {count}});
  const Value rows = rows_in(builder);
  const Value positions = count == 1 ? rows : compose::iota(builder, count) + rows;
  for (const auto& [name, type] : types) {
    if (name == "attention_mask")
      builder.output(name, builder.scalar(1, type.dtype).broadcast_to(type.shape));
    if (!has_one_for_each_token(name)) continue;
    const Shape one = compose::part(type.shape, type.shape.size() > 2 ? 1 : 0);
    const Value each = cast(name == "input_ids" ? tokens : positions, type.dtype);
    builder.output(name, each.reshape(one).broadcast_to(type.shape));
  }
  return builder.finish();
}

Array as_batch_of_one(const Port& port, const Array& value) {
  const bool is_whole = !is_floating(value.dtype()) && port.dtype && !is_floating(*port.dtype);
  TensorType type{is_whole ? *port.dtype : value.dtype(), value.shape()};
  if (port.shape && port.shape->size() == type.shape.size() + 1)
    type.shape.insert(type.shape.begin(), 1);
  BRAID_REQUIRE(!type.shape.empty() && type.shape[0] == 1 && value.size() > 0,
                "input '{}' must hold one sequence, but it is {}", port.name, to_string(type));
  const Array own = value.converted(type.dtype);  // The caller may change its array meanwhile.
  return {type, std::shared_ptr<std::byte>(std::make_shared<Array>(own), own.bytes().data())};
}

/// Unless it is given. Tokens, samples and frames all lie along the first input's second axis.
void add_mask_of_ones(const std::vector<Port>& ports, NamedArrays& inputs) {
  const auto mask = std::ranges::find(ports, "attention_mask", &Port::name);
  if (mask == ports.end() || ports.size() < 2) return;
  const auto first = inputs.find(ports[mask == ports.begin() ? 1 : 0].name);
  if (first == inputs.end() || first->second.shape().size() < 2) return;
  const std::int64_t length = first->second.shape()[1];
  const TensorType type{mask->dtype.value_or(DType::Int64), {1, length}};
  inputs.try_emplace(mask->name, Array::from_integers(type, Tokens(length, 1)));
}

/// For any data in the inputs that have no `values`.
Program import_program(const Graph& graph, InputTypes types, const NamedArrays& values) {
  try {
    return onnx_import::import_graph(graph, types, values, cpu::evaluator()).program;
  } catch (const InputError&) {
    // That error may ask for an input's value, which a generator's caller cannot compile in.
    Graph fixed = graph;
    for (const auto& [name, value] : values) {
      fixed.initializers.insert_or_assign(name, onnx_import::Weight(value, std::nullopt));
      types.erase(name);
    }
    try {
      return import_graph(fixed, types, {}, cpu::evaluator(), onnx_import::Pinning::None).program;
    } catch (const DependsOnDataError& error) {
      fail<UnsupportedError>(
          "a generator cannot run an export whose sizes depend on data ({}); if it is a causal "
          "model of transformers, give the model itself to braid.Generator",
          error.what());
    }
  }
}

class ExportedDecoder final : public DecoderSource {
 public:
  ExportedDecoder(const ExportFolder& folder, const Options& options)
      : step_(read_decoder(folder.step, folder, options)),
        start_token_(folder.start_token),
        encoder_vocabulary_(folder.encoder_vocabulary) {
    context = folder.context;
    vocabulary = folder.vocabulary;
    stop_tokens = folder.stop_tokens;
    if (options.precision == Precision::BFloat16) cache_dtype_ = DType::BFloat16;
    if (folder.prompt == folder.step) {
      prompt_ = branch_of(step_, false);
      step_ = branch_of(std::move(step_), true);
    } else {
      prompt_ = read_decoder(folder.prompt, folder, options);
      share_weights(prompt_, step_);
    }
    find_state(folder.step.string());
    if (takes(prompt_, encoded))
      encoder_ = onnx_import::read_model(folder.encoder, options.custom_operators, options.seed);
  }

  [[nodiscard]] Program write(const DecoderCall& call) const override {
    if (!encoder_ || !call.is_prompt()) return decode(call);
    Program encoding = encode(call.encoder);
    DecoderCall rest = call;
    rest.encoder = sizes_after(encoding);
    return link(std::move(encoding), decode(rest));
  }

  [[nodiscard]] Dims arrange(Tokens& prompt, NamedArrays& inputs) const override {
    if (!encoder_) {
      BRAID_REQUIRE(inputs.empty(), "the model has no encoder to take the input '{}'",
                    inputs.begin()->first);
      return {};
    }
    if (takes(*encoder_, "input_ids") && !inputs.contains("input_ids") && !prompt.empty()) {
      inputs["input_ids"] = Array::from_integers({DType::Int64, {std::ssize(prompt)}}, prompt);
      prompt.clear();
    }
    if (start_token_ && (prompt.empty() || prompt[0] != *start_token_))
      prompt.insert(prompt.begin(), *start_token_);
    return arrange_encoder_inputs(inputs);
  }

  [[nodiscard]] Dims sizes_after(const Program& prompt) const override {
    Dims lengths;
    for (const char* name : {encoded, encoder_mask}) {
      const Tensor* state = find_tensor(prompt, Role::State, name);
      if (state != nullptr) lengths[name] = state->type.shape.at(1);
    }
    return lengths;
  }

 private:
  void find_state(const std::string& file) {
    const std::vector<std::string> outputs = onnx_import::output_names(prompt_);
    for (const Port& port : inputs_of(step_)) {
      if (!port.name.starts_with(past)) continue;
      const std::string output = "present." + port.name.substr(past.size());
      BRAID_REQUIRE(std::ranges::count(outputs, output) > 0,
                    "{} needs '{}', but nothing gives '{}'", file, port.name, output);
      kept_.push_back({port.name, output});
      if (!is_from_encoder(port.name)) kept_.back().axis = growing_axis(port);
    }
    BRAID_REQUIRE(
        !kept_.empty() && takes(step_, "input_ids") && std::ranges::count(outputs, "logits") > 0,
        "{} is not a decoder with a cache, which has the inputs 'input_ids' and "
        "'past_key_values.*' and the output 'logits'; export a task that ends in -with-past",
        file);
    BRAID_REQUIRE(
        takes(prompt_, encoded) || std::ranges::none_of(kept_, is_from_encoder, &Kept::input),
        "{} needs the decoder_model.onnx that was exported with it", file);
    kept_.insert(kept_.end(), {{encoded}, {encoder_mask}});
  }

  [[nodiscard]] Dims arrange_encoder_inputs(NamedArrays& inputs) const {
    const Signature signature(*encoder_, {});
    for (const Port& port : signature.required()) {
      const auto given = inputs.find(port.name);
      if (given != inputs.end()) given->second = as_batch_of_one(port, given->second);
    }
    if (const auto ids = inputs.find("input_ids"); ids != inputs.end())
      check_tokens(ids->second.to_integers(), encoder_vocabulary_);
    add_mask_of_ones(signature.required(), inputs);
    signature.require_all(types_of(inputs));
    Dims sizes;
    for (const auto& [name, type] : signature.resolve(types_of(inputs))) {
      for (std::size_t axis = 0; axis < type.shape.size(); ++axis)
        sizes[axis_name(name, axis)] = type.shape[axis];
    }
    if (takes(prompt_, encoder_mask) && inputs.contains("attention_mask"))
      inputs[encoder_mask] = inputs["attention_mask"];
    return sizes;
  }

  /// It leaves its result and its mask in state. A speech model's result is shorter than its mask,
  /// which the decoder then shortens itself.
  [[nodiscard]] Program encode(const Dims& sizes) const {
    InputTypes types;
    for (const Port& port : inputs_of(*encoder_)) {
      TensorType& type = types[port.name] = {port.dtype.value_or(DType::Float32), {}};
      while (sizes.contains(axis_name(port.name, type.shape.size())))
        type.shape.push_back(sizes.at(axis_name(port.name, type.shape.size())));
    }
    Program program = import_program(*encoder_, types, {});
    const Tensor result = program.tensors[program.outputs.at(0)];
    program = keep_state(std::move(program), {{encoded, result.name}}, {}).program;
    Builder builder;
    for (const Port& port : inputs_of(prompt_)) {
      if (port.name != encoder_mask) continue;
      const auto given = types.find("attention_mask");
      const Shape& shape = given != types.end() ? given->second.shape : result.type.shape;
      builder.assign(builder.state(encoder_mask, Array(type_of(port, shape.at(1)))),
                     given != types.end() ? builder.input(encoder_mask, given->second)
                                          : builder.scalar(1, DType::Int64));
    }
    return link(std::move(program), builder.finish());
  }

  [[nodiscard]] static InputTypes types_for(const Graph& graph, const DecoderCall& call) {
    InputTypes types;
    for (const Port& port : inputs_of(graph)) {
      const std::string& name = port.name;
      if (is_from_encoder(name)) {
        types[name] = type_of(port, call.encoder.at(call.encoder.contains(name) ? name : encoded));
      } else if (name.starts_with(past)) {
        types[name] = type_of(port, call.rows.most);
      } else if (name == "attention_mask" || has_one_for_each_token(name)) {
        types[name] =
            type_of(port, call.rows.added + (name == "attention_mask" ? call.rows.most : 0));
      } else {
        fail<UnsupportedError>("the decoder takes '{}', for which Braid has no value", name);
      }
    }
    return types;
  }

  [[nodiscard]] Program decode(const DecoderCall& call) const {
    const Graph& graph = call.is_prompt() ? prompt_ : step_;
    const InputTypes types = types_for(graph, call);
    const ReserveForm form{call.capacity, cache_dtype_};
    std::vector<Kept> kept = kept_;
    for (Kept& each : kept) {  // A merged decoder's steps give placeholders for these.
      if (is_from_encoder(each.input) && !call.is_prompt()) each.output.clear();
    }
    Program program;
    if (call.rows.fewest == call.rows.most) {
      NamedArrays values;  // Some graphs find the length of their caches from the mask's sum.
      if (const auto mask = types.find("attention_mask"); mask != types.end())
        values[mask->first] =
            Array::from_integers(mask->second, Tokens(element_count(mask->second.shape), 1));
      program = import_program(graph, types, values);
    } else {
      std::map<std::string, std::int64_t> growing;
      if (types.contains("attention_mask"))
        growing["attention_mask"] = std::ssize(types.at("attention_mask").shape) - 1;
      program = import_for_rows(graph, types, {}, kept, growing, call.rows, form).program;
    }
    KeepingProgram keeping = keep_state(std::move(program), kept, form);
    for (const auto& [name, rows] : keeping.rows) {
      if (rows != call.rows.most + call.rows.added)
        fail<UnsupportedError>("the cache '{}' does not have one row for each token", name);
    }
    return link(feed(types, call.rows.added), std::move(keeping.program));
  }

  Graph prompt_, step_;
  std::optional<Graph> encoder_;
  std::vector<Kept> kept_;
  std::optional<std::int64_t> start_token_;
  std::optional<std::int64_t> encoder_vocabulary_;
  std::optional<DType> cache_dtype_;
};

}  // namespace

std::unique_ptr<DecoderSource> exported_decoder(const std::filesystem::path& source,
                                                const Options& options) {
  return std::make_unique<ExportedDecoder>(ExportFolder(source), options);
}

}  // namespace braid
