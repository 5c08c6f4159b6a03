#include "cli/train/data.h"

#include <braid/engine/tensor_file.h>
#include <braid/ir/training/losses.h>

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <map>
#include <numbers>
#include <numeric>
#include <optional>
#include <utility>

#include "cli/train/hashes.h"
#include "cli/train/text_model.h"
#include "common/console.h"

namespace braid::apps {
namespace {

using InputTypes = std::map<std::string, TensorType, std::less<>>;

InputTypes inputs_of(const Program& program) {
  InputTypes types;
  for (const TensorId id : program.inputs)
    types[program.tensors[id].name] = program.tensors[id].type;
  return types;
}

std::vector<std::byte> read_bytes(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = file_size(path, error);
  if (error) refuse("{}: {}", path.string(), error.message());
  std::vector<std::byte> bytes(size);
  if (!std::ifstream(path, std::ios::binary)
           .read(reinterpret_cast<char*>(bytes.data()), std::ssize(bytes))) {
    refuse("{}: it cannot be read", path.string());
  }
  return bytes;
}

/// Windows of a text, each at a random place.
Data text_windows(const std::filesystem::path& path, const Program& forward, std::int64_t classes,
                  Draws draws) {
  const TextInputs inputs(forward);
  std::vector<std::byte> text = read_bytes(path);
  const std::int64_t rows = inputs.type.shape[0];
  const std::int64_t length = inputs.type.shape[1];
  if (classes == 0 ||
      inputs_of(forward).at(std::string(targets_input)).shape != inputs.type.shape) {
    refuse("text needs the loss cross_entropy, and an output of the shape [{}, {}, classes]", rows,
           length);
  }
  if (std::ssize(text) <= length) {
    refuse("{} has {} bytes, but a length of {} needs at least {}", path.string(), text.size(),
           length, length + 1);
  }
  if (const int highest = std::to_integer<int>(std::ranges::max(text)); highest >= classes) {
    refuse("{} has the byte {}, but the model has only {} classes", path.string(), highest,
           classes);
  }
  Data data{rows, fmt::format("text of {} bytes, {:016x}", text.size(), fingerprint(text))};
  data.batch_at = [=, text = std::move(text)](std::int64_t position) {
    std::vector<std::int64_t> tokens;
    std::vector<std::int64_t> targets;
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::int64_t start = draws.below(std::ssize(text) - length, position + row);
      for (std::int64_t at = start; at < start + length; ++at) {
        tokens.push_back(std::to_integer<int>(text[at]));
        targets.push_back(std::to_integer<int>(text[at + 1]));
      }
    }
    NamedArrays batch = inputs.masks;
    batch[inputs.name] = Array::from_integers(inputs.type, tokens);
    batch.emplace(targets_input, Array::from_integers({DType::Int64, inputs.type.shape}, targets));
    return batch;
  };
  return data;
}

/// Not std::shuffle, whose order differs from library to library.
void shuffle(std::vector<std::int64_t>& order, std::int64_t epoch, Draws draws) {
  const std::int64_t rows = std::ssize(order);
  std::iota(order.begin(), order.end(), 0);
  for (std::int64_t i = 1; i < rows; ++i)
    std::swap(order[i], order[draws.below(i + 1, epoch * rows + i)]);
}

/// Each row once in an epoch, in a new order for each epoch. `tensors` fit `types` but for their
/// first axes, which are alike.
Data shuffled_rows(const NamedArrays& tensors, const InputTypes& types, std::string identity,
                   Draws draws) {
  const std::int64_t rows = tensors.begin()->second.shape()[0];
  const std::int64_t batch_size = types.begin()->second.shape[0];
  std::int64_t epoch = -1;
  auto batch_at = [=, order = std::vector<std::int64_t>(rows)](std::int64_t position) mutable {
    std::vector<std::int64_t> chosen(batch_size);
    for (std::int64_t& row : chosen) {
      if (std::exchange(epoch, position / rows) != position / rows) shuffle(order, epoch, draws);
      row = order[position++ % rows];
    }
    NamedArrays batch;
    for (const auto& [name, type] : types) {
      const std::span<std::byte> part = batch.emplace(name, type).first->second.bytes();
      const std::size_t bytes = part.size() / batch_size;
      const std::byte* const all = tensors.at(name).bytes().data();
      std::byte* next = part.data();
      for (const std::int64_t row : chosen) next = std::copy_n(all + row * bytes, bytes, next);
    }
    return batch;
  };
  return {batch_size, std::move(identity), std::move(batch_at)};
}

/// The first element that the conversion has wrapped, or made infinite. Rounding loses none.
std::optional<double> first_lost(const Array& before, const Array& after) {
  if (before.dtype() == after.dtype()) return std::nullopt;
  // In pieces, since doubles may take eight times the data's memory.
  constexpr std::int64_t piece = 1 << 16;
  const auto doubles = [&](const Array& array, std::int64_t first) {
    const Array part({array.dtype(), {std::min(piece, array.size() - first)}});
    std::copy_n(array.bytes().data() + first * size_of(array.dtype()), part.bytes().size(),
                part.bytes().data());
    return part.to_doubles();
  };
  const auto is_kept = [is_rounded = is_floating(after.dtype())](double was, double is) {
    return is_rounded ? std::isfinite(is) || !std::isfinite(was) : is == was;
  };
  for (std::int64_t first = 0; first < before.size(); first += piece) {
    const std::vector<double> was = doubles(before, first);
    const std::vector<double> is = doubles(after, first);
    const auto lost = std::ranges::mismatch(was, is, is_kept).in1;
    if (lost != was.end()) return *lost;
  }
  return std::nullopt;
}

void check_classes(const std::filesystem::path& path, const Array& targets, std::int64_t classes) {
  const std::span all = targets.elements<const std::int64_t>();
  for (const std::int64_t target : all) {
    if ((target >= 0 && target < classes) || target == training::ignored_target) continue;
    refuse("{} has the class {}, but the model's are 0 to {}, and {} leaves an example out",
           path.string(), target, classes - 1, training::ignored_target);
  }
  if (std::ranges::count(all, training::ignored_target) == std::ssize(all))
    refuse("{} has no class but {}, which is left out", path.string(), training::ignored_target);
}

Array read_examples(const std::filesystem::path& path, const std::string& name,
                    const TensorType& input, std::int64_t classes) {
  const Array examples = read_tensor(path, name).value;
  const Shape& shape = examples.shape();
  const bool holds_classes = name == targets_input && classes > 0;
  if (shape.empty() ||
      !std::equal(shape.begin() + 1, shape.end(), input.shape.begin() + 1, input.shape.end()) ||
      (is_floating(examples.dtype()) && !is_floating(input.dtype))) {
    refuse("{} holds {}, but a batch of '{}' is {}; only their first axes may differ{}",
           path.string(), to_string(examples.type()), name, to_string(input),
           holds_classes ? ". The classes must be the last axis of the model's output" : "");
  }
  if (shape[0] == 0) refuse("{} has no examples", path.string());
  Array converted = examples.dtype() == input.dtype ? examples : examples.converted(input.dtype);
  if (const std::optional<double> lost = first_lost(examples, converted)) {
    refuse("{} has the value {}, which '{}' cannot hold, since it is {}", path.string(),
           fmt::format(fmt::runtime(is_floating(examples.dtype()) ? "{}" : "{:.0f}"), *lost), name,
           to_string(input.dtype));
  }
  if (holds_classes) check_classes(path, converted, classes);
  return converted;
}

Data open_tensors(const TrainingConfig::Tensors& given, const InputTypes& types,
                  std::int64_t classes, Draws draws) {
  for (const auto& [name, path] : given.files) {
    if (!types.contains(name)) refuse("there is data for '{}', which the loss does not read", name);
  }
  if (types.empty()) refuse("the loss reads no input");
  NamedArrays tensors;
  std::vector<std::uint64_t> marks;
  for (const auto& [name, type] : types) {
    const Shape& first = types.begin()->second.shape;
    if (type.shape.empty() || type.shape[0] == 0 || type.shape[0] != first[0])
      refuse("every input must start with the batch size, but '{}' is {}", name, to_string(type));
    if (!given.files.contains(name)) refuse("the tensors need a file for '{}'", name);
    const Array& examples = tensors[name] =
        read_examples(given.files.at(name), name, type, classes);
    if (const std::int64_t count = tensors.begin()->second.shape()[0];
        examples.shape()[0] != count) {
      refuse("'{}' has {} examples, but '{}' has {}", name, examples.shape()[0],
             tensors.begin()->first, count);
    }
    marks.push_back(fingerprint(examples.bytes()));
  }
  std::string identity = fmt::format("{} examples, {:016x}", tensors.begin()->second.shape()[0],
                                     fingerprint(std::as_bytes(std::span(marks))));
  return shuffled_rows(tensors, types, std::move(identity), draws);
}

Data make_spirals(std::int64_t points, const Program& forward, std::int64_t classes, Draws draws) {
  const Tensor& input = forward.tensors[forward.inputs.at(0)];
  const Shape& batch = forward.tensors[forward.inputs.back()].type.shape;
  if (classes == 0 || forward.inputs.size() != 2 || !is_floating(input.type.dtype) ||
      batch.size() != 1 || batch[0] == 0 || input.type.shape != Shape{batch[0], 2}) {
    refuse("spirals need the loss cross_entropy, and a model from [batch, 2] to [batch, classes]");
  }
  const Draws scatter(points);
  std::vector<double> places;
  std::vector<std::int64_t> arms;
  for (std::int64_t i = 0; i < points; ++i) {
    arms.push_back(i % classes);
    const double radius = 0.1 + 0.9 * scatter.fraction(2 * i);
    const double across = static_cast<double>(arms.back()) + scatter.fraction(2 * i + 1) / 2;
    const double angle = 2 * std::numbers::pi * (radius + across / static_cast<double>(classes));
    places.insert(places.end(), {radius * std::cos(angle), radius * std::sin(angle)});
  }
  NamedArrays tensors;
  tensors.emplace(input.name, Array::from_doubles({input.type.dtype, {points, 2}}, places));
  tensors.emplace(targets_input, Array::from_integers({DType::Int64, {points}}, arms));
  return shuffled_rows(tensors, inputs_of(forward),
                       fmt::format("{} points on {} spirals", points, classes), draws);
}

}  // namespace

Data open_data(const TrainingConfig& config, const Program& forward, std::int64_t classes) {
  const Draws draws(config.settings.seed);
  if (const auto* text = std::get_if<TrainingConfig::Text>(&config.data))
    return text_windows(text->file, forward, classes, draws);
  if (const auto* spirals = std::get_if<TrainingConfig::Spirals>(&config.data))
    return make_spirals(spirals->points, forward, classes, draws);
  const auto& tensors = std::get<TrainingConfig::Tensors>(config.data);
  return open_tensors(tensors, inputs_of(forward), classes, draws);
}

}  // namespace braid::apps
