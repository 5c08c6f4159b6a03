#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/event.h>

namespace braid::cuda {

Event::Event(Timing timing) {
  handle_.reset(result_of("create an event", cudaEventCreateWithFlags,
                          timing == Timing::On ? cudaEventDefault : cudaEventDisableTiming));
}

bool Event::is_done() const {
  const cudaError_t status = cudaEventQuery(get());
  if (status == cudaErrorNotReady) return false;
  check(status, "finish its work");
  return true;
}

void Event::synchronize() const { check(cudaEventSynchronize(get()), "finish its work"); }

double Event::microseconds_since(const Event& start) const {
  return 1000.0 * result_of("read a timer", cudaEventElapsedTime, start.get(), get());
}

}  // namespace braid::cuda
