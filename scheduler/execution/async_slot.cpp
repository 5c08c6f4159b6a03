#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/async_slot.h>

namespace braid::scheduler {

AsyncSlot::AsyncSlot(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, std::byte* arena,
                     const Scalars& scalars, int priority_level)
    : program_(plan.program),
      faults_(*plan.device),
      staging_(plan, buffers,
               [&](std::size_t bytes) { return plan.device->allocate(bytes, Memory::Host); }),
      copies_(plan.device->create_stream(priority_level)),
      uploaded_(plan.device->create_event()),
      computed_(plan.device->create_event()) {
  binding.frame = std::make_unique<Frame>(plan, buffers, arena, &faults_, scalars);
}

std::future<std::vector<Array>> AsyncSlot::start(std::span<const Array> inputs,
                                                 Submitter& submitter) {
  wait();
  inputs_.assign(inputs.size(), {});
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (program_.tensors[program_.inputs[i]].is_mutable) inputs_[i] = inputs[i];
  }
  promise_ = {};
  std::future<std::vector<Array>> future = promise_.get_future();
  is_running_ = true;
  Stream& origin = submitter.streams().origin();
  try {
    staging_.upload(inputs, *copies_);
    copies_->record(*uploaded_);
    origin.wait(*uploaded_);
    submitter.submit(binding);
    origin.record(*computed_);
    copies_->wait(*computed_);
    staging_.download(*copies_);
    copies_->when_done([this](std::exception_ptr error) { finish(std::move(error)); });
  } catch (...) {
    submitter.streams().drain();
    // Copies that were issued must not outlive the run: the next one refills their buffers.
    drain(*copies_);
    faults_.clear();
    finish(std::current_exception());
  }
  return future;
}

void AsyncSlot::wait() {
  std::unique_lock lock(mutex_);
  has_finished_.wait(lock, [this] { return !is_running_; });
}

void AsyncSlot::wait_if_it_updates(std::span<const Array> arrays) {
  for (const Array& updated : inputs_) {
    const std::span ours = updated.bytes();
    for (const Array& array : arrays) {
      const std::span theirs = array.bytes();
      if (std::less()(ours.data(), theirs.data() + theirs.size()) &&
          std::less()(theirs.data(), ours.data() + ours.size()))
        return wait();
    }
  }
}

void AsyncSlot::finish(std::exception_ptr error) {
  try {
    if (error) std::rethrow_exception(std::move(error));
    faults_.check();
    promise_.set_value(staging_.collect(inputs_));
  } catch (...) {
    promise_.set_exception(std::current_exception());
  }
  // Under the lock, because the slot may be destroyed as soon as that is released.
  const std::scoped_lock lock(mutex_);
  is_running_ = false;
  has_finished_.notify_all();
}

}  // namespace braid::scheduler
