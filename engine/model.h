#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/options.h>
#include <braid/engine/plan.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// Values for the named sizes of a model, such as "batch". "INPUT:AXIS" names one open size alone,
/// and comes before a name that it shares.
using Dims = std::map<std::string, std::int64_t, std::less<>>;

/// A model whose sizes may be open. It compiles a plan for each set of input shapes that it meets,
/// and keeps the most recently used ones. Calls from several threads take turns.
class Model {
 public:
  static constexpr std::size_t most_plans = 8;

  /// Opens an ONNX model, a text program or saved plans, whichever the file holds. Touches no
  /// device. Throws one UnsupportedError that lists every operator, attribute and type that Braid
  /// lacks.
  explicit Model(const std::filesystem::path& path, Options options = {}, const Dims& dims = {});
  explicit Model(Program program, Options options = {});
  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// From now on, the parameters in `file`, as `read_weights` takes it, replace the model's own for
  /// every shape. Compiling throws InputError if they do not fit, and tells `on_missing`, once, if
  /// the file lacks some. Throws InputError if the model `is_compiled`.
  void use_weights(const std::filesystem::path& file,
                   std::function<void(std::string_view message)> on_missing = {});

  /// Whether it was opened from saved plans, whose weights the passes have folded and rearranged.
  [[nodiscard]] bool is_compiled() const;

  /// The absolute paths that it has read: its own file, if it has one, and then those of weights.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

  /// The inputs that a run needs, in the model's order. A weight that an ONNX model also lists as
  /// an input is not among them, but a run may give it.
  [[nodiscard]] std::vector<std::string> input_names() const;

  /// In the order of a run's results.
  [[nodiscard]] std::vector<std::string> output_names() const;

  /// Seeded values for every input. Throws InputError, naming the size, if one is still open.
  [[nodiscard]] NamedArrays random_inputs(std::uint64_t seed = 0) const;

  /// The plan for inputs like these; with none, for the sizes that the model and `dims` fix. An
  /// input that decides a shape is compiled in by value, but stays an input of the plan, and a run
  /// with another value fails.
  [[nodiscard]] Plan plan(const NamedArrays& inputs = {});

  /// The inputs that are compiled into that plan by value.
  [[nodiscard]] std::vector<std::string> pinned_inputs(const NamedArrays& inputs = {});

  /// The program that `plan` would compile, for compiling with other options. It shares the
  /// weights.
  [[nodiscard]] Program program(const NamedArrays& inputs = {}) const;

  /// Every plan of its file that `dims` admits, if it `is_compiled`. Otherwise one for each set of
  /// inputs that it has met, or with none, that for the sizes which the model and `dims` fix.
  [[nodiscard]] std::vector<Plan> plans();

  /// Writes `plans()` to one file, as `save_plans` does. Saved plans may replace their own
  /// file, unless `dims` left some out.
  void save(const std::filesystem::path& path);

  /// The plain call, on an instance that is kept with the plan.
  std::vector<Array> run(const NamedArrays& inputs);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// The ONNX operators that a Model can hold, in alphabetical order.
[[nodiscard]] std::vector<std::string> onnx_operators();

}  // namespace braid
