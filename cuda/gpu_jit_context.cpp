#include <braid/cuda/cards.h>
#include <braid/cuda/gpu_jit_context.h>
#include <braid/ir/require.h>

namespace braid::cuda {

GpuJitContext::GpuJitContext(const Context& context)
    : context_(context),
      card_(describe_card(context)),
      compiler_(card_.architecture, DiskCache::for_user(),
                card_.architecture == card_.hardware_architecture ? Code::Native : Code::Portable) {
}

std::shared_ptr<const Function> GpuJitContext::load(const std::string& source,
                                                    const std::string& name,
                                                    const LaunchShape& shape) {
  std::unique_lock table_lock(table_mutex_);
  if (table_.size() >= sweep_at_) {
    std::erase_if(table_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * table_.size() + 64;
  }
  std::shared_ptr<Loaded> loaded = table_[source].lock();
  if (!loaded) table_[source] = loaded = std::make_shared<Loaded>();
  table_lock.unlock();

  const std::scoped_lock lock(loaded->mutex);
  const Context::Scope scope(context_);
  if (!loaded->function)
    loaded->function.emplace(compiler_.compile(source), name.c_str(), card_.shared_bytes_per_block);
  if (!loaded->function->fits(shape)) fail<DoesNotFit>("the kernel {} does not fit this GPU", name);
  return {loaded, &*loaded->function};
}

void GpuJitContext::with_streams(const std::function<void(std::span<StreamContext>)>& use) {
  const std::scoped_lock lock(streams_mutex_);
  const Context::Scope scope(context_);
  streams_.resize(stream_count);
  use(streams_);
}

}  // namespace braid::cuda
