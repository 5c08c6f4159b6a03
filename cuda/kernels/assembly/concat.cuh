// Needs: Parts, a List with a List<Numbers<first block, blocks, vector_width, offset>, From, To>
// for each input. The offset is that of the part in the output.

template <int64 FirstBlock, int64 Blocks, int64 PackSize, int64 Offset, class From, class To>
void copy_part(const Operands& operands,
               List<Numbers<FirstBlock, Blocks, PackSize, Offset>, From, To>) {
  if (blockIdx.x < FirstBlock || blockIdx.x >= FirstBlock + Blocks) return;
  const Index position = (thread_index() - Index(FirstBlock * block_threads)) * Index(PackSize);
  if (position >= From::size) return;
  To::store(operands, From::template load<PackSize>(operands, position), position, Offset);
}

template <class... Each>
void copy_parts(const Operands& operands, List<Each...>) {
  (copy_part(operands, Each()), ...);
}

BRAID_KERNEL concat(const __grid_constant__ Operands operands) {
  await_turn();
  copy_parts(operands, Parts());
}
