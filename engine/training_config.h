#pragma once

// The key `train` of a config. docs/training.md lists what it holds.

#include <braid/engine/trainer.h>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <variant>

namespace braid {

/// A straight rise to `peak`, and then a curve that reaches `last` as the run ends.
struct LearningRate {
  enum class Schedule : std::uint8_t { Constant, Linear, Cosine };

  double peak = 1e-3;
  double last = 0;
  std::int64_t warmup_steps = 0;
  Schedule schedule = Schedule::Constant;

  /// For `step`, counted from 0, of a run of `steps`.
  [[nodiscard]] double at(std::int64_t step, std::int64_t steps) const;
};

struct TrainingConfig {
  /// Each byte is a token, and its target is the next.
  struct Text {
    std::filesystem::path file;
  };
  /// For each input, a file whose first axis counts the examples.
  struct Tensors {
    std::map<std::string, std::filesystem::path> files;
  };
  /// Points of the plane, on one spiral arm for each class.
  struct Spirals {
    std::int64_t points = 0;
  };
  struct Sample {
    std::int64_t length = 0;
    std::string prompt = "\n";
    double temperature = 1;
  };

  std::variant<Text, Tensors, Spirals> data;
  Loss loss = Loss::CrossEntropy;
  std::string output;  ///< Empty for the model's first.
  training::Settings settings;
  LearningRate learning_rate;
  std::int64_t steps = 1;
  std::filesystem::path checkpoint;  ///< Empty if the file names none.
  std::int64_t checkpoint_every = 100;
  Sample sample;
  bool all_reduce = false;  ///< Even with one rank.
  Ranks::Seconds rank_timeout = Ranks::default_timeout;
};

}  // namespace braid
