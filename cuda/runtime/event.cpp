#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/event.h>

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

void Event::synchronize() const { check(cudaEventSynchronize(get()), "finish its work"); }

double Event::microseconds_since(const Event& start) const {
  float milliseconds = 0;
  check(cudaEventElapsedTime(&milliseconds, start.get(), get()), "read a timer");
  return 1000.0 * milliseconds;
}

}  // namespace braid::cuda
