#include <braid/scheduler/execution/binding_cache.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <cstdint>
#include <utility>

namespace braid::scheduler {
namespace {

constexpr std::size_t most_exact_entries = 16;
constexpr std::size_t most_steady_entries = 128;  // One plan may serve each block of a deep model.

/// A CPU kernel needs only whole elements, and weights that are mapped from a file have no more.
constexpr std::size_t host_alignment = alignof(double);

/// Hits that are further apart do not add up. Otherwise, a caller with hundreds of sizes would in
/// time get several graphs for each, and gain little from any.
constexpr std::uint64_t most_runs_between_hits = 64;

CachedBinding* bring_to_front(std::list<CachedBinding>& entries,
                              const std::vector<std::byte*>& key) {
  const auto found = std::ranges::find(entries, key, &CachedBinding::key);
  if (found == entries.end()) return nullptr;
  entries.splice(entries.begin(), entries, found);
  return &entries.front();
}

}  // namespace

bool is_aligned_for(const Device& device, const std::byte* memory) {
  const std::size_t step = device.info().is_host ? host_alignment : alignment;
  return memory != nullptr && reinterpret_cast<std::uintptr_t>(memory) % step == 0;
}

BindingCache::BindingCache(const VerifiedPlan& plan, std::vector<Buffer> own, Stream& origin,
                           FrameMaker make_frame)
    : plan_(plan), own_(std::move(own)), origin_(origin), make_frame_(std::move(make_frame)) {
  for (const TensorId id : inputs_and_outputs(plan.program)) {
    const Tensor& tensor = plan.program.tensors[id];
    const bool is_input = tensor.role == Role::Input;
    ports_.push_back({id, tensor.type.bytes(), is_input, !is_input || tensor.is_mutable});
  }
  key_.resize(ports_.size());
}

CachedBinding& BindingCache::choose(std::span<const ExternalBuffer> externals, std::uint64_t run) {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (externals[i].bytes < ports_[i].bytes)
      require_room(plan_.program.tensors[ports_[i].id], externals[i].bytes);
    key_[i] = externals[i].memory;
  }
  CachedBinding* entry = bring_to_front(exact_, key_);
  if (entry == nullptr) {
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      if (!externals[i].is_steady || key_[i] == nullptr) require_reach(i, key_[i]);
    }
    check_overlap(plan_.program, key_);
    // Addresses that come and go must not cost a capture every few runs.
    if (make_room(exact_, most_exact_entries)) hit_threshold_ *= 2;
    entry = &exact_.emplace_front(CachedBinding{key_});
  }
  if (entry->is_prepared) return *entry;
  if (run - std::exchange(entry->last_run, run) > most_runs_between_hits) entry->hits = 0;
  CachedBinding& fallback = steady_entry(externals);
  if (++entry->hits < hit_threshold_) return fallback;
  prepare(*entry);
  return *entry;
}

void BindingCache::copy_in(const CachedBinding& entry, std::span<const ExternalBuffer> externals,
                           Stream& stream) const {
  for (const std::size_t i : entry.copied) {
    const TensorId id = ports_[i].id;
    if (ports_[i].is_read)
      copy_tensor(stream, plan_.program, id, own_[id].get(), externals[i].memory);
  }
}

void BindingCache::copy_out(const CachedBinding& entry, std::span<const ExternalBuffer> externals,
                            Stream& stream) const {
  for (const std::size_t i : entry.copied) {
    const TensorId id = ports_[i].id;
    if (ports_[i].is_written)
      copy_tensor(stream, plan_.program, id, externals[i].memory, own_[id].get());
  }
}

void BindingCache::for_each_binding(const std::function<void(Binding&)>& visit) {
  for (CachedBinding& entry : exact_) visit(entry.binding);
  for (CachedBinding& entry : steady_) visit(entry.binding);
}

CachedBinding& BindingCache::steady_entry(std::span<const ExternalBuffer> externals) {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (!externals[i].is_steady) key_[i] = nullptr;
  }
  if (CachedBinding* known = bring_to_front(steady_, key_)) return *known;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (externals[i].is_steady) require_reach(i, key_[i]);
  }
  CachedBinding entry{key_};
  prepare(entry);
  make_room(steady_, most_steady_entries);
  return steady_.emplace_front(std::move(entry));
}

void BindingCache::require_reach(std::size_t port, const std::byte* memory) const {
  if (ports_[port].bytes > 0)
    require_reachable(*plan_.device, plan_.program.tensors[ports_[port].id], memory);
}

void BindingCache::prepare(CachedBinding& entry) {
  std::vector<Buffer> buffers = own_;
  entry.copied.clear();
  bool is_any_in_place = false;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].bytes == 0) continue;
    std::byte* memory = entry.key[i];
    if (is_aligned_for(*plan_.device, memory)) {
      buffers[ports_[i].id] = Buffer(Buffer(), memory);
      is_any_in_place = true;
    } else {
      entry.copied.push_back(i);
    }
  }
  if (is_any_in_place) {
    entry.binding.frame = make_frame_(buffers);
    ++frames_;
  }
  entry.is_prepared = true;
}

bool BindingCache::make_room(std::list<CachedBinding>& entries, std::size_t most) {
  if (entries.size() < most) return false;
  const bool was_prepared = entries.back().binding.frame != nullptr;
  if (was_prepared) {
    origin_.synchronize();  // A run in flight may refer to its frame.
    --frames_;
  }
  entries.pop_back();
  return was_prepared;
}

}  // namespace braid::scheduler
