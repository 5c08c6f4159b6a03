#pragma once

#include <memory>
#include <type_traits>

namespace braid::cuda {

/// Ignores the status: a destructor cannot report it, and after a device fault or at exit every
/// call fails.
template <auto Destroy>
struct DestroyWith {
  void operator()(auto* handle) const noexcept { static_cast<void>(Destroy(handle)); }
};

/// The move-only owner of a C handle.
template <class Handle, auto Destroy>
using Owner = std::unique_ptr<std::remove_pointer_t<Handle>, DestroyWith<Destroy>>;

}  // namespace braid::cuda
