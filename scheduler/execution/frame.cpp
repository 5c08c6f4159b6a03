#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/capture_error.h>
#include <braid/scheduler/execution/frame.h>
#include <braid/scheduler/planning/bodies.h>
#include <braid/scheduler/planning/buffers.h>

namespace braid::scheduler {
namespace {

/// A body's inputs and outputs are the first operands of its instruction.
std::vector<Buffer> buffers_of(const VerifiedPlan& body, std::span<std::byte* const> operands) {
  std::vector<Buffer> buffers = body.weights;
  const std::vector<TensorId> ports = inputs_and_outputs(body.program);
  for (std::size_t i = 0; i < ports.size(); ++i) buffers[ports[i]] = Buffer(Buffer(), operands[i]);
  return buffers;
}

}  // namespace

Frame::Frame(const VerifiedPlan& plan, const std::vector<Buffer>& buffers, std::byte* arena,
             IndexFaults* faults, const Scalars& scalars)
    : plan_(plan), arena_(arena), calls_(plan.kernels.size()) {
  tensors_.reserve(buffers.size());
  for (TensorId id = 0; id < buffers.size(); ++id) {
    const auto offset = plan.memory.tensors[id];
    tensors_.push_back(offset ? arena + *offset : buffers[id].get());
    is_borrowed_.push_back(!offset && buffers[id].use_count() == 0);
  }
  for (InstructionId id = 0; id < calls_.size(); ++id) {
    const Instruction& instruction = plan.program.instructions[id];
    Call& call = calls_[id];
    call.operands.reserve(instruction.inputs.size() + instruction.outputs.size());
    for_each_operand(instruction, [&](const View& view) {
      std::byte* first = tensors_[view.tensor];
      if (view.size() > 0) first += view.offset * size_of(view.dtype);
      call.operands.push_back(first);
      if (instruction.host_task) call.arrays.emplace_back(view.type(), Buffer(Buffer(), first));
    });
    if (instruction.device_task) {
      for (const Scalar& scalar : instruction.device_task->scalars)
        call.scalars.push_back(scalars.address_of(scalar.name));
    }
    call.arguments.operands = call.operands;
    call.arguments.scalars = call.scalars;
    if (const auto offset = plan.memory.scratch[id]) call.arguments.scratch = arena + *offset;
    if (faults != nullptr && plan.kernels[id] && plan.kernels[id]->checks_indices)
      call.arguments.fault = faults->slot_for(plan.program, id);
    for (const auto& body : bodies_of(plan, id)) {
      call.bodies.push_back(std::make_unique<Frame>(*body, buffers_of(*body, call.operands),
                                                    call.arguments.scratch + alignment, faults,
                                                    scalars));
    }
  }
}

void Frame::launch(InstructionId id, Stream& stream) const {
  const Instruction& instruction = plan_.program.instructions[id];
  try {
    if (plan_.kernels[id]) stream.launch(*plan_.kernels[id], calls_[id].arguments);
    if (instruction.host_task) {
      const std::span arrays = calls_[id].arrays;
      const std::size_t inputs = instruction.inputs.size();
      (*instruction.host_task)(arrays.first(inputs), arrays.subspan(inputs));
    }
  } catch (const Interrupted&) {
    throw;
  } catch (const CaptureError& error) {
    fail<CaptureError>("{}: {}", describe_instruction(plan_.program, id), error.what());
  } catch (const std::exception& error) {
    fail<RunError>("{}: {}", describe_instruction(plan_.program, id), error.what());
  } catch (...) {
    fail<RunError>("{} threw an unknown exception", describe_instruction(plan_.program, id));
  }
}

}  // namespace braid::scheduler
