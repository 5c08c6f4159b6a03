#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/options.h>
#include <braid/engine/plan.h>
#include <braid/engine/sizes.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

using InputTypes = std::map<std::string, TensorType, std::less<>>;

/// A run's results, by position or by name.
class Outputs : public std::vector<Array> {
 public:
  Outputs(std::vector<Array> values, std::shared_ptr<const std::vector<SizedPort>> ports)
      : vector(std::move(values)), ports_(std::move(ports)) {}

  using vector::operator[];

  /// Throws InputError, with the names that there are.
  [[nodiscard]] const Array& operator[](std::string_view name) const;

 private:
  std::shared_ptr<const std::vector<SizedPort>> ports_;
};

/// A model that is written in code: a program for each set of sizes.
struct ProgramFamily {
  std::vector<Port> inputs;

  /// It gets a value for each open size of `inputs`, or else what was given to `Model::sized` or
  /// `Model::prepare`. It runs on the caller's thread, with no lock held, and so on several threads
  /// at once if they share the model. The programs should share their weights' arrays.
  std::function<Program(const Dims& sizes)> write;

  std::vector<Port> outputs;  ///< Only for `Model::outputs`.
};

/// What the cache of plans holds.
struct CacheUsage {
  std::size_t plans = 0;
  std::size_t bytes = 0;     ///< As Options::plan_cache counts them.
  std::size_t compiled = 0;  ///< All plans so far, with those that were dropped.
};

class SizedModel;

/// A model whose sizes may be open. It compiles a plan for each set of input shapes that it meets.
/// The plans share the weights, and are kept within Options::plan_cache.
///
/// Threads may call it at once, each on an instance of its own, in whose arena the plans take
/// turns. Calls of a program with state or a mutable input take turns on one instance.
class Model {
 public:
  /// Told how many plans are ready, and how many there will be, on the caller's thread.
  using Progress = std::function<void(std::size_t ready, std::size_t all)>;

  /// Opens an ONNX model, a text program or saved plans, whichever the file holds. Touches no
  /// device. Throws one UnsupportedError that lists every operator, attribute and type that Braid
  /// lacks.
  explicit Model(const std::filesystem::path& path, Options options = {}, const Dims& dims = {});
  explicit Model(Program program, Options options = {});

  /// With `beside`, which has the same device, it shares that model's cache and instances, and so
  /// any state of the same name and type. Equal weights are placed once.
  explicit Model(ProgramFamily family, Options options = {}, const Model* beside = nullptr);

  Model(Model&& other) noexcept;
  Model& operator=(Model&& other) noexcept;
  ~Model();

  /// From now on, the parameters in `file`, as `read_weights` takes it, replace the model's own for
  /// every shape. Compiling throws InputError if they do not fit, and tells `on_missing`, once, if
  /// the file lacks some. Throws InputError if the model `is_compiled`. No call may be under way.
  void use_weights(const std::filesystem::path& file,
                   std::function<void(std::string_view message)> on_missing = {});

  /// Whether it was opened from saved plans, whose weights the passes have folded and rearranged.
  [[nodiscard]] bool is_compiled() const;

  /// The absolute paths that it has read: its own file, if it has one, and then those of weights.
  [[nodiscard]] std::vector<std::filesystem::path> files() const;

  /// The inputs that a run needs, in the model's order. A weight that an ONNX model also lists as
  /// an input is not among them, but a run may give it. A size that `dims` fixes is a number.
  [[nodiscard]] std::vector<Port> inputs() const;
  [[nodiscard]] std::vector<std::string> input_names() const;

  /// In the order of a run's results.
  [[nodiscard]] std::vector<Port> outputs() const;
  [[nodiscard]] std::vector<std::string> output_names() const;

  /// Seeded values for every input, with `sizes` as `prepare` takes them. Throws InputError, naming
  /// the size, if one is still open.
  [[nodiscard]] NamedArrays random_inputs(std::uint64_t seed = 0, const Dims& sizes = {}) const;

  /// The plan for inputs like these; with none, for the sizes that the model and `dims` fix. An
  /// input that decides a shape is compiled in by value, but stays an input of the plan, and a run
  /// with another value fails.
  [[nodiscard]] Plan plan(const NamedArrays& inputs = {});

  /// The inputs that are compiled into that plan by value.
  [[nodiscard]] std::vector<std::string> pinned_inputs(const NamedArrays& inputs = {});

  /// The program that `plan` would compile, for compiling with other options. It shares the
  /// weights.
  [[nodiscard]] Program program(const NamedArrays& inputs = {}) const;

  /// Compiles the plan for each of `sizes`, in parallel, and readies an instance for them all, so
  /// that no call with those sizes stalls. Any other open size is as in `like`, or 1 if it is a
  /// first axis. With no `sizes`, it prepares those that `plans()` would give.
  void prepare(const std::vector<Dims>& sizes = {}, const NamedArrays& like = {},
               const Progress& on_progress = {});

  /// The plans that `prepare` would compile. With no `sizes`: every plan of its file that `dims`
  /// admits, if it `is_compiled`. Otherwise one for each set of inputs that it has met, or with
  /// none, that for the sizes which the model and `dims` fix. Of the sizes that were not prepared
  /// and whose plans the cache has dropped, it remembers only the latest thousand or so.
  [[nodiscard]] std::vector<Plan> plans(const std::vector<Dims>& sizes = {},
                                        const NamedArrays& like = {},
                                        const Progress& on_progress = {});

  /// Writes `plans()` to one file, as `save_plans` does. Saved plans may replace their own
  /// file, unless `dims` left some out.
  void save(const std::filesystem::path& path);

  /// The plain call. Where a size depends on what the run computes, the call runs in stages, each
  /// with a plan for its own sizes. What asks for one plan then throws DependsOnDataError, unless
  /// it can pin all the inputs on which that size depends.
  Outputs run(const NamedArrays& inputs);

  /// Whether some call has been found to need stages.
  [[nodiscard]] bool has_stages() const;

  /// As `sized_like`, but nothing if `run` would take these inputs in stages.
  [[nodiscard]] std::optional<SizedModel> sized_for_call(const NamedArrays& inputs);

  /// Gives room on the model's device for the output at `index`, once its type is known.
  using AllocateOutput = std::function<void*(std::size_t index, const TensorType& type)>;

  /// A call of a model that `has_stages`, on the caller's memory: a buffer for each of `types`, in
  /// that map's order. It waits for the work on `stream`, and returns when it has finished.
  void run_stages_on(const InputTypes& types, std::span<const CallerBuffer> inputs,
                     const AllocateOutput& allocate, CUstream_st* stream = nullptr);

  /// Runs a call of a model that `has_stages`, and gives its plans in the order of their first use.
  [[nodiscard]] std::vector<Plan> stage_plans(const NamedArrays& inputs);

  /// The model at one set of sizes, for calls on the caller's own memory. These compile its plan.
  [[nodiscard]] SizedModel sized(const Dims& sizes);
  [[nodiscard]] SizedModel sized_like(const NamedArrays& inputs);

  /// The same, but only if it has met inputs of these types, and `values` has all that were pinned.
  [[nodiscard]] std::optional<SizedModel> find(const InputTypes& types,
                                               const NamedArrays& values = {});

  /// Gives the state its first value again. If a call with state fails once it has started to run,
  /// all later ones throw RunError until this is done.
  void reset();

  /// Another model with a copy of the state as it is now, and the same weights and plans.
  [[nodiscard]] Model fork() const;

  /// Whether some state grows. The plan for a call, and perhaps the sizes of its outputs, then
  /// depend on the calls before it.
  [[nodiscard]] bool has_growing_state() const;

  /// Waits for all calls so far. Throws RunError if one that was enqueued has failed.
  void synchronize();

  [[nodiscard]] CacheUsage cache_usage() const;

  struct Parts;    ///< Opaque.
  struct Variant;  ///< Likewise.
  class State;     ///< Likewise.

 private:
  Model(std::shared_ptr<Parts> parts, std::shared_ptr<State> state);

  /// The next call of a model whose state grows.
  [[nodiscard]] std::optional<SizedModel> next_call(const InputTypes& given,
                                                    const NamedArrays& values, bool may_compile);

  std::shared_ptr<Parts> parts_;
  std::shared_ptr<State> state_;  ///< Set with Options::state, and in a fork.
};

/// A model at one set of sizes. It keeps the model alive, but not the plan: if the cache has
/// dropped that, the next call compiles it again. Any number of threads may use it at once.
class SizedModel {
 public:
  [[nodiscard]] const std::vector<SizedPort>& inputs() const;
  [[nodiscard]] const std::vector<SizedPort>& outputs() const;
  [[nodiscard]] std::vector<std::string> pinned_inputs() const;
  [[nodiscard]] const std::string& device() const;
  [[nodiscard]] Plan plan() const;

  /// As those of an Instance. Calls on different streams are not ordered, unless they take turns.
  [[nodiscard]] Outputs run(const NamedArrays& inputs) const;
  void run_on(std::span<const CallerBuffer> inputs, std::span<const CallerBuffer> outputs,
              CUstream_st* stream = nullptr) const;

  /// As Model::synchronize.
  void synchronize() const;

 private:
  friend class Model;

  SizedModel(std::shared_ptr<Model::Parts> model, std::shared_ptr<Model::State> state,
             std::shared_ptr<Model::Variant> variant)
      : model_(std::move(model)), state_(std::move(state)), variant_(std::move(variant)) {}

  std::shared_ptr<Model::Parts> model_;
  std::shared_ptr<Model::State> state_;
  std::shared_ptr<Model::Variant> variant_;
  std::optional<std::vector<SizedPort>> inputs_;  ///< Where the state grows: the caller's.
};

/// The ONNX operators that a Model can hold, in alphabetical order.
[[nodiscard]] std::vector<std::string> onnx_operators();

}  // namespace braid
