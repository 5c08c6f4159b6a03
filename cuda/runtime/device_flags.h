#pragma once

#include <cuda_runtime_api.h>

namespace braid::cuda {

/// What a host thread does while it waits for the device.
enum class HostWait : unsigned {
  Auto = cudaDeviceScheduleAuto,
  Spin = cudaDeviceScheduleSpin,
  Yield = cudaDeviceScheduleYield,
  Sleep = cudaDeviceScheduleBlockingSync,
};

struct DeviceFlags {
  HostWait host_wait = HostWait::Auto;
  bool synchronous_copies = false;  ///< cudaMemcpy and cudaMemset return only once they are done.

  friend bool operator==(const DeviceFlags&, const DeviceFlags&) = default;
};

/// Of the current device. They hold for every thread and library in the process.
[[nodiscard]] DeviceFlags device_flags();
void set_device_flags(const DeviceFlags& flags);

}  // namespace braid::cuda
