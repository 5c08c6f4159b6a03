#include <braid/ir/interrupt.h>
#include <braid/ir/region.h>
#include <braid/scheduler/planning/locality.h>

#include <algorithm>
#include <span>

namespace braid::scheduler {
namespace {

/// A view's elements, as if they were evenly spread from `first` to before `end`.
struct Spread {
  Spread(const View& of, InstructionId id)
      : view(&of),
        instruction(id),
        first(footprint(of).offset),
        end(last_offset(of) + 1),
        density(static_cast<double>(distinct_elements(of)) / static_cast<double>(end - first)) {}

  const View* view;
  InstructionId instruction;
  std::int64_t first, end;
  double density;
};

double shared_bytes(const Spread& a, const Spread& b) {
  const std::int64_t length = std::min(a.end, b.end) - std::max(a.first, b.first);
  if (length <= 0 || !overlaps(*a.view, *b.view)) return 0;
  return static_cast<double>(length * size_of(a.view->dtype)) * std::min(a.density, b.density);
}

bool is_large(const View& view) {
  constexpr std::size_t fewest_bytes = 8 << 10;
  return view.size() * size_of(view.dtype) >= fewest_bytes;
}

}  // namespace

std::vector<std::vector<Transfer>> find_transfers(const Program& program) {
  constexpr std::size_t most_writers = 64;  // Of one tensor: the latest. This bounds the time.
  std::vector<std::vector<Transfer>> transfers(program.instructions.size());
  std::vector<std::vector<Spread>> writes(program.tensors.size());
  for (InstructionId id = 0; id < transfers.size(); ++id) {
    check_interrupt();
    for (const View& input : program.instructions[id].inputs) {
      const std::span<const Spread> earlier = writes[input.tensor];
      if (earlier.empty() || !is_large(input)) continue;
      const Spread read(input, id);
      for (const Spread& write : earlier.last(std::min(earlier.size(), most_writers))) {
        if (const double bytes = shared_bytes(read, write); bytes > 0)
          transfers[id].push_back({write.instruction, bytes});
      }
    }
    for (const View& output : program.instructions[id].outputs) {
      if (is_large(output)) writes[output.tensor].emplace_back(output, id);
    }
  }
  return transfers;
}

}  // namespace braid::scheduler
