#include <braid/ir/operators/indexing.h>
#include <braid/ir/require.h>
#include <braid/scheduler/execution/index_faults.h>

#include <algorithm>
#include <memory>

namespace braid::scheduler {

IndexFault* IndexFaults::slot_for(const Program& program, InstructionId id) {
  constexpr std::size_t slots_per_page = 256;
  const Instruction& instruction = program.instructions[id];
  Wording wording{describe_instruction(program, id),
                  describe_tensor(program, instruction.inputs[0].tensor),
                  failure_of(instruction, {})};
  if (const auto known = slots_.find(wording); known != slots_.end()) return known->second;

  if (slots_.size() == pages_.size() * slots_per_page)
    pages_.push_back(device_.allocate(slots_per_page * sizeof(IndexFault), Memory::Host));
  IndexFault* slot = std::construct_at(reinterpret_cast<IndexFault*>(pages_.back().get()) +
                                       slots_.size() % slots_per_page);
  in_order_.push_back(&*slots_.emplace(std::move(wording), slot).first);
  return slot;
}

bool IndexFaults::any() const {
  return std::ranges::any_of(in_order_, [](const auto* slot) { return slot->second->raised != 0; });
}

void IndexFaults::check() {
  for (const auto* slot : in_order_) {
    const IndexFault fault = *slot->second;
    if (fault.raised == 0) continue;
    clear();
    const auto& [instruction, tensor, failure] = slot->first;
    if (!failure.empty()) fail<RunError>("{}: {}", instruction, failure);
    fail<RunError>("{}: the index {} is out of range for {}", instruction, fault.index, tensor);
  }
}

void IndexFaults::clear() {
  for (const auto* slot : in_order_) *slot->second = {};
}

}  // namespace braid::scheduler
