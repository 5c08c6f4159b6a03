#pragma once

#include <braid/ir/array.h>
#include <braid/scheduler/device/device.h>

#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

namespace braid::stages {

/// A tensor between stages. It has its elements on the device, on the host, or both.
struct Held {
  TensorType type;
  scheduler::Buffer memory;
  std::optional<Array> value;
  bool is_known = false;  ///< Its value follows from sizes, and is compiled into its readers.
};

/// The same elements.
[[nodiscard]] Held reshaped(Held tensor, const Shape& shape);

/// The memory in which one call at a time keeps values between its stages. Like calls get the same
/// addresses, so their plans soon run in place.
class Memory {
 public:
  explicit Memory(std::shared_ptr<scheduler::Device> device);
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  /// It must be let go before this goes.
  [[nodiscard]] Held allocate(const TensorType& type);

  /// Its address on the device, where it is once `finish` has returned.
  [[nodiscard]] std::byte* upload(Held& tensor);

  /// Gives it a `value`, which is right once `finish` has returned.
  void start_download(Held& tensor);

  /// To the device's memory or the host's, by the time that `finish` returns.
  void copy(std::byte* to, const Held& tensor);

  /// The elements of all `parts`, end to end.
  [[nodiscard]] Held join(std::span<const Held> parts, const TensorType& type);

  void finish();

  /// Frees the blocks that many calls in a row have done without.
  void end_call();

 private:
  struct Block {
    scheduler::Buffer memory;
    std::size_t last_call = 0;
  };

  /// By address.
  using FreeBlocks = std::map<const std::byte*, Block>;

  std::shared_ptr<scheduler::Device> device_;
  std::map<std::size_t, FreeBlocks> free_;  ///< By size.
  std::unique_ptr<scheduler::Stream> stream_;
  std::vector<Held> being_copied_;
  std::size_t calls_ = 0;
};

}  // namespace braid::stages
