#pragma once

#include <braid/engine/instance.h>
#include <braid/engine/plan.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace braid {

/// One kernel, copy or host task of a traced run. An instruction may have several, or none.
struct KernelSpan {
  InstructionId instruction = 0;
  std::string name;
  double start_us = 0;
  double end_us = 0;
  double early_us = 0;  ///< How long before `start_us` it was on the GPU, waiting for its turn.
};

/// A host thread's call that issued work.
struct LaunchSpan {
  std::optional<InstructionId> instruction;  ///< Empty for the launch of a whole graph.
  std::size_t thread = 0;                    ///< 0 is the caller.
  double start_us = 0;
  double end_us = 0;
};

/// The times of a plan's real runs, from `measure` or `trace`.
struct Measurement {
  int runs = 0;
  double median_us = 0;  ///< Of the bound call, while nothing is being traced.

  /// One typical run, in order of time. `trace` fills these, and `measure` does not.
  std::vector<KernelSpan> kernels;
  std::vector<LaunchSpan> launches;
};

/// These run the plan many times, host tasks included, on instances of their own. Inputs that are
/// left out are zero. On a GPU, `trace` needs CUPTI, and throws RunError if that is missing or
/// another profiler holds it.
[[nodiscard]] Measurement measure(const Plan& plan, const NamedArrays& inputs = {});
[[nodiscard]] Measurement trace(const Plan& plan, const NamedArrays& inputs = {});

/// What reports call an instruction: its name, or if it has none, that of its first output.
[[nodiscard]] const std::string& name_in_reports(const Program& program, InstructionId id);

/// Why a plan takes as long as it does. Times are predicted, unless the measurement has a trace.
/// Every form is valid UTF-8, in which a model's names are mere text.
class Report {
 public:
  /// Throws InputError if the measurement cannot be of this plan.
  explicit Report(const Plan& plan, Measurement measurement = {});

  /// One screen: the critical path, the work, the speed-up, the memory, and what limits the plan.
  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string json() const;

  /// What an instruction waits for, and because of which tensor. Give its name, a part of the name
  /// that no other has, or its number, as in "#7". Throws InputError if there is none.
  [[nodiscard]] std::string text(std::string_view instruction) const;
  [[nodiscard]] std::string json(std::string_view instruction) const;

  /// A whole page with the timeline, which loads nothing. In a notebook, put it in an iframe.
  [[nodiscard]] std::string html() const;

  /// The dependencies for Graphviz, grouped by logical stream.
  [[nodiscard]] std::string dot() const;

  /// The traced run in Chrome's trace format, which Perfetto opens. Throws InputError if there is
  /// no trace.
  [[nodiscard]] std::string chrome_trace() const;

 private:
  struct Parts;
  std::shared_ptr<const Parts> parts_;
};

/// Replaces the file in one step, so that a failure leaves the earlier one whole.
void write_report(const std::filesystem::path& path, std::string_view contents);

}  // namespace braid
