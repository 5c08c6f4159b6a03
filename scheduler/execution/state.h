#pragma once

// Work on all the state of a workspace, between runs. Each of these first waits for the runs that
// are under way, and throws RunError if one of them has failed.

#include <braid/scheduler/execution/workspace.h>

#include <memory>
#include <vector>

namespace braid::scheduler {

/// Gives all state its first value again, where it lies.
void reset_state(Workspace& workspace);

/// A new workspace with a copy of the state. Each of `retyped` takes the place of the state that
/// has its name: it starts as zeros, but keeps the old elements if it is only longer along one
/// axis.
[[nodiscard]] std::shared_ptr<Workspace> copy_state(Workspace& workspace,
                                                    const std::vector<Tensor>& retyped = {});

/// The state of `program` that the workspace holds with another type.
[[nodiscard]] std::vector<Tensor> retyped_state(const Workspace& workspace, const Program& program);

/// Whether `longer` differs from `type` only in that one axis is longer.
[[nodiscard]] bool is_longer(const TensorType& longer, const TensorType& type);

/// Issues a copy of a dense tensor to the start of one that is the same or `is_longer`.
void copy_into_longer(Stream& stream, std::byte* to, const TensorType& longer,
                      const std::byte* from, const TensorType& type);

}  // namespace braid::scheduler
