#pragma once

#include <braid/engine/compile/compile_cache.h>
#include <braid/engine/compile/provenance.h>
#include <braid/engine/plan.h>
#include <braid/scheduler/planning/bodies.h>
#include <braid/scheduler/verifier/verified_plan.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>

namespace braid {

/// Throws InputError for what can be refused before the long work of finding kernels.
void check_options(const Options& options, const Program& program);

/// Worked out when it is first asked for, since that plans the memory again and simulates three
/// runs.
struct LazySummary {
  std::mutex mutex;
  std::optional<PlanSummary> value;
};

/// What a Plan holds: the verified plan, and the options and findings from which it was made.
struct Plan::Parts {
  Options asked;
  Options options;  ///< Those, resolved.
  std::shared_ptr<const scheduler::VerifiedPlan> plan;
  Provenance provenance;
  Specialisation specialisation;
  int fallback_threads = 0;  ///< Set if Braid chose Mode::Graph, and so may change its mind.
  bool replays_stretches =
      false;             ///< Braid chose Mode::Threads for a GPU, and so uses graphs in it.
  double budget_us = 0;  ///< See PlanSummary.

  /// The schedule is a file's, perhaps edited by hand, and is kept unless another is asked for.
  bool is_from_file = false;
  Mode saved_mode = Mode::Auto;  ///< A file's, which holds unless another is asked for.
  int saved_threads = 0;         ///< Likewise.

  std::shared_ptr<LazySummary> summary;  ///< `seal` gives each plan its own.

  /// If it tunes, `findings` from an earlier plan's Provenance are used where they still hold.
  [[nodiscard]] static Parts compile(Program program, const Options& options,
                                     std::string findings = {});
  [[nodiscard]] static Parts compile(Program program, const Options& options, CompileCache& cache,
                                     std::string findings = {});

  /// Resolves options that have passed `check_options`, schedules `lowered` accordingly, and
  /// verifies it. The result is `plan`. `saved` is a file's schedule, which needs no second proof.
  void arrange(scheduler::LoweredPlan lowered, Options wanted,
               const scheduler::VerifiedSchedule* saved = nullptr);

  [[nodiscard]] static const Parts& of(const Plan& whole) { return *whole.parts_; }
  [[nodiscard]] Plan seal() &&;

  [[nodiscard]] std::size_t units() const {
    return std::min<std::size_t>(options.threads, most_streams(*plan));
  }

  [[nodiscard]] scheduler::Issuer issuer() const {
    return {options.mode == Mode::Graph || replays_stretches,
            static_cast<std::size_t>(options.threads)};
  }

 private:
  void assign_streams(scheduler::LoweredPlan& lowered);
};

}  // namespace braid
