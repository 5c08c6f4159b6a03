#pragma once

#include <memory>
#include <type_traits>
#include <utility>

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

/// The same for a handle that is a number, where zero means none.
template <class Handle, auto Destroy>
class NumberOwner {
 public:
  explicit NumberOwner(Handle handle) : handle_(handle) {}
  NumberOwner(NumberOwner&& other) noexcept : handle_(std::exchange(other.handle_, 0)) {}
  NumberOwner& operator=(NumberOwner&& other) noexcept {
    NumberOwner taken(std::move(other));
    std::swap(handle_, taken.handle_);
    return *this;
  }
  ~NumberOwner() {
    if (handle_ != 0) static_cast<void>(Destroy(handle_));
  }

  [[nodiscard]] Handle get() const { return handle_; }

 private:
  Handle handle_;
};

}  // namespace braid::cuda
