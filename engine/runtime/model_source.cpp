#include <braid/cpu/device.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/plan_file/weights.h>
#include <braid/engine/runtime/model_source.h>
#include <braid/ir/link.h>
#include <braid/ir/onnx/known_values.h>
#include <braid/ir/onnx/reader.h>
#include <braid/ir/require.h>
#include <braid/ir/text.h>
#include <braid/ir/weights.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <limits>
#include <mutex>

namespace braid {
namespace {

using onnx_import::Graph;
using onnx_import::Imported;
using onnx_import::Restored;
using plan_file::SavedPlans;

enum class Format : std::uint8_t { Onnx, Text, Plans };

/// By the first words, after a byte-order mark, blanks and comments.
Format format_of(std::istream& stream) {
  for (const int mark : {0xEF, 0xBB, 0xBF}) {
    if (stream.peek() == mark) stream.ignore();
  }
  while ((stream >> std::ws).peek() == '#') {
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::string word(5, '\0');
  if (!stream.read(word.data(), std::ssize(word)) || word != "braid") return Format::Onnx;
  return (stream >> std::ws).peek() == 'p' ? Format::Plans : Format::Text;
}

Signature signature_of(const ModelSource::Content& content, const Dims& dims) {
  if (const auto* graph = std::get_if<Graph>(&content)) return {*graph, dims};
  if (const auto* family = std::get_if<ProgramFamily>(&content)) return {family->inputs, dims};
  if (const auto* program = std::get_if<Program>(&content))
    return {declared(ports_of(*program, program->inputs)), dims};
  return {std::get<SavedPlans>(content).inputs(), {}};
}

PlanKey key_of(const plan_file::Heading& saved, const InputTypes& given, NamedArrays values) {
  values.insert(saved.specialisation.pinned.begin(), saved.specialisation.pinned.end());
  return {{}, Signature(declared(saved.inputs), {}).resolve(given), std::move(values)};
}

/// Gives these inputs their values from state.
Program padded_inputs(const StateBindings& state, const InputTypes& types) {
  Builder builder;
  for (const auto& [name, axis] : state.growing_inputs())
    builder.output(name, builder.state(padded_state(name, types.at(name)), Array(types.at(name))));
  return builder.finish();
}

}  // namespace

std::string padded_state(const std::string& input, const TensorType& type) {
  return fmt::format("padded/{}/{}", input, to_string(type));
}

ModelSource::Content ModelSource::open(const std::filesystem::path& path, const Options& options,
                                       const Dims& dims) {
  std::ifstream stream(path, std::ios::binary);
  Format format = format_of(stream);
  // The name lets a parser say what is wrong with a file whose first line is not as it should be.
  if (format == Format::Onnx && stream.is_open() && is_regular_file(path)) {
    if (path.extension() == ".braid") format = Format::Text;
    if (path.extension() == ".plan") format = Format::Plans;
  }
  if (format == Format::Onnx)
    return onnx_import::read_model(path, options.custom_operators, options.seed);
  if (format == Format::Plans) return SavedPlans(path, dims);
  stream.clear();
  stream.seekg(0);
  return parse_program(std::string(std::istreambuf_iterator<char>(stream), {}), path.string());
}

ModelSource::ModelSource(Content content, const Options& options, const Dims& dims)
    : content_(std::move(content)),
      signature_(signature_of(content_, dims)),
      state_(bind_state(options)) {
  for (const Kept& kept : state_.kept()) signature_.remove(kept.input);
}

StateBindings ModelSource::bind_state(const Options& options) const {
  if (options.state.empty()) return {options, {}, {}};
  BRAID_REQUIRE(saved_plans() == nullptr,
                "a saved plan has the state that it was compiled with; for other state, compile "
                "the model again");
  BRAID_REQUIRE(!is_family(), "a family of programs declares its state with Builder::state");
  std::vector<Port> inputs = signature_.required();
  for (Port& port : inputs) port = signature_.with_dims(port);
  StateBindings state(options, std::move(inputs), all_outputs());
  BRAID_REQUIRE(!state.grows() || std::holds_alternative<Graph>(content_),
                "only the state of an ONNX model can start empty and grow");
  return state;
}

scheduler::OpenSizes ModelSource::open_sizes() const {
  return state_.grows() ? scheduler::OpenSizes::Any : signature_.open_sizes();
}

std::vector<std::filesystem::path> ModelSource::weight_files(
    const std::filesystem::path& own_file) const {
  if (const auto* graph = std::get_if<Graph>(&content_))
    return {graph->data_files.begin(), graph->data_files.end()};
  if (saved_plans() == nullptr) return {};
  const std::string digest = plan_file::weights_named_by(own_file);
  if (digest.empty()) return {};
  return {plan_file::find_weights(absolute(own_file), digest)};
}

std::vector<Port> ModelSource::outputs() const {
  std::vector<Port> ports = all_outputs();
  std::erase_if(ports, [&](const Port& port) {
    return std::ranges::count(state_.kept(), port.name, &Kept::output) > 0;
  });
  return ports;
}

std::vector<Port> ModelSource::all_outputs() const {
  if (const SavedPlans* saved = saved_plans()) return saved->outputs();
  if (const auto* family = std::get_if<ProgramFamily>(&content_)) return family->outputs;
  if (const auto* program = std::get_if<Program>(&content_))
    return declared(ports_of(*program, program->outputs));
  const auto& graph = std::get<Graph>(content_);
  std::vector<Port> ports;
  for (const std::string& name : onnx_import::output_names(graph))
    ports.push_back(signature_.with_dims(declared(name, graph.outputs[ports.size()])));
  return ports;
}

void ModelSource::use_weights(GivenWeights weights) {
  if (const auto* graph = std::get_if<Graph>(&content_))
    with_named_weights_ = restore(*graph, Restored::Weights);
  weights_ = std::move(weights);
}

PlanKey ModelSource::key_for(const NamedArrays& inputs) const {
  const InputTypes given = types_of(inputs);
  if (const SavedPlans* saved = saved_plans())
    return key_of(saved->find(given, inputs).heading, given, inputs);
  if (is_family()) return family_key(given);
  return {{}, signature_.resolve(given), inputs};
}

PlanKey ModelSource::family_key(const InputTypes& given) const {
  const InputTypes types = signature_.resolve(given);
  const std::string difference = signature_.describe_difference(types);
  BRAID_REQUIRE(difference.empty(), "{}", difference);
  return {signature_.sizes_in(types)};
}

PlanKey ModelSource::key_for(const Dims& sizes, const NamedArrays& like) const {
  if (const SavedPlans* saved = saved_plans()) return key_of(saved->find(sizes).heading, {}, {});
  if (!is_family()) {
    PlanKey key{{}, signature_.resolve(sizes, types_of(like)), like};
    // An input of other sizes says nothing of the value at these.
    std::erase_if(key.values, [&](const auto& input) {
      return input.second.shape() != key.types.at(input.first).shape;
    });
    return key;
  }
  Dims all = sizes;
  all.merge(signature_.sizes_in(types_of(like)));
  return {std::move(all)};
}

InputTypes ModelSource::types_for(const Dims& sizes) const {
  if (saved_plans() != nullptr) return key_for(sizes, {}).types;
  return sizes.empty() ? signature_.resolve({}) : signature_.resolve(sizes, {});
}

Draft ModelSource::draft(const PlanKey& key) {
  if (const SavedPlans* saved = saved_plans()) {
    const plan_file::StoredPlan& stored = saved->find(key.types, key.values);
    return {stored.heading.specialisation.pinned,
            [&stored](const Options& options, CompileCache& cache) {
              return ready(*stored.load(), options, cache);
            }};
  }
  Dims rows;
  Imported imported = write_keeping(key, rows);
  // A Builder validates what it has written, and that is all that a plain ONNX model needs.
  if (graph_for_stages() == nullptr || !state_.kept().empty()) validate(imported.program);
  Specialisation specialisation{is_family() ? key.sizes : signature_.sizes_in(key.types),
                                imported.pinned};
  return {std::move(imported.pinned),
          [program = std::move(imported.program), specialisation = std::move(specialisation)](
              const Options& options, CompileCache& cache) mutable {
            Plan::Parts parts = Plan::Parts::compile(std::move(program), options, cache);
            parts.specialisation = std::move(specialisation);
            return std::move(parts).seal();
          },
          std::move(rows)};
}

Program ModelSource::whole_program(const PlanKey& key) {
  if (const SavedPlans* saved = saved_plans())
    return saved->find(key.types, key.values).load()->program();
  std::optional<Graph> restored;
  if (const auto* graph = std::get_if<Graph>(&content_))
    restored = restore(*graph, Restored::Gradients);
  Dims rows;
  Program program =
      (state_.kept().empty() ? write(key, restored) : write_keeping(key, rows)).program;
  load_weights(program);
  return program;
}

Imported ModelSource::import_graph(const Graph& graph, const PlanKey& key) const {
  if (key.sizes.contains(added_key)) {
    const RowRange rows{key.sizes.at(fewest_key), key.sizes.at(most_key), key.sizes.at(added_key)};
    Imported imported =
        import_for_rows(graph, key.types, key.values, state_.kept(), state_.growing_inputs(), rows,
                        {key.sizes.at(capacity_key)});
    imported.program = link(padded_inputs(state_, key.types), std::move(imported.program));
    return imported;
  }
  try {
    return onnx_import::import_graph(graph, key.types, key.values, cpu::evaluator(), key.pinning);
  } catch (const DependsOnDataError& error) {
    fail<DependsOnDataError>("{}; {}", error.what(),
                             graph_for_stages() != nullptr
                                 ? "a call runs the model in stages, so it has no single plan"
                                 : "a model with other weights cannot run in stages");
  } catch (const UnsupportedError&) {
    throw;
  } catch (const InputError& error) {
    const std::string likely_cause = signature_.describe_difference(key.types);
    if (likely_cause.empty()) throw;
    fail("{}; {}", error.what(), likely_cause);
  }
}

Imported ModelSource::write(const PlanKey& key, const std::optional<Graph>& restored) {
  Imported imported;
  if (const auto* graph = std::get_if<Graph>(&content_)) {
    imported = import_graph(restored ? *restored : *graph, key);
  } else if (const auto* family = std::get_if<ProgramFamily>(&content_)) {
    imported.program = family->write(key.sizes);
  } else {
    imported.program = std::get<Program>(content_);
  }
  if (!weights_) return imported;
  const std::scoped_lock lock(weights_mutex_);
  imported.program = weights_->put_into(imported.program);
  return imported;
}

Imported ModelSource::write_keeping(PlanKey key, Dims& rows) {
  if (state_.kept().empty()) return write(key, with_named_weights_);
  key.types.merge(state_.first_types(key.types));
  key.sizes.try_emplace(capacity_key, state_.first_capacity(key.types));
  // With its first values, the import can tell that a shape depends on the state.
  for (const Kept& kept : state_.kept()) {
    const TensorType& type = key.types.at(kept.input);
    if (element_count(type.shape) <= onnx_import::KnownValues::largest_pinned_input)
      key.values[kept.input] = Array(type);
  }
  Imported imported = write(key, with_named_weights_);
  for (const Kept& kept : state_.kept()) {
    if (imported.pinned.contains(kept.input)) {
      fail<DependsOnDataError>(
          "a shape or condition depends on the state '{}', so the model has no single plan",
          kept.input);
    }
  }
  KeepingProgram keeping =
      keep_state(std::move(imported.program), state_.kept(), {key.sizes[capacity_key]});
  rows = std::move(keeping.rows);
  return {std::move(keeping.program), std::move(imported.pinned)};
}

}  // namespace braid
