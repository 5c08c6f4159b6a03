#include <braid/cuda/gpu_jit_context.h>

namespace braid::cuda {
namespace {

Card describe_card(const Context& context) {
  const double transfers_per_us = 2e-3 * context.attribute(cudaDevAttrMemoryClockRate);
  return {
    .architecture = 10 * context.attribute(cudaDevAttrComputeCapabilityMajor) +
                    context.attribute(cudaDevAttrComputeCapabilityMinor),
    .multiprocessors = context.attribute(cudaDevAttrMultiProcessorCount),
    .shared_bytes_per_block = context.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
    .bytes_per_us = transfers_per_us * context.attribute(cudaDevAttrGlobalMemoryBusWidth) / 8,
    .cycles_per_us = 1e-3 * context.attribute(cudaDevAttrClockRate),
    .cache_bytes = static_cast<double>(context.attribute(cudaDevAttrL2CacheSize)),
#if CUDART_VERSION >= 12030
    .is_shared = context.attribute(cudaDevAttrMpsEnabled) != 0,
#endif
  };
}

}  // namespace

GpuJitContext::GpuJitContext(const Context& context)
    : context_(context),
      card_(describe_card(context)),
      compiler_(card_.architecture, DiskCache::for_user()) {}

std::shared_ptr<const Function> GpuJitContext::load(const std::string& source,
                                                    const std::string& name) {
  std::unique_lock table_lock(table_mutex_);
  if (table_.size() >= sweep_at_) {
    std::erase_if(table_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * table_.size() + 64;
  }
  std::shared_ptr<Loaded> loaded = table_[source].lock();
  if (!loaded) table_[source] = loaded = std::make_shared<Loaded>();
  table_lock.unlock();

  const std::scoped_lock lock(loaded->mutex);
  if (!loaded->function) {
    const std::string cubin = compiler_.compile(source);
    const Context::Scope scope(context_);
    loaded->function.emplace(cubin, name.c_str(), card_.shared_bytes_per_block);
  }
  return {loaded, &*loaded->function};
}

void GpuJitContext::with_streams(const std::function<void(std::span<StreamContext>)>& use) {
  const std::scoped_lock lock(streams_mutex_);
  const Context::Scope scope(context_);
  streams_.resize(stream_count);
  use(streams_);
}

}  // namespace braid::cuda
