#pragma once

#include <braid/scheduler/execution/controller.h>
#include <braid/scheduler/execution/frame.h>
#include <braid/scheduler/execution/interruption.h>
#include <braid/scheduler/execution/stream_set.h>
#include <braid/scheduler/verifier/verified_stretches.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace braid::scheduler {

/// How a plan's commands reach the device.
enum class Submission : std::uint8_t {
  InOrder,         ///< From the calling thread.
  CheckingWrites,  ///< The same, but failing if a device task writes what it did not declare.
  Units,           ///< Through the controller.
  Replay,          ///< As a captured graph. The plan must have no host task.
  ReplayIfItCan,   ///< The same, until a capture fails; from then on, through the controller.
  Stretches,       ///< Through the controller, with a graph for each stretch that can be captured.
  Head,            ///< The first launches as a graph, and the rest from the calling thread.
};

/// One set of addresses for a plan. A graph freezes addresses and scalars, so each has its own.
struct Binding {
  std::unique_ptr<Frame> frame;
  std::vector<std::unique_ptr<Graph>> graphs;  ///< One, or one for each stretch.
  bool is_graph_current = false;
};

/// Puts runs on an instance's streams, one after another, without waiting for them.
class Submitter {
 public:
  Submitter(const VerifiedPlan& plan, Submission submission, std::size_t units,
            Workspace& workspace);

  [[nodiscard]] StreamSet& streams() { return streams_; }
  [[nodiscard]] const StreamSet& streams() const { return streams_; }

  /// Libraries finish setting up on first use, which a capture would forbid. So a plan that calls
  /// one is run once before it is captured.
  [[nodiscard]] bool needs_warm_up() const;
  void warm_up(const Frame& frame);

  void submit(Binding& binding);

  /// Captures now what `submit` would.
  void prepare(Binding& binding);

  /// Goes between Submission::ReplayIfItCan and Submission::Head, unless the second would call a
  /// user's work anew or save little. True if that has outdated the graphs of all bindings.
  bool shorten_graphs(bool are_short);

  /// How many instructions the graphs of a binding hold, at most.
  [[nodiscard]] std::size_t graph_size() const;

  /// What `submit` would launch, for launching elsewhere. Null if it does not replay.
  [[nodiscard]] Graph* graph_for(Binding& binding);

  /// Empty unless a capture has failed, and it has gone over to Submission::Units.
  [[nodiscard]] const std::string& why_not_captured() const { return why_not_captured_; }

 private:
  [[nodiscard]] bool replays() const {
    return submission_ == Submission::Replay || submission_ == Submission::ReplayIfItCan;
  }

  void issue(Binding& binding);
  void issue_through_units(const Frame& frame);
  void issue_stretches(Binding& binding);
  void issue_after_head(Binding& binding);

  /// Brings the binding's graphs up to date. False if it has given up capturing.
  [[nodiscard]] bool capture(Binding& binding);

  const VerifiedPlan& plan_;
  Workspace& workspace_;
  Submission submission_;
  std::size_t units_;
  bool has_run_directly_ = false;
  std::optional<std::size_t> head_;  ///< Its count of launches, once that has been asked for.
  std::string why_not_captured_;
  Interruption interruption_;
  StreamSet streams_;
  std::optional<VerifiedStretches> stretches_;
  std::optional<Controller> controller_;  ///< For the stretches if there are any.
};

}  // namespace braid::scheduler
