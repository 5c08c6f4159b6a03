#pragma once

#include <braid/scheduler/device/device.h>

#include <atomic>
#include <cstdint>
#include <memory>

namespace braid::testing {

/// Which calls of a device fail, and how.
struct Fault {
  enum class Kind : std::uint8_t {
    Refusal,      ///< One call throws RunError.
    OutOfMemory,  ///< One call throws std::bad_alloc.
    Breakdown,    ///< That call and all later ones throw RunError.
  };

  Kind kind;
  int call;  ///< Counted from 0, over the device and its streams and graphs.

  std::atomic<int> calls = 0;
  std::atomic<const char*> struck = nullptr;  ///< The name of the first call that failed.
};

/// `device`, failing as `fault` says. It and all that it makes own a share of `fault`, whose use
/// count so shows a leak.
std::shared_ptr<scheduler::Device> with_fault(std::shared_ptr<scheduler::Device> device,
                                              std::shared_ptr<Fault> fault);

}  // namespace braid::testing
