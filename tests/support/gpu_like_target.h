#pragma once

#include <braid/cpu/device.h>
#include <braid/ir/operators/opcodes.h>
#include <braid/ir/passes/pipeline.h>

namespace braid::testing {

/// The layouts that a target's products take: any, or only those that libraries do.
enum class Layouts : std::uint8_t { Any, OfLibraries };

/// Asks for everything that the passes can do.
class GpuLikeTarget final : public passes::Target {
 public:
  explicit GpuLikeTarget(Layouts layouts) : layouts_(layouts) {}

  [[nodiscard]] bool is_gpu() const override { return true; }
  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    const bool is_for_library =
        layouts_ == Layouts::OfLibraries && instruction.opcode == op::matmul;
    return !is_for_library || instruction.prologues.empty();
  }
  [[nodiscard]] bool takes_layout(const Instruction& /*product*/) const override {
    return layouts_ == Layouts::Any;
  }

 private:
  Layouts layouts_;
};

inline passes::Settings all_fusions() {
  passes::Settings settings;
  for (std::size_t i = 0; i < passes::fusion_names.size(); ++i) {
    settings.fusions.insert(static_cast<passes::Fusion>(i));
  }
  return settings;
}

inline Program optimized(const Program& program, const passes::Settings& settings = all_fusions(),
                         Layouts layouts = Layouts::Any) {
  return passes::optimize(program, settings, GpuLikeTarget(layouts), cpu::evaluator());
}

}  // namespace braid::testing
