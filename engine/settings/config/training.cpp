#include <braid/engine/settings/config/sections.h>
#include <braid/engine/settings/names.h>

#include <fmt/core.h>

#include <functional>
#include <limits>

namespace braid::config {
namespace {

constexpr std::int64_t most_steps = INT32_MAX;
constexpr double largest = std::numeric_limits<float>::max();

using Names = std::vector<std::string_view>;

/// If the map has the key, `target` takes what `reader` makes of its value.
template <class Target, class Reader, class... Limits>
void read(const Yaml& map, std::string_view key, Target& target, Reader reader,
          const Limits&... limits) {
  if (const Yaml* value = map.find(key))
    target = static_cast<Target>(std::invoke(reader, *value, limits...));
}

/// The index of the value, where `names` are in the order of an enumeration.
std::size_t choice(const Yaml& setting, const Names& names) {
  const std::string& name = setting.text();
  return setting.blame([&] { return choose_name(setting.key(), name, names); });
}

double not_negative(const Yaml& setting) {
  const double value = setting.number();
  if (value < 0) setting.reject(fmt::format("'{}' must not be negative", setting.key()));
  if (value > largest) setting.reject(fmt::format("'{}' is too large for float32", setting.key()));
  return value;
}

double positive(const Yaml& setting) {
  if (setting.number() <= 0) setting.reject(fmt::format("'{}' must be above 0", setting.key()));
  return not_negative(setting);
}

double fraction(const Yaml& setting) {
  const double value = not_negative(setting);
  if (value >= 1) setting.reject(fmt::format("'{}' must be below 1", setting.key()));
  return value;
}

void read_data(const Yaml& data, TrainingConfig& config) {
  data.allow_only({"text", "tensors", "spirals"});
  if (data.entries().size() != 1) data.reject("'data' needs one of text, tensors and spirals");
  const Yaml& kind = data.entries().front();
  if (kind.key() == "text") {
    config.data = TrainingConfig::Text{kind.path()};
  } else if (kind.key() == "spirals") {
    config.data = TrainingConfig::Spirals{kind.integer(1, 1 << 24)};
  } else {
    TrainingConfig::Tensors tensors;
    for (const Yaml& file : kind.entries()) tensors.files[file.key()] = file.path();
    config.data = std::move(tensors);
  }
}

/// `adamw`, or `adamw: {beta2: 0.95}`.
void read_optimiser(const Yaml& given, training::Settings& settings) {
  if (!given.is_text() && given.entries().size() != 1)
    given.reject("an optimiser is one name, or one 'name: {settings}'");
  const Yaml optimiser = given.is_text() ? given.as_key() : given.entries().front();
  const Names names = {"sgd", "adam", "adamw"};
  settings.optimiser = static_cast<training::Optimiser>(
      optimiser.blame([&] { return choose_name("optimiser", optimiser.key(), names); }));
  if (settings.optimiser == training::Optimiser::Sgd) {
    optimiser.allow_only({"momentum", "weight_decay"});
  } else {
    optimiser.allow_only({"beta1", "beta2", "epsilon", "weight_decay"});
  }
  read(optimiser, "momentum", settings.momentum, fraction);
  read(optimiser, "beta1", settings.beta1, fraction);
  read(optimiser, "beta2", settings.beta2, fraction);
  read(optimiser, "epsilon", settings.epsilon, positive);
  read(optimiser, "weight_decay", settings.weight_decay, not_negative);
}

/// A number, or a map with a schedule.
LearningRate read_learning_rate(const Yaml& setting) {
  if (setting.is_text()) return {.peak = not_negative(setting)};
  setting.allow_only({"peak", "warmup_steps", "schedule", "last"});
  LearningRate rate{.peak = not_negative(setting.at("peak"))};
  read(setting, "warmup_steps", rate.warmup_steps, &Yaml::integer, 0, most_steps);
  read(setting, "schedule", rate.schedule, choice, Names{"constant", "linear", "cosine"});
  if (const Yaml* last = setting.find("last")) {
    if (rate.schedule == LearningRate::Schedule::Constant)
      last->reject("'last' needs the schedule linear or cosine");
    rate.last = not_negative(*last);
  }
  return rate;
}

TrainingConfig::Sample read_sample(const Yaml& setting) {
  setting.allow_only({"length", "prompt", "temperature"});
  TrainingConfig::Sample sample{.length = setting.at("length").integer(0, 1 << 20)};
  read(setting, "prompt", sample.prompt, &Yaml::text);
  if (sample.prompt.empty()) setting.at("prompt").reject("'prompt' must not be empty");
  read(setting, "temperature", sample.temperature, not_negative);
  return sample;
}

}  // namespace

TrainingConfig read_training(const Yaml& train) {
  train.allow_only({"data", "steps", "loss", "output", "optimiser", "learning_rate",
                    "max_gradient_norm", "accumulation", "frozen", "seed", "checkpoint",
                    "checkpoint_every", "sample", "all_reduce", "rank_timeout"});
  TrainingConfig config;
  read_data(train.at("data"), config);
  config.steps = train.at("steps").integer(1, most_steps);
  read(train, "loss", config.loss, choice, Names{"cross_entropy", "squared_error", "none"});
  read(train, "output", config.output, &Yaml::text);
  training::Settings& settings = config.settings;
  if (const Yaml* optimiser = train.find("optimiser")) read_optimiser(*optimiser, settings);
  read(train, "max_gradient_norm", settings.max_gradient_norm, positive);
  read(train, "accumulation", settings.accumulation, &Yaml::integer, 1, 1 << 16);
  read(train, "seed", settings.seed, &Yaml::integer, 0, INT64_MAX);
  if (const Yaml* frozen = train.find("frozen")) {
    for (const Yaml& pattern : frozen->items()) settings.frozen.push_back(pattern.text());
  }
  read(train, "learning_rate", config.learning_rate, read_learning_rate);
  read(train, "checkpoint", config.checkpoint, &Yaml::path);
  read(train, "checkpoint_every", config.checkpoint_every, &Yaml::integer, 1, most_steps);
  read(train, "sample", config.sample, read_sample);
  read(train, "all_reduce", config.all_reduce, &Yaml::boolean);
  read(train, "rank_timeout", config.rank_timeout, positive);
  return config;
}

}  // namespace braid::config
