#pragma once

// Timing and tracing the calls of a model whose sizes depend on data. See docs/control.md.

#include <braid/engine/model.h>
#include <braid/engine/report.h>

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace braid {

/// One caller's arena, streams and state for a model that `has_stages`. It shares the model's
/// kernels and weights, and leaves its state alone. One thread uses it at a time.
class StagedInstance {
 public:
  /// With a `schedule`, each plan is first changed as by `reschedule`.
  explicit StagedInstance(Model& model, std::optional<Options> schedule = {});
  StagedInstance(StagedInstance&& other) noexcept;
  StagedInstance& operator=(StagedInstance&& other) noexcept;
  ~StagedInstance();

  /// As those of a Model.
  Outputs run(const NamedArrays& inputs);
  void reset();

  /// Those of the latest call, in the order of their first use.
  [[nodiscard]] std::vector<Plan> plans() const;

  struct Parts;  ///< Opaque.

 private:
  std::unique_ptr<Parts> parts_;
};

/// One run of a stage's plan. All its times count from the start of the call.
struct StageSpan {
  std::size_t plan = 0;  ///< In StagedMeasurement::plans.
  double start_us = 0;
  double end_us = 0;
  std::vector<KernelSpan> kernels;  ///< These two are empty unless the call was traced.
  std::vector<LaunchSpan> launches;
};

struct StagedMeasurement {
  int runs = 0;
  double median_us = 0;  ///< Of the whole call, while nothing is being traced.

  // One typical call.
  std::vector<Plan> plans;
  std::vector<StageSpan> stages;  ///< In order of time.
  double end_us = 0;
};

/// As `measure` and `trace`. Every call starts from the model's first state and random draws, so
/// all have the same sizes, and none that is timed compiles a plan.
[[nodiscard]] StagedMeasurement measure_stages(Model& model, const NamedArrays& inputs);
[[nodiscard]] StagedMeasurement trace_stages(Model& model, const NamedArrays& inputs);

/// The typical call in Chrome's trace format, as Report::chrome_trace, with a track for its stages.
[[nodiscard]] std::string chrome_trace(const StagedMeasurement& measurement);

}  // namespace braid
