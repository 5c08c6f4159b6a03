#include <braid/cpu/device.h>
#include <braid/engine/model.h>
#include <braid/engine/signature.h>
#include <braid/ir/onnx/import.h>
#include <braid/ir/onnx/reader.h>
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
using Source = std::variant<Graph, Program>;

/// Whether the first word, after a byte-order mark, blanks and comments, is "braid".
bool is_text_program(std::istream& stream) {
  for (const int mark : {0xEF, 0xBB, 0xBF}) {
    if (stream.peek() == mark) stream.ignore();
  }
  while ((stream >> std::ws).peek() == '#') {
    stream.ignore(std::numeric_limits<std::streamsize>::max(), '\n');
  }
  std::string word(5, '\0');
  return stream.read(word.data(), std::ssize(word)) && word == "braid";
}

Source open_source(const std::filesystem::path& path, const Options& options) {
  std::ifstream stream(path, std::ios::binary);
  // The name lets the parser say what is wrong with a file whose first line is not as it should be.
  const bool named_as_text = stream && path.extension() == ".braid" && is_regular_file(path);
  if (!named_as_text && !is_text_program(stream)) {
    return onnx_import::read_model(path, options.custom_operators);
  }
  stream.seekg(0);
  return parse_program(std::string(std::istreambuf_iterator<char>(stream), {}), path.string());
}

Program validated(Program program) {
  validate(program);
  return program;
}

/// Integers are 0 or 1, which any table of indices has, and a mask hides nothing.
Array random_input(const std::string& name, const TensorType& type, std::uint64_t seed) {
  if (is_floating(type.dtype)) return Array::random(type, seed);
  return Array::random(type, seed, name.ends_with("attention_mask") ? 1 : 0, 2);
}

struct Compiled {
  InputTypes types;
  NamedArrays pinned;
  Plan plan;
  std::optional<Instance> instance;

  [[nodiscard]] bool serves(const InputTypes& wanted, const NamedArrays& inputs) const {
    return types == wanted && std::ranges::all_of(pinned, [&](const auto& pin) {
             return inputs.contains(pin.first) && inputs.at(pin.first) == pin.second;
           });
  }
};

}  // namespace

struct Model::Parts {
  Parts(Source opened, Options settings, const Dims& dims)
      : source(std::move(opened)),
        options(std::move(settings)),
        signature(std::visit([&](const auto& model) { return Signature(model, dims); }, source)) {}

  [[nodiscard]] onnx_import::Imported specialise(const InputTypes& types,
                                                 const NamedArrays& inputs) const {
    if (const auto* program = std::get_if<Program>(&source)) return {*program};
    return onnx_import::import_graph(std::get<Graph>(source), types, inputs, cpu::evaluator());
  }

  Compiled& compiled_for(const NamedArrays& inputs) {
    InputTypes types = signature.resolve(inputs);
    const auto found = std::ranges::find_if(
        cache, [&](const Compiled& compiled) { return compiled.serves(types, inputs); });
    if (found != cache.end()) {
      cache.splice(cache.begin(), cache, found);
      return cache.front();
    }
    onnx_import::Imported imported = specialise(types, inputs);
    // The oldest plan goes first, so that its device memory can serve the new one.
    if (cache.size() == most_plans) cache.pop_back();
    cache.push_front({std::move(types), std::move(imported.pinned),
                      compile(std::move(imported.program), options)});
    return cache.front();
  }

  const Source source;
  const Options options;
  const Signature signature;
  std::mutex mutex;
  std::list<Compiled> cache;  ///< The most recently used first.
};

Model::Model(const std::filesystem::path& path, Options options, const Dims& dims) {
  Source source = open_source(path, options);
  parts_ = std::make_unique<Parts>(std::move(source), std::move(options), dims);
}

Model::Model(Program program, Options options)
    : parts_(std::make_unique<Parts>(validated(std::move(program)), std::move(options), Dims{})) {}

Model::Model(Model&& other) noexcept = default;
Model& Model::operator=(Model&& other) noexcept = default;
Model::~Model() = default;

std::vector<std::string> Model::input_names() const { return parts_->signature.required(); }

NamedArrays Model::random_inputs(std::uint64_t seed) const {
  const InputTypes types = parts_->signature.resolve({});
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
  for (const auto& pin : parts_->compiled_for(inputs).pinned) names.push_back(pin.first);
  return names;
}

Program Model::program(const NamedArrays& inputs) const {
  const std::scoped_lock lock(parts_->mutex);
  return parts_->specialise(parts_->signature.resolve(inputs), inputs).program;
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
