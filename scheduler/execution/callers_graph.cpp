#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/scheduler/execution/callers_graph.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <vector>

namespace braid::scheduler {
namespace {

/// All that the caller's graph refers to, apart from the caller's own memory.
struct CapturedRun {
  std::shared_ptr<const VerifiedPlan> plan;
  std::vector<Buffer> buffers;
  Buffer arena;
  std::unique_ptr<Frame> frame;
};

void require_only_kernels(const Program& program) {
  const auto is_kept = [](const Tensor& each) { return each.role == Role::State || each.on_host; };
  BRAID_REQUIRE(std::ranges::none_of(program.instructions, is_opaque) &&
                    std::ranges::none_of(program.tensors, is_kept),
                "a run with state or tasks cannot join a stream that is being captured, nor can "
                "one with a branch or a loop");
}

}  // namespace

void add_to_callers_graph(CapturableStream& caller_stream,
                          const std::shared_ptr<const VerifiedPlan>& plan, StreamSet& streams,
                          std::span<const ExternalBuffer> externals) {
  const Program& program = plan->program;
  Device& device = *plan->device;
  require_only_kernels(program);
  const std::vector<TensorId> ids = inputs_and_outputs(program);
  std::vector<std::byte*> addresses;
  for (const TensorId id : ids) {
    const Tensor& tensor = program.tensors[id];
    const ExternalBuffer& given = externals[addresses.size()];
    require_room(tensor, given.bytes);
    if (tensor.type.bytes() > 0) require_reachable(device, tensor, given.memory);
    addresses.push_back(given.memory);
  }
  check_overlap(program, addresses);

  const Allocator allocate = [&](std::size_t bytes) {
    return device.allocate(bytes, Memory::Device);
  };
  caller_stream.add_to_capture(streams.origin(), [&] {
    auto run = std::make_shared<CapturedRun>(
        CapturedRun{plan, plan->weights,
                    allocate_arena(allocate, program, plan->scratch_bytes(), plan->memory)});
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Tensor& tensor = program.tensors[ids[i]];
      const bool is_copied = tensor.type.bytes() > 0 && !is_aligned_for(device, addresses[i]);
      Buffer& buffer = run->buffers[ids[i]];
      buffer = is_copied ? allocate(tensor.type.bytes()) : Buffer(Buffer(), addresses[i]);
      if (is_copied && tensor.role == Role::Input)
        copy_tensor(streams.origin(), program, ids[i], buffer.get(), addresses[i]);
    }
    // A caller may never call again, and so would not hear of a fault that was only recorded.
    run->frame =
        std::make_unique<Frame>(*plan, run->buffers, run->arena.get(), nullptr, Scalars(program));
    streams.capture_all(*run->frame);
    for (std::size_t i = 0; i < ids.size(); ++i) {
      const Tensor& tensor = program.tensors[ids[i]];
      const std::byte* own = run->buffers[ids[i]].get();
      if (own != addresses[i] && (tensor.role == Role::Output || tensor.is_mutable))
        copy_tensor(streams.origin(), program, ids[i], addresses[i], own);
    }
    return run;
  });
}

}  // namespace braid::scheduler
