#include <braid/scheduler/execution/controller.h>
#include <braid/scheduler/execution/decision.h>

#include <chrono>
#include <limits>
#include <optional>
#include <thread>
#include <utility>

namespace braid::scheduler {
namespace {

constexpr std::size_t no_command = std::numeric_limits<std::size_t>::max();

/// Whether the other side is at the gate already. Only the first to arrive has to write.
bool arrives_second(std::atomic<int>& arrivals) { return arrivals > 0 || arrivals++ > 0; }

}  // namespace

Controller::Controller(const Schedule& schedule, StreamSet& streams, std::size_t units,
                       std::shared_ptr<Executor> executor)
    : Controller(schedule, streams, units, std::move(executor), nullptr, no_command) {}

Controller::Controller(const Schedule& schedule, StreamSet& streams, std::size_t units,
                       std::shared_ptr<Executor> executor, Controller* outer, std::size_t command)
    : commands_(schedule.commands),
      streams_(streams),
      first_(schedule.streams, no_command),
      next_(commands_.size()),
      waiters_(schedule.events),
      units_(units),
      lingers_(streams.runs_on_host() && schedule.streams <= units),
      outer_(outer),
      outer_command_(command),
      arrivals_(commands_.size()),
      run_(outer != nullptr ? outer->run_ : std::make_shared<Run>()),
      executor_(std::move(executor)),
      first_slot_(std::exchange(run_->slots, run_->slots + schedule.streams)),
      side_thread_(schedule.streams, [this](std::size_t at) { issue_on_the_side(at); }) {
  for (std::size_t at = commands_.size(); at-- > 0;) {
    next_[at] = std::exchange(first_[commands_[at].stream], at);
  }
  for (std::size_t at = 0; at < commands_.size(); ++at) {
    if (commands_[at].kind == Command::Kind::Wait) waiters_[commands_[at].subject].push_back(at);
    const Decision* decision = streams.decision_of(commands_[at]);
    if (decision == nullptr || decision->is_plain_work()) continue;
    for (const auto& body : decision->bodies()) {
      bodies_[at].push_back(std::unique_ptr<Controller>(
          new Controller(body->schedule(), *body, units, executor_, this, at)));
    }
  }
  for (ExecutionUnit& unit : units_) unit.reserve(schedule.streams);
}

void Controller::issue_all(const Frame& frame, std::span<const std::unique_ptr<Graph>> graphs) {
  graphs_ = graphs;
  run_->has_failed = false;
  executor_->run([this, &frame] { start(frame); });
  if (run_->has_failed) std::rethrow_exception(std::exchange(run_->failure, nullptr));
}

void Controller::start(const Frame& frame) {
  frame_ = &frame;
  for (auto& count : arrivals_) count.store(0, std::memory_order_relaxed);
  // A stream that opens with a wait is at its gate already, and needs no task to get there.
  const auto opens_with_wait = [&](auto at) { return commands_[at].kind == Command::Kind::Wait; };
  for (const std::size_t at : first_) {
    if (at != no_command && opens_with_wait(at)) arrivals_[at] = 1;
  }
  for (const std::size_t at : first_) {
    if (at != no_command && !opens_with_wait(at)) post(at);
  }
  if (commands_.empty()) finish();
}

/// All streams join the first, so the schedule has been issued once that has.
void Controller::finish() {
  if (outer_ != nullptr) outer_->post(outer_command_);
}

ExecutionUnit& Controller::unit_of(std::size_t command) {
  return units_[unit_of_stream(commands_[command].stream, units_.size())];
}

void Controller::post(std::size_t command) {
  ExecutionUnit& unit = unit_of(command);
  if (!unit.post(command)) return;
  ++run_->spawned;
  executor_->spawn([this, &unit] { drive(unit); });
}

void Controller::drive(ExecutionUnit& unit) {
  ++run_->driven;
  --run_->spawned;
  while (const auto command = unit.take()) {
    try {
      advance(*command);
    } catch (...) {
      note_failure(std::current_exception());
    }
  }
  --run_->driven;
}

void Controller::advance(std::size_t command) {
  const bool is_first_stream = commands_[command].stream == 0;
  for (; command != no_command && !run_->has_failed && pass_gate(command);
       command = next_[command]) {
    const Command& current = commands_[command];
    if (streams_.may_block(current)) return hand_over(command);
    if (const std::optional<std::size_t> stretch = streams_.stretch_of(current)) {
      streams_.launch(*graphs_[*stretch], streams_[current.stream]);
    } else if (Decision* decision = streams_.decision_of(current);
               decision != nullptr && !decision->is_plain_work()) {
      if (!pass_decision(command, *decision)) return;
    } else {
      streams_.issue(current, *frame_);
    }
    if (current.kind != Command::Kind::Record) continue;
    for (const std::size_t waiter : waiters_[current.subject]) {
      if (arrives_second(arrivals_[waiter])) post(waiter);
    }
  }
  if (command == no_command && is_first_stream) finish();
}

/// A stream that was stopped here comes back, and `arrivals_` says from where.
bool Controller::pass_decision(std::size_t command, Decision& decision) {
  constexpr int at_start = 0, has_condition = 1, after_body = 2;
  Stream& stream = streams_[commands_[command].stream];
  const int step = arrivals_[command].exchange(has_condition);
  if (step == after_body) decision.leave(stream);
  if (step == after_body && !decision.is_loop()) return true;
  if (step == at_start || step == after_body) {
    decision.fetch_condition(stream, *frame_);
    if (!streams_.runs_on_host() && !drains_soon(command)) {
      await_completion(command);
      return false;
    }
  }
  const std::optional<std::size_t> body = decision.choose();
  if (!body) return true;
  arrivals_[command] = after_body;
  decision.enter(stream);
  bodies_.at(command)[*body]->start(frame_->body(commands_[command].subject, *body));
  return false;
}

/// A stream that was stopped here comes back as a later arrival, and passes.
bool Controller::pass_gate(std::size_t command) {
  const bool is_wait = commands_[command].kind == Command::Kind::Wait;
  if (!is_wait && !streams_.needs_completion(commands_[command])) return true;
  if (is_wait && lingers_) linger(command);
  if (!is_wait && unit_of(command).has_ready(command)) {
    post(command);  // The task may be long, so more urgent work is issued first.
    return false;
  }
  if (arrives_second(arrivals_[command])) return true;
  if (is_wait) return false;
  if (drains_soon(command)) return true;
  await_completion(command);
  return false;
}

void Controller::linger(std::size_t command) const {
  const auto is_hopeful = [&] {
    return arrivals_[command] == 0 && run_->spawned == 0 && run_->driven > 1;
  };
  if (!is_hopeful()) return;
  // Slices of one instruction mostly end within this of each other.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(1);
  while (is_hopeful() && std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

/// To be told of it instead, two threads must wake, which takes longer than many a graph.
bool Controller::drains_soon(std::size_t command) {
  if (streams_.runs_on_host()) return false;
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(2);
  while (run_->spawned == 0 && run_->parked == 0 && !unit_of(command).has_ready(no_command) &&
         std::chrono::steady_clock::now() < end) {
    if (streams_[commands_[command].stream].has_drained()) return true;
  }
  return false;
}

void Controller::park(std::size_t stream, std::size_t next) {
  executor_->park(first_slot_ + stream, [this, next] {
    --run_->parked;
    if (next != no_command) post(next);
  });
  ++run_->parked;
}

void Controller::await_completion(std::size_t command) {
  const std::size_t stream = commands_[command].stream;
  park(stream, command);
  const auto on_done = [this, stream](std::exception_ptr error) {
    if (error) note_failure(std::move(error));
    executor_->resume(first_slot_ + stream);
  };
  try {
    streams_[stream].when_done(on_done);
  } catch (...) {
    on_done(std::current_exception());
  }
}

void Controller::hand_over(std::size_t command) {
  const std::size_t stream = commands_[command].stream;
  park(stream, next_[command]);
  try {
    side_thread_.post(command);
  } catch (...) {
    note_failure(std::current_exception());
    executor_->resume(first_slot_ + stream);
  }
}

void Controller::issue_on_the_side(std::size_t command) {
  try {
    streams_.issue(commands_[command], *frame_);
  } catch (...) {
    note_failure(std::current_exception());
  }
  executor_->resume(first_slot_ + commands_[command].stream);
}

void Controller::note_failure(std::exception_ptr error) {
  if (!run_->has_failed.exchange(true)) run_->failure = std::move(error);
}

}  // namespace braid::scheduler
