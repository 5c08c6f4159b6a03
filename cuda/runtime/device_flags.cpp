#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/device_flags.h>

namespace braid::cuda {

DeviceFlags device_flags() {
  unsigned bits = 0;
  check(cudaGetDeviceFlags(&bits), "read the device's flags");
  return {.host_wait = static_cast<HostWait>(bits & cudaDeviceScheduleMask),
          .synchronous_copies = (bits & cudaDeviceSyncMemops) != 0};
}

void set_device_flags(const DeviceFlags& flags) {
  auto bits = static_cast<unsigned>(flags.host_wait);
  if (flags.synchronous_copies) bits |= cudaDeviceSyncMemops;
  check(cudaSetDeviceFlags(bits), "set the device's flags");
}

}  // namespace braid::cuda
