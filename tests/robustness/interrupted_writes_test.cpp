#include <braid/cuda/disk_cache.h>
#include <braid/engine/checkpoint.h>
#include <braid/engine/plan_file.h>
#include <braid/ir/error.h>
#include <braid/ir/functions.h>

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "support/folder.h"

namespace braid {
namespace {

enum class Interruption : std::uint8_t { FullDisk, Kill };

class InterruptedWrite : public ::testing::TestWithParam<Interruption> {
 protected:
  /// Stops `write` after ever more bytes, until it gets through. `is_earlier` must hold until then.
  void interrupt_everywhere(const std::function<void()>& write,
                            const std::function<bool()>& is_earlier) const {
    const auto files = [&] {
      return std::distance(std::filesystem::directory_iterator(folder.path()), {});
    };
    const auto files_before = files();
    rlim_t room = 0;
    for (;; room += 37) {
      ASSERT_LT(room, 10'000) << "the write never gets through";
      const int status = write_in_child(write, room);
      if (!is_earlier()) {
        ASSERT_EQ(status, 0) << "with room for " << room;
        break;
      }
      if (GetParam() == Interruption::Kill) {
        ASSERT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) << status;
      } else {
        ASSERT_TRUE(WIFEXITED(status)) << status;
        ASSERT_EQ(files(), files_before);
      }
    }
    EXPECT_GT(room, 100);
  }

  static Plan product(std::uint64_t seed) {
    const TensorType type{DType::Float32, {8, 8}};
    Builder builder;
    builder.output("y",
                   matmul(builder.input("x", type), builder.constant(Array::random(type, seed))));
    return compile(builder.finish(), {.device = "cpu"});
  }

  static Array weights_of(const Plan& plan) {
    return std::ranges::find(plan.program().tensors, Role::Constant, &Tensor::role)->value;
  }

  testing::Folder folder;
  const std::filesystem::path file = folder / "file";

 private:
  static int write_in_child(const std::function<void()>& write, rlim_t room) {
    const pid_t child = fork();
    if (child == 0) {
      const auto die = [](int) { raise(SIGKILL); };
      std::signal(SIGXFSZ, GetParam() == Interruption::Kill ? +die : SIG_IGN);
      const rlimit limit{room, room};
      setrlimit(RLIMIT_FSIZE, &limit);
      try {
        write();
      } catch (const RunError&) {
        _exit(1);
      }
      _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status;
  }
};

TEST_P(InterruptedWrite, LeavesTheEarlierPlanAndItsWeights) {
  const Plan earlier = product(1);
  const Plan later = product(2);
  const auto holds = [&](const Plan& plan) {
    return weights_of(load_plans(file, {.device = "cpu"}).at(0)) == weights_of(plan);
  };
  save_plans(file, {earlier});
  interrupt_everywhere([&] { save_plans(file, {later}); }, [&] { return holds(earlier); });
  EXPECT_TRUE(holds(later));
}

TEST_P(InterruptedWrite, LeavesTheEarlierCosts) {
  const Plan later = product(2);
  save_costs(file, compile({}, {.device = "cpu"}));
  const std::string earlier = folder.read("file");
  interrupt_everywhere([&] { save_costs(file, later); },
                       [&] { return folder.read("file") == earlier; });
  EXPECT_NO_THROW(save_costs(file, later));
}

TEST_P(InterruptedWrite, LeavesTheEarlierCheckpoint) {
  const Checkpoint earlier{{{"parameters/w", Array::random({DType::Float32, {64}}, 1)}}};
  const Checkpoint later{{{"parameters/w", Array::random({DType::Float32, {64}}, 2)}}};
  write_checkpoint(file, earlier);
  interrupt_everywhere([&] { write_checkpoint(file, later); },
                       [&] { return read_checkpoint(file).tensors == earlier.tensors; });
  EXPECT_TRUE(read_checkpoint(file).tensors == later.tensors);
}

TEST_P(InterruptedWrite, LeavesTheEarlierCacheEntry) {
  const cuda::DiskCache cache(folder.path());
  const std::string later(300, 'x');
  cache.store("key", "earlier");
  interrupt_everywhere([&] { cache.store("key", later); },
                       [&] { return cache.find("key") == "earlier"; });
  EXPECT_EQ(cache.find("key"), later);
}

INSTANTIATE_TEST_SUITE_P(By, InterruptedWrite,
                         ::testing::Values(Interruption::FullDisk, Interruption::Kill));

}  // namespace
}  // namespace braid
