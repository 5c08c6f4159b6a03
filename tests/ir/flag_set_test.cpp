#include <braid/ir/flag_set.h>

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace braid {
namespace {

TEST(FlagSet, AgreesWithAPlainList) {
  std::mt19937 random;
  for (const std::int64_t size : {1, 63, 64, 65, 4096, 4097, 20'000}) {
    FlagSet flags(size);
    std::vector<char> plain(size, 0);
    for (int round = 0; round < 400; ++round) {
      const auto first = static_cast<std::int64_t>(random() % size);
      const auto count = static_cast<std::int64_t>(random() % (size - first + 1) >> random() % 8);
      const std::int64_t missing =
          std::count(plain.begin() + first, plain.begin() + first + count, 0);
      ASSERT_EQ(flags.has_all(first, count), missing == 0) << size << " " << round;
      if (round % 4 != 0) continue;
      ASSERT_EQ(flags.set(first, count), missing);
      std::fill_n(plain.begin() + first, count, 1);
    }
  }
}

TEST(FlagSet, NoticesOneGapInALongRange) {
  constexpr std::int64_t size = 1 << 20;
  for (const std::int64_t gap : {0, 64, 4095, 4096, 300'000, (1 << 20) - 1}) {
    FlagSet flags(size);
    flags.set(0, gap);
    flags.set(gap + 1, size - gap - 1);
    EXPECT_FALSE(flags.has_all(0, size));
    EXPECT_EQ(flags.set(0, size), 1);
    EXPECT_TRUE(flags.has_all(0, size));
  }
}

}  // namespace
}  // namespace braid
