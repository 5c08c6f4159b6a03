#pragma once

#include <braid/scheduler/device/device.h>

#include <exception>

namespace braid::scheduler {

/// Waits for a stream's work while cleaning up.
inline void drain(Stream& stream) noexcept {
  try {
    stream.synchronize();
  } catch (const std::exception&) {
    // The failure that led here is the one to report.
  }
}

/// Issues `work` to `stream`. If that fails, nothing is left in flight: it might refer to memory
/// that the exception frees.
template <class Work>
void issue_or_drain(Stream& stream, Work&& work) {
  try {
    work();
  } catch (...) {
    drain(stream);
    throw;
  }
}

}  // namespace braid::scheduler
