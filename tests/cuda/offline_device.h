#pragma once

#include <atomic>
#include <map>
#include <mutex>

#include "benchmarks/idle_device.h"
#include "cuda/offline_jit_context.h"

namespace braid::testing {

/// An H100 that is not there, on which plans can be made but not run. It counts the kernels that
/// would be compiled, and the memory that would be in use.
class OfflineDevice final : public scheduler::Device {
 public:
  using KernelOptions = scheduler::KernelOptions;

  [[nodiscard]] const scheduler::DeviceInfo& info() const override { return info_; }

  [[nodiscard]] bool runs_compound(const Instruction& instruction,
                                   const KernelOptions& options) const override {
    return cuda::runs_compound({}, instruction, options);
  }

  [[nodiscard]] bool takes_layout(const Instruction& product,
                                  const KernelOptions& options) override {
    OfflineJitContext jit;
    return cuda::takes_layout({jit, product, options});
  }

  [[nodiscard]] bool rounds_factor(const Instruction& product,
                                   const KernelOptions& options) override {
    OfflineJitContext jit;
    return cuda::rounds_factor({jit, product, options});
  }

  std::shared_ptr<const scheduler::Kernel> lower(const Instruction& instruction,
                                                 const KernelOptions& options) override {
    OfflineJitContext jit;
    cuda::KernelPointer kernel = cuda::build_chosen({jit, instruction, options});
    const std::scoped_lock lock(mutex_);
    for (const std::string& source : jit.sources) sources.try_emplace(source, kernel->name);
    return kernel;
  }

  /// Addresses that differ, but hold nothing.
  scheduler::Buffer allocate(std::size_t bytes, scheduler::Memory /*memory*/) override {
    bytes_in_use += bytes;
    return {static_cast<std::byte*>(::operator new(bytes)), [this, bytes](std::byte* untouched) {
              bytes_in_use -= bytes;
              ::operator delete(untouched);
            }};
  }

  [[nodiscard]] bool can_reach(const std::byte* /*pointer*/) const override { return true; }

  std::unique_ptr<scheduler::Stream> create_stream(int level) override {
    return idle_.create_stream(level);
  }
  std::unique_ptr<scheduler::Event> create_event() override { return idle_.create_event(); }
  std::unique_ptr<scheduler::Graph> capture(scheduler::Stream& origin,
                                            const std::function<void()>& submit) override {
    return idle_.capture(origin, submit);
  }

  std::map<std::string, std::string> sources;  ///< With the name of each one's kernel.
  std::atomic<std::size_t> bytes_in_use = 0;

 private:
  scheduler::DeviceInfo info_{.name = "offline",
                              .description = "offline H100",
                              .default_streams = 16,
                              .default_threads = 8,
                              .overheads = {.wait_us = 0.9, .run_us = 6.8, .node_us = 0.25}};
  scheduler::IdleDevice idle_;
  std::mutex mutex_;
};

}  // namespace braid::testing
