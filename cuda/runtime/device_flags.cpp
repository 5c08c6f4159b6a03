#include <braid/cuda/runtime/check.h>
#include <braid/cuda/runtime/device_flags.h>

namespace braid::cuda {

DeviceFlags device_flags() {
  const unsigned bits = result_of("read the device's flags", cudaGetDeviceFlags);
  return {.host_wait = static_cast<HostWait>(bits & cudaDeviceScheduleMask),
          .synchronous_copies = (bits & cudaDeviceSyncMemops) != 0};
}

void set_device_flags(const DeviceFlags& flags) {
  auto bits = static_cast<unsigned>(flags.host_wait);
  if (flags.synchronous_copies) bits |= cudaDeviceSyncMemops;
  check(cudaSetDeviceFlags(bits), "set the device's flags");
}

}  // namespace braid::cuda
