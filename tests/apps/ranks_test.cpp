#include "apps/training_runs.h"

namespace braid::testing {
namespace {

using ::testing::HasSubstr;

class TwoRanks : public TrainingRuns {
 protected:
  /// Each rank leaves its process id in "rank0" or "rank1". `config` may use $rank.
  static std::vector<std::string> job(const std::string& config, const std::string& flags) {
    return {"OMPI_ALLOW_RUN_AS_ROOT=1",
            "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
            "OMPI_MCA_rmaps_base_oversubscribe=1",
            "OMPI_MCA_hwloc_base_binding_policy=none",
            "OMPI_MCA_btl=self,vader",
            "OMPI_MCA_btl_vader_single_copy_mechanism=none",
            "OMPI_MCA_odls_base_sigkill_timeout=2",
            BRAID_MPIRUN,
            "-n",
            "2",
            "sh",
            "-c",
            R"(rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; echo $$ >rank$rank; exec "$0" train )" +
                config + " --json " + flags,
            braid_path()};
  }

  [[nodiscard]] Outcome run_job(const std::string& config, const std::string& flags) const {
    return Background(folder, job(config, flags)).finish();
  }

  void signal_rank(int rank, int signal) const {
    const pid_t process = std::stoi(folder.read("rank" + std::to_string(rank)));
    ASSERT_GT(process, 1);
    ASSERT_EQ(kill(process, signal), 0);
  }
};

TEST_F(TwoRanks, MatchOneProcessWithTwiceTheBatch) {
  // Not Adam, which hides a wrong scale and magnifies the rounding of gradients that are zero.
  const std::string sgd = "  optimiser: {sgd: {momentum: 0.9}}\n";
  write_config("half.yaml", 3, "0", sgd);
  write_config("whole.yaml", 6, "0", sgd);
  const Outcome one =
      braid({"train", "whole.yaml", "--steps", "40", "--checkpoint", "one", "--json"});
  for (const std::string mode : {"serial", "threads"}) {
    const Outcome two = run_job("half.yaml --mode " + mode, "--steps 40 --checkpoint " + mode);
    ASSERT_EQ(two.status, 0) << two.err;
    EXPECT_EQ(two.json()["ranks"], 2);
    for (int step = 0; step < 40; ++step)
      EXPECT_NEAR(two.json()["losses"].at(step), one.json()["losses"].at(step), 1e-5) << step;
  }
  EXPECT_TRUE(folder.read("serial") == folder.read("threads"));
  const Checkpoint expected = read_checkpoint(folder / "one");
  const Checkpoint actual = read_checkpoint(folder / "threads");
  EXPECT_EQ(actual.notes, expected.notes);
  for (const auto& [name, value] : expected.tensors) {
    const std::vector<double> ours = actual.tensors.at(name).to_doubles();
    EXPECT_THAT(ours, ::testing::Pointwise(::testing::DoubleNear(1e-6), value.to_doubles()))
        << name;
  }
}

TEST_F(TwoRanks, SaveAtCtrlCAndGoOnBitForBit) {
  write_config("t.yaml", 2, "0.1", "  checkpoint_every: 1000000000\n");
  Background interrupted(folder, job("t.yaml", "--checkpoint c"));
  ASSERT_TRUE(eventually([&] { return has_stepped(); }));
  interrupted.send(SIGINT);
  ASSERT_NE(interrupted.finish().status, -2);
  const std::string steps = " --steps " + std::to_string(steps_in("c") + 5);
  ASSERT_EQ(run_job("t.yaml", "--checkpoint c" + steps).json()["losses"].size(), 5);
  ASSERT_EQ(run_job("t.yaml", "--checkpoint whole" + steps).status, 0);
  EXPECT_TRUE(folder.read("c") == folder.read("whole"));
}

TEST_F(TwoRanks, BothStopIfOneIsAskedTo) {
  write_config("t.yaml", 2, "0", "  checkpoint_every: 1000000000\n");
  Background run(folder, job("t.yaml", "--checkpoint c"));
  ASSERT_TRUE(eventually([&] { return has_stepped(); }));
  signal_rank(1, SIGTERM);
  EXPECT_EQ(run.finish().status, 128 + SIGTERM);
  EXPECT_GT(steps_in("c"), 0);
}

TEST_F(TwoRanks, EndWithAMessageIfOneDies) {
  write_config("t.yaml", 2, "0", "");
  Background run(folder, job("t.yaml", ""));
  ASSERT_TRUE(eventually([&] { return has_stepped(); }));
  signal_rank(1, SIGKILL);
  const Outcome outcome = run.finish();
  EXPECT_GT(outcome.status, 0);
  EXPECT_THAT(outcome.out + outcome.err, HasSubstr("signal 9"));
}

TEST_F(TwoRanks, EndWithAMessageIfOneIsStuck) {
  write_config("t.yaml", 2, "0", "  rank_timeout: 5\n");
  Background run(folder, job("t.yaml", ""));
  ASSERT_TRUE(eventually([&] { return has_stepped(); }));
  signal_rank(1, SIGSTOP);
  const Outcome outcome = run.finish();
  EXPECT_GT(outcome.status, 0);
  EXPECT_THAT(outcome.err, HasSubstr("rank 0 waited 5 s"));
}

TEST_F(TwoRanks, EndWithAMessageIfOneFailsOrDiffers) {
  write_config("0.yaml", 2, "0", "");
  write_config("1.yaml", 2, "0", "  seed: 1\n");
  const Outcome differing = run_job("$rank.yaml", "");
  EXPECT_EQ(differing.status, 2);
  EXPECT_THAT(differing.err, HasSubstr("the ranks 0 and 1 differ"));
  write_config("1.yaml", 2, "0", "  output: missing\n");
  const Outcome failing = run_job("$rank.yaml", "");
  EXPECT_EQ(failing.status, 2);
  EXPECT_THAT(failing.err, HasSubstr("no output named 'missing'"));
}

}  // namespace
}  // namespace braid::testing
