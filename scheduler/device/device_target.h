#pragma once

#include <braid/ir/passes/target.h>
#include <braid/scheduler/device/device.h>

namespace braid::scheduler {

/// A device, as the passes see it.
class DeviceTarget final : public passes::Target {
 public:
  DeviceTarget(Device& device, const KernelOptions& options) : device_(device), options_(options) {}

  [[nodiscard]] bool is_gpu() const override { return !device_.info().is_host; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    return device_.runs_compound(instruction, options_);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product) const override {
    return device_.takes_layout(product, options_);
  }

 private:
  Device& device_;
  KernelOptions options_;
};

}  // namespace braid::scheduler
