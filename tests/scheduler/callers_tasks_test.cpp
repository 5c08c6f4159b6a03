// Planning from inside a caller's own oneTBB tasks.

#include <braid/cpu/device.h>
#include <braid/ir/parallel_for.h>

#include <gmock/gmock.h>
#include <tbb/global_control.h>
#include <tbb/task_arena.h>
#include <tbb/task_group.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "support/make_plan.h"
#include "support/random_program.h"

namespace braid::scheduler {
namespace {

TEST(CallersTasks, ThatAreCancelledLeaveNoKernelOut) {
  LoweredPlan plan;
  tbb::task_group callers;
  callers.run_and_wait([&] {
    callers.cancel();
    plan = *testing::make_plan(testing::random_program(1), cpu::make_device(), 2);
  });
  ASSERT_THAT(plan.kernels, ::testing::Not(::testing::IsEmpty()));
  EXPECT_THAT(plan.kernels, ::testing::Each(::testing::NotNull()));
}

/// A Model holds its lock while it compiles, and another task of the caller's may want that lock.
TEST(CallersTasks, AreNotRunByAThreadThatWaitsForItsLoop) {
  const tbb::global_control threads(tbb::global_control::max_allowed_parallelism, 2);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<bool> is_in_loop = true;
  std::atomic<bool> has_helper = false;
  std::atomic<bool> was_entered_twice = false;
  tbb::task_arena(2).execute([&] {
    tbb::task_group callers;
    parallel_for(2, [&](std::size_t /*index*/) {
      if (std::this_thread::get_id() != caller) {
        has_helper = true;
        return std::this_thread::sleep_for(std::chrono::milliseconds(100));
      }
      while (!has_helper) std::this_thread::yield();
      tbb::this_task_arena::enqueue(callers.defer(
          [&] { was_entered_twice = is_in_loop && std::this_thread::get_id() == caller; }));
    });
    is_in_loop = false;
    callers.wait();
  });
  EXPECT_FALSE(was_entered_twice);
}

}  // namespace
}  // namespace braid::scheduler
