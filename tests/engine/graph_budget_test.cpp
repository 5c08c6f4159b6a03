#include <braid/engine/runtime/graph_budget.h>

#include <gtest/gtest.h>

#include <array>
#include <random>
#include <set>

namespace braid {
namespace {

TEST(GraphBudget, KeepsFewWholeGraphsForSizesAtRandomAndGivesOneToAFrequentSize) {
  GraphBudget budget;
  const std::array<char, 500> plans{};
  std::set<GraphBudget::Id> whole;
  int captures = 0;
  const auto run = [&](std::size_t size) {
    const auto [is_whole, shortened] = budget.note_run(&plans[size], 100);
    for (const GraphBudget::Id id : shortened) EXPECT_EQ(whole.erase(id), 1);
    EXPECT_TRUE(is_whole || !whole.contains(&plans[size]));
    if (is_whole && whole.insert(&plans[size]).second) ++captures;
    return is_whole;
  };
  for (std::size_t size = 0; size < 20; ++size) EXPECT_TRUE(run(size));
  EXPECT_FALSE(run(20));

  std::mt19937_64 random(0);
  for (int call = 0; call < 100'000; ++call) run(random() % plans.size());
  EXPECT_LT(whole.size(), 50);
  EXPECT_LT(captures, 1000);

  // As the parts of a deep model do.
  for (std::size_t call = 0; call < 900; ++call) run(call % 100);
  for (std::size_t size = 0; size < 100; ++size) EXPECT_TRUE(run(size)) << size;
}

}  // namespace
}  // namespace braid
