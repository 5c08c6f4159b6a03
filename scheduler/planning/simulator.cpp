#include <braid/ir/interrupt.h>
#include <braid/scheduler/planning/graph_simulator.h>
#include <braid/scheduler/planning/simulator.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace braid::scheduler {
namespace {

using Kind = Command::Kind;

/// When the host has issued each command.
std::vector<double> issue_times(const Schedule& schedule, const Overheads& overheads,
                                const Issuer& issuer) {
  std::vector<double> times(schedule.commands.size(), 0);
  if (issuer.replays) return times;
  // About this much of each call holds the driver's lock, so more threads gain little.
  constexpr double exclusive_part = 0.8;
  std::vector<double> units(issuer.units, 0);
  std::vector<double> recorded(schedule.events, 0);
  double lock_us = 0;
  for (std::size_t at = 0; at < times.size(); ++at) {
    const auto& [kind, stream, subject] = schedule.commands[at];
    const double cost_us = kind == Kind::Launch ? overheads.launch_us : overheads.event_us;
    double& now = units[unit_of_stream(stream, issuer.units)];
    lock_us += exclusive_part * cost_us;
    now = std::max(now, kind == Kind::Wait ? recorded[subject] : 0) + cost_us;
    times[at] = now = std::max(now, lock_us);
    if (kind == Kind::Record) recorded[subject] = now;
  }
  return times;
}

/// Of streams: those of the host, or those of a GPU outside a graph.
class Simulation {
 public:
  Simulation(const Schedule& schedule, std::span<const Cost> costs, const DeviceInfo& device,
             const Issuer& issuer)
      : commands_(schedule.commands),
        costs_(costs),
        device_(device),
        cores_(issuer.replays ? 1 : std::min<std::size_t>(issuer.units, device.default_threads)),
        issued_us_(issue_times(schedule, device.overheads, issuer)),
        streams_(schedule.streams),
        events_us_(schedule.events, INFINITY),
        spans_(costs.size()) {
    for (std::size_t at = commands_.size(); at-- > 0;)
      streams_[commands_[at].stream].queue.push_back(at);
  }

  Prediction run() && {
    for (pass_events(); step(); pass_events()) {
    }
    return {std::max(now_us_, streams_[0].ready_us) + device_.overheads.run_us, std::move(spans_)};
  }

 private:
  struct StreamState {
    std::vector<std::size_t> queue;  ///< Commands, the next one last.
    double ready_us = 0;
    bool is_running = false;
    double left_us = 0;  ///< Of the running kernel's cost.
    double slowdown = 1;
  };

  /// Takes each stream past the records and waits that no longer hold it.
  void pass_events() {
    for (bool has_recorded = true; std::exchange(has_recorded, false);) {
      for (StreamState& state : streams_) {
        for (; !state.is_running && !state.queue.empty(); state.queue.pop_back()) {
          const auto& [kind, stream, subject] = commands_[state.queue.back()];
          state.ready_us = std::max(state.ready_us, issued_us_[state.queue.back()]);
          if (kind == Kind::Launch || (kind == Kind::Wait && std::isinf(events_us_[subject])))
            break;
          if (kind == Kind::Wait) {
            state.ready_us =
                std::max(state.ready_us, events_us_[subject] + device_.overheads.wait_us);
          } else {
            events_us_[subject] = state.ready_us;
            // What follows a record on a GPU starts early only some of the time.
            if (!device_.is_host) state.ready_us += device_.overheads.wait_us / 2;
            has_recorded = true;
          }
        }
      }
    }
  }

  [[nodiscard]] InstructionId head_of(const StreamState& state) const {
    return commands_[state.queue.back()].subject;
  }

  /// On the host, kernels take turns once each core has one. On a GPU they get in each other's way
  /// from the first.
  void share_device() {
    const auto share_of = [&](const StreamState& state) {
      return device_.is_host ? 1.0 / static_cast<double>(cores_) : costs_[head_of(state)].share;
    };
    double load = 0;
    for (const StreamState& state : streams_) load += state.is_running ? share_of(state) : 0;
    const auto kernels =
        static_cast<std::size_t>(std::ranges::count_if(streams_, &StreamState::is_running));
    for (StreamState& state : streams_) {
      if (!state.is_running) continue;
      state.slowdown =
          device_.is_host ? std::max(1.0, load) : slowdown_on_gpu(share_of(state), load, kernels);
    }
  }

  /// Goes on to the next start or end of a kernel. False if there is none.
  bool step() {
    check_interrupt();
    share_device();
    StreamState* next = nullptr;
    double next_us = INFINITY;
    for (StreamState& state : streams_) {
      if (state.queue.empty() || commands_[state.queue.back()].kind != Kind::Launch) continue;
      const double time_us = state.is_running ? now_us_ + state.left_us * state.slowdown
                                              : std::max({now_us_, state.ready_us, next_start_us_});
      if (time_us < next_us) {
        next = &state;
        next_us = time_us;
      }
    }
    if (next == nullptr) return false;

    for (StreamState& state : streams_) {
      state.left_us = std::max(0.0, state.left_us - (next_us - now_us_) / state.slowdown);
    }
    now_us_ = next_us;
    const InstructionId id = head_of(*next);
    next->is_running = !next->is_running;
    if (next->is_running) {
      spans_[id].start_us = now_us_;
      next->left_us = costs_[id].us;
      next_start_us_ = now_us_ + device_.overheads.node_us;
    } else {
      next->ready_us = spans_[id].end_us = now_us_;
      next->queue.pop_back();
    }
    return true;
  }

  const std::vector<Command>& commands_;
  std::span<const Cost> costs_;
  const DeviceInfo& device_;
  std::size_t cores_;  ///< On the host, a kernel fills the core that issued it.
  std::vector<double> issued_us_;
  std::vector<StreamState> streams_;
  std::vector<double> events_us_;
  std::vector<Prediction::Span> spans_;
  double now_us_ = 0;
  double next_start_us_ = 0;
};

}  // namespace

Prediction simulate(const Schedule& schedule, std::span<const Cost> costs, const DeviceInfo& device,
                    const Issuer& issuer) {
  if (issuer.replays && !device.is_host) return simulate_graph(schedule, costs, device.overheads);
  return Simulation(schedule, costs, device, issuer).run();
}

}  // namespace braid::scheduler
