#pragma once

#include <braid/scheduler/execution/staging.h>
#include <braid/scheduler/execution/submitter.h>

#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

namespace braid::scheduler {

/// What one asynchronous run needs of its own: input and output buffers, and a stream for their
/// copies, so that those overlap the work of other runs. The arena and the state are the
/// instance's.
class AsyncSlot {
 public:
  /// `buffers` has the slot's own inputs and outputs.
  AsyncSlot(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, std::byte* arena,
            const Scalars& scalars, int priority_level);
  ~AsyncSlot() { wait(); }

  /// Waits for the slot's last run, and starts another. Any failure goes to the future.
  std::future<std::vector<Array>> start(std::span<const Array> inputs, Submitter& submitter);

  void wait();

  /// Waits only if the slot's last run has yet to update one of `arrays`.
  void wait_if_it_updates(std::span<const Array> arrays);

  Binding binding;

 private:
  void finish(std::exception_ptr error);

  const Program& program_;
  IndexFaults faults_;
  Staging staging_;
  std::unique_ptr<Stream> copies_;
  std::unique_ptr<Event> uploaded_;
  std::unique_ptr<Event> computed_;
  std::vector<Array> inputs_;  ///< Empty, but for the mutable ones.
  std::promise<std::vector<Array>> promise_;
  std::mutex mutex_;
  std::condition_variable has_finished_;
  bool is_running_ = false;
};

}  // namespace braid::scheduler
