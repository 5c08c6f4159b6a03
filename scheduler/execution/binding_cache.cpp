#include <braid/ir/require.h>
#include <braid/scheduler/execution/binding_cache.h>
#include <braid/scheduler/planning/buffers.h>

#include <algorithm>
#include <cstdint>

namespace braid::scheduler {
namespace {

constexpr std::size_t most_exact_routes = 16;
constexpr std::size_t most_steady_routes = 128;  // One plan may serve each block of a deep model.
constexpr std::size_t cache_line = 64;           // No CPU kernel can tell a coarser alignment.

Route* bring_to_front(std::list<Route>& routes, const std::vector<std::byte*>& key) {
  const auto found = std::ranges::find(routes, key, &Route::key);
  if (found == routes.end()) return nullptr;
  routes.splice(routes.begin(), routes, found);
  return &routes.front();
}

}  // namespace

Routes::Routes(const VerifiedPlan& plan, std::vector<Buffer> own, Stream& origin,
               FrameMaker make_frame)
    : plan_(plan), own_(std::move(own)), origin_(origin), make_frame_(std::move(make_frame)) {
  for (const TensorId id : inputs_and_outputs(plan.program)) {
    const Tensor& tensor = plan.program.tensors[id];
    const bool is_input = tensor.role == Role::Input;
    ports_.push_back({id, tensor.type.bytes(), is_input, !is_input || tensor.is_mutable});
  }
  key_.resize(ports_.size());
}

Route& Routes::choose(std::span<const Loan> loans) {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (loans[i].bytes < ports_[i].bytes)
      require_room(plan_.program.tensors[ports_[i].id], loans[i].bytes);
    key_[i] = loans[i].memory;
  }
  Route* route = bring_to_front(exact_, key_);
  if (route == nullptr) {
    for (std::size_t i = 0; i < ports_.size(); ++i) {
      if (!loans[i].is_steady || key_[i] == nullptr) require_reach(i, key_[i]);
    }
    check_overlap(plan_.program, key_);
    // Addresses that come and go must not cost a capture every few runs.
    if (make_room(exact_, most_exact_routes)) patience_ *= 2;
    route = &exact_.emplace_front(Route{key_});
  }
  if (route->binding.frame) return *route;
  Route& fallback = steady_route(loans);
  if (++route->sightings < patience_) return fallback;
  prepare(*route);
  return *route;
}

void Routes::copy_in(const Route& route, std::span<const Loan> loans, Stream& stream) const {
  for (const std::size_t i : route.copied) {
    const TensorId id = ports_[i].id;
    if (ports_[i].is_read) copy_tensor(stream, plan_.program, id, own_[id].get(), loans[i].memory);
  }
}

void Routes::copy_out(const Route& route, std::span<const Loan> loans, Stream& stream) const {
  for (const std::size_t i : route.copied) {
    const TensorId id = ports_[i].id;
    if (ports_[i].is_written)
      copy_tensor(stream, plan_.program, id, loans[i].memory, own_[id].get());
  }
}

void Routes::outdate_graphs() {
  for (Route& route : exact_) route.binding.is_graph_current = false;
  for (Route& route : steady_) route.binding.is_graph_current = false;
}

Route& Routes::steady_route(std::span<const Loan> loans) {
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (!loans[i].is_steady) key_[i] = nullptr;
  }
  if (Route* known = bring_to_front(steady_, key_)) return *known;
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (loans[i].is_steady) require_reach(i, key_[i]);
  }
  Route route{key_};
  prepare(route);
  make_room(steady_, most_steady_routes);
  return steady_.emplace_front(std::move(route));
}

void Routes::require_reach(std::size_t port, const std::byte* memory) const {
  if (ports_[port].bytes > 0)
    require_reachable(*plan_.device, plan_.program.tensors[ports_[port].id], memory);
}

void Routes::prepare(Route& route) const {
  const std::size_t step = plan_.device->info().is_host ? cache_line : alignment;
  std::vector<Buffer> buffers = own_;
  route.copied.clear();
  for (std::size_t i = 0; i < ports_.size(); ++i) {
    if (ports_[i].bytes == 0) continue;
    std::byte* memory = route.key[i];
    if (memory != nullptr && reinterpret_cast<std::uintptr_t>(memory) % step == 0) {
      buffers[ports_[i].id] = Buffer(Buffer(), memory);
    } else {
      route.copied.push_back(i);
    }
  }
  route.binding.frame = make_frame_(buffers);
}

bool Routes::make_room(std::list<Route>& routes, std::size_t most) const {
  if (routes.size() < most) return false;
  const bool was_prepared = routes.back().binding.frame != nullptr;
  if (was_prepared) origin_.synchronize();  // A run in flight may refer to its frame.
  routes.pop_back();
  return was_prepared;
}

}  // namespace braid::scheduler
