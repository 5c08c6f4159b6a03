#pragma once

#include <braid/scheduler/device/capturable_stream.h>
#include <braid/scheduler/execution/binding_cache.h>
#include <braid/scheduler/execution/stream_set.h>
#include <braid/scheduler/execution/workspace.h>

#include <memory>
#include <span>

namespace braid::scheduler {

/// Adds one run on the caller's memory to the graph that `caller_stream` is capturing. Nothing
/// orders that graph's launches with other runs, so the run gets an arena of its own.
///
/// Throws InputError if the plan has state or tasks, or as BindingCache::choose does.
void add_to_callers_graph(CapturableStream& caller_stream,
                          const std::shared_ptr<const VerifiedPlan>& plan, StreamSet& streams,
                          std::span<const ExternalBuffer> externals);

}  // namespace braid::scheduler
