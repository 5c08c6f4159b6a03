#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/stream.h>

namespace braid::cuda {
namespace {

int number_of(Stream::Priority priority) {
  const auto [lowest, highest] = priority_range();
  if (priority == Stream::Priority::Normal) return (lowest + highest) / 2;
  return priority == Stream::Priority::High ? highest : lowest;
}

}  // namespace

PriorityRange priority_range() {
  PriorityRange range;
  check(cudaDeviceGetStreamPriorityRange(&range.lowest, &range.highest),
        "find the stream priorities");
  return range;
}

int StreamView::cuda_priority() const {
  int priority = 0;
  check(cudaStreamGetPriority(get(), &priority), "find a stream's priority");
  return priority;
}

bool StreamView::is_capturing() const {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(get(), &status), "inspect a stream");
  return status != cudaStreamCaptureStatusNone;
}

void StreamView::record(Event& event) const {
  check(cudaEventRecord(event.get(), get()), "record an event");
}

void StreamView::wait(const Event& event) const {
  check(cudaStreamWaitEvent(get(), event.get()), "wait for an event");
}

void StreamView::copy(void* to, const void* from, std::size_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copy memory");
}

void StreamView::clear(void* memory, std::size_t bytes) const {
  check(cudaMemsetAsync(memory, 0, bytes, get()), "clear memory");
}

void StreamView::synchronize() const { check(cudaStreamSynchronize(get()), "finish its work"); }

void StreamView::copy_attributes_from(StreamView source) const {
  check(cudaStreamCopyAttributes(get(), source.get()), "copy a stream's attributes");
}

Stream::Stream(Priority priority) : Stream(with_priority(number_of(priority))) {}

Stream Stream::with_priority(int cuda_priority) {
  return Stream(result_of("create a stream", cudaStreamCreateWithPriority, cudaStreamNonBlocking,
                          cuda_priority));
}

Stream::Stream(Stream&& other) noexcept
    : StreamView(other.release()), owner_(std::move(other.owner_)) {}

Stream& Stream::operator=(Stream&& other) noexcept {
  StreamView::operator=(StreamView(other.release()));
  owner_ = std::move(other.owner_);
  return *this;
}

}  // namespace braid::cuda
