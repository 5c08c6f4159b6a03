#include <braid/ir/interrupt.h>
#include <braid/scheduler/execution/decision.h>
#include <braid/scheduler/planning/bodies.h>

namespace braid::scheduler {

Decision::Decision(const VerifiedPlan& plan, InstructionId id, Workspace& for_bodies)
    : id_(id),
      workspace_(for_bodies),
      is_plain_work_(plan.device->info().is_host),
      condition_(plan.device->allocate(alignment, Memory::Host)),
      handover_(plan.device->create_event()) {
  for (const auto& body : bodies_of(plan, id)) {
    bodies_.push_back(std::make_unique<StreamSet>(*body, for_bodies));
    is_plain_work_ = is_plain_work_ && most_streams(*body) == 1;
  }
  if (is_loop()) stop_flag_ = for_bodies.stop_flag();
}

void Decision::run(Stream& stream, const Frame& frame) {
  do {
    fetch_condition(stream, frame);
    workspace_.wait_for(stream);
    const std::optional<std::size_t> body = choose();
    if (!body) return;
    enter(stream);
    bodies_[*body]->issue_all(frame.body(id_, *body));
    leave(stream);
  } while (is_loop());
}

void Decision::capture(Stream& stream, const Frame& frame) {
  std::vector<Conditional::Body> bodies;
  bodies.reserve(bodies_.size());
  for (std::size_t i = 0; i < bodies_.size(); ++i)
    bodies.emplace_back([&, i] { bodies_[i]->capture_all(frame.body(id_, i)); });
  const Arguments& arguments = frame.arguments(id_);
  stream.add_conditional({bodies, arguments.operands[0], arguments.scratch, stop_flag_},
                         workspace_.origin());
}

void Decision::warm_up(Stream& stream, const Frame& frame) {
  enter(stream);
  for (std::size_t i = 0; i < bodies_.size(); ++i) bodies_[i]->warm_up(frame.body(id_, i));
  leave(stream);
}

void Decision::fetch_condition(Stream& stream, const Frame& frame) {
  stream.copy(condition_.get(), frame.arguments(id_).operands[0], 1);
}

std::optional<std::size_t> Decision::choose() const {
  if (stop_flag_ != nullptr) check_interrupt();
  if (*condition_ != std::byte{0}) return 0;
  return is_loop() ? std::nullopt : std::optional<std::size_t>(1);
}

void Decision::enter(Stream& stream) {
  stream.record(*handover_);
  workspace_.origin().wait(*handover_);
}

void Decision::leave(Stream& stream) {
  workspace_.origin().record(*handover_);
  stream.wait(*handover_);
}

}  // namespace braid::scheduler
