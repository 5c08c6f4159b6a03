#include <braid/cpu/device.h>
#include <braid/engine/compile/plan_parts.h>
#include <braid/engine/formats/given_weights.h>
#include <braid/engine/formats/plan_file/saved_plans.h>
#include <braid/engine/formats/plan_file/weights.h>
#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/runtime/interruptible_mutex.h>
#include <braid/engine/runtime/signature.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/reader.h>
#include <braid/ir/onnx/restoration.h>
#include <braid/ir/require.h>
#include <braid/ir/text.h>

#include <algorithm>
#include <fstream>
#include <iterator>
#include <limits>
#include <list>
#include <mutex>
#include <optional>
#include <random>
#include <variant>

namespace braid {
namespace {

using onnx_import::Graph;
using onnx_import::InputTypes;
using onnx_import::Restored;
using plan_file::SavedPlans;
using Source = std::variant<Graph, Program, SavedPlans>;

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

Source open_source(const std::filesystem::path& path, const Options& options, const Dims& dims) {
  std::ifstream stream(path, std::ios::binary);
  Format format = format_of(stream);
  // The name lets a parser say what is wrong with a file whose first line is not as it should be.
  if (format == Format::Onnx && stream.is_open() && is_regular_file(path)) {
    if (path.extension() == ".braid") format = Format::Text;
    if (path.extension() == ".plan") format = Format::Plans;
  }
  if (format == Format::Onnx) return onnx_import::read_model(path, options.custom_operators);
  if (format == Format::Plans) return SavedPlans(path, dims);
  stream.clear();
  stream.seekg(0);
  return parse_program(std::string(std::istreambuf_iterator<char>(stream), {}), path.string());
}

std::vector<std::filesystem::path> weight_files_of(const Source& source,
                                                   const std::filesystem::path& path) {
  if (const auto* graph = std::get_if<Graph>(&source))
    return {graph->data_files.begin(), graph->data_files.end()};
  if (!std::holds_alternative<SavedPlans>(source)) return {};
  const std::string digest = plan_file::weights_named_by(path);
  if (digest.empty()) return {};
  return {plan_file::find_weights(absolute(path), digest)};
}

Signature signature_of(const Source& source, const Dims& dims) {
  if (const auto* graph = std::get_if<Graph>(&source)) return {*graph, dims};
  if (const auto* program = std::get_if<Program>(&source)) return {*program, dims};
  return {std::get<SavedPlans>(source).find({}).program(), {}};
}

Program validated(Program program) {
  validate(program);
  return program;
}

/// Integers are 0 or 1, which any table of indices has, and a mask hides nothing.
Array random_input(const std::string& name, const TensorType& type, std::uint64_t seed) {
  try {
    if (is_floating(type.dtype)) return Array::random(type, seed);
    return Array::random(type, seed, name.ends_with("attention_mask") ? 1 : 0, 2);
  } catch (const std::bad_alloc&) {
    fail("input '{}' is {}, which is too large for this machine's memory", name, to_string(type));
  }
}

/// The inputs that a plan is for.
struct PlanKey {
  InputTypes types;
  NamedArrays pinned;

  [[nodiscard]] bool admits(const InputTypes& wanted, const NamedArrays& inputs) const {
    return types == wanted && std::ranges::all_of(pinned, [&](const auto& pin) {
             return inputs.contains(pin.first) && inputs.at(pin.first) == pin.second;
           });
  }
};

struct Compiled {
  PlanKey key;
  Plan plan;
  std::optional<Instance> instance;
};

}  // namespace

struct Model::Parts {
  Parts(Source opened, Options settings, const Dims& dims)
      : source(std::move(opened)),
        options(std::move(settings)),
        signature(signature_of(source, dims)) {
    options.files.keep(FileRole::Costs, options.costs);
  }

  void note_read(FileRole role, const std::filesystem::path& file) {
    options.files.keep(role, file);
    files.push_back(absolute(file));
  }

  /// Each saved plan has a signature of its own.
  [[nodiscard]] InputTypes resolve(const NamedArrays& inputs) const {
    const auto* saved_plans = std::get_if<SavedPlans>(&source);
    if (saved_plans == nullptr) return signature.resolve(inputs);
    return Signature(saved_plans->find(inputs).program(), {}).resolve(inputs);
  }

  [[nodiscard]] onnx_import::Imported import_source(const InputTypes& types,
                                                    const NamedArrays& inputs,
                                                    std::optional<Restored> restored) const {
    if (const auto* saved_plans = std::get_if<SavedPlans>(&source))
      return {saved_plans->find(inputs).program()};
    if (const auto* program = std::get_if<Program>(&source)) return {*program};
    try {
      const auto& graph = std::get<Graph>(source);
      if (!restored) return onnx_import::import_graph(graph, types, inputs, cpu::evaluator());
      return onnx_import::import_graph(restore(graph, *restored), types, inputs, cpu::evaluator());
    } catch (const UnsupportedError&) {
      throw;
    } catch (const InputError& error) {
      const std::string likely_cause = signature.describe_difference(types);
      if (likely_cause.empty()) throw;
      fail("{}; {}", error.what(), likely_cause);
    }
  }

  [[nodiscard]] onnx_import::Imported specialise(const InputTypes& types, const NamedArrays& inputs,
                                                 std::optional<Restored> restored = {}) {
    if (weights && !restored) restored = Restored::Weights;
    onnx_import::Imported imported = import_source(types, inputs, restored);
    if (weights) imported.program = weights->put_into(imported.program);
    return imported;
  }

  Compiled& compiled_for(const NamedArrays& inputs) {
    InputTypes types = resolve(inputs);
    const auto found = std::ranges::find_if(
        cache, [&](const Compiled& compiled) { return compiled.key.admits(types, inputs); });
    if (found != cache.end()) {
      cache.splice(cache.begin(), cache, found);
      return cache.front();
    }
    // The oldest plan goes first, so that its device memory can serve the new one.
    if (cache.size() == most_plans) drop_oldest();
    const Plan plan = make_plan(types, inputs);
    std::erase_if(dropped, [&](const PlanKey& key) { return key.admits(types, inputs); });
    cache.push_front({{std::move(types), Plan::Parts::of(plan).specialisation.pinned}, plan});
    return cache.front();
  }

  void drop_oldest() {
    dropped.push_back(std::move(cache.back().key));
    cache.pop_back();
  }

  /// Those of its file, or else all that it has compiled. With none, it compiles one.
  [[nodiscard]] std::size_t count_plans() {
    if (const auto* saved_plans = std::get_if<SavedPlans>(&source))
      return saved_plans->plans().size();
    if (cache.empty() && dropped.empty()) compiled_for({});
    return dropped.size() + cache.size();
  }

  [[nodiscard]] Plan plan_at(std::size_t index) {
    if (const auto* saved_plans = std::get_if<SavedPlans>(&source))
      return ready(saved_plans->plans()[index], options);
    if (index < dropped.size()) return make_plan(dropped[index].types, dropped[index].pinned);
    return std::next(cache.rbegin(), static_cast<std::ptrdiff_t>(index - dropped.size()))->plan;
  }

  [[nodiscard]] Plan make_plan(const InputTypes& types, const NamedArrays& inputs) {
    if (const auto* saved_plans = std::get_if<SavedPlans>(&source))
      return ready(saved_plans->find(inputs), options);
    onnx_import::Imported imported = specialise(types, inputs);
    Plan::Parts parts = Plan::Parts::compile(std::move(imported.program), options);
    parts.specialisation = {signature.sizes_in(types), std::move(imported.pinned)};
    return std::move(parts).seal();
  }

  const Source source;
  Options options;
  const Signature signature;
  InterruptibleMutex mutex;
  std::optional<GivenWeights> weights;
  std::vector<std::filesystem::path> files;
  std::list<Compiled> cache;     ///< The most recently used first.
  std::vector<PlanKey> dropped;  ///< What has left the cache, and is compiled again for `save`.
};

Model::Model(const std::filesystem::path& path, Options options, const Dims& dims) {
  Source source = open_source(path, options, dims);
  parts_ = std::make_unique<Parts>(std::move(source), std::move(options), dims);
  // Saving a file's plans again updates the file, but only if none of them has been left out.
  const auto* saved_plans = std::get_if<SavedPlans>(&parts_->source);
  parts_->note_read(
      saved_plans != nullptr && saved_plans->is_whole() ? FileRole::Plan : FileRole::Model, path);
  for (const std::filesystem::path& file : weight_files_of(parts_->source, path))
    parts_->note_read(FileRole::Model, file);
}

Model::Model(Program program, Options options)
    : parts_(std::make_unique<Parts>(validated(std::move(program)), std::move(options), Dims{})) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

void Model::use_weights(const std::filesystem::path& file,
                        std::function<void(std::string_view)> on_missing) {
  BRAID_REQUIRE(!is_compiled(),
                "a saved plan's weights are fixed; for those of {}, compile the model again",
                file.string());
  const std::scoped_lock lock(parts_->mutex);
  parts_->weights = GivenWeights(file, std::move(on_missing));
  parts_->note_read(FileRole::Weights, file);
  while (!parts_->cache.empty()) parts_->drop_oldest();
}

bool Model::is_compiled() const { return std::holds_alternative<SavedPlans>(parts_->source); }

std::vector<std::filesystem::path> Model::files() const {
  const std::scoped_lock lock(parts_->mutex);
  return parts_->files;
}

std::vector<std::string> Model::input_names() const { return parts_->signature.required(); }

std::vector<std::string> Model::output_names() const {
  const Source& source = parts_->source;
  if (const auto* graph = std::get_if<Graph>(&source)) return onnx_import::output_names(*graph);
  const Program& program =
      is_compiled() ? std::get<SavedPlans>(source).find({}).program() : std::get<Program>(source);
  std::vector<std::string> names;
  names.reserve(program.outputs.size());
  for (const TensorId id : program.outputs) names.push_back(program.tensors[id].name);
  return names;
}

NamedArrays Model::random_inputs(std::uint64_t seed) const {
  const InputTypes types = parts_->resolve({});
  std::mt19937_64 seeds(seed);
  NamedArrays inputs;
  for (const std::string& name : input_names()) {
    inputs[name] = random_input(name, types.at(name), seeds());
  }
  return inputs;
}

Plan Model::plan(const NamedArrays& inputs) {
  const std::scoped_lock lock(parts_->mutex);
  return parts_->compiled_for(inputs).plan;
}

std::vector<std::string> Model::pinned_inputs(const NamedArrays& inputs) {
  const std::scoped_lock lock(parts_->mutex);
  std::vector<std::string> names;
  for (const auto& pin : parts_->compiled_for(inputs).key.pinned) names.push_back(pin.first);
  return names;
}

Program Model::program(const NamedArrays& inputs) const {
  const std::scoped_lock lock(parts_->mutex);
  return parts_->specialise(parts_->resolve(inputs), inputs, Restored::Gradients).program;
}

std::vector<Plan> Model::plans() {
  const std::scoped_lock lock(parts_->mutex);
  const std::size_t count = parts_->count_plans();
  std::vector<Plan> plans;
  plans.reserve(count);
  for (std::size_t index = 0; index < count; ++index) plans.push_back(parts_->plan_at(index));
  return plans;
}

void Model::save(const std::filesystem::path& path) {
  const std::scoped_lock lock(parts_->mutex);
  save_plans(path, parts_->count_plans(),
             [&](std::size_t index) { return parts_->plan_at(index); });
}

std::vector<Array> Model::run(const NamedArrays& inputs) {
  const std::scoped_lock lock(parts_->mutex);
  parts_->signature.require_all(inputs);
  Compiled& compiled = parts_->compiled_for(inputs);
  if (!compiled.instance) compiled.instance.emplace(compiled.plan);
  return compiled.instance->run(inputs);
}

std::vector<std::string> onnx_operators() { return onnx_import::supported_operators(); }

}  // namespace braid
