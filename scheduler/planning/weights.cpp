#include <braid/ir/interrupt.h>
#include <braid/ir/weights.h>
#include <braid/scheduler/device/drain.h>
#include <braid/scheduler/planning/buffers.h>
#include <braid/scheduler/planning/weights.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

namespace braid::scheduler {
namespace {

/// Of the first and last few elements, which tell nearly all constants apart.
std::uint64_t sample_hash(const Array& value) {
  constexpr std::size_t sample_bytes = 1024;
  const std::span bytes = value.bytes();
  const std::string_view all(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const std::hash<std::string_view> hash;
  if (all.size() <= 2 * sample_bytes) return hash(all);
  return hash(all.substr(0, sample_bytes)) + 3 * hash(all.substr(all.size() - sample_bytes)) +
         all.size();
}

bool are_equal(const Array& a, const Array& b) {
  return (a.type() == b.type() && a.bytes().data() == b.bytes().data()) || a == b;
}

/// Sets the buffers of the constants `ids`, to parts of one allocation.
void upload(const Program& program, const std::vector<TensorId>& ids,
            const std::vector<bool>& is_rounded, Device& device, std::vector<Buffer>& buffers) {
  const auto is_wanted = [&](const Tensor& tensor) {
    return std::ranges::binary_search(ids, static_cast<TensorId>(&tensor - program.tensors.data()));
  };
  allocate_together(device, Memory::Device, program, is_wanted, buffers);
  std::vector<float> rounded;
  const auto stream = device.create_stream(/*priority_level=*/0);
  issue_or_drain(*stream, [&] {
    for (const TensorId id : ids) {
      check_interrupt();
      const Array& value = program.tensors[id].value;
      if (is_rounded[id]) {
        const std::span exact = value.elements<float>();
        rounded.resize(exact.size());
        std::ranges::transform(exact, rounded.begin(), round_to_tf32);
        copy_tensor(*stream, program, id, buffers[id].get(),
                    std::as_bytes(std::span(rounded)).data());
        stream->synchronize();
      } else {
        copy_tensor(*stream, program, id, buffers[id].get(), value.bytes().data());
      }
    }
  });
  stream->synchronize();
}

}  // namespace

std::vector<bool> find_rounded_weights(const Program& program, Device& device,
                                       const KernelOptions& options) {
  std::vector<bool> is_rounded(program.tensors.size(), false);
  if (!options.allow_tf32) return is_rounded;
  std::vector<bool> is_read_exactly = is_rounded;
  for (const Instruction& instruction : program.instructions) {
    for (std::size_t input = 0; input < instruction.inputs.size(); ++input) {
      const TensorId id = instruction.inputs[input].tensor;
      if (program.tensors[id].role != Role::Constant) continue;
      if (input != 1 || !device.rounds_factor(instruction, options)) is_read_exactly[id] = true;
      is_rounded[id] = !is_read_exactly[id];
    }
  }
  return is_rounded;
}

float round_to_tf32(float value) {
  constexpr std::uint32_t dropped = 13;
  if (std::isnan(value)) return NAN;  // Its payload may lie in the bits that go.
  const auto bits = std::bit_cast<std::uint32_t>(value);
  const std::uint32_t almost_half = (1U << (dropped - 1)) - 1;
  return std::bit_cast<float>((bits + almost_half + (bits >> dropped & 1)) >> dropped << dropped);
}

struct PlacedWeights::Placed {
  std::shared_ptr<Device> device;  ///< First, so that it outlives the buffer.
  Array value;
  bool is_rounded;
  Buffer buffer;  ///< Null on the host, where kernels read `value`.

  [[nodiscard]] static Buffer share(const std::shared_ptr<Placed>& placed) {
    return {placed, placed->buffer ? placed->buffer.get() : placed->value.bytes().data()};
  }
};

std::vector<Buffer> PlacedWeights::place(Program& program, const std::shared_ptr<Device>& device,
                                         const KernelOptions& options) {
  const std::vector<bool> is_rounded = find_rounded_weights(program, *device, options);
  std::vector<Buffer> buffers(program.tensors.size());
  std::vector<TensorId> lacking;
  const std::scoped_lock lock(mutex_);
  for (TensorId id = 0; id < program.tensors.size(); ++id) {
    Tensor& tensor = program.tensors[id];
    // A plan must not depend on the model's file.
    if (tensor.role == Role::State) static_cast<void>(tensor.value.bytes());
    if (tensor.role != Role::Constant) continue;
    check_interrupt();
    if (const auto placed = find(tensor.value, *device, is_rounded[id])) {
      tensor.value = placed->value;
      buffers[id] = Placed::share(placed);
    } else {
      lacking.push_back(id);
    }
  }
  if (!lacking.empty() && !device->info().is_host)
    upload(program, lacking, is_rounded, *device, buffers);
  for (const TensorId id : lacking) {
    const auto placed = std::make_shared<Placed>(
        Placed{device, program.tensors[id].value, is_rounded[id], std::move(buffers[id])});
    add(placed);
    buffers[id] = Placed::share(placed);
  }
  return buffers;
}

std::shared_ptr<PlacedWeights::Placed> PlacedWeights::find(const Array& value, const Device& device,
                                                           bool is_rounded) {
  const auto search = [&](const Table& table, std::uint64_t key,
                          bool compares) -> std::shared_ptr<Placed> {
    for (auto [entry, end] = table.equal_range(key); entry != end; ++entry) {
      std::shared_ptr<Placed> placed = entry->second.lock();
      if (placed && placed->is_rounded == is_rounded &&
          placed->device->info().name == device.info().name &&
          (!compares || are_equal(placed->value, value)))
        return placed;
    }
    return nullptr;
  };
  const std::optional<std::uint64_t> id = weight_id(value);
  std::shared_ptr<Placed> placed = id ? search(by_identity_, *id, false) : nullptr;
  if (placed) return placed;
  // Two ways to a weight, as for two sizes, may end in the same bytes.
  placed = search(by_contents_, sample_hash(value), true);
  if (placed && id) by_identity_.emplace(*id, placed);
  return placed;
}

void PlacedWeights::add(const std::shared_ptr<Placed>& placed) {
  if (by_identity_.size() + by_contents_.size() >= sweep_at_) {
    for (Table* table : {&by_identity_, &by_contents_})
      std::erase_if(*table, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * (by_identity_.size() + by_contents_.size()) + 64;
  }
  if (const auto id = weight_id(placed->value)) by_identity_.emplace(*id, placed);
  by_contents_.emplace(sample_hash(placed->value), placed);
}

}  // namespace braid::scheduler
