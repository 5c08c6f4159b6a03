#pragma once

#include <braid/cuda/runtime/stream.h>
#include <braid/scheduler/device/device.h>

#include <array>
#include <memory>
#include <vector>

namespace braid::cuda {

using scheduler::Arguments;

/// A stream with library handles of its own, made on first use. One thread uses it at a time.
class StreamContext {
 public:
  enum class Library : std::uint8_t { Blas, Cublas, Dnn };

  StreamContext() = default;
  explicit StreamContext(Stream stream) : stream_(std::move(stream)) {}

  [[nodiscard]] const Stream& stream() const { return stream_; }

  /// `create` takes the stream and returns an owning pointer.
  template <class Handle, class Create>
  Handle handle(Library library, Create&& create) {
    std::shared_ptr<void>& owner = handles_[static_cast<std::size_t>(library)];
    if (!owner) owner = create(stream_);
    return static_cast<Handle>(owner.get());
  }

 private:
  Stream stream_;
  std::array<std::shared_ptr<void>, 3> handles_;
};

/// An instruction, lowered for a GPU: one of Braid's kernels, a library call, or several in turn.
class Kernel : public scheduler::Kernel {
 public:
  /// The stream's CUDA context is current.
  virtual void launch(StreamContext& stream_context, const Arguments& arguments) const = 0;
};

using KernelPointer = std::unique_ptr<Kernel>;

/// Launches each of `parts` in turn, with the same arguments.
[[nodiscard]] KernelPointer in_sequence(std::vector<KernelPointer> parts);
[[nodiscard]] KernelPointer in_sequence(KernelPointer first, KernelPointer second);

}  // namespace braid::cuda
