#include <braid/ir/interrupt.h>
#include <braid/ir/require.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/execution/plan_runner.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace braid::scheduler {
namespace {

bool belongs_to_caller(const Tensor& tensor) {
  return is_input_or_output(tensor) || tensor.role == Role::State;
}

Buffer allocate_faults(const VerifiedPlan& plan) {
  const auto count = std::ranges::count_if(
      plan.kernels, [](const auto& kernel) { return kernel && kernel->checks_indices; });
  if (count == 0) return nullptr;
  Buffer faults = plan.device->allocate(count * sizeof(IndexFault), Memory::Host);
  std::uninitialized_value_construct_n(reinterpret_cast<IndexFault*>(faults.get()), count);
  return faults;
}

}  // namespace

template <class Work>
void PlanRunner::guarded(Work&& work) {
  try {
    work();
  } catch (...) {
    submitter_.streams().drain();
    if (!has_enqueued_) plain_.frame->clear_faults();
    throw;
  }
}

template <class Work>
void PlanRunner::complete(Work&& work) {
  guarded([&] {
    work();
    origin().synchronize();
  });
}

template <class Work>
void PlanRunner::issue_via_origin(Stream& caller_stream, Work&& work) {
  caller_stream.record(*caller_.event);
  has_enqueued_ = true;
  guarded([&] {
    origin().wait(*caller_.event);
    work();
    origin().record(*caller_.event);
    caller_stream.wait(*caller_.event);
  });
}

template <class Work>
void PlanRunner::issue_directly(Stream& caller_stream, Work&& work) {
  if (async_runs_started_ > 0) origin().record(*caller_.event);
  caller_stream.wait(*caller_.event);
  has_enqueued_ = true;
  // Until the origin follows this run, nothing else keeps the next one, or the destructor, from it.
  issue_or_drain(caller_stream, [&] {
    work();
    caller_stream.record(*caller_.event);
    origin().wait(*caller_.event);
  });
}

PlanRunner::PlanRunner(std::shared_ptr<const VerifiedPlan> plan, Submission submission,
                       std::size_t units, int priority_level)
    : plan_(std::move(plan)),
      priority_level_(priority_level),
      arena_(allocate_arena(*plan_->device, plan_->program, plan_->scratch_bytes(), plan_->memory)),
      faults_(allocate_faults(*plan_)),
      buffers_(plan_->weights),
      scalars_(plan_->program),
      submitter_(*plan_, submission, units, priority_level) {
  const Program& program = plan_->program;
  allocate_together(*plan_->device, Memory::Device, program, belongs_to_caller, buffers_);
  allocate_together(*plan_->device, Memory::Host, program, &Tensor::on_host, buffers_);
  bound_buffers_ = buffers_;
  plain_.frame = make_frame(buffers_, faults_);

  complete([&] {
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      if (belongs_to_caller(program.tensors[id]))
        clear_tensor(origin(), program, id, buffers_[id].get());
    }
    // State is given its value only afterwards, so the warm-up leaves no trace.
    submitter_.warm_up(*plain_.frame);
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      if (program.tensors[id].role == Role::State) upload(id, program.tensors[id].value);
    }
  });
  plain_.frame->clear_faults();
}

std::vector<Array> PlanRunner::run(std::span<const Array> inputs) {
  check_enqueued_runs();
  await_updates_of(inputs);
  if (!staging_) staging_.emplace(*plan_, buffers_);
  complete([&] {
    staging_->upload(inputs, origin());
    submitter_.submit(plain_);
    staging_->download(origin());
  });
  plain_.frame->check_indices();
  return staging_->collect(inputs);
}

std::future<std::vector<Array>> PlanRunner::run_async(std::span<const Array> inputs) {
  await_updates_of(inputs);
  std::unique_ptr<AsyncSlot>& slot = async_slots_[async_runs_started_++ % async_slots_.size()];
  if (!slot) {
    std::vector<Buffer> own = buffers_;
    allocate_together(*plan_->device, Memory::Device, plan_->program, is_input_or_output, own);
    slot = std::make_unique<AsyncSlot>(*plan_, own, make_frame(own, allocate_faults(*plan_)),
                                       priority_level_);
  }
  return slot->start(inputs, submitter_);
}

void PlanRunner::run_bound() {
  check_enqueued_runs();
  Binding& binding = bound();
  complete([&] { submitter_.submit(binding); });
  binding.frame->check_indices();
}

void PlanRunner::enqueue(void* stream_handle) {
  Stream& caller_stream = wrap_caller_stream(stream_handle);
  Binding& binding = bound();
  issue_via_origin(caller_stream, [&] { submitter_.submit(binding); });
}

void PlanRunner::run_on(std::span<const ExternalBuffer> externals, void* stream_handle) {
  // A caller that never waits must still hear of a fault.
  if (plain_.frame->has_faults()) check_enqueued_runs();
  if (!binding_cache_) {
    binding_cache_.emplace(*plan_, buffers_, origin(), [this](const std::vector<Buffer>& buffers) {
      return make_frame(buffers, faults_);
    });
  }
  CachedBinding& entry = binding_cache_->choose(externals);
  const auto through_origin = [&] {
    binding_cache_->copy_in(entry, externals, origin());
    submitter_.submit(entry.binding);
    binding_cache_->copy_out(entry, externals, origin());
  };
  if (plan_->device->info().is_host && stream_handle == nullptr) {
    complete(through_origin);
    return plain_.frame->check_indices();
  }

  Stream& caller_stream = wrap_caller_stream(stream_handle);
  Graph* graph = nullptr;
  guarded([&] { graph = submitter_.graph_for(entry.binding); });
  if (graph == nullptr) return issue_via_origin(caller_stream, through_origin);
  issue_directly(caller_stream, [&] {
    binding_cache_->copy_in(entry, externals, caller_stream);
    submitter_.launch(*graph, caller_stream);
    binding_cache_->copy_out(entry, externals, caller_stream);
  });
}

void PlanRunner::synchronize() {
  for (const auto& slot : async_slots_) {
    if (slot) slot->wait();
  }
  complete([] {});
  check_enqueued_runs();
}

void PlanRunner::run_for_timing() {
  check_interrupt();
  complete([&] { submitter_.submit(plain_); });
  plain_.frame->clear_faults();
}

void PlanRunner::notice_new_kernels() {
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
  plain_.is_graph_current = bound_.is_graph_current = false;
  if (binding_cache_) binding_cache_->outdate_graphs();
  for (const auto& slot : async_slots_) {
    if (slot) slot->binding.is_graph_current = false;
  }
}

void PlanRunner::write(TensorId id, const Array& value) {
  complete([&] { upload(id, value); });
}

Array PlanRunner::read(TensorId id) {
  check_enqueued_runs();
  Array value(plan_->program.tensors[id].type);
  complete([&] {
    copy_tensor(origin(), plan_->program, id, value.bytes().data(), bound_buffers_[id].get());
  });
  return value;
}

std::unique_ptr<Frame> PlanRunner::make_frame(const std::vector<Buffer>& buffers,
                                              Buffer faults) const {
  return std::make_unique<Frame>(*plan_, buffers, arena_.get(), std::move(faults), scalars_);
}

/// Overlap is checked only now, so that callers can swap two buffers.
Binding& PlanRunner::bound() {
  if (!is_rebound_) return plain_;
  if (!bound_.frame) {
    std::vector<std::byte*> addresses;
    for (const TensorId id : inputs_and_outputs(plan_->program))
      addresses.push_back(bound_buffers_[id].get());
    check_overlap(plan_->program, addresses);
    bound_.frame = make_frame(bound_buffers_, faults_);
  }
  return bound_;
}

Stream& PlanRunner::wrap_caller_stream(void* stream_handle) {
  if (!caller_.event) caller_.event = plan_->device->create_event();
  if (!caller_.stream || caller_.handle != stream_handle) {
    caller_.stream = plan_->device->borrow_stream(stream_handle);
    BRAID_REQUIRE(caller_.stream, "a plan for {} cannot run on a CUDA stream",
                  plan_->device->info().name);
    // Last, so that a failure does not leave the earlier stream under the new handle.
    caller_.handle = stream_handle;
  }
  return *caller_.stream;
}

void PlanRunner::await_updates_of(std::span<const Array> inputs) {
  for (const auto& slot : async_slots_) {
    if (slot) slot->wait_if_it_updates(inputs);
  }
}

void PlanRunner::check_enqueued_runs() {
  if (!std::exchange(has_enqueued_, false)) return;
  try {
    complete([] {});
    plain_.frame->check_indices();
  } catch (const RunError& error) {
    fail<RunError>("in a run that was enqueued earlier, {}", error.what());
  }
}

void PlanRunner::upload(TensorId id, const Array& value) {
  copy_tensor(origin(), plan_->program, id, bound_buffers_[id].get(), value.bytes().data());
}

}  // namespace braid::scheduler
