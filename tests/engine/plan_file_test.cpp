#include <braid/engine/model.h>
#include <braid/engine/plan_file.h>
#include <braid/engine/tensor_file.h>
#include <braid/ir/layers.h>
#include <braid/ir/text.h>

#include <sys/resource.h>

#include <csignal>
#include <set>

#include "support/errors.h"
#include "support/folder.h"
#include "support/gpu.h"
#include "support/repository.h"

namespace braid::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;

const Options on_cpu{.device = "cpu"};

/// Wide enough that its heads are worth streams.
Program attention(std::int64_t length = 32, std::uint64_t seed = 0) {
  Builder builder;
  const Value x = builder.input("x", {DType::Float32, {1, length, 256}});
  builder.output("y", nn::MultiHeadAttention(256, 4, nn::Mask::Causal, seed)(x));
  return builder.finish();
}

NamedArrays sample(std::int64_t length = 32) {
  return {{"x", Array::random({DType::Float32, {1, length, 256}}, 1)}};
}

Array result_of(const Plan& plan) { return Instance(plan).run(sample())[0]; }

std::vector<std::size_t> streams_of(const Plan& plan) {
  std::vector<std::size_t> streams;
  for (const Placement& placement : plan.summary().placements)
    streams.push_back(placement.physical_stream);
  return streams;
}

class PlanFile : public ::testing::Test {
 protected:
  [[nodiscard]] std::set<std::string> files() const {
    std::set<std::string> names;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path()))
      names.insert(entry.path().filename());
    return names;
  }

  /// The stored file of version 1, with one edit.
  [[nodiscard]] std::filesystem::path edited(const std::string& from, const std::string& to) const {
    using std::filesystem::copy_options;
    copy(stored.parent_path(), folder.path(),
         copy_options::recursive | copy_options::overwrite_existing);
    std::string text = folder.read(stored.filename());
    const std::size_t at = text.find(from);
    EXPECT_NE(at, std::string::npos) << from;
    return folder.write("edited.plan", text.replace(at, from.size(), to));
  }

  Folder folder;
  const std::filesystem::path file = folder / "a model.plan";
  const std::filesystem::path stored = in_repository("tests/engine/stored/plan/version_1.plan");
};

TEST_F(PlanFile, KeepsTheScheduleAndTheBitsAndSavesAgainAsItWas) {
  const Plan plan = compile(attention(), {.device = "cpu", .streams = 3, .policy = "matching"});
  save_plans(file, {plan});
  const Plan loaded = load_plans(file, on_cpu).at(0);
  EXPECT_EQ(loaded.summary().physical_streams, 3);
  EXPECT_EQ(streams_of(loaded), streams_of(plan));
  EXPECT_EQ(loaded.options().policy, "matching");
  EXPECT_EQ(result_of(loaded), result_of(plan));

  save_plans(folder / "again.plan", {loaded});
  EXPECT_EQ(folder.read("again.plan"), folder.read("a model.plan"));
}

TEST_F(PlanFile, TheSameInputGivesTheSameBytes) {
  for (const char* name : {"a", "b"}) save_plans(folder / name, {compile(attention(), on_cpu)});
  const std::set<std::string> names = files();
  const std::vector<std::string> sorted(names.begin(), names.end());
  ASSERT_THAT(sorted, SizeIs(4));
  EXPECT_EQ(folder.read(sorted[0]), folder.read(sorted[2]));
  EXPECT_EQ(folder.read(sorted[1]), folder.read(sorted[3]));
  EXPECT_LT(folder.read("a").size(), 10'000);
}

TEST_F(PlanFile, SeveralShapesShareTheirWeights) {
  const Plan longer = compile(attention(32), on_cpu);
  const Plan shorter = compile(attention(8), on_cpu);
  save_plans(file, {longer, shorter});
  EXPECT_LT(file_size(folder / *files().rbegin()), 1.1 * longer.summary().weight_bytes);

  Model model(file, on_cpu);
  EXPECT_EQ(model.run(sample(8)), Instance(shorter).run(sample(8)));
  EXPECT_EQ(model.run(sample(32))[0], result_of(longer));
  EXPECT_THAT([&] { model.run(sample(9)); }, fails_with("[1, 32, 256]", "[1, 8, 256]"));
  EXPECT_THAT([&] { save_plans(file, {longer, longer}); }, fails_with("the same inputs"));
}

TEST_F(PlanFile, ReplacingItRemovesTheOldWeightsAndAFailedWriteLosesNothing) {
  save_plans(file, {compile(attention(32, 1), on_cpu)});
  const Plan second = compile(attention(32, 2), on_cpu);
  save_plans(file, {second});
  const std::set<std::string> before = files();
  EXPECT_THAT(before, SizeIs(2));

  const Plan third = compile(attention(32, 3), on_cpu);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit full_disk{100'000, limit.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &full_disk);
  EXPECT_THROW(save_plans(file, {third}), RunError);
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_EQ(files(), before);
  EXPECT_EQ(result_of(load_plans(file, on_cpu)[0]), result_of(second));
}

TEST_F(PlanFile, APrivatePlanStaysPrivateWithOtherWeights) {
  constexpr auto own = std::filesystem::perms::owner_read;
  save_plans(file, {compile(attention(32, 1), on_cpu)});
  for (const std::string& name : files()) permissions(folder / name, own);
  save_plans(file, {compile(attention(32, 2), on_cpu)});
  ASSERT_THAT(files(), SizeIs(2));
  for (const std::string& name : files()) EXPECT_EQ(status(folder / name).permissions(), own);
}

TEST_F(PlanFile, NewWeightsAreAsPrivateAsBorrowedOnesOrElseAsThePlan) {
  using std::filesystem::perms;
  const auto permissions_of_weights_saved_as = [&](const std::string& plan) {
    save_plans(folder / plan, {compile(attention(32, 2), on_cpu)});
    for (const std::string& name : files()) {
      if (name.starts_with(plan + ".")) return status(folder / name).permissions();
    }
    return perms::unknown;
  };
  save_plans(file, {compile(attention(32, 1), on_cpu)});
  copy(file, folder / "copy");
  for (const std::string& name : files()) {
    if (name.ends_with(".safetensors")) permissions(folder / name, perms::owner_read);
  }
  EXPECT_EQ(permissions_of_weights_saved_as("copy"), perms::owner_read);

  permissions(folder.write("empty", ""), perms::owner_all);
  EXPECT_EQ(permissions_of_weights_saved_as("empty"), perms::owner_all);
}

TEST_F(PlanFile, ALinkFindsItsTargetsWeights) {
  const Plan plan = compile(attention(), on_cpu);
  create_directory(folder / "store");
  save_plans(folder / "store/first", {plan});
  create_symlink(std::filesystem::path("store/first"), file);
  EXPECT_EQ(result_of(load_plans(file, on_cpu)[0]), result_of(plan));
}

TEST_F(PlanFile, WeightsAreNotLeftBesideADevice) {
  create_symlink(std::filesystem::path("/dev/null"), file);
  EXPECT_THAT([&] { save_plans(file, {compile(attention(), on_cpu)}); }, fails_with("not a file"));
  EXPECT_THAT(files(), SizeIs(1));
}

TEST_F(PlanFile, ItDoesNotReplaceItsCostsFile) {
  save_costs(file, compile(attention(), on_cpu));
  const Options with_costs{.device = "cpu", .costs = file};
  const Plan plan = compile(attention(), with_costs);
  EXPECT_THAT([&] { save_plans(file, {plan}); }, fails_with("would replace", "the costs file"));
  EXPECT_EQ(streams_of(compile(attention(), with_costs)), streams_of(plan));
}

TEST_F(PlanFile, ACopyKeepsItsWeightsWhenTheOriginalIsReplaced) {
  const Plan first = compile(attention(32, 1), on_cpu);
  save_plans(file, {first});
  copy(file, folder / "copy");
  save_plans(file, {compile(attention(32, 2), on_cpu)});
  EXPECT_EQ(result_of(load_plans(folder / "copy", on_cpu)[0]), result_of(first));
}

TEST_F(PlanFile, AWishReplacesOnlyItsOwnSetting) {
  save_plans(file, {compile(attention(), {.device = "cpu", .streams = 5, .policy = "greedy"})});
  const auto settings = [&](int streams, const char* policy) {
    const Plan plan = load_plans(file, {.device = "cpu", .streams = streams, .policy = policy})[0];
    return std::pair(plan.options().streams, plan.options().policy);
  };
  EXPECT_THAT(settings(0, "default"), ::testing::Pair(5, "default"));
  EXPECT_THAT(settings(3, ""), ::testing::Pair(3, "greedy"));
}

TEST_F(PlanFile, MissingOrChangedWeightsAreNamed) {
  save_plans(file, {compile(attention(), on_cpu)});
  const std::string weights = *files().rbegin();
  std::string bytes = folder.read(weights);
  bytes.back() ^= 1;
  folder.write(weights, bytes);
  EXPECT_THAT([&] { verify_plans(file); }, fails_with(weights, "has changed"));
  remove(folder / weights);
  EXPECT_THAT([&] { verify_plans(file); }, fails_with(weights, "missing"));
}

TEST_F(PlanFile, StateOddNamesAndExplicitEdgesSurvive) {
  const Program program = parse_program(R"(braid 1
    input "[schedule]\x0a\xff": float32[16]
    state __metadata__: float32[16] = random(1)
    @first __metadata__ = add(__metadata__, "[schedule]\x0a\xff") name "\x0astream 0: wait 9"
    output y = copy(__metadata__)
    output z = neg("[schedule]\x0a\xff") after @first)",
                                        "odd");
  Model original(program, on_cpu);
  original.save(file);
  Model loaded(file, on_cpu);
  EXPECT_EQ(to_text(loaded.plan().program()), to_text(original.plan().program()));
  const NamedArrays inputs = original.random_inputs();
  for (int run = 0; run < 2; ++run) EXPECT_EQ(loaded.run(inputs), original.run(inputs));
}

TEST_F(PlanFile, AHostTaskCannotBeSaved) {
  Builder builder;
  builder.host_task({builder.input("x", {DType::Float32, {1}})}, {}, [](auto, auto) {});
  const Plan plan = compile(builder.finish(), on_cpu);
  EXPECT_THROW(save_plans(file, {plan}), UnsupportedError);
  EXPECT_THAT(files(), SizeIs(0));
}

// Every later release must pass this with the stored files as they are.
TEST_F(PlanFile, Version1Opens) {
  EXPECT_EQ(verify_plans(stored), 2);
  Model model(stored, on_cpu);
  const Array x = Array::from_doubles({DType::Float32, {1, 3}}, {1, -2, 3});
  EXPECT_THAT(model.run({{"x", x}})[0].to_doubles(), ElementsAre(-1 + 14, 2 + 16, -3 + 18));
  EXPECT_THAT(streams_of(model.plan({{"x", x}})), ElementsAre(0, 1, 0));
  EXPECT_EQ(Model(stored, on_cpu, {{"batch", 2}}).random_inputs()["x"].shape(), (Shape{2, 3}));
  EXPECT_THAT([&] { Model(stored, on_cpu, {{"batch", 3}}); }, fails_with("batch=1", "batch=2"));
}

TEST_F(PlanFile, AnEditIsVerified) {
  const auto loading = [&](const std::string& from, const std::string& to) {
    return [=, this] { return load_plans(edited(from, to), on_cpu); };
  };
  const auto is_unsafe = [](const auto&... parts) {
    return fails_with<VerificationError>(parts...);
  };
  EXPECT_THAT(loading("stream 0: wait 1\n", ""), is_unsafe("race on", "'right'", "'sum'"));
  EXPECT_THAT(loading("stream 1: wait 0", "stream 1: wait 1"),
              is_unsafe("deadlock", "'right'", "event 1"));
  EXPECT_THAT(loading("stream 1: wait 0\n", ""), is_unsafe("'right'", "before the run"));
  EXPECT_THAT(loading("launch @1", "launch @0"), is_unsafe("'left'", "twice"));
  EXPECT_THAT(loading("at 256", "at 0"),
              is_unsafe("reused memory", "'left'", "'right'", "[memory]"));
  EXPECT_THAT(loading("arena 512", "arena 256"), is_unsafe("inside the arena"));

  EXPECT_THAT(loading("launch @1", "launch @7"), fails_with("edited.plan:", "@7"));
  EXPECT_THAT(loading("stream 1:", "stream 128:"), fails_with("edited.plan:", "0 to 127"));
  EXPECT_THAT(loading("record 1", "record 99999999999"), fails_with("an event must be"));
  EXPECT_THAT(loading("us=2.0", "us=nan"), fails_with("us must be"));
  EXPECT_THAT(loading("tensor left", "tensor x"), fails_with("no temporary x"));
  EXPECT_THAT(loading("braid plan 1", "braid plan 3"), fails_with<UnsupportedError>("version 3"));

  const Plan moved = loading("stream 0: launch @0",
                             "stream 2: wait 0\nstream 2: launch @0\n"
                             "stream 2: record 5\nstream 0: wait 5")()[0];
  EXPECT_THAT(streams_of(moved), ElementsAre(2, 1, 0));
}

TEST_F(PlanFile, OptionsMayChangeTheScheduleButNotTheKernels) {
  const auto with = [&](const Options& options) { return load_plans(stored, options)[0]; };
  EXPECT_EQ(with({.device = "cpu", .streams = 1}).summary().physical_streams, 1);
  EXPECT_EQ(with({.device = "cpu", .mode = Mode::Serial}).summary().physical_streams, 1);
  EXPECT_EQ(with({.device = "cpu", .mode = Mode::Threads}).summary().physical_streams, 2);
  EXPECT_THAT([&] { with({.precision = Precision::Float16}); }, fails_with("another precision"));
  EXPECT_THAT([&] { with({.tune = true}); }, fails_with("tuning"));
}

TEST_F(PlanFile, CostsDecideTheSchedule) {
  const Options options{.device = "cpu", .streams = 4};
  const Plan measured = measure_costs(compile(attention(), options));
  EXPECT_TRUE(measured.summary().costs_measured);
  const std::filesystem::path costs = folder / "costs.json";
  save_costs(costs, measured);
  save_costs(costs, compile(attention(8), options));

  Options informed = options;
  informed.costs = costs;
  save_plans(folder / "first", {measured});
  save_plans(folder / "second", {compile(attention(), informed)});
  EXPECT_EQ(folder.read("first"), folder.read("second"));
  EXPECT_THAT([&] { return compile(attention(9), informed); },
              fails_with("costs.json", "no costs"));

  std::string text = folder.read("costs.json");
  folder.write("costs.json", text.replace(text.find("\"wait_us\": "), 12, "\"wait_us\": 999999"));
  EXPECT_EQ(compile(attention(), informed).summary().physical_streams, 1);
  folder.write("costs.json", text.substr(0, 100));
  EXPECT_THAT([&] { return compile(attention(), informed); }, fails_with("not a whole costs file"));
  EXPECT_THROW(save_costs(costs, measured), InputError);
  EXPECT_EQ(folder.read("costs.json").size(), 100);
}

TEST_F(PlanFile, APolicyFromOutsideIsChosenByName) {
  Options options{.device = "cpu", .streams = 2, .policy = "alternate"};
  options.custom_policies["alternate"] = [](const Workload& workload) {
    Assignments assignments;
    for (std::size_t id = 0; id < workload.tasks.size(); ++id) assignments.push_back({id, id % 2});
    return assignments;
  };
  const Plan plan = compile(attention(), options);
  const std::vector<std::size_t> streams = streams_of(plan);
  for (std::size_t id = 0; id < streams.size(); ++id) EXPECT_EQ(streams[id], id % 2);
  EXPECT_EQ(result_of(plan), result_of(reschedule(plan, {.mode = Mode::Serial})));
  options.policy = "alternat";
  EXPECT_THAT([&] { return reschedule(plan, options); }, fails_with("'alternate'", "matching"));
}

TEST_F(PlanFile, PlansAndCostsTravelBetweenCudaAndTheCpu) {
  BRAID_NEEDS_GPU();
  const Plan tuned = measure_costs(
      compile(attention(), {.device = "cuda", .precision = Precision::Float16, .tune = true}));
  save_plans(file, {tuned});
  EXPECT_THAT(folder.read(file.filename()), HasSubstr("= attention("));
  EXPECT_EQ(result_of(load_plans(file, {.device = "cuda"})[0]), result_of(tuned));
  EXPECT_LT(relative_error(result_of(load_plans(file, on_cpu)[0]), result_of(tuned)), 2e-3);

  save_costs(folder / "costs", tuned);
  Options informed{.device = "cpu", .precision = Precision::Float16, .costs = folder / "costs"};
  EXPECT_EQ(compile(attention(), informed).summary().predicted_us, tuned.summary().predicted_us);
  informed.device = "cuda";
  EXPECT_EQ(result_of(compile(attention(), informed)), result_of(tuned));

  const Plan from_cpu = compile(attention(), on_cpu);
  save_plans(file, {from_cpu});
  EXPECT_LT(relative_error(result_of(load_plans(file, {.device = "cuda"})[0]), result_of(from_cpu)),
            1e-5);
}

}  // namespace
}  // namespace braid::testing
