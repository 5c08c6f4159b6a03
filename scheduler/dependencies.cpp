#include <braid/ir/region.h>
#include <braid/scheduler/dependencies.h>

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

namespace braid::scheduler {
namespace {

struct Access {
  Access(InstructionId id, const View& region)
      : instruction(id), view(&region), first(region.offset), last(region.offset) {
    for (std::int64_t axis = 0; axis < region.rank(); ++axis) {
      const std::int64_t reach = (region.shape[axis] - 1) * region.strides[axis];
      (reach < 0 ? first : last) += reach;
    }
  }

  /// The offsets settle most pairs far sooner than `overlaps` can.
  [[nodiscard]] bool meets(const Access& other) const {
    return first <= other.last && other.first <= last && overlaps(*view, *other.view);
  }

  InstructionId instruction;
  const View* view;
  std::int64_t first;
  std::int64_t last;
};

/// Accesses by their first offset, so that those to distant parts of a tensor are never compared.
class Accesses {
 public:
  void add(const Access& access) {
    longest_ = std::max(longest_, access.last - access.first);
    by_offset_.emplace(access.first, access);
  }

  void add_overlapping(const Access& later, std::vector<InstructionId>& edges) const {
    for (auto entry = by_offset_.lower_bound(later.first - longest_);
         entry != by_offset_.end() && entry->first <= later.last; ++entry) {
      if (entry->second.meets(later)) edges.push_back(entry->second.instruction);
    }
  }

  void forget_within(const Access& cover) {
    for (auto entry = by_offset_.lower_bound(cover.first);
         entry != by_offset_.end() && entry->first <= cover.last;) {
      entry = covers(*cover.view, *entry->second.view) ? by_offset_.erase(entry) : std::next(entry);
    }
  }

 private:
  std::multimap<std::int64_t, Access> by_offset_;
  std::int64_t longest_ = 0;
};

/// The accesses to one tensor that a later one could still have to wait for.
struct History {
  Accesses reads;
  Accesses writes;
};

Dependencies find_hazards(const Program& program) {
  std::vector<History> histories(program.tensors.size());
  Dependencies hazards(program.instructions.size());
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    const Instruction& instruction = program.instructions[id];
    std::vector<InstructionId>& edges = hazards[id] = instruction.after;
    for (const View& input : instruction.inputs) {
      histories[input.tensor].writes.add_overlapping({id, input}, edges);
    }
    for (const View& output : instruction.outputs) {
      // In a valid program, nothing has touched what is written to an immutable tensor.
      if (!program.tensors[output.tensor].is_mutable) continue;
      histories[output.tensor].reads.add_overlapping({id, output}, edges);
      histories[output.tensor].writes.add_overlapping({id, output}, edges);
    }
    std::ranges::sort(edges);
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());

    for (const View& input : instruction.inputs) {
      if (program.tensors[input.tensor].is_mutable) histories[input.tensor].reads.add({id, input});
    }
    for (const View& output : instruction.outputs) {
      History& history = histories[output.tensor];
      if (program.tensors[output.tensor].is_mutable) {
        // Whatever would wait for a covered access will wait for this write, which is enough.
        history.reads.forget_within({id, output});
        history.writes.forget_within({id, output});
      }
      history.writes.add({id, output});
    }
  }
  return hazards;
}

/// Drops each edge whose source is an ancestor of another source. A search back from the sources
/// stands in for a reachability matrix. It goes breadth first over all the hazards, so that a
/// tensor which many read is met at once, and stops below the shallowest source that could be
/// implied.
Dependencies remove_implied(const Dependencies& hazards) {
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  const std::size_t most_visits = std::max<std::size_t>((1 << 24) / (hazards.size() + 1), 64);
  Dependencies graph = hazards;
  std::vector<std::size_t> depth(graph.size(), 0);
  std::vector<bool> has_successor(graph.size(), false);
  std::vector<InstructionId> doubted_for(graph.size(), never);
  std::vector<InstructionId> reached_for(graph.size(), never);
  std::vector<InstructionId> open;

  for (InstructionId id = 0; id < graph.size(); ++id) {
    std::vector<InstructionId>& sources = graph[id];
    std::size_t shallowest = never;
    std::size_t in_doubt = 0;
    for (const InstructionId source : sources) {
      depth[id] = std::max(depth[id], depth[source] + 1);
      if (!has_successor[source] || source == sources.back()) continue;
      shallowest = std::min(shallowest, depth[source]);
      doubted_for[source] = id;
      ++in_doubt;
    }
    open = sources;
    const std::size_t end = 2 * sources.size() + most_visits;
    for (std::size_t next = 0; in_doubt > 0 && next < std::min(open.size(), end); ++next) {
      if (depth[open[next]] <= shallowest) continue;
      for (const InstructionId ancestor : hazards[open[next]]) {
        if (std::exchange(reached_for[ancestor], id) == id) continue;
        open.push_back(ancestor);
        if (doubted_for[ancestor] == id) --in_doubt;
      }
    }
    std::erase_if(sources, [&](InstructionId source) { return reached_for[source] == id; });
    for (const InstructionId source : sources) has_successor[source] = true;
  }
  return graph;
}

}  // namespace

Dependencies find_dependencies(const Program& program) {
  return remove_implied(find_hazards(program));
}

}  // namespace braid::scheduler
