#include <braid/ir/interrupt.h>
#include <braid/ir/region.h>
#include <braid/scheduler/planning/access_index.h>
#include <braid/scheduler/planning/dependencies.h>

#include <algorithm>
#include <limits>
#include <utility>

namespace braid::scheduler {
namespace {

// The search for a tensor's hazards gets a fixed number of steps, and some more for each access.
// That is enough unless hundreds of accesses each meet hundreds of others.
constexpr std::int64_t steps_for_a_tensor = 1 << 19;
constexpr std::int64_t steps_for_an_access = 128;

/// The reads of a tensor, or its writes, that a later access could still have to wait for.
class History {
 public:
  explicit History(std::span<const Access> accesses) : accesses_(accesses), index_(accesses) {}

  /// Takes in the accesses of the instructions before `id`.
  void advance_to(InstructionId id) {
    for (; next_ < accesses_.size() && accesses_[next_].instruction < id; ++next_) {
      index_.add(next_);
      summary_.push_back(accesses_[next_].instruction);
      steps_ += steps_for_an_access;
    }
  }

  /// Adds an edge from each access that `later` overlaps, from instruction `since` on. A write
  /// takes the place of those that it covers: whatever would wait for them will wait for it.
  /// Gives the latest instruction whose access covers `later`, or else `since`.
  InstructionId add_edges(const Access& later, bool is_write, InstructionId since,
                          std::vector<InstructionId>& edges) {
    check_interrupt();
    steps_ += steps_for_an_access;
    if (!index_.search(later.box, since, steps_, found_)) {
      wait_for_all(later.instruction, edges);
      return since;
    }
    for (const std::size_t i : found_) {
      const Access& earlier = accesses_[i];
      if (!overlaps(*earlier.view, *later.view)) continue;
      edges.push_back(earlier.instruction);
      if (!is_write) continue;
      if (covers(*later.view, *earlier.view)) index_.remove(i);
      if (covers(*earlier.view, *later.view)) since = std::max(since, earlier.instruction);
    }
    return since;
  }

 private:
  /// As if the instruction touched the whole tensor. A long list is awaited only once, by an
  /// instruction that then stands for it: repeating it would take quadratic time and memory.
  void wait_for_all(InstructionId id, std::vector<InstructionId>& edges) {
    constexpr std::size_t longest_repeated = 8;
    std::ranges::remove_copy(summary_, std::back_inserter(edges), id);
    if (summary_.size() > longest_repeated) summary_ = {id};
    steps_ = 0;
  }

  std::span<const Access> accesses_;
  AccessIndex index_;
  std::size_t next_ = 0;
  std::int64_t steps_ = steps_for_a_tensor;
  std::vector<InstructionId> summary_;  ///< When these have finished, so have all so far.
  std::vector<std::size_t> found_;
};

void add_hazards(std::span<Access> reads, std::span<Access> writes, bool is_mutable,
                 Dependencies& hazards) {
  set_boxes(reads, writes);
  History written(writes);
  // In a valid program, nothing has touched what is written to an immutable tensor.
  History read(is_mutable ? reads : std::span<Access>());
  auto write = is_mutable ? writes.begin() : writes.end();
  const auto add_writes_before = [&](InstructionId end) {
    for (; write != writes.end() && write->instruction < end; ++write) {
      std::vector<InstructionId>& edges = hazards[write->instruction];
      written.advance_to(write->instruction);
      read.advance_to(write->instruction);
      // An earlier write of all these elements has waited for the reads before it.
      read.add_edges(*write, true, written.add_edges(*write, true, 0, edges), edges);
    }
  };
  for (const Access& access : reads) {
    add_writes_before(access.instruction);
    written.advance_to(access.instruction);
    written.add_edges(access, false, 0, hazards[access.instruction]);
  }
  add_writes_before(hazards.size());
}

/// For an immutable tensor, where nothing has touched what is written, and a few writes need no
/// index.
void add_reads_after_writes(std::span<const Access> reads, std::span<const Access> writes,
                            Dependencies& hazards) {
  for (const Access& read : reads) {
    check_interrupt();
    for (const Access& write : writes) {
      if (write.instruction < read.instruction && overlaps(*write.view, *read.view))
        hazards[read.instruction].push_back(write.instruction);
    }
  }
}

Dependencies find_hazards(const Program& program) {
  std::vector<std::vector<Access>> reads(program.tensors.size());
  std::vector<std::vector<Access>> writes(program.tensors.size());
  Dependencies hazards;
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    const Instruction& instruction = program.instructions[id];
    hazards.push_back(instruction.after);
    for (const View& input : instruction.inputs) {
      if (input.size() > 0) reads[input.tensor].push_back({id, &input});
    }
    for (const View& output : instruction.outputs) {
      if (output.size() > 0) writes[output.tensor].push_back({id, &output});
    }
  }
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    constexpr std::size_t few_writes = 4;
    const bool is_mutable = program.tensors[id].is_mutable;
    if (writes[id].empty()) continue;
    if (is_mutable || writes[id].size() > few_writes) {
      add_hazards(reads[id], writes[id], is_mutable, hazards);
    } else {
      add_reads_after_writes(reads[id], writes[id], hazards);
    }
  }
  for (std::vector<InstructionId>& edges : hazards) {
    std::ranges::sort(edges);
    edges.erase(std::unique(edges.begin(), edges.end()), edges.end());
  }
  return hazards;
}

/// Drops each edge whose source is an ancestor of another source. A search back from the sources
/// stands in for a reachability matrix. It goes breadth first over all the hazards, so that a
/// tensor which many read is met at once, and stops below the shallowest source that could be
/// implied.
Dependencies remove_implied(const Dependencies& hazards) {
  constexpr std::size_t never = std::numeric_limits<std::size_t>::max();
  constexpr std::size_t edges_for_a_visit = 8;
  const std::size_t most_visits = std::max<std::size_t>((1 << 24) / (hazards.size() + 1), 64);
  Dependencies graph = hazards;
  std::vector<std::size_t> depth(graph.size(), 0);
  std::vector<bool> has_successor(graph.size(), false);
  std::vector<InstructionId> doubted_for(graph.size(), never);
  std::vector<InstructionId> reached_for(graph.size(), never);
  std::vector<InstructionId> open;

  for (InstructionId id = 0; id < graph.size(); ++id) {
    check_interrupt();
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
    std::size_t edges_left = edges_for_a_visit * end;
    for (std::size_t next = 0; in_doubt > 0 && next < std::min(open.size(), end); ++next) {
      const std::vector<InstructionId>& ancestors = hazards[open[next]];
      if (depth[open[next]] <= shallowest || ancestors.size() > edges_left) continue;
      edges_left -= ancestors.size();
      for (const InstructionId ancestor : ancestors) {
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
