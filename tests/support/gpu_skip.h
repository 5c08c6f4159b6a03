#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <string_view>

namespace braid::testing {

inline bool gpu_is_required() {
  const char* setting = std::getenv("BRAID_REQUIRE_GPU");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace braid::testing

/// Leaves the test unless `reason` is empty: as skipped, or as failed under BRAID_REQUIRE_GPU=1.
#define BRAID_SKIP_WITHOUT_GPU(reason)                                           \
  do {                                                                           \
    const std::string why_no_gpu = (reason);                                     \
    if (why_no_gpu.empty()) break;                                               \
    if (::braid::testing::gpu_is_required()) FAIL() << "no GPU: " << why_no_gpu; \
    GTEST_SKIP() << "no GPU: " << why_no_gpu;                                    \
  } while (false)
