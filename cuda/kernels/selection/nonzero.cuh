// Needs: Mask and Positions. One block goes through the mask, a thread to each element.

BRAID_KERNEL nonzero(const __grid_constant__ Operands operands) {
  constexpr int warps = block_threads / 32;
  __shared__ int counts[warps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const Index room = Positions::size(operands);
  await_turn();

  Index found = 0;
  for (Index first = 0; first < Mask::size(operands) && found < room; first += block_threads) {
    const Index at = first + threadIdx.x;
    const bool is_set = at < Mask::size(operands) && Mask::get<bool>(operands, at);
    const uint32 votes = __ballot_sync(~0U, is_set);
    if (lane == 0) counts[warp] = __popc(votes);
    __syncthreads();
    Index place = found + __popc(votes & ((1U << lane) - 1));
    for (int other = 0; other < warps; ++other) {
      if (other < warp) place += counts[other];
      found += counts[other];
    }
    if (is_set && place < room) Positions::set(operands, at, place);
    __syncthreads();
  }
  for (Index place = found + threadIdx.x; place < room; place += block_threads)
    Positions::set(operands, -1, place);
}
