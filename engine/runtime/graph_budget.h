#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

namespace braid {

/// Chooses which of one caller's plans have a whole graph, for which CUDA keeps about 6.5 KB a
/// kernel. The first few do, and any that runs often. The rest make do with a short one.
class GraphBudget {
 public:
  using Id = const void*;

  struct Verdict {
    bool is_whole = false;
    std::vector<Id> shortened;  ///< Other plans, which have been idle for long.
  };

  [[nodiscard]] Verdict note_run(Id plan, std::size_t instructions);
  void forget(Id plan);

 private:
  struct Usage {
    std::size_t instructions = 0;
    std::uint64_t runs = 0;
    std::uint64_t last_run = 0;
    std::uint64_t counted_since = 0;  ///< The first of its latest few runs.
    bool is_whole = false;
  };

  [[nodiscard]] bool has_room_for(std::size_t instructions) const;

  std::unordered_map<Id, Usage> plans_;
  std::vector<Id> whole_;
  std::size_t whole_instructions_ = 0;
  std::uint64_t runs_ = 0;
};

}  // namespace braid
