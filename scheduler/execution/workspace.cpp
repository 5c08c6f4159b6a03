#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/workspace.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <future>

namespace braid::scheduler {

Workspace::Workspace(std::shared_ptr<Device> device, int priority_level, bool is_shared)
    : device_(std::move(device)),
      priority_level_(priority_level),
      is_shared_(is_shared),
      faults_(*device_) {}

void Workspace::add_streams_and_events(std::size_t streams, std::size_t events) {
  while (streams_.size() < streams) {
    // The critical path is mapped first, and so mostly onto stream 0.
    const bool is_critical = streams_.empty() && (streams > 1 || is_shared_);
    streams_.push_back(device_->create_stream(is_critical ? priority_level_ + 1 : priority_level_));
  }
  while (events_.size() < events) events_.push_back(device_->create_event());
}

std::shared_ptr<Executor> Workspace::executor(std::size_t threads, std::size_t slots) {
  std::shared_ptr<Executor>& executor = executors_[{threads, slots}];
  if (!executor) executor = make_tbb_executor(threads, slots);
  return executor;
}

std::byte* Workspace::reserve(Region region, std::size_t bytes) {
  Block& block = blocks_[static_cast<std::size_t>(region)];
  if (bytes <= block.bytes) return block.memory.get();
  const bool is_on_host = region == Region::HostTensors || region == Region::Staging;
  const auto allocate = [&](std::size_t size) {
    block = {device_->allocate(size, is_on_host ? Memory::Host : Memory::Device), size};
    return block.memory.get();
  };
  if (!block.memory) return allocate(bytes);

  // Each move costs every plan a new capture, so sizes that creep up must not move it each time.
  const std::size_t with_room = block.bytes + block.bytes / 5;
  drain();
  block = {};
  ++generation_;
  try {
    if (with_room > bytes) return allocate(with_room);
  } catch (const std::exception&) {
    // What is needed may still fit.
  }
  return allocate(bytes);
}

Buffer& Workspace::state(const Tensor& tensor) {
  return states_.try_emplace({tensor.name, to_string(tensor.type)}, State{tensor})
      .first->second.memory;
}

const Workspace::State* Workspace::find_state(const std::string& name) const {
  for (auto each = states_.lower_bound({name, {}});
       each != states_.end() && each->first.first == name; ++each) {
    if (each->second.memory) return &each->second;
  }
  return nullptr;
}

Stream& Workspace::caller_stream(void* handle) {
  if (!caller_event_) caller_event_ = device_->create_event();
  if (!caller_stream_ || caller_handle_ != handle) {
    caller_stream_ = device_->borrow_stream(handle);
    BRAID_REQUIRE(caller_stream_, "a plan for {} cannot run on a CUDA stream",
                  device_->info().name);
    // Last, so that a failure does not leave the earlier stream under the new handle.
    caller_handle_ = handle;
  }
  return *caller_stream_;
}

void Workspace::check_enqueued_runs() {
  if (!std::exchange(has_enqueued_, false)) return;
  try {
    wait_for(origin());
    faults_.check();
  } catch (const RunError& error) {
    recover();
    fail<RunError>("in a run that was enqueued earlier, {}", error.what());
  } catch (...) {
    recover();
    throw;
  }
}

Workspace& Workspace::for_bodies(std::size_t index) {
  while (for_bodies_.size() <= index) {
    for_bodies_.push_back(std::make_unique<Workspace>(device_, priority_level_, is_shared_));
    for_bodies_.back()->outermost_ = outermost_;
  }
  return *for_bodies_[index];
}

const std::byte* Workspace::stop_flag() {
  Buffer& flag = outermost_->stop_flag_;
  if (!flag) {
    flag = device_->allocate(alignment, Memory::Host);
    *flag = std::byte{0};
  }
  return flag.get();
}

void Workspace::wait_for(Stream& stream) {
  if (!outermost_->stop_flag_ || InterruptScope::current() == nullptr || device_->info().is_host)
    return stream.synchronize();
  // To be told takes two threads to wake, which a short run would feel.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (std::chrono::steady_clock::now() < end) {
    if (stream.has_drained()) return stream.synchronize();
  }
  const auto drained = std::make_shared<std::promise<void>>();
  const std::future<void> done = drained->get_future();
  stream.when_done(
      [drained](const std::exception_ptr& /*reported below*/) { drained->set_value(); });
  try {
    while (done.wait_for(InterruptScope::period) != std::future_status::ready) check_interrupt();
  } catch (const Interrupted&) {
    stop_loops([&] { done.wait(); });
  }
  stream.synchronize();
}

void Workspace::stop_loops(const std::function<void()>& wait) {
  static_cast<void>(stop_flag());
  const std::atomic_ref flag(*outermost_->stop_flag_);
  flag = std::byte{1};
  wait();
  outermost_->drain();
  flag = std::byte{0};
  throw InterruptedOnDevice();
}

void Workspace::recover() noexcept {
  drain();
  if (!has_enqueued_) faults_.clear();
}

void Workspace::drain() const noexcept {
  for (const auto& stream : streams_) scheduler::drain(*stream);
  for (const auto& inner : for_bodies_) inner->drain();
}

}  // namespace braid::scheduler
