// Needs: Parts, a List with a List<first block, vector_width, offset, From, To> for each input. The
// offset is that of the part in the output.

template <class FirstBlock, int64 PackSize, class Offset, class From, class To>
void copy_part(const Operands& operands, List<FirstBlock, Fixed<PackSize>, Offset, From, To>) {
  const Index block = Index(blockIdx.x) - FirstBlock()(operands);
  const Index thread = block * block_threads + Index(threadIdx.x);
  if (block < 0 || thread >= From::size(operands) / Index(PackSize)) return;
  const Index position = thread * Index(PackSize);
  To::store(operands, From::template load<PackSize>(operands, position), position,
            Offset()(operands));
}

template <class... Each>
void copy_parts(const Operands& operands, List<Each...>) {
  (copy_part(operands, Each()), ...);
}

BRAID_KERNEL concat(const __grid_constant__ Operands operands) {
  await_turn();
  copy_parts(operands, Parts());
}
