#include <braid/ir/view.h>
#include <braid/scheduler/clock.h>
#include <braid/scheduler/device.h>
#include <braid/scheduler/memory_plan.h>

#include <iterator>
#include <map>

namespace braid::scheduler {
namespace {

/// A temporary or an instruction's scratch.
struct Block {
  std::size_t bytes;
  std::optional<std::size_t>* offset;
  std::size_t first_command;
  std::size_t last_command;
  Clock before;  ///< What has finished before any of its accesses starts.
  Clock uses;    ///< Its last access on each stream.
};

/// The blocks in order of first use.
std::vector<Block> find_blocks(const Program& program, std::span<const std::size_t> scratch_bytes,
                               const Schedule& schedule, MemoryPlan& plan) {
  std::vector<Block> blocks;
  std::vector<std::optional<std::size_t>> block_of(program.tensors.size());
  std::vector<Clock> streams(schedule.streams, Clock(schedule.streams));
  std::vector<Clock> events(schedule.events);

  for (std::size_t at = 0; at < schedule.commands.size(); ++at) {
    const Command& command = schedule.commands[at];
    Clock& now = streams[command.stream];
    if (command.kind == Command::Kind::Record) events[command.subject] = now;
    if (command.kind == Command::Kind::Wait) now.unite(events[command.subject]);
    if (command.kind != Command::Kind::Launch) continue;

    const auto open = [&](std::size_t bytes, std::optional<std::size_t>& offset) {
      blocks.push_back({aligned(bytes), &offset, at, at, now, Clock(schedule.streams)});
      return blocks.size() - 1;
    };
    const auto use = [&](std::size_t index) {
      Block& block = blocks[index];
      block.last_command = at;
      block.before.intersect(now);
      block.uses[command.stream] = now[command.stream] + 1;
    };
    for (const View& view : operands_of(program.instructions[command.subject])) {
      const Tensor& tensor = program.tensors[view.tensor];
      if (tensor.role != Role::Temporary || tensor.on_host || view.size() == 0) continue;
      auto& block = block_of[view.tensor];
      if (!block) block = open(tensor.type.bytes(), plan.tensors[view.tensor]);
      use(*block);
    }
    if (const std::size_t bytes = scratch_bytes[command.subject]; bytes > 0) {
      use(open(bytes, plan.scratch[command.subject]));
    }
    ++now[command.stream];
  }
  return blocks;
}

/// An allocator whose free ranges remember who used them last. That user followed all earlier ones,
/// so it is the only one that a new owner must follow.
class Arena {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  std::size_t allocate(const Block& block) {
    const std::size_t begin = find_place(block);
    const std::size_t end = begin + block.bytes;
    for (auto range = free_.lower_bound(begin); range != free_.end() && range->first < end;) {
      if (range->second.end > end) free_.emplace(end, range->second);
      range = free_.erase(range);
    }
    size_ = std::max(size_, end);
    return begin;
  }

  void release(const Block& block) {
    free_.emplace(**block.offset, Range{**block.offset + block.bytes, &block.uses});
  }

 private:
  struct Range {
    std::size_t end;
    const Clock* last_uses;
  };

  /// The tightest run of usable ranges that fits; failing that, the end of the arena.
  [[nodiscard]] std::size_t find_place(const Block& block) const {
    const auto usable = [&](auto range) { return block.before.includes(*range->second.last_uses); };
    std::optional<std::size_t> best;
    std::size_t best_bytes = 0;
    std::size_t at_end = size_;
    for (auto range = free_.begin(); range != free_.end();) {
      const std::size_t begin = range->first;
      std::size_t end = begin;
      while (range != free_.end() && range->first == end && usable(range))
        end = range++->second.end;
      if (end == begin) ++range;
      if (end == size_) at_end = begin;
      if (end - begin == block.bytes) return begin;
      if (end - begin > block.bytes && (!best || end - begin < best_bytes)) {
        best = begin;
        best_bytes = end - begin;
      }
    }
    return best.value_or(at_end);
  }

  std::map<std::size_t, Range> free_;
  std::size_t size_ = 0;
};

}  // namespace

std::size_t aligned(std::size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

MemoryPlan plan_memory(const Program& program, std::span<const std::size_t> scratch_bytes,
                       const Schedule& schedule) {
  MemoryPlan plan;
  plan.tensors.resize(program.tensors.size());
  plan.scratch.resize(program.instructions.size());
  const std::vector<Block> blocks = find_blocks(program, scratch_bytes, schedule, plan);

  Arena arena;
  std::multimap<std::size_t, const Block*> live;  // By last command.
  for (const Block& block : blocks) {
    while (!live.empty() && live.begin()->first < block.first_command) {
      arena.release(*live.extract(live.begin()).mapped());
    }
    *block.offset = arena.allocate(block);
    live.emplace(block.last_command, &block);
  }
  plan.arena_bytes = arena.size();
  return plan;
}

}  // namespace braid::scheduler
