#pragma once

#include <braid/ir/error.h>
#include <braid/ir/operator.h>

#include <map>

#include "support/hostile_device.h"

namespace braid::testing {

/// The hostile device, with a choice of kernels whose times are in their names. Like a library's,
/// the one called "3" needs scratch, and "absent" turns out not to apply.
class ChoosyDevice final : public scheduler::Device {
 public:
  [[nodiscard]] const scheduler::DeviceInfo& info() const override { return info_; }

  [[nodiscard]] bool rounds_factor(const Instruction& instruction,
                                   const scheduler::KernelOptions&) override {
    return instruction.opcode == op::matmul;
  }

  std::shared_ptr<const scheduler::Kernel> lower(const Instruction& instruction,
                                                 const scheduler::KernelOptions& options) override {
    const auto kernel =
        std::const_pointer_cast<scheduler::Kernel>(inner->lower(instruction, options));
    kernel->choice = options.choice.empty() || options.choice == "absent" ? "2.5" : options.choice;
    if (kernel->choice == "3") kernel->scratch_bytes += 4096;
    return kernel;
  }

  [[nodiscard]] std::vector<std::string> worth_timing(const Instruction&,
                                                      const scheduler::KernelOptions&) override {
    return {"2.5", "9", "absent", "3", "2"};
  }

  [[nodiscard]] double time_us(const scheduler::Kernel& kernel, const Instruction&,
                               std::size_t copies) override {
    if (is_out_of_memory) throw RunError("out of memory");
    return std::stod(kernel.choice) * (1 + 0.25 * static_cast<double>(copies - 1));
  }

  [[nodiscard]] std::string recall(const std::string& question) override {
    return answers[question];
  }

  void remember(const std::string& question, const std::string& answer) override {
    answers[question] = answer;
  }

  scheduler::Buffer allocate(std::size_t bytes, scheduler::Memory memory) override {
    return inner->allocate(bytes, memory);
  }

  [[nodiscard]] bool can_reach(const std::byte*) const override { return true; }

  std::unique_ptr<scheduler::Stream> create_stream(int priority_level) override {
    return inner->create_stream(priority_level);
  }

  std::unique_ptr<scheduler::Event> create_event() override { return inner->create_event(); }

  std::unique_ptr<scheduler::Graph> capture(scheduler::Stream& origin,
                                            const std::function<void()>& submit) override {
    return inner->capture(origin, submit);
  }

  std::shared_ptr<HostileDevice> inner = HostileDevice::create(1);
  std::map<std::string, std::string> answers;
  bool is_out_of_memory = false;

 private:
  scheduler::DeviceInfo info_{.name = "choosy", .default_streams = 4};
};

}  // namespace braid::testing
