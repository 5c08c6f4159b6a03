#pragma once

#include <braid/scheduler/execution/submitter.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <memory>
#include <span>
#include <vector>

namespace braid::scheduler {

/// The caller's memory for an input or output, for one run.
struct ExternalBuffer {
  std::byte* memory = nullptr;
  std::size_t bytes = 0;
  bool is_steady = false;  ///< The address seldom changes, so never copy it if it is aligned.
};

/// Whether kernels can use the caller's memory where it is.
[[nodiscard]] bool is_aligned_for(const Device& device, const std::byte* memory);

/// A Binding for some addresses of the caller's. Buffers at those addresses are used in place, and
/// the rest are copied.
struct CachedBinding {
  std::vector<std::byte*> key;
  std::size_t hits = 0;
  std::uint64_t last_run = 0;
  bool is_prepared = false;
  std::vector<std::size_t> copied;  ///< Indices of the caller's buffers.
  Binding binding;  ///< It has no frame if all are copied, as the plain call's binding then serves.
};

/// Chooses the Binding for a run on the caller's memory. A graph freezes addresses, and capturing
/// one costs as much as many runs. So the caller's buffers are copied at first, and addresses that
/// keep coming back, as a caching allocator's do, get a binding of their own. There is a buffer for
/// each input and then each output, in the program's order.
class BindingCache {
 public:
  using FrameMaker = std::function<std::unique_ptr<Frame>(const std::vector<Buffer>&)>;

  /// `own` has the instance's buffer for each tensor, and all runs pass through `origin`.
  BindingCache(const VerifiedPlan& plan, std::vector<Buffer> own, Stream& origin,
               FrameMaker make_frame);

  /// Throws InputError if a buffer is too small, out of the device's reach, or overlaps one that
  /// the program writes. `run` counts the caller's runs, of whichever plan.
  CachedBinding& choose(std::span<const ExternalBuffer> externals, std::uint64_t run);

  void copy_in(const CachedBinding& entry, std::span<const ExternalBuffer> externals,
               Stream& stream) const;
  void copy_out(const CachedBinding& entry, std::span<const ExternalBuffer> externals,
                Stream& stream) const;

  void for_each_binding(const std::function<void(Binding&)>& visit);

  /// How many of its bindings have a frame.
  [[nodiscard]] std::size_t frames() const { return frames_; }

 private:
  struct Port {
    TensorId id;
    std::size_t bytes;
    bool is_read;
    bool is_written;
  };

  CachedBinding& steady_entry(std::span<const ExternalBuffer> externals);
  void require_reach(std::size_t port, const std::byte* memory) const;
  void prepare(CachedBinding& entry);

  /// Returns whether the evicted entry had been prepared.
  bool make_room(std::list<CachedBinding>& entries, std::size_t most);

  const VerifiedPlan& plan_;
  std::vector<Buffer> own_;
  Stream& origin_;
  FrameMaker make_frame_;
  std::vector<Port> ports_;
  std::vector<std::byte*> key_;
  std::list<CachedBinding> exact_;   ///< By all addresses. The most recently used first.
  std::list<CachedBinding> steady_;  ///< By the steady addresses alone.
  std::size_t frames_ = 0;
  std::size_t hit_threshold_ = 4;  ///< The hits after which an exact entry is prepared.
};

}  // namespace braid::scheduler
