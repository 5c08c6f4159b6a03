#include <braid/engine/stages/memory.h>
#include <braid/scheduler/device/drain.h>

#include <algorithm>
#include <bit>
#include <utility>

namespace braid::stages {

Held reshaped(Held tensor, const Shape& shape) {
  if (shape == tensor.type.shape) return tensor;
  tensor.type.shape = shape;
  if (tensor.value) {
    const auto owner = std::make_shared<Array>(std::move(*tensor.value));
    tensor.value = Array(tensor.type, {owner, owner->bytes().data()});
  }
  return tensor;
}

Memory::Memory(std::shared_ptr<scheduler::Device> device)
    : device_(std::move(device)),
      stream_(device_->create_stream(scheduler::Device::highest_priority_level)) {}

Held Memory::allocate(const TensorType& type) {
  // Four sizes to each doubling, so that nearby sizes share blocks and little is wasted.
  const std::size_t step = std::max(std::bit_floor(type.bytes()) / 4, scheduler::alignment);
  const std::size_t bytes = std::max((type.bytes() + step - 1) / step * step, step);
  FreeBlocks& free = free_[bytes];
  if (free.empty()) {
    const scheduler::Buffer fresh = device_->allocate(bytes, scheduler::Memory::Device);
    free[fresh.get()].memory = fresh;
  }
  const auto block = std::make_shared<FreeBlocks::node_type>(free.extract(free.begin()));
  block->mapped().last_call = calls_;
  const auto give_back = [&free, block](std::byte*) { free.insert(std::move(*block)); };
  return {.type = type, .memory = {block->mapped().memory.get(), give_back}};
}

std::byte* Memory::upload(Held& tensor) {
  if (tensor.memory) return tensor.memory.get();
  if (device_->info().is_host) return tensor.value->bytes().data();
  const scheduler::Buffer memory = allocate(tensor.type).memory;
  copy(memory.get(), tensor);
  tensor.memory = memory;
  return memory.get();
}

void Memory::start_download(Held& tensor) {
  if (tensor.value) return;
  tensor.value = Array(tensor.type);
  copy(tensor.value->bytes().data(), tensor);
}

void Memory::copy(std::byte* to, const Held& tensor) {
  if (tensor.type.bytes() == 0) return;
  being_copied_.push_back(tensor);
  stream_->copy(to, tensor.memory ? tensor.memory.get() : tensor.value->bytes().data(),
                tensor.type.bytes());
}

Held Memory::join(std::span<const Held> parts, const TensorType& type) {
  Held whole = allocate(type);
  std::byte* next = whole.memory.get();
  for (const Held& part : parts) {
    copy(next, part);
    next += part.type.bytes();
  }
  being_copied_.push_back(whole);
  return whole;
}

void Memory::finish() {
  if (being_copied_.empty()) return;
  stream_->synchronize();
  being_copied_.clear();
}

void Memory::end_call() {
  constexpr std::size_t most_idle_calls = 64;
  if (!being_copied_.empty()) scheduler::drain(*stream_);
  being_copied_.clear();
  if (++calls_ % most_idle_calls != 0) return;
  for (auto& [size, blocks] : free_) {
    std::erase_if(blocks, [&](const auto& block) {
      return block.second.last_call + most_idle_calls < calls_;
    });
  }
}

}  // namespace braid::stages
