#pragma once

#include <braid/engine/plan.h>
#include <braid/engine/provenance.h>
#include <braid/scheduler/plan.h>

#include <algorithm>

namespace braid {

struct Plan::Parts {
  Options asked;
  Options options;  ///< Those, resolved.
  scheduler::Plan plan;
  Provenance provenance;
  Specialisation specialisation;
  int fallback_threads = 0;  ///< Set if Braid chose Mode::Graph, and so may change its mind.

  /// The schedule is a file's, perhaps edited by hand, and is kept unless another is asked for.
  bool is_from_file = false;

  [[nodiscard]] static Parts compile(Program program, const Options& options);

  /// Resolves `wanted`, and schedules the kernels accordingly.
  void arrange(const Options& wanted);

  [[nodiscard]] static const Parts& of(const Plan& whole) { return *whole.parts_; }
  [[nodiscard]] Plan seal() && { return Plan(std::make_shared<const Parts>(std::move(*this))); }

  [[nodiscard]] std::size_t units() const {
    return std::min<std::size_t>(options.threads, plan.schedule.streams);
  }

  [[nodiscard]] scheduler::Issuer issuer() const {
    return {options.mode == Mode::Graph, static_cast<std::size_t>(options.threads)};
  }
};

}  // namespace braid
