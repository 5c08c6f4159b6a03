#include <braid/cpu/cores.h>
#include <braid/cpu/device.h>

#include <gmock/gmock.h>
#include <sched.h>

#include <map>
#include <string>
#include <thread>

#include "support/folder.h"

namespace braid::testing {
namespace {

/// `files` are those under /sys/fs/cgroup.
std::optional<int> quota_with(const std::string& groups,
                              const std::map<std::string, std::string>& files) {
  const Folder root;
  root.write("proc/self/cgroup", groups + "\n");
  for (const auto& [name, text] : files) root.write("sys/fs/cgroup/" + name, text + "\n");
  return cpu::quota_in_cores(root.path());
}

TEST(CpuCores, FollowTheTightestQuotaOfAnyGroupAbove) {
  EXPECT_EQ(quota_with("0::/", {}), std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "max 100000"}}), std::nullopt);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "250000 100000"}}), 2);
  EXPECT_EQ(quota_with("0::/", {{"cpu.max", "10000 100000"}}), 1);
  EXPECT_EQ(quota_with("0::/a/b", {{"a/cpu.max", "300000 100000"}, {"a/b/cpu.max", "8 1"}}), 3);
}

TEST(CpuCores, FollowTheQuotaOfVersionOne) {
  const std::string groups = "5:cpuset:/a\n4:cpu,cpuacct:/docker/1";
  const auto with_quota = [&](const std::string& quota) {
    return quota_with(groups, {{"cpu/cpu.cfs_quota_us", quota}, {"cpu/cpu.cfs_period_us", "100"}});
  };
  EXPECT_EQ(with_quota("400"), 4);
  EXPECT_EQ(with_quota("-1"), std::nullopt);
}

TEST(CpuCores, FollowAffinity) {
  std::jthread([] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(cpu::make_device()->info().default_threads, 1);
  }).join();
}

}  // namespace
}  // namespace braid::testing
