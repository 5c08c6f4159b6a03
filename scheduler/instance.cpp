#include <braid/ir/require.h>
#include <braid/scheduler/buffers.h>
#include <braid/scheduler/instance.h>

#include <algorithm>
#include <cstdint>

namespace braid::scheduler {
namespace {

bool belongs_to_caller(const Tensor& tensor) {
  return tensor.role == Role::Input || tensor.role == Role::Output || tensor.role == Role::State;
}

Buffer allocate_faults(const Plan& plan) {
  const auto count = std::ranges::count_if(
      plan.kernels, [](const auto& kernel) { return kernel && kernel->checks_indices; });
  return count == 0 ? nullptr : plan.device->allocate(count * sizeof(IndexFault), Memory::Host);
}

}  // namespace

template <class Work>
void Instance::complete(Work&& work) {
  try {
    work();
    streams_.origin().synchronize();
  } catch (...) {
    streams_.drain();
    throw;
  }
}

Instance::Instance(std::shared_ptr<const Plan> plan, Submission submission, std::size_t units,
                   std::unique_ptr<Executor> executor)
    : plan_(std::move(plan)),
      submission_(submission),
      arena_(
          plan_->device->allocate(std::max(plan_->memory.arena_bytes, alignment), Memory::Device)),
      faults_(allocate_faults(*plan_)),
      buffers_(plan_->weights),
      streams_(*plan_) {
  const Program& program = plan_->program;
  Device& device = *plan_->device;
  allocate_together(device, Memory::Device, program, belongs_to_caller, buffers_);
  allocate_together(device, Memory::Host, program, &Tensor::on_host, buffers_);
  for (const Buffer& buffer : buffers_) bound_addresses_.push_back(buffer.get());
  plain_ = make_binding(bound_addresses_);
  if (submission == Submission::Units) {
    if (!executor) executor = make_tbb_executor(units, plan_->schedule.streams);
    controller_.emplace(plan_->schedule, streams_, units, std::move(executor));
  }

  complete([&] {
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      const std::size_t bytes = program.tensors[id].type.bytes();
      if (belongs_to_caller(program.tensors[id]) && bytes > 0) {
        streams_.origin().clear(buffers_[id].get(), bytes);
      }
    }
    // Libraries finish setting up on first use, which a capture would forbid. State is given its
    // value only after this run, so the run leaves no trace.
    if (submission == Submission::Replay && !device.info().is_host)
      streams_.issue_all(plain_->frame);
    for (TensorId id = 0; id < program.tensors.size(); ++id) {
      const Tensor& tensor = program.tensors[id];
      if (tensor.role == Role::State) upload(buffers_[id].get(), tensor.value);
    }
  });
}

std::vector<Array> Instance::run(std::span<const Array> inputs) {
  const Program& program = plan_->program;
  std::vector<Array> outputs;
  for (const TensorId id : program.outputs) outputs.emplace_back(program.tensors[id].type);

  complete([&] {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      upload(buffers_[program.inputs[i]].get(), inputs[i]);
    }
    submit(*plain_);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      download(outputs[i], buffers_[program.outputs[i]].get());
    }
  });
  plain_->frame.check_indices();

  // Only now, so that a failed run leaves the caller's arrays as they were.
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const TensorId id = program.inputs[i];
    if (program.tensors[id].is_mutable) complete([&] { download(inputs[i], buffers_[id].get()); });
  }
  return outputs;
}

void Instance::run_bound() {
  if (is_rebound_ && !bound_) {
    check_bound_overlap();
    bound_ = make_binding(bound_addresses_);
  }
  Binding& binding = is_rebound_ ? *bound_ : *plain_;
  complete([&] { submit(binding); });
  binding.frame.check_indices();
}

void Instance::rehearse() {
  complete([&] { submit(*plain_); });
}

void Instance::bind(TensorId id, std::byte* memory, std::size_t bytes) {
  const Tensor& tensor = plan_->program.tensors[id];
  BRAID_REQUIRE(bytes >= tensor.type.bytes(),
                "'{}' is {} and needs {} bytes, but the buffer has {}", tensor.name,
                to_string(tensor.type), tensor.type.bytes(), bytes);
  if (tensor.type.bytes() == 0 || memory == bound_addresses_[id]) return;
  BRAID_REQUIRE(memory != nullptr && plan_->device->can_reach(memory),
                "the buffer for '{}' is not memory that {} can use", tensor.name,
                plan_->device->info().name);
  BRAID_REQUIRE(reinterpret_cast<std::uintptr_t>(memory) % alignment == 0,
                "the buffer for '{}' is not aligned to {} bytes", tensor.name, alignment);
  bound_addresses_[id] = memory;
  bound_.reset();
  is_rebound_ = true;
}

void Instance::write(TensorId id, const Array& value) {
  complete([&] { upload(bound_addresses_[id], value); });
}

Array Instance::read(TensorId id) {
  Array value(plan_->program.tensors[id].type);
  complete([&] { download(value, bound_addresses_[id]); });
  return value;
}

std::unique_ptr<Instance::Binding> Instance::make_binding(
    const std::vector<std::byte*>& addresses) {
  return std::make_unique<Binding>(*plan_, addresses, arena_.get(),
                                   reinterpret_cast<IndexFault*>(faults_.get()));
}

/// The plan was verified for tensors that share no bytes. This is left until the run so that
/// callers can swap two buffers.
void Instance::check_bound_overlap() const {
  const Program& program = plan_->program;
  std::vector<TensorId> bound = program.inputs;
  bound.insert(bound.end(), program.outputs.begin(), program.outputs.end());
  const auto begin = [&](TensorId id) {
    return reinterpret_cast<std::uintptr_t>(bound_addresses_[id]);
  };
  const auto end = [&](TensorId id) { return begin(id) + program.tensors[id].type.bytes(); };
  for (const TensorId written : bound) {
    const Tensor& tensor = program.tensors[written];
    if (tensor.role == Role::Input && !tensor.is_mutable) continue;
    for (const TensorId other : bound) {
      BRAID_REQUIRE(other == written || std::max(begin(written), begin(other)) >=
                                            std::min(end(written), end(other)),
                    "the buffer for '{}', which the program writes, overlaps the buffer for '{}'",
                    tensor.name, program.tensors[other].name);
    }
  }
}

void Instance::submit(Binding& binding) {
  binding.frame.clear_faults();
  switch (submission_) {
    case Submission::InOrder:
      return streams_.issue_all(binding.frame);
    case Submission::Units:
      return controller_->issue_all(binding.frame);
    case Submission::Replay:
      if (!binding.graph) {
        binding.graph =
            plan_->device->capture(streams_.origin(), [&] { streams_.issue_all(binding.frame); });
      }
      return binding.graph->launch(streams_.origin());
  }
}

void Instance::upload(std::byte* to, const Array& value) {
  if (value.size() > 0) streams_.origin().copy(to, value.bytes().data(), value.bytes().size());
}

void Instance::download(const Array& value, const std::byte* from) {
  if (value.size() > 0) streams_.origin().copy(value.bytes().data(), from, value.bytes().size());
}

}  // namespace braid::scheduler
