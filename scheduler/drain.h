#pragma once

#include <braid/scheduler/device.h>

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

}  // namespace braid::scheduler
