#pragma once

#include <braid/engine/runtime/callers.h>
#include <braid/engine/runtime/model_source.h>
#include <braid/engine/runtime/plan_cache.h>

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace braid {

namespace stages {
class StagedModel;
}

/// One set of inputs that a model has met. It is small, and outlives its plan for a while.
struct Model::Variant {
  explicit Variant(PlanKey wanted) : key(std::move(wanted)) {}

  const PlanKey key;  ///< Its values are just the pinned ones.
  InterruptibleMutex compiling;
  std::weak_ptr<CachedPlan> plan;  ///< Under the model's lock, as are the two flags.
  bool has_compiled = false;
  bool is_prepared = false;  ///< The user has asked for it by its sizes, so it is never forgotten.

  // Set by the first plan.
  std::string device;
  std::vector<SizedPort> inputs;
  std::shared_ptr<const std::vector<SizedPort>> outputs;
  Dims rows;  ///< As in its Draft.
};

/// A model's source and variants, and the way from a variant to a running plan.
struct Model::Parts {
  /// What models that are beside one another have in common.
  struct Runtime {
    explicit Runtime(const Options& options);

    PlanCache cache;
    CallerPool callers;
  };

  struct Compiled {
    std::shared_ptr<Variant> variant;
    std::shared_ptr<CachedPlan> cached;
  };

  using Visit = std::function<void(std::size_t index, const Compiled& compiled)>;

  Parts(ModelSource::Content content, Options settings, const Dims& dims,
        const Parts* beside = nullptr);
  Parts(const Parts&) = delete;
  Parts& operator=(const Parts&) = delete;
  ~Parts();

  [[nodiscard]] static const std::shared_ptr<Parts>& of(const Model& model) { return model.parts_; }

  void note_read(FileRole role, const std::filesystem::path& file);

  /// Null if no plan has been made for it.
  [[nodiscard]] std::shared_ptr<Variant> find(const PlanKey& key);

  /// These compile the plan, unless it is in the cache.
  [[nodiscard]] Compiled compiled_for(const PlanKey& key);
  [[nodiscard]] std::shared_ptr<CachedPlan> plan_of(Variant& variant);

  /// For a call, which pins no input that is data. Nothing if it has to run in stages.
  [[nodiscard]] std::optional<Compiled> compiled_for_call(PlanKey key);

  /// Whether calls with such inputs do. If not, it compiles their plan.
  [[nodiscard]] bool needs_stages(const PlanKey& key);

  /// Null until a call has needed stages.
  [[nodiscard]] stages::StagedModel* staged();
  void use_stages();

  /// As `compiled_for`, for many, in parallel and in no order. `visit` is called on this thread.
  void compile_all(const std::vector<PlanKey>& keys, const Progress& on_progress,
                   const Visit& visit);

  /// As Model::plans has them.
  [[nodiscard]] std::vector<PlanKey> keys_for(const std::vector<Dims>& sizes,
                                              const NamedArrays& like);

  /// Calls `use` with the plan's runner on an instance that no other thread has meanwhile.
  template <class Use>
  void with_instance(const std::shared_ptr<CachedPlan>& plan, CallerPool::Stream stream, Use&& use,
                     std::span<const CallerBuffer> inputs = {}) {
    CallerPool& callers = runtime->callers;
    bool has_grown = false;
    {
      const CallerPool::Lease caller = plan->takes_turns ? callers.at(0) : callers.any(stream);
      Instance::Parts& instance = caller->instance_for(plan, inputs);
      if (compile_cache.open_sizes != scheduler::OpenSizes::None) caller->choose_graphs_for(*plan);
      // Another thread may have dropped it before this instance had it.
      if (plan->is_dropped) callers.free_dropped_plans();
      caller->guarding_state(plan->has_state, [&] { use(instance); });
      has_grown = caller->count_bytes_of(*plan);
    }
    if (has_grown) trim();
  }

  void drop_plans();
  void synchronize() const;

  ModelSource source;
  Options options;
  std::vector<std::filesystem::path> files;
  CompileCache compile_cache;
  std::shared_ptr<Runtime> runtime;

 private:
  struct ByTypes {
    bool operator()(const PlanKey* a, const PlanKey* b) const;
  };

  using Variants = std::multimap<const PlanKey*, std::shared_ptr<Variant>, ByTypes>;

  // These three are called under the lock.
  [[nodiscard]] std::shared_ptr<Variant> search(const PlanKey& key) const;
  [[nodiscard]] std::shared_ptr<Variant> add_variant(PlanKey key);
  void forget_old_variants();

  [[nodiscard]] std::shared_ptr<CachedPlan> cached(const Variant& variant);
  [[nodiscard]] Compiled finish(const PlanKey& key, Draft& draft);
  void trim() const;

  std::mutex mutex_;           ///< Never held during long work.
  InterruptibleMutex tuning_;  ///< Timings need the device to themselves.
  Variants by_types_;
  std::vector<Variants::iterator> by_age_;
  std::size_t forget_at_ = 0;
  std::unique_ptr<stages::StagedModel> staged_;
};

}  // namespace braid
