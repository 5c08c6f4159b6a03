#pragma once

// A device on which all work is done at once, so that only the cost of issuing it is left.

#include <braid/ir/error.h>
#include <braid/scheduler/device/device.h>

#include <memory>

namespace braid::scheduler {

class IdleStream final : public Stream {
 public:
  void launch(const Kernel& /*kernel*/, const Arguments& /*arguments*/) override {}
  void copy(std::byte* /*to*/, const std::byte* /*from*/, std::size_t /*bytes*/) override {}
  void clear(std::byte* /*memory*/, std::size_t /*bytes*/) override {}
  void record(Event& /*event*/) override {}
  void wait(const Event& /*event*/) override {}
  void when_done(std::function<void(std::exception_ptr)> done) override { done(nullptr); }
  void synchronize() override {}
};

class IdleDevice final : public Device {
 public:
  [[nodiscard]] const DeviceInfo& info() const override { return info_; }

  /// Kernels claim a cost and waits claim none, so the planner spreads work over all its streams.
  std::shared_ptr<const Kernel> lower(const Instruction& /*instruction*/,
                                      const KernelOptions& /*options*/) override {
    auto kernel = std::make_shared<Kernel>();
    kernel->cost_us = 10;
    return kernel;
  }

  Buffer allocate(std::size_t bytes, Memory /*memory*/) override {
    const Array memory({DType::UInt8, {static_cast<std::int64_t>(bytes)}});
    return {std::make_shared<Array>(memory), memory.bytes().data()};
  }

  [[nodiscard]] bool can_reach(const std::byte* /*pointer*/) const override { return true; }
  std::unique_ptr<Stream> create_stream(int /*priority_level*/) override {
    return std::make_unique<IdleStream>();
  }
  std::unique_ptr<Event> create_event() override { return std::make_unique<Event>(); }

  std::unique_ptr<Graph> capture(Stream& /*origin*/,
                                 const std::function<void()>& /*submit*/) override {
    throw UnsupportedError("the idle device has no graphs");
  }

 private:
  DeviceInfo info_{.name = "idle"};
};

}  // namespace braid::scheduler
