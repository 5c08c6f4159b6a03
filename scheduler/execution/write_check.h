#pragma once

#include <braid/scheduler/execution/stream_set.h>

namespace braid::scheduler {

/// Issues a one-stream plan, and compares all of the instance's memory before and after each device
/// task. Throws RunError, naming the task, if anything has changed that it did not declare.
void issue_checking_writes(const VerifiedPlan& plan, const Frame& frame, StreamSet& streams);

}  // namespace braid::scheduler
