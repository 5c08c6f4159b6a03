#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/stream.h>

namespace braid::cuda {

Event::Event(Timing timing) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event,
                                 timing == Timing::On ? cudaEventDefault : cudaEventDisableTiming),
        "create an event");
  handle_.reset(event);
}

bool Event::is_done() const {
  const cudaError_t status = cudaEventQuery(get());
  if (status == cudaErrorNotReady) return false;
  check(status, "finish its work");
  return true;
}

double Event::microseconds_since(const Event& start) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), get()), "read a timer");
  return 1000.0 * milliseconds;
}

Stream::Stream(Priority priority) {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "find the stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     priority == Priority::High ? highest : lowest),
        "create a stream");
  handle_.reset(stream);
}

void Stream::record(Event& event) const {
  check(cudaEventRecord(event.get(), get()), "record an event");
}

void Stream::wait(const Event& event) const {
  check(cudaStreamWaitEvent(get(), event.get()), "wait for an event");
}

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, get()), "copy memory");
}

void Stream::clear(void* memory, std::size_t bytes) const {
  check(cudaMemsetAsync(memory, 0, bytes, get()), "clear memory");
}

void Stream::synchronize() const { check(cudaStreamSynchronize(get()), "finish its work"); }

}  // namespace braid::cuda
