#pragma once

// `Indices` is a List with a List<View of indices, Axis that they index> for each index operand.
// Needs: counts_from_end.

/// Adds one index's share to `offset`. If it is out of range, reports it and gives false.
template <class Source, class Indexed>
bool follow_index(const Operands& operands, Index position, Index& offset, List<Source, Indexed>) {
  const int64 index = Source::template get<int64>(operands, position);
  const bool is_huge = is_same<typename Source::Element, uint64> && index < 0;
  const int64 size = Indexed::size(operands);
  const int64 first = counts_from_end ? -size : 0;
  if (is_huge || index < first || index >= size) {
    if (operands.fault == nullptr) __trap();  // In the caller's own graph, nobody would look.
    *operands.fault = {1, index};
    return false;
  }
  offset += Index(index < 0 ? index + size : index) * Indexed::stride(operands);
  return true;
}

template <class... Each>
bool follow_indices(const Operands& operands, Index position, Index& offset, List<Each...>) {
  return (follow_index(operands, position, offset, Each()) && ...);
}
