#include <braid/engine/settings/config/sections.h>
#include <braid/engine/settings/names.h>

#include <fmt/core.h>

#include <limits>

namespace braid::config {
namespace {

constexpr std::int64_t most_steps = INT32_MAX;
constexpr double largest = std::numeric_limits<float>::max();

/// `names` are in the order of the enumeration.
template <class Choice>
Choice choose(const Yaml& setting, const std::vector<std::string_view>& names) {
  const std::string& name = setting.text();
  return static_cast<Choice>(
      setting.blame([&] { return choose_name(setting.key(), name, names); }));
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
  const std::vector<std::string_view> names = {"sgd", "adam", "adamw"};
  settings.optimiser = static_cast<training::Optimiser>(
      optimiser.blame([&] { return choose_name("optimiser", optimiser.key(), names); }));
  if (settings.optimiser == training::Optimiser::Sgd) {
    optimiser.allow_only({"momentum", "weight_decay"});
  } else {
    optimiser.allow_only({"beta1", "beta2", "epsilon", "weight_decay"});
  }
  if (const Yaml* value = optimiser.find("momentum")) settings.momentum = fraction(*value);
  if (const Yaml* value = optimiser.find("beta1")) settings.beta1 = fraction(*value);
  if (const Yaml* value = optimiser.find("beta2")) settings.beta2 = fraction(*value);
  if (const Yaml* value = optimiser.find("epsilon")) settings.epsilon = positive(*value);
  if (const Yaml* value = optimiser.find("weight_decay"))
    settings.weight_decay = not_negative(*value);
}

training::Settings read_step_settings(const Yaml& train) {
  training::Settings settings;
  if (const Yaml* optimiser = train.find("optimiser")) read_optimiser(*optimiser, settings);
  if (const Yaml* norm = train.find("max_gradient_norm"))
    settings.max_gradient_norm = positive(*norm);
  if (const Yaml* runs = train.find("accumulation"))
    settings.accumulation = runs->integer(1, 1 << 16);
  if (const Yaml* seed = train.find("seed")) settings.seed = seed->integer(0, INT64_MAX);
  if (const Yaml* frozen = train.find("frozen")) {
    for (const Yaml& pattern : frozen->items()) settings.frozen.push_back(pattern.text());
  }
  return settings;
}

/// A number, or a map with a schedule.
LearningRate read_learning_rate(const Yaml& setting) {
  if (setting.is_text()) return {.peak = not_negative(setting)};
  setting.allow_only({"peak", "warmup_steps", "schedule", "last"});
  LearningRate rate{.peak = not_negative(setting.at("peak"))};
  if (const Yaml* steps = setting.find("warmup_steps"))
    rate.warmup_steps = steps->integer(0, most_steps);
  if (const Yaml* schedule = setting.find("schedule"))
    rate.schedule = choose<LearningRate::Schedule>(*schedule, {"constant", "linear", "cosine"});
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
  if (const Yaml* prompt = setting.find("prompt")) {
    sample.prompt = prompt->text();
    if (sample.prompt.empty()) prompt->reject("'prompt' must not be empty");
  }
  if (const Yaml* temperature = setting.find("temperature"))
    sample.temperature = not_negative(*temperature);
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
  if (const Yaml* loss = train.find("loss"))
    config.loss = choose<Loss>(*loss, {"cross_entropy", "squared_error", "none"});
  if (const Yaml* output = train.find("output")) config.output = output->text();
  config.settings = read_step_settings(train);
  if (const Yaml* rate = train.find("learning_rate"))
    config.learning_rate = read_learning_rate(*rate);
  if (const Yaml* file = train.find("checkpoint")) config.checkpoint = file->path();
  if (const Yaml* steps = train.find("checkpoint_every"))
    config.checkpoint_every = steps->integer(1, most_steps);
  if (const Yaml* sample = train.find("sample")) config.sample = read_sample(*sample);
  if (const Yaml* always = train.find("all_reduce")) config.all_reduce = always->boolean();
  if (const Yaml* seconds = train.find("rank_timeout"))
    config.rank_timeout = Ranks::Seconds(positive(*seconds));
  return config;
}

}  // namespace braid::config
