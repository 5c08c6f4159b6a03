// A model over many sizes: its cache, ranges, and saved ranges.

#include <braid/engine/plan_file.h>
#include <braid/ir/interrupt.h>

#include <gmock/gmock.h>

#include <array>
#include <thread>

#include "engine/families.h"
#include "support/folder.h"
#include "support/gpu.h"
#include "support/repository.h"

namespace braid {
namespace {

using ::testing::AllOf;
using testing::expected_for;
using ::testing::HasSubstr;
using testing::rows;
using testing::rows_family;
using ::testing::ThrowsMessage;

const Options on_cpu{.device = "cpu"};

std::vector<Dims> rows_from(std::int64_t low, std::int64_t high) {
  return every_size({{"rows", {low, high}}});
}

/// Each size has a constant of its own, of 256 KiB. `made` shows whether its plan is alive.
ProgramFamily with_own_constants(std::map<std::int64_t, std::weak_ptr<const HostTask>>& made) {
  return rows_family([&made](const Value& y, const Dims& sizes) {
    Builder& builder = y.builder();
    const Array own = Array::random({DType::Float32, {1 << 16}}, sizes.at("rows"));
    Value result =
        builder.host_task({y, builder.constant(own)}, {y.view().type()}, [](auto, auto) {})[0];
    for (const Instruction& instruction : builder.program().instructions) {
      if (instruction.host_task) made[sizes.at("rows")] = instruction.host_task;
    }
    return result;
  });
}

TEST(Sizes, EachGivesTheBitsOfAPlanForJustThatSize) {
  for (const Mode mode : {Mode::Serial, Mode::Threads, Mode::Graph}) {
    Model model(rows_family(), {.device = "cpu", .mode = mode});
    for (const int count : {3, 0, 40, 3, 200, 1, 40, 0})
      EXPECT_TRUE(model.run(rows(count)) == expected_for(count)) << count;
    EXPECT_EQ(model.cache_usage().compiled, 5);
  }
}

TEST(Sizes, OutputsHaveNames) {
  const Outputs outputs = Model(rows_family(), on_cpu).run(rows(2));
  EXPECT_EQ(&outputs["z$"], &outputs[1]);
  EXPECT_THAT([&] { return outputs["w"]; }, ThrowsMessage<InputError>(HasSubstr("only 'y', 'z$'")));
}

TEST(PlanCache, FreesTheLeastRecentlyUsedPlanAtOnce) {
  std::map<std::int64_t, std::weak_ptr<const HostTask>> made;
  constexpr std::size_t limit = 700'000;  // Two constants beyond the first, and not three.
  Model model(with_own_constants(made), {.device = "cpu", .plan_cache = limit});
  const SizedModel second = model.sized({{"rows", 2}});
  for (const int count : {1, 2, 3, 1, 4}) model.run(rows(count));
  EXPECT_TRUE(made[2].expired());
  for (const int kept : {1, 3, 4}) EXPECT_FALSE(made[kept].expired());
  EXPECT_LE(model.cache_usage().bytes, limit);

  EXPECT_TRUE(second.run(rows(2))[1] == expected_for(2)[1]);
  EXPECT_EQ(model.cache_usage().compiled, 5);
  EXPECT_TRUE(made[3].expired());
}

TEST(PlanCache, ForgetsOldSizesButNotThoseInUseOrPrepared) {
  const auto negate = [](const Dims& sizes) {
    Builder builder;
    builder.output(
        "y", elementwise("neg", {builder.input("x", {DType::Float32, {sizes.at("rows"), 16}})}));
    return builder.finish();
  };
  Model model(ProgramFamily{rows_family().inputs, negate},
              {.device = "cpu", .mode = Mode::Serial, .plan_cache = 0});
  const auto knows = [&](std::int64_t count) {
    return model.find({{"x", {DType::Float32, {count, 16}}}}).has_value();
  };
  model.run(rows(1));
  model.prepare({{{"rows", 2}}});
  const SizedModel held = model.sized({{"rows", 3}});
  constexpr std::int64_t last = 1400;
  for (std::int64_t count = 4; count <= last; ++count)
    static_cast<void>(model.sized({{"rows", count}}));

  for (const std::int64_t count : {1, 2, 3}) EXPECT_TRUE(knows(count)) << count;
  EXPECT_TRUE(knows(last - 1000));
  EXPECT_FALSE(knows(4));
  EXPECT_TRUE(held.run(rows(3))[0] == expected_for(3)[1]);
  EXPECT_TRUE(model.run(rows(4))[0] == expected_for(4)[1]);
}

TEST(PlanCache, IsSharedByModelsBesideOneAnotherWhichFreeTheirOwnPlans) {
  std::map<std::int64_t, std::weak_ptr<const HostTask>> made;
  Model first(rows_family(), on_cpu);
  std::optional<Model> second(std::in_place, with_own_constants(made), on_cpu, &first);
  first.run(rows(1));
  second->run(rows(50));
  EXPECT_EQ(first.cache_usage().plans, 2);
  second.reset();
  EXPECT_TRUE(made[50].expired());
  EXPECT_TRUE(first.run(rows(1)) == expected_for(1));
}

TEST(Ranges, GiveEveryCombinationUpToALimit) {
  EXPECT_EQ(
      every_size({{"a", {1, 2}}, {"b", {0, 5, 4}}}),
      (std::vector<Dims>{
          {{"a", 1}, {"b", 0}}, {{"a", 1}, {"b", 4}}, {{"a", 2}, {"b", 0}}, {{"a", 2}, {"b", 4}}}));
  const SizeRanges too_many{{"a", {1, 32}}, {"b", {1, 512}}};
  EXPECT_THAT([&] { return every_size(too_many); }, ThrowsMessage<InputError>(HasSubstr("16384")));
  EXPECT_THROW(rows_from(0, INT64_MAX), InputError);
  EXPECT_THROW(rows_from(2, 1), InputError);
}

TEST(Ranges, ArePreparedWithProgressAndTheFunctionStaysOnItsThread) {
  const auto on_this_thread = [self = std::this_thread::get_id()](const Value& y, const Dims&) {
    EXPECT_EQ(std::this_thread::get_id(), self);
    return y;
  };
  Model model(rows_family(on_this_thread), on_cpu);
  std::vector<std::size_t> reported;
  model.prepare(rows_from(0, 69), {},
                [&](std::size_t ready, std::size_t) { reported.push_back(ready); });
  EXPECT_THAT(reported, ::testing::ElementsAre(1, ::testing::_, 70));
  for (const int count : {0, 33, 69}) EXPECT_TRUE(model.run(rows(count)) == expected_for(count));
  EXPECT_EQ(model.cache_usage().compiled, 70);
  EXPECT_TRUE(model.run(rows(80)) == expected_for(80));
}

TEST(Ranges, SayWhichSizeFailedAndWhatDidNotFit) {
  const auto not_five = [](const Value& y, const Dims& sizes) {
    if (sizes.at("rows") == 5) throw InputError("unlucky");
    return y;
  };
  std::string warning;
  Options options{.device = "cpu", .plan_cache = 0};
  options.on_warning = [&](std::string_view message) { warning = message; };
  Model model(rows_family(not_five), options);
  EXPECT_THAT([&] { model.prepare(rows_from(1, 6)); },
              ThrowsMessage<InputError>("with rows=5: unlucky"));
  model.prepare(rows_from(1, 4));
  EXPECT_THAT(warning, AllOf(HasSubstr("3 of the 4"), HasSubstr("plan_cache")));
}

TEST(Ranges, CanBeInterrupted) {
  const auto slowly = [](const Value& y, const Dims&) {
    std::this_thread::sleep_for(InterruptScope::period);
    return y;
  };
  Model model(rows_family(slowly), on_cpu);
  {
    const InterruptScope scope([] { return true; });
    EXPECT_THROW(model.prepare(rows_from(1, 1000)), Interrupted);
  }
  EXPECT_TRUE(model.run(rows(1)) == expected_for(1));
}

class SavedRange : public ::testing::Test {
 protected:
  void save(std::int64_t low, std::int64_t high) const {
    Model model(rows_family(), on_cpu);
    model.prepare(rows_from(low, high));
    model.save(path);
  }

  [[nodiscard]] std::string text() const { return folder.read("range.plan"); }

  /// Replaces the last `from`.
  void edit(const std::string& from, const std::string& to) const {
    std::string edited = text();
    edited.replace(edited.rfind(from), from.size(), to);
    folder.write("range.plan", edited);
  }

  testing::Folder folder;
  std::filesystem::path path = folder.path() / "range.plan";
};

TEST_F(SavedRange, IsSmallAndGivesTheSameBits) {
  save(1, 1);
  const std::size_t one = text().size();
  EXPECT_TRUE(text().starts_with("braid plan 1"));
  save(0, 60);
  EXPECT_TRUE(text().starts_with("braid plan 2"));
  EXPECT_LT(text().size(), 15 * one);
  EXPECT_EQ(verify_plans(path), 61);

  Model model(path, on_cpu);
  EXPECT_EQ(model.inputs(), rows_family().inputs);
  EXPECT_EQ(describe_type(model.outputs()[1]), "float32[rows, 16]");
  for (int count = 0; count <= 60; count += 3)
    EXPECT_TRUE(model.run(rows(count)) == expected_for(count));
  EXPECT_THAT(
      [&] { model.run(rows(61)); },
      ThrowsMessage<InputError>(AllOf(HasSubstr("float32[61, 16]"), HasSubstr("rows=0..60"))));
  EXPECT_THAT([&] { model.prepare(rows_from(50, 70)); },
              ThrowsMessage<InputError>(HasSubstr("rows=61")));

  const std::string before = text();
  model.save(path);
  EXPECT_EQ(verify_plans(path), 61);
  save(0, 60);
  EXPECT_EQ(text(), before);
}

TEST_F(SavedRange, HasEachOfItsPlansVerifiedAndChecked) {
  const auto verifying = [&] { verify_plans(path); };
  save(10, 20);
  edit("stream 0: launch", "# ");
  EXPECT_THROW(verifying(), VerificationError);
  EXPECT_THROW(static_cast<void>(load_plans(path, on_cpu)), VerificationError);

  save(10, 20);
  edit("input \"x\": float32", "input \"x\": float16");
  EXPECT_THAT(verifying, ThrowsMessage<InputError>(HasSubstr("that its [plan] lists")));

  save(10, 20);
  edit("\nwith ", "\nwith # ");
  const std::string start = text().substr(0, text().find("with # "));
  const std::string place = ".plan:" + std::to_string(1 + std::ranges::count(start, '\n')) + ":";
  EXPECT_THAT(verifying, ThrowsMessage<InputError>(HasSubstr(place + " this row has 0 values")));
}

TEST(StoredRange, OfVersion2StillOpens) {
  Model model(testing::in_repository("tests/engine/stored/plan/version_2.plan"), on_cpu);
  for (int count = 1; count <= 12; ++count) {
    const Outputs outputs = model.run(rows(count));
    const std::vector<Array> expected = expected_for(count);
    for (const std::size_t i : {0, 1}) EXPECT_LT(relative_error(outputs[i], expected[i]), 1e-6);
  }
}

TEST(SizesOnGpu, ThatAreSeldomMetGiveTheSameBitsWithShortGraphs) {
  BRAID_NEEDS_GPU();
  // Each kernel takes longer than its launch.
  const ProgramFamily deep = rows_family([](const Value& y, const Dims&) {
    Builder& builder = y.builder();
    Value x = y.unsqueeze(2) * builder.constant(Array::random({DType::Float32, {1024}}, 2));
    for (int layer = 0; layer < 128; ++layer) x = softmax(x * 1000, 2);
    return reduce("reduce_max", x, {2});
  });
  Model model(deep, {.device = "cuda"});
  Model whole(deep, {.device = "cuda", .mode = Mode::Graph});
  for (int call = 0; call < 2 * 40; ++call)
    EXPECT_TRUE(model.run(rows(300 + call % 40)) == whole.run(rows(300 + call % 40))) << call;
  EXPECT_LT(model.cache_usage().bytes, whole.cache_usage().bytes * 9 / 10);
  for (int call = 0; call < 10; ++call) EXPECT_TRUE(model.run(rows(339)) == whole.run(rows(339)));
}

TEST(SizesOnGpu, TakeTurnsInOneArenaFromSeveralThreads) {
  BRAID_NEEDS_GPU();
  for (const Mode mode : {Mode::Graph, Mode::Threads}) {
    Model model(rows_family(), {.device = "cuda", .mode = mode, .plan_cache = 400'000});
    const auto call = [&](int step) {
      for (int i = 1; i < 60; ++i) {
        const int count = i % 3 == 0 ? step : i * step % 301;
        const Outputs outputs = model.run(rows(count));
        const std::vector<Array> expected = expected_for(count);
        EXPECT_LT(relative_error(outputs["y"], expected[0]), 1e-5) << count;
        EXPECT_TRUE(outputs["z$"] == expected[1]) << count;
      }
    };
    call(0);
    const std::array threads{std::jthread(call, 5), std::jthread(call, 7), std::jthread(call, 43)};
  }
}

}  // namespace
}  // namespace braid
