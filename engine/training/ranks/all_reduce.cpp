#include <braid/engine/ranks.h>
#include <braid/engine/runtime/backends.h>
#include <braid/engine/training/ranks/mpi.h>
#include <braid/ir/functions.h>
#include <braid/ir/operator.h>
#include <braid/ir/require.h>
#include <braid/ir/view.h>
#include <braid/scheduler/device/blocking_task.h>

#ifdef BRAID_WITH_NCCL
#include <braid/cuda/nccl.h>
#endif

#include <algorithm>
#include <array>
#include <optional>

namespace braid {
namespace {

#ifdef BRAID_WITH_NCCL
using cuda::Nccl;
#else
struct Nccl {
  template <class Broadcast>
  Nccl(int /*gpu*/, int /*rank*/, int /*ranks*/, const Broadcast& /*broadcast*/) {
    fail<UnsupportedError>("this build of Braid has no NCCL; install its headers and build again");
  }
  void mean_into(const Value& /*mean*/, const Value& /*own*/) const {}
  void check() const {}
  void abort() const {}
};
#endif

constexpr std::string_view scope_name = "all_reduce";

std::optional<InstructionId> last_all_reduce(const Program& program) {
  for (InstructionId id = program.instructions.size(); id-- > 0;) {
    const Instruction& instruction = program.instructions[id];
    if (is_opaque(instruction) && instruction.name.ends_with(scope_name)) return id;
  }
  return std::nullopt;
}

Value mean_on_gpu(const Nccl& nccl, const Value& value) {
  Builder& builder = value.builder();
  Value own = value;
  if (!is_contiguous(value.view())) {
    own = builder.buffer(value.view().type());
    builder.assign(own, value);
  }
  Value mean = builder.buffer(value.view().type());
  nccl.mean_into(mean, own);
  return mean;
}

Value mean_on_host(const Value& value, int ranks, Ranks::Seconds timeout) {
  constexpr double latency_us = 20;
  constexpr double bytes_per_us = 1e3;
  const TensorType type = value.view().type();
  const double cost_us = latency_us + static_cast<double>(type.bytes()) / bytes_per_us;
  const auto sum = [=](std::span<const Array> own, std::span<const Array> total) {
    if (ranks > 1) return mpi::sum(own[0], total[0], timeout);
    std::ranges::copy(own[0].bytes(), total[0].bytes().begin());
  };
  Builder& builder = value.builder();
  const Builder::Scope scope(builder, scope_name);
  return builder.host_task({value}, {type}, scheduler::BlockingTask{sum, cost_us})[0] *
         (1.0 / ranks);
}

}  // namespace

struct AllReduce::Gpu : Nccl {
  using Nccl::Nccl;
};

AllReduce::AllReduce(const Ranks& ranks, std::string_view device) : ranks_(ranks) {
  const scheduler::DeviceInfo info = open_device(device)->info();
  std::array<double, 1> gpus = {info.is_host ? 0.0 : 1.0};
  ranks.sum(gpus);
  BRAID_REQUIRE(gpus[0] == 0 || gpus[0] == ranks.count(),
                "only {} of the {} ranks have a GPU; all must, or none", gpus[0], ranks.count());
  if (info.is_host) return;
  const auto broadcast = [&](std::span<std::byte> bytes) {
    if (ranks.uses_mpi_) mpi::broadcast(bytes, ranks.timeout_);
  };
  const int gpu = std::stoi(info.name.substr(info.name.find(':') + 1));
  gpu_ = std::make_shared<const Gpu>(gpu, ranks.rank(), ranks.count(), broadcast);
}

Value AllReduce::mean(const Value& value) const {
  BRAID_REQUIRE(value.dtype() == DType::Float32 || value.dtype() == DType::Float64,
                "an all-reduce takes float32 or float64, not {}", to_string(value.dtype()));
  if (value.view().size() == 0) return value;
  Builder& builder = value.builder();
  const std::optional<InstructionId> previous = last_all_reduce(builder.program());
  Value mean =
      gpu_ ? mean_on_gpu(*gpu_, value) : mean_on_host(value, ranks_.count(), ranks_.timeout_);
  if (previous) builder.order(*previous, *last_all_reduce(builder.program()));
  return mean;
}

std::vector<Array> AllReduce::await(std::future<std::vector<Array>> run) const {
  constexpr std::chrono::milliseconds interval(100);
  const auto start = std::chrono::steady_clock::now();
  while (gpu_ && run.wait_for(interval) != std::future_status::ready) {
    try {
      gpu_->check();
      if (std::chrono::steady_clock::now() - start > ranks_.timeout_) {
        fail<RunError>("rank {} waited {} s for the other ranks; one has died or is stuck",
                       ranks_.rank(), ranks_.timeout_.count());
      }
    } catch (const RunError&) {
      gpu_->abort();
      throw;
    }
  }
  return run.get();
}

}  // namespace braid
