#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/workspace.h>

#include <exception>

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
    origin().synchronize();
    faults_.check();
  } catch (const RunError& error) {
    recover();
    fail<RunError>("in a run that was enqueued earlier, {}", error.what());
  } catch (...) {
    recover();
    throw;
  }
}

void Workspace::recover() noexcept {
  drain();
  if (!has_enqueued_) faults_.clear();
}

void Workspace::drain() const noexcept {
  for (const auto& stream : streams_) scheduler::drain(*stream);
}

}  // namespace braid::scheduler
