#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/scheduler/verifier/checks.h>
#include <braid/scheduler/verifier/elements.h>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <tuple>

namespace braid::scheduler {
namespace {

struct Access {
  InstructionId instruction;
  Elements elements;
};

/// A tensor's reads, or its writes, in program order.
struct Accesses {
  std::string_view verb;
  std::vector<Access> all;
};

/// Where some accesses lie, and how far their stream must have got for all to have finished.
struct Extent {
  std::int64_t first = INT64_MAX, last = -1;
  std::int64_t left = INT64_MAX, right = -1;
  std::uint32_t launches = 0;

  void include(const Extent& other) {
    *this = {std::min(first, other.first), std::max(last, other.last), std::min(left, other.left),
             std::max(right, other.right), std::max(launches, other.launches)};
  }

  [[nodiscard]] bool is_apart_from(const Extent& other) const {
    return last < other.first || other.last < first || right < other.left || other.right < left;
  }
};

Extent extent_of(const Elements& elements, std::int64_t width) {
  const auto [left, right] = elements.columns(width);
  return {elements.first(), elements.last(), left, right};
}

/// The length of row at which the accesses are thinnest. Any would be right, but a poor one slow.
std::int64_t choose_width(const Accesses& some, const Accesses& others) {
  constexpr std::size_t samples = 8;
  std::map<std::int64_t, double> thickness = {{1, 0}};
  for (const std::vector<Access>* accesses : {&some.all, &others.all}) {
    for (std::size_t i = 0; i < accesses->size(); i += accesses->size() / samples + 1) {
      for (const auto& [stride, count] : (*accesses)[i].elements.steps()) thickness[stride] = 0;
    }
  }
  for (auto& [width, total] : thickness) {
    for (const std::vector<Access>* accesses : {&some.all, &others.all}) {
      for (const Access& access : *accesses) {
        const auto [left, right] = access.elements.columns(width);
        total += static_cast<double>(right - left + 1) / static_cast<double>(width);
      }
    }
  }
  return std::ranges::min_element(thickness, {}, [](const auto& entry) { return entry.second; })
      ->first;
}

/// One stream's accesses, as the leaves of a binary tree. Each node has the extent of those below
/// it that have been logged, so a search skips whole groups that are finished or out of the way.
class StreamLog {
 public:
  /// Gives the number of the new leaf. Neighbours in the tensor should be neighbours here.
  std::size_t add_leaf(const Access& access) {
    leaves_.push_back(&access);
    nodes_.resize(2 * std::bit_ceil(leaves_.size()));
    return leaves_.size() - 1;
  }

  /// Once all leaves are there.
  void log(std::size_t leaf, const Extent& extent) {
    for (std::size_t node = first_leaf() + leaf; node > 0; node /= 2) nodes_[node].include(extent);
  }

  /// A logged access that meets `elements`, and is not among the stream's first `finished`
  /// launches.
  [[nodiscard]] const Access* find(const Elements& elements, const Extent& extent,
                                   std::uint32_t finished, std::size_t node = 1) const {
    if (nodes_[node].launches <= finished || nodes_[node].is_apart_from(extent)) return nullptr;
    if (node >= first_leaf()) {
      const Access* leaf = leaves_[node - first_leaf()];
      return leaf->elements.meets(elements) ? leaf : nullptr;
    }
    const Access* found = find(elements, extent, finished, 2 * node);
    return found != nullptr ? found : find(elements, extent, finished, 2 * node + 1);
  }

 private:
  [[nodiscard]] std::size_t first_leaf() const { return nodes_.size() / 2; }

  std::vector<const Access*> leaves_;
  std::vector<Extent> nodes_;  ///< The children of node n are 2n and 2n + 1.
};

struct Race {
  InstructionId earlier, later;
};

/// The first of `seconds` that meets one of `firsts` which comes before it in the program, and is
/// not sure to finish before it starts.
std::optional<Race> find_race(const Accesses& firsts, const Accesses& seconds,
                              const Timeline& timeline) {
  const std::vector<Access>& earlier = firsts.all;
  if (earlier.empty() || seconds.all.empty()) return std::nullopt;
  // If each finishes before the later ones start, it does not matter which of them meet.
  constexpr std::size_t few = 4;
  const auto follows_all = [&](const Access& second) {
    return std::ranges::all_of(earlier, [&](const Access& first) {
      return first.instruction >= second.instruction ||
             timeline.precedes(first.instruction, second.instruction);
    });
  };
  if (earlier.size() <= few && std::ranges::all_of(seconds.all, follows_all)) return std::nullopt;
  const std::int64_t width = earlier.size() > 1 ? choose_width(firsts, seconds) : 1;

  std::vector<Extent> extents;
  std::vector<std::tuple<std::int64_t, std::int64_t, std::size_t>> by_place;
  for (const Access& access : earlier) {
    Extent& extent = extents.emplace_back(extent_of(access.elements, width));
    extent.launches = timeline.position_of(access.instruction) + 1;
    by_place.emplace_back(extent.left, extent.first, by_place.size());
  }
  std::ranges::sort(by_place);
  std::map<std::size_t, StreamLog> logs;
  const auto log_of = [&](std::size_t i) -> StreamLog& {
    return logs[timeline.stream_of(earlier[i].instruction)];
  };
  std::vector<std::size_t> leaves(earlier.size());
  for (const auto& [left, first, i] : by_place) leaves[i] = log_of(i).add_leaf(earlier[i]);

  std::size_t next = 0;
  for (const auto& [id, elements] : seconds.all) {
    check_interrupt();
    for (; next < earlier.size() && earlier[next].instruction < id; ++next)
      log_of(next).log(leaves[next], extents[next]);
    const Extent extent = extent_of(elements, width);
    for (const auto& [stream, log] : logs) {
      if (const Access* other = log.find(elements, extent, timeline.finished_before(id, stream)))
        return Race{other->instruction, id};
    }
  }
  return std::nullopt;
}

}  // namespace

void check_races(const Program& program, const Timeline& timeline) {
  std::vector<Accesses> reads(program.tensors.size(), {"reads"});
  std::vector<Accesses> writes(program.tensors.size(), {"writes"});
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    check_interrupt();
    for (const View& view : program.instructions[id].outputs) {
      if (view.size() > 0) writes[view.tensor].all.push_back({id, Elements(view)});
    }
  }
  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    check_interrupt();
    for (const View& view : program.instructions[id].inputs) {
      // Only a write can race with a read.
      if (view.size() > 0 && !writes[view.tensor].all.empty())
        reads[view.tensor].all.push_back({id, Elements(view)});
    }
  }

  for (TensorId tensor = 0; tensor < program.tensors.size(); ++tensor) {
    const auto check = [&](const Accesses& firsts, const Accesses& seconds) {
      const std::optional<Race> race = find_race(firsts, seconds, timeline);
      if (!race) return;
      fail<VerificationError>("race on {}: {} {} it and then {} {} it, without waiting",
                              describe_tensor(program, tensor),
                              describe_instruction(program, race->earlier), firsts.verb,
                              describe_instruction(program, race->later), seconds.verb);
    };
    check(writes[tensor], reads[tensor]);
    // In a valid program, nothing has touched what is written to an immutable tensor.
    if (!program.tensors[tensor].is_mutable) continue;
    check(writes[tensor], writes[tensor]);
    check(reads[tensor], writes[tensor]);
  }
}

}  // namespace braid::scheduler
