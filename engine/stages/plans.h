#pragma once

#include <braid/engine/runtime/model_parts.h>
#include <braid/engine/stages/memory.h>
#include <braid/ir/onnx/stages/stage.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

namespace braid::stages {

/// The first `size` of some tensors. Copies share those, so a loop that appends takes linear time.
struct Sequence {
  Sequence(std::vector<Held> all = {})  // NOLINT(google-explicit-constructor)
      : size(all.size()), shared(std::make_shared<std::vector<Held>>(std::move(all))) {}

  [[nodiscard]] std::span<Held> tensors() const { return {shared->data(), size}; }

  std::size_t size;
  std::shared_ptr<std::vector<Held>> shared;
};

/// What a name stands for in a call: nothing (an omitted input), a tensor or a sequence.
using Item = std::variant<std::monostate, Held, Sequence>;
using Scope = std::unordered_map<std::string, Item>;

/// A stage at one set of sizes.
struct Step {
  std::shared_ptr<const onnx_import::ImportedStage> imported;  ///< Without its program.
  std::shared_ptr<CachedPlan> plan;  ///< Null if the stage has nothing to compute.
};

/// Finds each stage's plan by the sizes that the stage reads, and compiles those that are missing.
/// They live in the model's cache, and share its weights. Threads may share this.
class Plans {
 public:
  explicit Plans(Model::Parts& model);
  Plans(const Plans&) = delete;
  Plans& operator=(const Plans&) = delete;
  ~Plans();

  [[nodiscard]] onnx_import::Stages& stages() { return stages_; }
  [[nodiscard]] Step step_for(const onnx_import::Stage& stage, const Scope& scope);

  /// The plan that concatenates tensors of these types.
  [[nodiscard]] std::shared_ptr<CachedPlan> concat_for(const std::vector<TensorType>& types,
                                                       std::int64_t axis);

 private:
  struct Entry {
    std::shared_ptr<const onnx_import::ImportedStage> imported;
    std::weak_ptr<CachedPlan> plan;
    bool has_plan = false;
  };

  /// The entries of a stage that depend on the same names, by what those were.
  struct Table {
    std::unordered_map<std::string, Entry> entries;
    std::size_t sweep_at = 0;

    void add(std::string key, Entry entry);
  };

  [[nodiscard]] std::optional<Step> find(Table& table, const std::string& key);
  [[nodiscard]] std::optional<Step> find(const onnx_import::Stage& stage, const Scope& scope);
  [[nodiscard]] std::shared_ptr<CachedPlan> compile(Program program, const void* owner);

  Model::Parts& model_;
  CompileCache compile_cache_;
  onnx_import::Stages stages_;
  InterruptibleMutex compiling_;
  std::mutex mutex_;  ///< Never held during long work.
  std::map<const onnx_import::Stage*, std::map<onnx_import::Strings, Table>> tables_;
  Table concats_;
};

}  // namespace braid::stages
