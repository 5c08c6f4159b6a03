#include <braid/ir/interrupt.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/device.h>
#include <braid/scheduler/planning/clock.h>
#include <braid/scheduler/planning/locality.h>
#include <braid/scheduler/planning/memory_plan.h>

#include <algorithm>
#include <map>
#include <numeric>

namespace braid::scheduler {
namespace {

/// The first byte of each part of a block, and the stream that writes it.
using Parts = std::vector<std::pair<std::size_t, std::size_t>>;

/// A temporary or an instruction's scratch.
struct Block {
  std::size_t bytes;
  std::optional<std::size_t>* offset;  ///< In the plan.
  std::size_t first_command;
  std::size_t last_command;
  Clock before;  ///< What has finished before any of its accesses starts.
  Clock uses;    ///< Its last access on each stream.
  Parts writes;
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
    check_interrupt();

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
    for_each_operand(program.instructions[command.subject], [&](const View& view) {
      if (!is_in_arena(program, view)) return;
      auto& block = block_of[view.tensor];
      if (!block)
        block = open(program.tensors[view.tensor].type.bytes(), plan.tensors[view.tensor]);
      use(*block);
    });
    for (const View& output : program.instructions[command.subject].outputs) {
      if (const auto block = block_of[output.tensor]; block && output.size() > 0)
        blocks[*block].writes.emplace_back(output.offset * size_of(output.dtype), command.stream);
    }
    if (const std::size_t bytes = scratch_bytes[command.subject]; bytes > 0) {
      use(open(bytes, plan.scratch[command.subject]));
      blocks.back().writes.emplace_back(0, command.stream);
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

  void release(const Block& block, std::size_t offset) {
    free_.emplace(offset, Range{offset + block.bytes, &block.uses});
  }

 private:
  struct Range {
    std::size_t end;
    const Clock* last_uses;
  };

  using Ranges = std::map<std::size_t, Range>;

  /// The tightest run of usable ranges that fits; failing that, the end of the arena. When there
  /// are too many ranges to try them all for each block, it tries the top few, and a window that
  /// moves round the rest.
  [[nodiscard]] std::size_t find_place(const Block& block) {
    constexpr std::int64_t window = 64;
    steps_ += 2 * window;
    const std::int64_t ranges = std::ssize(free_);
    if (steps_ >= ranges) return best_fit(block, free_.begin(), ranges);

    const std::int64_t few = std::min(window / 2, ranges);
    const std::size_t at_top = best_fit(block, std::prev(free_.end(), few), few);
    if (at_top + block.bytes <= size_) return at_top;
    auto start = free_.lower_bound(window_start_);
    if (start == free_.end()) start = free_.begin();
    const std::size_t in_window = best_fit(block, start, window);
    const auto after = std::ranges::next(start, window, free_.end());
    if (in_window + block.bytes > size_) window_start_ = after == free_.end() ? 0 : after->first;
    return std::min(in_window, at_top);
  }

  /// Among at most `count` ranges, from `range` on.
  [[nodiscard]] std::size_t best_fit(const Block& block, Ranges::const_iterator range,
                                     std::int64_t count) {
    const std::int64_t last_step = steps_ - count;
    const auto has_more = [&] { return range != free_.end() && steps_ > last_step; };
    const auto take = [&] {
      --steps_;
      return range++->second.end;
    };
    std::optional<std::size_t> best;
    std::size_t best_bytes = 0;
    std::size_t at_end = size_;
    while (has_more()) {
      const std::size_t begin = range->first;
      std::size_t end = begin;
      while (has_more() && range->first == end && block.before.includes(*range->second.last_uses))
        end = take();
      if (end == begin) take();
      if (end == size_) at_end = begin;
      if (end - begin == block.bytes) return begin;
      if (end - begin > block.bytes && (!best || end - begin < best_bytes)) {
        best = begin;
        best_bytes = end - begin;
      }
    }
    return best.value_or(at_end);
  }

  Ranges free_;
  std::size_t size_ = 0;
  std::int64_t steps_ = 1 << 22;  ///< How many more ranges may be tried.
  std::size_t window_start_ = 0;
};

struct Packing {
  std::vector<std::size_t> offsets;  ///< Of each block.
  std::size_t bytes = 0;
};

Packing pack_in_order(const std::vector<Block>& blocks) {
  std::vector<std::size_t> offsets;
  Arena arena;
  std::multimap<std::size_t, std::size_t> live;  // By last command.
  for (const Block& block : blocks) {
    check_interrupt();
    while (!live.empty() && live.begin()->first < block.first_command) {
      const std::size_t done = live.extract(live.begin()).mapped();
      arena.release(blocks[done], offsets[done]);
    }
    live.emplace(block.last_command, offsets.size());
    offsets.push_back(arena.allocate(block));
  }
  return {std::move(offsets), arena.size()};
}

/// Each block goes to the lowest place that is clear of those it may be in use with. Small blocks
/// then fill the gaps between large ones, instead of pushing them apart.
Packing pack_largest_first(const std::vector<Block>& blocks) {
  std::vector<std::size_t> order(blocks.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](std::size_t i) { return blocks[i].bytes; });

  Packing packing{std::vector<std::size_t>(blocks.size())};
  std::vector<std::size_t> placed;  // From the lowest offset up.
  const auto offset_of = [&](std::size_t i) { return packing.offsets[i]; };
  for (const std::size_t i : order) {
    std::size_t& offset = packing.offsets[i];
    for (const std::size_t other : placed) {
      if (offset_of(other) >= offset + blocks[i].bytes) break;
      const std::size_t end = offset_of(other) + blocks[other].bytes;
      if (end <= offset) continue;
      const bool take_turns =
          blocks[std::max(i, other)].before.includes(blocks[std::min(i, other)].uses);
      if (!take_turns) offset = end;
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, offset_of), i);
    packing.bytes = std::max(packing.bytes, offset + blocks[i].bytes);
  }
  return packing;
}

Packing pack(const std::vector<Block>& blocks) {
  constexpr std::size_t most_for_quadratic_time = 4000;
  Packing in_order = pack_in_order(blocks);
  if (blocks.size() > most_for_quadratic_time) return in_order;
  return std::ranges::min(in_order, pack_largest_first(blocks), {}, &Packing::bytes);
}

/// Blocks that have the same can share memory, and each byte stays with one stream. The first is
/// their size, which does not matter if one stream writes all of each.
using Ownership = std::pair<std::size_t, Parts>;

Ownership ownership_of(const Block& block) {
  Parts parts = block.writes;
  std::ranges::sort(parts);
  const auto is_same_stream = [](const auto& a, const auto& b) { return a.second == b.second; };
  parts.erase(std::unique(parts.begin(), parts.end(), is_same_stream), parts.end());
  if (parts.size() == 1) return {0, {{0, parts[0].second}}};
  return {block.bytes, std::move(parts)};
}

/// Some blocks, packed by themselves.
struct Group {
  Group(const std::vector<Block>& blocks, std::vector<std::size_t> indices)
      : members(std::move(indices)) {
    std::vector<Block> own;
    for (const std::size_t i : members) written += own.emplace_back(blocks[i]).bytes;
    packing = pack(own);
  }

  [[nodiscard]] double reuse() const {
    return static_cast<double>(written) / static_cast<double>(packing.bytes);
  }

  void append_to(Packing& whole) const {
    for (std::size_t i = 0; i < members.size(); ++i)
      whole.offsets[members[i]] = whole.bytes + packing.offsets[i];
    whole.bytes += packing.bytes;
  }

  std::vector<std::size_t> members;
  std::size_t written = 0;
  Packing packing;
};

/// The groups that reuse their memory most get their own, and all other blocks are packed together.
Packing pack_by_ownership(const std::vector<Block>& blocks) {
  // A smaller block is soon moved, and a larger one is in no core's cache.
  constexpr std::size_t fewest_bytes = 32 << 10;
  constexpr std::size_t most_bytes = 8 << 20;
  std::map<Ownership, std::vector<std::size_t>> alike;
  std::vector<std::size_t> rest;
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const bool matters = blocks[i].bytes >= fewest_bytes && blocks[i].bytes <= most_bytes;
    (matters ? alike[ownership_of(blocks[i])] : rest).push_back(i);
  }
  std::vector<Group> groups;
  groups.reserve(alike.size());
  for (auto& [ownership, members] : alike) groups.emplace_back(blocks, std::move(members));
  std::ranges::stable_sort(groups, std::greater{}, &Group::reuse);

  Packing whole{std::vector<std::size_t>(blocks.size())};
  for (const Group& group : groups) {
    if (whole.bytes + group.packing.bytes <= most_spread_bytes) {
      group.append_to(whole);
    } else {
      rest.insert(rest.end(), group.members.begin(), group.members.end());
    }
  }
  std::ranges::sort(rest);
  Group(blocks, std::move(rest)).append_to(whole);
  return whole;
}

MemoryPlan plan_with(Packing (*pack_all)(const std::vector<Block>&), const Program& program,
                     std::span<const std::size_t> scratch_bytes, const Schedule& schedule) {
  MemoryPlan plan;
  plan.tensors.resize(program.tensors.size());
  plan.scratch.resize(program.instructions.size());
  const std::vector<Block> blocks = find_blocks(program, scratch_bytes, schedule, plan);

  const Packing packing = pack_all(blocks);
  for (std::size_t i = 0; i < blocks.size(); ++i) *blocks[i].offset = packing.offsets[i];
  plan.arena_bytes = packing.bytes;
  return plan;
}

}  // namespace

std::size_t aligned(std::size_t bytes) { return (bytes + alignment - 1) / alignment * alignment; }

bool is_in_arena(const Program& program, const View& view) {
  const Tensor& tensor = program.tensors[view.tensor];
  return tensor.role == Role::Temporary && !tensor.on_host && view.size() > 0;
}

MemoryPlan plan_memory(const Program& program, std::span<const std::size_t> scratch_bytes,
                       const Schedule& schedule) {
  return plan_with(pack, program, scratch_bytes, schedule);
}

MemoryPlan plan_local_memory(const Program& program, std::span<const std::size_t> scratch_bytes,
                             const Schedule& schedule) {
  return plan_with(pack_by_ownership, program, scratch_bytes, schedule);
}

}  // namespace braid::scheduler
