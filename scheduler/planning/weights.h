#pragma once

#include <braid/ir/program.h>
#include <braid/scheduler/device/device.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace braid::scheduler {

/// For each tensor, whether it is a constant that all its readers would round to TF32. The device's
/// copy is then rounded once and for all.
[[nodiscard]] std::vector<bool> find_rounded_weights(const Program& program, Device& device,
                                                     const KernelOptions& options);

/// To the nearest, and between two to the even.
[[nodiscard]] float round_to_tf32(float value);

/// The constants that living plans have put on a device, so that each is there, and on the host,
/// only once. A weight is found by its identity, and any other array by its contents. Threads may
/// share the table.
class PlacedWeights {
 public:
  /// A buffer for each tensor, set for the constants. A constant that is equal to an earlier plan's
  /// gets that plan's buffer, and its array too.
  [[nodiscard]] std::vector<Buffer> place(Program& program, const std::shared_ptr<Device>& device,
                                          const KernelOptions& options);

 private:
  struct Placed;
  using Table = std::unordered_multimap<std::uint64_t, std::weak_ptr<Placed>>;

  [[nodiscard]] std::shared_ptr<Placed> find(const Array& value, const Device& device,
                                             bool is_rounded);
  void add(const std::shared_ptr<Placed>& placed);

  std::mutex mutex_;
  Table by_identity_;
  Table by_contents_;
  std::size_t sweep_at_ = 0;
};

}  // namespace braid::scheduler
