#pragma once

#include <braid/engine/devices.h>

#include <gtest/gtest.h>

#include <cstdlib>
#include <string_view>

namespace braid::testing {

inline bool gpu_is_required() {
  const char* setting = std::getenv("BRAID_REQUIRE_GPU");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace braid::testing

/// Leaves the test if there is no GPU: as skipped, or as failed under BRAID_REQUIRE_GPU=1.
#define BRAID_NEEDS_GPU()                                                        \
  do {                                                                           \
    const std::string why_no_gpu = ::braid::survey_devices().why_no_gpu;         \
    if (why_no_gpu.empty()) break;                                               \
    if (::braid::testing::gpu_is_required()) FAIL() << "no GPU: " << why_no_gpu; \
    GTEST_SKIP() << "no GPU: " << why_no_gpu;                                    \
  } while (false)
