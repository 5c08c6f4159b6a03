#pragma once

#include <braid/engine/generation/decoder_source.h>
#include <braid/engine/runtime/model_parts.h>

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace braid {

/// What one generation has to itself on the device. Later ones use it again.
class GenerationMemory {
 public:
  /// Moves the caches to a larger reserve if the plan has one.
  [[nodiscard]] Instance::Parts& instance_for(const std::shared_ptr<CachedPlan>& plan);

  void reset();
  void synchronize() { caller_.synchronize(); }

  /// Marks the end of the run that has just been started, which draws the token at `position`.
  void mark(std::int64_t position);

  /// Waits for that run, and not for the one after it. Throws RunError if a run has failed.
  [[nodiscard]] std::int64_t read_token(std::int64_t position);

  std::int64_t capacity = 0;

 private:
  std::shared_ptr<scheduler::Device> device_;  ///< First, so that it outlives what it has made.
  scheduler::Buffer token_;                    ///< In host memory.
  std::array<std::unique_ptr<scheduler::Event>, 2> is_drawn_;
  std::unique_ptr<scheduler::Stream> reader_;
  Caller caller_;
  std::byte* drawn_ = nullptr;
};

struct Generator::Parts {
  struct Choice {
    DecoderCall call;
    std::shared_ptr<CachedPlan> plan;
  };

  Parts(std::unique_ptr<DecoderSource> decoder, Options options);

  [[nodiscard]] Choice prompt_plan(std::int64_t tokens, std::int64_t capacity, const Dims& encoder);

  /// For a range of lengths if that is proved right, and otherwise for just these `rows`.
  [[nodiscard]] Choice step_plan(std::int64_t rows, std::int64_t capacity, const Dims& encoder);

  [[nodiscard]] std::unique_ptr<GenerationMemory> take_memory();
  void give_back(std::unique_ptr<GenerationMemory> memory);

  [[nodiscard]] std::optional<Plan> latest_plan();

  const std::unique_ptr<const DecoderSource> source;
  Model::Parts plans;
  const bool is_on_host;

 private:
  [[nodiscard]] Choice plan_for(const DecoderCall& call);

  const std::int64_t context_;
  const std::int64_t first_capacity_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<GenerationMemory>> idle_;
  std::set<std::pair<std::int64_t, std::int64_t>> refused_ranges_;  ///< By their two ends.
  bool has_warned_ = false;
  std::optional<Plan> latest_;
};

}  // namespace braid
