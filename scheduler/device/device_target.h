#pragma once

#include <braid/ir/passes/target.h>
#include <braid/scheduler/device/device.h>

namespace braid::scheduler {

/// A device, as the passes see it.
class DeviceTarget final : public passes::Target {
 public:
  /// With no `threads`, the device's default.
  DeviceTarget(Device& device, const KernelOptions& options, int threads = 0)
      : device_(device), options_(options), threads_(threads) {}

  [[nodiscard]] bool is_gpu() const override { return !device_.info().is_host; }

  [[nodiscard]] int cores() const override {
    if (is_gpu()) return 0;
    return threads_ > 0 ? threads_ : device_.info().default_threads;
  }

  [[nodiscard]] bool runs_compound(const Instruction& instruction) const override {
    return device_.runs_compound(instruction, options_);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product) const override {
    return device_.takes_layout(product, options_);
  }

 private:
  Device& device_;
  KernelOptions options_;
  int threads_;
};

}  // namespace braid::scheduler
