#include "robustness/faulty_device.h"

#include <braid/ir/error.h>

#include <new>
#include <utility>

namespace braid::testing {
namespace {

using namespace scheduler;

/// A device's object, and the fault that its calls may meet.
template <class Pointer>
struct Faulty {
  Faulty(Pointer object, std::shared_ptr<Fault> shared)
      : real(std::move(object)), fault(std::move(shared)) {}

  void meet_fault(const char* name) const {
    const int call = fault->calls++;
    if (call == fault->call) {
      fault->struck = name;
    } else if (call < fault->call || fault->kind != Fault::Kind::Breakdown) {
      return;
    }
    if (fault->kind == Fault::Kind::OutOfMemory) throw std::bad_alloc();
    throw RunError("an injected fault");
  }

  Pointer real;
  std::shared_ptr<Fault> fault;
};

struct FaultyEvent final : Event, Faulty<std::unique_ptr<Event>> {
  using Faulty::Faulty;
};

struct FaultyStream final : Stream, Faulty<std::unique_ptr<Stream>> {
  using Faulty::Faulty;

  void launch(const Kernel& kernel, const Arguments& arguments) override {
    meet_fault("launch");
    real->launch(kernel, arguments);
  }
  void copy(std::byte* to, const std::byte* from, std::size_t bytes) override {
    meet_fault("copy");
    real->copy(to, from, bytes);
  }
  void clear(std::byte* memory, std::size_t bytes) override {
    meet_fault("clear");
    real->clear(memory, bytes);
  }
  void record(Event& event) override {
    meet_fault("record");
    real->record(*static_cast<FaultyEvent&>(event).real);
  }
  void wait(const Event& event) override {
    meet_fault("wait");
    real->wait(*static_cast<const FaultyEvent&>(event).real);
  }
  void when_done(std::function<void(std::exception_ptr)> done) override {
    meet_fault("when_done");
    real->when_done(std::move(done));
  }
  /// As on a GPU, nothing is still running when this reports a failure.
  void synchronize() override {
    real->synchronize();
    meet_fault("synchronize");
  }
};

Stream& real_stream(Stream& stream) { return *static_cast<FaultyStream&>(stream).real; }

struct FaultyGraph final : Graph, Faulty<std::unique_ptr<Graph>> {
  using Faulty::Faulty;

  void launch(Stream& stream) override {
    meet_fault("replay");
    real->launch(real_stream(stream));
  }
};

struct FaultyDevice final : Device, Faulty<std::shared_ptr<Device>> {
  using Faulty::Faulty;

  template <class T>
  [[nodiscard]] std::shared_ptr<T> counted(const std::shared_ptr<T>& object) const {
    return {std::make_shared<Faulty<std::shared_ptr<T>>>(object, fault), object.get()};
  }

  [[nodiscard]] const DeviceInfo& info() const override { return real->info(); }
  [[nodiscard]] bool can_reach(const std::byte* pointer) const override {
    return real->can_reach(pointer);
  }
  std::shared_ptr<const Kernel> lower(const Instruction& instruction,
                                      const KernelOptions& options) override {
    meet_fault("lower");
    return counted(real->lower(instruction, options));
  }
  Buffer allocate(std::size_t bytes, Memory memory) override {
    meet_fault("allocate");
    return counted(real->allocate(bytes, memory));
  }
  std::unique_ptr<Stream> create_stream(int priority_level) override {
    meet_fault("create_stream");
    return std::make_unique<FaultyStream>(real->create_stream(priority_level), fault);
  }
  std::unique_ptr<Stream> borrow_stream(void* handle) override {
    meet_fault("borrow_stream");
    return std::make_unique<FaultyStream>(real->borrow_stream(handle), fault);
  }
  std::unique_ptr<Event> create_event() override {
    meet_fault("create_event");
    return std::make_unique<FaultyEvent>(real->create_event(), fault);
  }
  std::unique_ptr<Graph> capture(Stream& origin, const std::function<void()>& submit) override {
    meet_fault("capture");
    return std::make_unique<FaultyGraph>(real->capture(real_stream(origin), submit), fault);
  }
};

}  // namespace

std::shared_ptr<Device> with_fault(std::shared_ptr<Device> device, std::shared_ptr<Fault> fault) {
  return std::make_shared<FaultyDevice>(std::move(device), std::move(fault));
}

}  // namespace braid::testing
