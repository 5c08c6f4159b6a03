#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/callers_graph.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

namespace braid::scheduler {
namespace {

using Region = Workspace::Region;

bool is_state(const Tensor& tensor) { return tensor.role == Role::State; }

}  // namespace

template <class Work>
void PlanRunner::guarded(Work&& work) {
  try {
    work();
  } catch (...) {
    workspace_->recover();
    throw;
  }
}

template <class Work>
void PlanRunner::complete(Work&& work) {
  guarded([&] {
    work();
    workspace_->wait_for(origin());
  });
}

template <class Work>
void PlanRunner::issue_via_origin(Stream& caller_stream, Work&& work) {
  caller_stream.record(workspace_->caller_event());
  workspace_->note_enqueued_run();
  guarded([&] {
    origin().wait(workspace_->caller_event());
    work();
    origin().record(workspace_->caller_event());
    caller_stream.wait(workspace_->caller_event());
  });
}

template <class Work>
void PlanRunner::issue_directly(Stream& caller_stream, Work&& work) {
  if (workspace_->has_run_asynchronously()) origin().record(workspace_->caller_event());
  caller_stream.wait(workspace_->caller_event());
  workspace_->note_enqueued_run();
  // Until the origin follows this run, nothing else keeps the next one, or the destructor, from it.
  issue_or_drain(caller_stream, [&] {
    work();
    caller_stream.record(workspace_->caller_event());
    origin().wait(workspace_->caller_event());
  });
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): a move would race with reading the device.
PlanRunner::PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission,
                       std::size_t units, int priority_level)
    : PlanRunner(plan, submission, units,
                 std::make_shared<Workspace>(plan->device, priority_level, false)) {}

PlanRunner::PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission,
                       std::size_t units, std::shared_ptr<Workspace> workspace,
                       std::vector<std::size_t> steady_inputs)
    : plan_(std::move(plan)),
      workspace_(std::move(workspace)),
      buffers_(plan_->weights),
      bound_buffers_(buffers_),
      unbuffered_inputs_(std::move(steady_inputs)),
      scalars_(plan_->program),
      submitter_(*plan_, submission, units, *workspace_) {
  // A warm-up must not touch the state that other plans have, so it gets its own.
  const bool warms_up = submitter_.needs_warm_up();
  const auto needs_memory = [&](const Tensor& tensor) {
    return is_state(tensor) && (warms_up || !workspace_->state(tensor));
  };
  allocate_together(*plan_->device, Memory::Device, plan_->program, needs_memory, buffers_);
  if (warms_up) warm_up();
  attach_state();
  place();
  if (workspace_->is_shared()) return;
  complete([&] {
    for (const TensorId id : inputs_and_outputs(plan_->program))
      clear_tensor(origin(), plan_->program, id, buffers_[id].get());
  });
}

void PlanRunner::reserve_staging() {
  follow_workspace();
  static_cast<void>(staging());
}

void PlanRunner::capture() {
  follow_workspace();
  guarded([&] { submitter_.prepare(plain_); });
}

void PlanRunner::shorten_graphs(bool are_short) {
  if (!submitter_.shorten_graphs(are_short)) return;
  for_each_binding([](Binding& binding) {
    binding.graphs.clear();
    binding.is_graph_current = false;
  });
}

std::size_t PlanRunner::bytes() const {
  constexpr std::size_t frame_bytes = 256;   // These are for each instruction.
  constexpr std::size_t graph_bytes = 6656;  // As measured with CUDA 13.
  const std::size_t frames = 1 + (binding_cache_ ? binding_cache_->frames() : 0);
  return (1 + frames) * plan_->kernels.size() * frame_bytes +
         frames * submitter_.graph_size() * graph_bytes;
}

std::vector<Array> PlanRunner::run(std::span<const Array> inputs) {
  workspace_->check_enqueued_runs();
  await_updates_of(inputs);
  follow_workspace();
  const Staging& staged = staging();
  Binding in_place{.frame = frame_that_reads(inputs)};
  complete([&] {
    staged.upload(inputs, origin(), in_place.frame != nullptr);
    submitter_.submit(in_place.frame ? in_place : plain_);
    staged.download(origin());
  });
  workspace_->faults().check();
  return staged.collect(inputs);
}

std::future<std::vector<Array>> PlanRunner::run_async(std::span<const Array> inputs) {
  await_updates_of(inputs);
  follow_workspace();
  std::unique_ptr<AsyncSlot>& slot = async_slots_[async_runs_started_++ % async_slots_.size()];
  if (!slot) {
    std::vector<Buffer> own = buffers_;
    allocate_together(*plan_->device, Memory::Device, plan_->program, is_input_or_output, own);
    slot = std::make_unique<AsyncSlot>(*plan_, own, arena_, scalars_, workspace_->priority_level());
  }
  workspace_->note_asynchronous_run();
  return slot->start(inputs, submitter_);
}

void PlanRunner::run_bound() {
  workspace_->check_enqueued_runs();
  Binding& binding = bound();
  complete([&] { submitter_.submit(binding); });
  workspace_->faults().check();
}

void PlanRunner::start_bound() {
  Binding& binding = bound();
  workspace_->note_enqueued_run();
  guarded([&] { submitter_.submit(binding); });
}

void PlanRunner::enqueue(void* stream_handle) {
  Stream& caller_stream = workspace_->caller_stream(stream_handle);
  Binding& binding = bound();
  issue_via_origin(caller_stream, [&] { submitter_.submit(binding); });
}

void PlanRunner::run_on(std::span<const ExternalBuffer> externals, void* stream_handle) {
  if (stream_handle != nullptr) {
    auto* stream = dynamic_cast<CapturableStream*>(&workspace_->caller_stream(stream_handle));
    if (stream != nullptr && stream->is_capturing())
      return add_to_callers_graph(*stream, plan_, submitter_.streams(), externals);
  }
  if (plan_->device->info().is_host && stream_handle == nullptr) return run_and_wait(externals);
  // A caller that never waits must still hear of a fault.
  if (workspace_->faults().any()) workspace_->check_enqueued_runs();
  CachedBinding& entry = binding_for(externals);
  Binding& binding = entry.binding.frame ? entry.binding : plain_;
  Stream& caller_stream = workspace_->caller_stream(stream_handle);
  Graph* graph = nullptr;
  guarded([&] { graph = submitter_.graph_for(binding); });
  if (graph == nullptr)
    return issue_via_origin(caller_stream, [&] { submit_on(entry, externals); });
  issue_directly(caller_stream, [&] {
    binding_cache_->copy_in(entry, externals, caller_stream);
    submitter_.streams().launch(*graph, caller_stream);
    binding_cache_->copy_out(entry, externals, caller_stream);
  });
}

void PlanRunner::run_and_wait(std::span<const ExternalBuffer> externals) {
  workspace_->check_enqueued_runs();
  CachedBinding& entry = binding_for(externals);
  complete([&] { submit_on(entry, externals); });
  workspace_->faults().check();
}

CachedBinding& PlanRunner::binding_for(std::span<const ExternalBuffer> externals) {
  follow_workspace(externals);
  if (!binding_cache_) {
    binding_cache_.emplace(*plan_, buffers_, origin(), [this](const std::vector<Buffer>& buffers) {
      return make_frame(buffers);
    });
  }
  return binding_cache_->choose(externals, workspace_->next_run());
}

void PlanRunner::submit_on(CachedBinding& entry, std::span<const ExternalBuffer> externals) {
  binding_cache_->copy_in(entry, externals, origin());
  submitter_.submit(entry.binding.frame ? entry.binding : plain_);
  binding_cache_->copy_out(entry, externals, origin());
}

void PlanRunner::synchronize() {
  for (const auto& slot : async_slots_) {
    if (slot) slot->wait();
  }
  complete([] {});
  workspace_->check_enqueued_runs();
}

void PlanRunner::run_for_timing() {
  check_interrupt();
  follow_workspace();
  complete([&] { submitter_.submit(plain_); });
  workspace_->faults().clear();
}

void PlanRunner::notice_new_kernels() {
  follow_workspace();
  complete([&] { submitter_.warm_up(*plain_.frame); });
  plain_.is_graph_current = false;
}

void PlanRunner::bind(TensorId id, std::byte* memory, std::size_t bytes) {
  const Tensor& tensor = plan_->program.tensors[id];
  require_room(tensor, bytes);
  if (tensor.type.bytes() == 0 || memory == bound_buffers_[id].get()) return;
  require_reachable(*plan_->device, tensor, memory);
  BRAID_REQUIRE(reinterpret_cast<std::uintptr_t>(memory) % alignment == 0,
                "the buffer for '{}' is not aligned to {} bytes", tensor.name, alignment);
  bound_buffers_[id] = Buffer(Buffer(), memory);
  bound_.frame.reset();
  bound_.is_graph_current = false;
  is_rebound_ = true;
}

void PlanRunner::set_scalar(std::string_view name, double value) {
  if (!scalars_.set(name, value)) return;
  for_each_binding([](Binding& binding) { binding.is_graph_current = false; });
}

void PlanRunner::write(TensorId id, const Array& value) {
  follow_workspace();
  complete([&] { upload(id, value); });
}

Array PlanRunner::read(TensorId id) {
  workspace_->check_enqueued_runs();
  follow_workspace();
  Array value(plan_->program.tensors[id].type);
  complete([&] {
    copy_tensor(origin(), plan_->program, id, value.bytes().data(), bound_buffers_[id].get());
  });
  return value;
}

/// What it gives does not keep the block, which must go at once when the workspace moves.
Allocator PlanRunner::allocator_for(Region region) const {
  return [this, region](std::size_t bytes) {
    return Buffer(workspace_, workspace_->reserve(region, bytes));
  };
}

std::unique_ptr<Frame> PlanRunner::make_frame(const std::vector<Buffer>& buffers) const {
  return std::make_unique<Frame>(*plan_, buffers, arena_, &workspace_->faults(), scalars_);
}

std::unique_ptr<Frame> PlanRunner::frame_that_reads(std::span<const Array> inputs) const {
  constexpr std::size_t bytes_per_instruction = 8 << 10;  // As long to copy as to put in a frame.
  // Where it has the buffers to itself, a bound call may count on the copies.
  if (!plan_->device->info().is_host || !workspace_->is_shared()) return nullptr;
  const Program& program = plan_->program;
  const auto is_only_read = [&](std::size_t i) {
    return !program.tensors[program.inputs[i]].is_mutable;
  };
  std::size_t bytes = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i)
    bytes += is_only_read(i) ? inputs[i].type().bytes() : 0;
  if (bytes < bytes_per_instruction * (program.instructions.size() + 8)) return nullptr;
  std::vector<Buffer> buffers = buffers_;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_only_read(i)) buffers[program.inputs[i]] = Buffer(Buffer(), inputs[i].bytes().data());
  }
  return make_frame(buffers);
}

Staging& PlanRunner::staging() {
  if (!staging_) staging_.emplace(*plan_, buffers_, allocator_for(Region::Staging));
  return *staging_;
}

void PlanRunner::follow_workspace(std::span<const ExternalBuffer> externals) {
  const auto is_in_place = [&](std::size_t input) {
    return externals[input].is_steady && is_aligned_for(*plan_->device, externals[input].memory);
  };
  if (!std::ranges::all_of(unbuffered_inputs_, is_in_place)) buffer_all_inputs();
  if (generation_ != workspace_->generation()) place();
}

void PlanRunner::buffer_all_inputs() {
  origin().synchronize();  // A run in flight may refer to the frames that are to go.
  unbuffered_inputs_.clear();
  generation_.reset();
}

void PlanRunner::place() {
  const Program& program = plan_->program;
  generation_.reset();
  async_slots_ = {};
  binding_cache_.reset();
  staging_.reset();
  bound_.frame.reset();
  plain_.is_graph_current = bound_.is_graph_current = false;

  arena_ =
      allocate_arena(allocator_for(Region::Arena), program, plan_->scratch_bytes(), plan_->memory)
          .get();
  std::set<const Tensor*> unbuffered;
  for (const std::size_t i : unbuffered_inputs_)
    unbuffered.insert(&program.tensors[program.inputs[i]]);
  const auto needs_buffer = [&](const Tensor& tensor) {
    return is_input_or_output(tensor) && !unbuffered.contains(&tensor);
  };
  allocate_together(allocator_for(Region::InputsAndOutputs), program, needs_buffer, buffers_);
  allocate_together(allocator_for(Region::HostTensors), program, &Tensor::on_host, buffers_);
  for (TensorId id = 0; id < buffers_.size(); ++id) {
    const bool is_callers = bound_buffers_[id] && bound_buffers_[id].use_count() == 0;
    if (!is_callers) bound_buffers_[id] = buffers_[id];
  }
  if (unbuffered.empty()) plain_.frame = make_frame(buffers_);
  generation_ = workspace_->generation();
}

void PlanRunner::for_each_binding(const std::function<void(Binding&)>& visit) {
  visit(plain_);
  visit(bound_);
  if (binding_cache_) binding_cache_->for_each_binding(visit);
  for (const auto& slot : async_slots_) {
    if (slot) visit(slot->binding);
  }
}

void PlanRunner::warm_up() {
  const Program& program = plan_->program;
  workspace_->check_enqueued_runs();  // Their faults would be cleared below.
  place();
  // Its results do not matter, so one block stands in for all the inputs that have no buffer.
  std::size_t largest = 0;
  for (const std::size_t i : unbuffered_inputs_)
    largest = std::max(largest, program.tensors[program.inputs[i]].type.bytes());
  const Buffer stand_in = largest > 0 ? plan_->device->allocate(largest, Memory::Device) : Buffer();
  std::vector<Buffer> buffers = buffers_;
  for (const std::size_t i : unbuffered_inputs_) buffers[program.inputs[i]] = stand_in;
  const std::unique_ptr<Frame> frame = make_frame(buffers);
  complete([&] {
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      if (is_input_or_output(program.tensors[id]) || is_state(program.tensors[id]))
        clear_tensor(origin(), program, id, buffers[id].get());
    }
    submitter_.warm_up(*frame);
  });
  workspace_->faults().clear();
}

/// State gets its first value only now, so the warm-up leaves no trace.
void PlanRunner::attach_state() {
  const Program& program = plan_->program;
  std::vector<TensorId> fresh;
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    if (!is_state(program.tensors[id])) continue;
    if (const Buffer& shared = workspace_->state(program.tensors[id])) {
      buffers_[id] = shared;
    } else {
      fresh.push_back(id);
    }
    bound_buffers_[id] = buffers_[id];
  }
  if (fresh.empty()) return;
  complete([&] {
    for (const TensorId id : fresh) upload(id, program.tensors[id].value);
  });
  for (const TensorId id : fresh) workspace_->state(program.tensors[id]) = buffers_[id];
}

/// Overlap is checked only now, so that callers can swap two buffers.
Binding& PlanRunner::bound() {
  follow_workspace();
  if (!is_rebound_) return plain_;
  if (!bound_.frame) {
    std::vector<std::byte*> addresses;
    for (const TensorId id : inputs_and_outputs(plan_->program))
      addresses.push_back(bound_buffers_[id].get());
    check_overlap(plan_->program, addresses);
    bound_.frame = make_frame(bound_buffers_);
  }
  return bound_;
}

void PlanRunner::await_updates_of(std::span<const Array> inputs) {
  for (const auto& slot : async_slots_) {
    if (slot) slot->wait_if_it_updates(inputs);
  }
}

void PlanRunner::upload(TensorId id, const Array& value) {
  copy_tensor(origin(), plan_->program, id, bound_buffers_[id].get(), value.bytes().data());
}

}  // namespace braid::scheduler
