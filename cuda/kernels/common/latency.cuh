// The part of prelude.cuh that decides when things happen. A small kernel's time is that of its
// trips to memory, and of the instructions that follow `await_turn`.

/// A kernel may start while those before it still run. Every thread must call this before it
/// touches anything but constants, and before it ends, or later kernels would not be ordered after
/// the earlier ones. Letting the next kernel start only now keeps at most one of them waiting.
inline void await_turn() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// Loads and `held` values before this start before anything after it. To save registers, the
/// assembler would rather make several trips to memory. But it moves neither down past a barrier,
/// and nothing up past a branch, even one that is never taken. It drops a branch whose answer it
/// knows, so each call in a kernel needs a `number` of its own.
inline void keep_order(int number = 0) {
  __syncwarp();
  if (gridDim.z == 2 + number) __trap();
}

/// Stops the compiler from putting off the work that gives `value` until it is used.
template <class Word>
void pin(Word& value) {
  if constexpr (sizeof(Word) == 4) asm volatile("" : "+r"(value));
  if constexpr (sizeof(Word) == 8) asm volatile("" : "+l"(value));
}

/// The same for the assembler too, at the price of an instruction. The whole warp must call it.
template <class Word>
Word held(Word value) {
  return __shfl_xor_sync(~0U, value, 0);
}
