#pragma once

#include <braid/cpu/device.h>
#include <braid/ir/passes/pipeline.h>

namespace braid::testing {

/// Asks for everything that the passes can do.
struct GpuLikeTarget final : passes::Target {
  [[nodiscard]] bool is_gpu() const override { return true; }
  [[nodiscard]] bool runs_compound(const Instruction& /*instruction*/) const override {
    return true;
  }
  [[nodiscard]] bool takes_layout(const Instruction& /*product*/) const override { return true; }
};

inline passes::Settings all_fusions() {
  passes::Settings settings;
  for (std::size_t i = 0; i < passes::fusion_names.size(); ++i) {
    settings.fusions.insert(static_cast<passes::Fusion>(i));
  }
  return settings;
}

inline Program optimized(const Program& program, const passes::Settings& settings = all_fusions()) {
  return passes::optimize(program, settings, GpuLikeTarget(), cpu::evaluator());
}

}  // namespace braid::testing
