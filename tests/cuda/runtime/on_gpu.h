#pragma once

#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/context.h>
#include <braid/cuda/runtime/memory.h>
#include <braid/cuda/runtime/module.h>
#include <braid/cuda/runtime/stream.h>

#include <array>
#include <atomic>
#include <chrono>
#include <optional>
#include <thread>
#include <vector>

#include "kernels.h"
#include "support/errors.h"
#include "support/gpu_skip.h"

namespace braid::cuda {

using braid::testing::fails_with;
using ::testing::Each;
using namespace std::chrono_literals;

inline constexpr auto patience = 5s;

/// Whether `condition` comes true in time.
bool eventually(const auto& condition) {
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(200us);
  }
  return true;
}

/// Synchronizes, but throws rather than hangs.
inline void drain(StreamView stream) {
  Event event;
  stream.record(event);
  if (!eventually([&] { return event.is_done(); })) throw Error("the stream did not drain");
  stream.synchronize();
}

inline Function load(const char* kernel) { return {test_kernels, kernel, 1024}; }

template <class... Arguments>
void launch(const Function& kernel, StreamView stream, const LaunchShape& shape,
            Arguments... arguments) {
  std::array<void*, sizeof...(Arguments)> parameters{&arguments...};
  kernel.launch(stream, shape, parameters.data());
}

/// Holds a stream back until it is opened. Nothing may be loaded or freed meanwhile, since that
/// would wait for the device.
class Gate {
 public:
  Gate() { flag().store(0); }
  ~Gate() { open(); }

  void hold(StreamView stream) const { launch(hold_, stream, {}, memory_.get()); }
  void open() const { flag().store(1); }

 private:
  [[nodiscard]] std::atomic_ref<int> flag() const {
    return std::atomic_ref(*reinterpret_cast<int*>(memory_.get()));
  }

  Function hold_ = load("hold");
  PinnedMemory memory_ = allocate_pinned(sizeof(int));
};

/// Works on buffers of `count` integers.
class OnGpu : public ::testing::Test {
 protected:
  static constexpr unsigned count = 256;
  static constexpr std::size_t bytes = count * sizeof(int);

  static const Context& context() {
    static const Context context(0);
    return context;
  }

  void SetUp() override {
    try {
      scope_.emplace(context());
    } catch (const RunError& error) {
      BRAID_SKIP_WITHOUT_GPU(error.what());
    }
    add_.emplace(load("add"));
  }

  void add(StreamView stream, void* values, int amount) const {
    launch(*add_, stream, {.threads = count}, values, amount);
  }

  static std::vector<int> read(StreamView stream, const void* memory) {
    std::vector<int> values(count, -1);
    drain(stream);
    stream.copy(values.data(), memory, bytes);
    drain(stream);
    return values;
  }

  static DeviceMemory zeros(StreamView stream) {
    DeviceMemory memory = allocate_device(bytes);
    stream.clear(memory.get(), bytes);
    drain(stream);
    return memory;
  }

 private:
  std::optional<Context::Scope> scope_;
  std::optional<Function> add_;
};

}  // namespace braid::cuda
