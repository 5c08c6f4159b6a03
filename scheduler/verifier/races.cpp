#include <braid/ir/require.h>
#include <braid/scheduler/verifier/checks.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <utility>

namespace braid::scheduler {
namespace {

/// The elements of a view, found by listing them, where the planner reasons about strides.
class Elements {
 public:
  explicit Elements(const View& view) : first_(view.offset), last_(view.offset) {
    for (std::int64_t axis = 0; axis < view.rank(); ++axis) {
      const std::int64_t reach = (view.shape[axis] - 1) * view.strides[axis];
      (reach < 0 ? first_ : last_) += reach;
      if (reach != 0) steps_.emplace_back(std::abs(view.strides[axis]), view.shape[axis]);
    }
    std::ranges::sort(steps_);
  }

  [[nodiscard]] std::int64_t first() const { return first_; }
  [[nodiscard]] std::int64_t last() const { return last_; }

  [[nodiscard]] bool meets(const Elements& other) const {
    if (last_ < other.first_ || other.last_ < first_) return false;
    const auto& ours = runs();
    const auto& theirs = other.runs();
    for (auto a = ours.begin(), b = theirs.begin(); a != ours.end() && b != theirs.end();) {
      if (a->first < b->second && b->first < a->second) return true;
      ++(a->first < b->first ? a : b);
    }
    return false;
  }

 private:
  using Run = std::pair<std::int64_t, std::int64_t>;  // Begin and end.

  /// Sorted, and listed on first use: most accesses are never compared with another.
  [[nodiscard]] const std::vector<Run>& runs() const {
    if (!runs_.empty()) return runs_;
    runs_ = {{first_, first_ + 1}};
    for (const auto& [stride, count] : steps_) {
      const std::size_t listed = runs_.size();
      if (listed == 1 && stride <= runs_[0].second - first_) {
        runs_[0].second += stride * (count - 1);
        continue;
      }
      for (std::int64_t i = 1; i < count; ++i) {
        for (std::size_t run = 0; run < listed; ++run) {
          runs_.emplace_back(runs_[run].first + i * stride, runs_[run].second + i * stride);
        }
      }
    }
    std::ranges::sort(runs_);
    return runs_;
  }

  std::int64_t first_;
  std::int64_t last_;
  std::vector<std::pair<std::int64_t, std::int64_t>> steps_;  // Stride and count.
  mutable std::vector<Run> runs_;
};

struct Access {
  InstructionId instruction;
  Elements elements;
};

/// Accesses by stream and then by position, so that those not yet finished are quick to find.
using Log = std::map<std::size_t, std::multimap<std::uint32_t, Access>>;

/// An access in `log` that meets `access` without being sure to precede it.
const Access* find_rival(const Log& log, const Access& access, const Timeline& timeline) {
  for (const auto& [stream, entries] : log) {
    const std::uint32_t finished = timeline.finished_before(access.instruction, stream);
    for (auto entry = entries.lower_bound(finished); entry != entries.end(); ++entry) {
      const Access& other = entry->second;
      if (other.instruction != access.instruction && other.elements.meets(access.elements)) {
        return &other;
      }
    }
  }
  return nullptr;
}

/// The writes to an immutable tensor. In a valid program they share no element, and each comes
/// before all reads of its own, so only a read needs checking, and only against those near it.
struct Parts {
  std::multimap<std::int64_t, Access> by_first;
  std::int64_t widest = 0;
};

const Access* find_rival(const Parts& parts, const Access& read, const Timeline& timeline) {
  const auto end = parts.by_first.upper_bound(read.elements.last());
  for (auto part = parts.by_first.lower_bound(read.elements.first() - parts.widest); part != end;
       ++part) {
    const Access& write = part->second;
    if (!timeline.precedes(write.instruction, read.instruction) &&
        write.elements.meets(read.elements))
      return &write;
  }
  return nullptr;
}

}  // namespace

void check_races(const Program& program, const Timeline& timeline) {
  std::vector<Log> reads(program.tensors.size());
  std::vector<Log> writes(program.tensors.size());
  std::vector<Parts> parts(program.tensors.size());

  const auto visit = [&](InstructionId id, const View& view, bool is_write) {
    if (view.size() == 0) return;
    Access access{id, Elements(view)};
    const auto compare = [&](const auto& earlier, std::string_view verb) {
      const Access* rival = find_rival(earlier, access, timeline);
      if (rival == nullptr) return;
      fail<VerificationError>("race on {}: {} {} it and then {} {} it, without waiting",
                              describe_tensor(program, view.tensor),
                              describe_instruction(program, rival->instruction), verb,
                              describe_instruction(program, id), is_write ? "writes" : "reads");
    };
    if (program.tensors[view.tensor].is_mutable) {
      compare(writes[view.tensor], "writes");
      if (is_write) compare(reads[view.tensor], "reads");
      Log& log = (is_write ? writes : reads)[view.tensor];
      log[timeline.stream_of(id)].emplace(timeline.position_of(id), std::move(access));
    } else if (Parts& written = parts[view.tensor]; is_write) {
      const std::int64_t first = access.elements.first();
      written.widest = std::max(written.widest, access.elements.last() - first);
      written.by_first.emplace(first, std::move(access));
    } else {
      compare(written, "writes");
    }
  };

  for (InstructionId id = 0; id < program.instructions.size(); ++id) {
    for (const View& input : program.instructions[id].inputs) visit(id, input, false);
    for (const View& output : program.instructions[id].outputs) visit(id, output, true);
  }
}

}  // namespace braid::scheduler
