#pragma once

#include <braid/engine/file_record.h>
#include <braid/ir/builder.h>
#include <braid/scheduler/policy.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

enum class Mode : std::uint8_t {
  Auto,     ///< Graph on a GPU if everything can be captured, and otherwise Threads.
  Serial,   ///< One stream, in program order: the reference.
  Threads,  ///< Execution units launch on their own streams, from several threads.
  Graph,    ///< The plan is captured once and replayed.
};

/// How float32 work is done. Inputs and outputs keep their types, and sums are always float32.
enum class Precision : std::uint8_t { Float32, Tf32, Float16, BFloat16 };

/// Whose work goes first when several plans compete for a GPU.
enum class Priority : std::uint8_t { Low, Normal, High };

/// Builds an ONNX node from its inputs and attributes, and returns its outputs.
using CustomOperator = std::function<std::vector<Value>(
    Builder& builder, const std::vector<Value>& inputs, const Attributes& attributes)>;

/// A value that reads as `fallback` until it is set. A saved plan keeps its own value for a setting
/// that was not given, and refuses one that was given otherwise.
template <class T, T fallback>
class Defaulted {
 public:
  constexpr Defaulted() = default;
  constexpr Defaulted(T value) : value_(value) {}

  constexpr operator T() const { return value_.value_or(fallback); }
  [[nodiscard]] constexpr bool is_given() const { return value_.has_value(); }

 private:
  std::optional<T> value_;
};

/// How a program is compiled and run.
struct Options {
  static constexpr int most_streams = 128;
  static constexpr int most_threads = 128;
  static constexpr int most_instances = 128;
  static constexpr int most_capacity = 1 << 30;

  std::string device = "auto";  ///< "auto", "cpu", "cuda" or "cuda:N".
  Mode mode = Mode::Auto;
  int streams = 0;  ///< The most physical streams; 0 for the device's default.
  int threads = 0;  ///< The most execution units in Mode::Threads; 0 for the device's default.
  Defaulted<Precision, Precision::Float32> precision;
  Defaulted<bool, true> fuse;

  /// Passes to leave out although `fuse` is on: "copies", "duplicates", "pads", "attention",
  /// "epilogues", "elementwise", "siblings", "concats", "wrapping", "norms", "decoding",
  /// "winograd" or "slices".
  std::vector<std::string> skip_passes;

  /// On a GPU, choose kernels and plans by timing them. Choices are kept on disk, and may change
  /// rounding.
  bool tune = false;

  /// Told of each step of tuning, by one thread at a time.
  std::function<void(std::string_view step)> on_progress;

  /// The most bytes for an instance's arena. Overlap is given up until the plan fits.
  std::optional<std::size_t> memory_budget;

  /// The most bytes, on the host and the device, for a Model's plans beyond one set of weights.
  /// By default 1 GiB, and as much again as the weights, in case some sizes need another layout.
  std::optional<std::size_t> plan_cache;

  /// The most calls of a Model that run at once, each with an arena of its own; 0 for eight.
  int instances = 0;

  /// For a Model: by an input's name, the output whose value it takes in the next call. A `*` in
  /// both stands for the same text. Such state starts as zeros, or empty along an open axis.
  std::map<std::string, std::string, std::less<>> state;

  /// The rows that are reserved at first for state that grows; 0 for up to 1,024.
  int capacity = 0;

  /// For an ONNX model's random operators, unless they have their own. A new one by default.
  std::optional<std::uint64_t> seed;

  /// It reaches all the streams and graph nodes of the plan's instances.
  Priority priority = Priority::Normal;

  /// Runs serially and slowly, and fails if a device task changes memory that it did not declare.
  bool check_writes = false;

  /// For a Model, by "DOMAIN::TYPE", or by "TYPE" alone in ONNX's own domain.
  std::map<std::string, CustomOperator, std::less<>> custom_operators;

  /// Who assigns instructions to streams: "default", "serial", "round_robin", "greedy", "matching",
  /// or one of `custom_policies`. Empty for a saved plan's own, or else the default.
  std::string policy;
  Policies custom_policies;

  /// A file from `save_costs`. The plan is then the one for the device that the file describes,
  /// with its kernels' costs, whichever device runs it.
  std::filesystem::path costs;

  /// Told if that file lacks some of the kernels, which then get estimates.
  std::function<void(std::string_view message)> on_warning;

  /// What saving a plan must not replace. `read_config` and a Model add the files that they name.
  FileRecord files;
};

[[nodiscard]] std::string_view to_string(Mode mode);
[[nodiscard]] std::string_view to_string(Precision precision);

/// In any letter case. These throw InputError, with the valid names.
[[nodiscard]] Mode parse_mode(std::string_view name);
[[nodiscard]] Precision parse_precision(std::string_view name);

}  // namespace braid
