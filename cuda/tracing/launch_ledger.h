#pragma once

#include <braid/scheduler/device/observer.h>

#include <cstdint>
#include <optional>
#include <unordered_map>

namespace braid::cuda {

/// Remembers which launch caused each CUDA call and each graph node. A kernel's stream could not
/// tell: CUDA runs a graph on streams of its own, and a library may launch any number of kernels.
class LaunchLedger {
 public:
  struct Cause {
    std::size_t run;
    InstructionId instruction;
    bool operator==(const Cause&) const = default;
  };

  void note_call(std::uint32_t call, std::size_t run, scheduler::Launched what) {
    calls_[call] = {run, what};
  }

  void note_node(std::uint64_t node, InstructionId instruction) { nodes_[node] = instruction; }

  /// Instantiating a graph clones its nodes, and it is the clones that run.
  void note_clone(std::uint64_t original, std::uint64_t clone) {
    if (const auto known = nodes_.find(original); known != nodes_.end())
      note_node(clone, known->second);
  }

  /// `node` is 0 outside a graph. Empty for the work of others in the process.
  [[nodiscard]] std::optional<Cause> cause_of(std::uint32_t call, std::uint64_t node) const {
    const auto made = calls_.find(call);
    if (made == calls_.end()) return std::nullopt;
    const Call& launch = made->second;
    // This covers an instruction that launches a graph of its own.
    if (launch.what) return Cause{launch.run, *launch.what};
    const auto captured = nodes_.find(node);
    if (captured == nodes_.end()) return std::nullopt;
    return Cause{launch.run, captured->second};
  }

 private:
  struct Call {
    std::size_t run = 0;
    scheduler::Launched what;
  };

  std::unordered_map<std::uint32_t, Call> calls_;
  std::unordered_map<std::uint64_t, InstructionId> nodes_;
};

}  // namespace braid::cuda
