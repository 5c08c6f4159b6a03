// Tells a graph's conditional nodes what to do. A branch has two nodes, and a loop one.

extern "C" __device__ void cudaGraphSetConditional(unsigned long long handle, unsigned value);

/// The host's memory is far away, so a loop looks at `stop` only once a millisecond.
inline bool must_stop(const volatile bool* stop, unsigned long long* last_look, bool is_first) {
  unsigned long long now;
  asm volatile("mov.u64 %0, %globaltimer;" : "=l"(now));
  if (!is_first && now - *last_look < 1'000'000) return false;
  *last_look = now;
  return !is_first && *stop;
}

extern "C" __global__ void decide(unsigned long long if_true, unsigned long long if_false,
                                  const bool* flag, const volatile bool* stop,
                                  unsigned long long* last_look, bool is_first) {
  const bool holds = *flag;
  if (stop != nullptr)
    return cudaGraphSetConditional(if_true, !must_stop(stop, last_look, is_first) && holds);
  cudaGraphSetConditional(if_true, holds);
  cudaGraphSetConditional(if_false, !holds);
}
