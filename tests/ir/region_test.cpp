#include <braid/ir/region.h>
#include <braid/ir/view.h>

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

namespace braid {
namespace {

std::vector<std::int64_t> offsets_of(const View& view) {
  std::vector<std::int64_t> offsets;
  for (std::int64_t flat = 0; flat < view.size(); ++flat) {
    std::int64_t offset = view.offset;
    for (std::int64_t axis = view.rank() - 1, rest = flat; axis >= 0; --axis) {
      offset += rest % view.shape[axis] * view.strides[axis];
      rest /= view.shape[axis];
    }
    offsets.push_back(offset);
  }
  return offsets;
}

std::set<std::int64_t> elements_of(const View& view) {
  const auto offsets = offsets_of(view);
  return {offsets.begin(), offsets.end()};
}

View random_view(std::mt19937& random) {
  View view{.offset = static_cast<std::int64_t>(200 + random() % 40)};
  for (auto rank = random() % 4; rank > 0; --rank) {
    view.shape.push_back(static_cast<std::int64_t>(random() % 5));
    view.strides.push_back(static_cast<std::int64_t>(random() % 21) - 8);
  }
  return view;
}

TEST(Region, AgreesWithListingEveryElement) {
  std::mt19937 random(1);
  int overlapping = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    const View a = random_view(random);
    const View b = random_view(random);
    const auto in_a = elements_of(a);
    const auto in_b = elements_of(b);
    const bool shared = std::ranges::any_of(in_a, [&](auto at) { return in_b.contains(at); });
    overlapping += shared ? 1 : 0;
    ASSERT_EQ(overlaps(a, b), shared) << trial;
    ASSERT_EQ(elements_of(footprint(a)), in_a) << trial;
    ASSERT_TRUE(!covers(a, b) || std::ranges::includes(in_a, in_b)) << trial;
    ASSERT_TRUE(!is_injective(a) || std::ssize(in_a) == a.size()) << trial;
  }
  EXPECT_GT(overlapping, 1000);
}

TEST(Region, InterleavedHeadsOfALargeTensorAreDisjoint) {
  const View joined = whole_view(0, {DType::Float32, {32, 4096, 768}});
  EXPECT_FALSE(overlaps(slice(joined, 2, 0, 64), slice(joined, 2, 64, 64)));
  EXPECT_TRUE(overlaps(slice(joined, 2, 0, 65), slice(joined, 2, 64, 64)));
}

TEST(View, RunsAndReshapesKeepTheOrderOfElements) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 5'000; ++trial) {
    const View view = random_view(random);
    std::vector<std::int64_t> visited;
    for_each_run(view, [&](std::int64_t offset, std::int64_t length) {
      for (std::int64_t i = 0; i < length; ++i) visited.push_back(offset + i);
    });
    ASSERT_EQ(visited, offsets_of(view)) << trial;

    Shape shape = view.shape;
    shape.push_back(1);
    std::ranges::shuffle(shape, random);
    if (const auto reshaped = reshape(view, shape)) {
      ASSERT_EQ(offsets_of(*reshaped), visited) << trial;
    }
  }
}

TEST(View, ReshapeSplitsAnAxisOfATransposeButCannotMergeTwo) {
  const View transposed = select_axes(whole_view(0, {DType::Float32, {4, 6}}), {1, 0});
  EXPECT_EQ(reshape(transposed, {2, 3, 4})->strides, (Strides{3, 1, 6}));
  EXPECT_FALSE(reshape(transposed, {24}));
}

}  // namespace
}  // namespace braid
