#pragma once

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <string>
#include <string_view>
#include <vector>

namespace braid::cuda {

/// What the parent passed to `passes_in_child`, or null in the parent. Starts the child's timeout.
inline const char* message_from_parent() {
  const char* message = std::getenv("BRAID_TEST_CHILD");
  if (message != nullptr) alarm(20);
  return message;
}

/// Runs the current test again in a fresh process, as CUDA does not survive a fork.
inline bool passes_in_child(const std::string& message = "") {
  const ::testing::TestInfo& test = *::testing::UnitTest::GetInstance()->current_test_info();
  std::string program = "/proc/self/exe";
  std::string filter = std::string("--gtest_filter=") + test.test_suite_name() + "." + test.name();
  std::string brief = "--gtest_brief=1";
  const std::array<char*, 4> arguments{program.data(), filter.data(), brief.data(), nullptr};

  std::string greeting = "BRAID_TEST_CHILD=" + message;
  std::string never_skip = "BRAID_REQUIRE_GPU=1";
  std::vector<char*> environment{greeting.data(), never_skip.data()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (!text.starts_with("GTEST_") && !text.starts_with("BRAID_")) environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  pid_t child = 0;
  int status = -1;
  return posix_spawn(&child, program.c_str(), nullptr, nullptr, arguments.data(),
                     environment.data()) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace braid::cuda
