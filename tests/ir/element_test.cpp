#include <braid/ir/array.h>
#include <braid/ir/element.h>

#include <gtest/gtest.h>

#include <cmath>

#include "support/errors.h"

namespace braid {
namespace {

using ::testing::ElementsAre;

/// Checks every finite value against its definition, and the rounding on both sides of each tie.
template <class Half>
void check_every_value(int fraction_bits, int bias) {
  const int infinity = (2 * bias + 1) << fraction_bits;
  const auto value_of = [&](int bits) {
    const int exponent = bits >> fraction_bits;
    const int fraction = bits & ((1 << fraction_bits) - 1);
    return std::ldexp(fraction + (exponent > 0 ? 1 << fraction_bits : 0),
                      std::max(exponent, 1) - bias - fraction_bits);
  };
  for (int bits = 0; bits < infinity; ++bits) {
    const auto value = static_cast<float>(value_of(bits));
    const auto tie = static_cast<float>((value_of(bits) + value_of(bits + 1)) / 2);
    ASSERT_EQ(Half{static_cast<std::uint16_t>(bits)}.widen(), value);
    ASSERT_EQ(Half::round(value).bits, bits);
    ASSERT_EQ(Half::round(-value).bits, bits | 0x8000);
    ASSERT_EQ(Half::round(std::nextafter(tie, 0.0F)).bits, bits);
    ASSERT_EQ(Half::round(tie).bits, bits + bits % 2);
    ASSERT_EQ(Half::round(std::nextafter(tie, INFINITY)).bits, bits + 1);
  }
  EXPECT_EQ(Half::round(-INFINITY).widen(), -INFINITY);
  EXPECT_TRUE(std::isnan(Half::round(std::bit_cast<float>(0x7f800001U)).widen()));
}

TEST(Element, Float16RoundsToNearestEven) { check_every_value<Float16>(10, 15); }

TEST(Element, BFloat16RoundsToNearestEven) { check_every_value<BFloat16>(7, 127); }

TEST(Element, EveryConversionIsDefined) {
  EXPECT_EQ(convert<std::int32_t>(-2.9), -2);
  EXPECT_EQ(convert<std::int32_t>(NAN), 0);
  EXPECT_EQ(convert<std::int64_t>(1e30F), INT64_MAX);
  EXPECT_EQ(convert<std::int64_t>(-INFINITY), INT64_MIN);
  EXPECT_EQ(convert<std::uint64_t>(-1.0), 0);
  EXPECT_EQ(convert<std::uint64_t>(0x1p63), std::uint64_t{1} << 63);
  EXPECT_EQ(convert<std::uint8_t>(257), 1);
  EXPECT_EQ(convert<std::int8_t>(200.0F), -56);
  EXPECT_TRUE(convert<bool>(0.25));
  EXPECT_FALSE(convert<bool>(Float16{0x8000}));
  EXPECT_EQ(convert<BFloat16>(Float16::round(1.5F)).widen(), 1.5F);
}

TEST(Element, ArithmeticIsDoneInAWideType) {
  EXPECT_EQ(arithmetic_type(DType::Float16, DType::BFloat16), DType::Float32);
  EXPECT_EQ(arithmetic_type(DType::Int8, DType::Float32), DType::Float64);
  EXPECT_EQ(arithmetic_type(DType::Bool, DType::UInt64), DType::UInt64);
  EXPECT_EQ(arithmetic_type(DType::UInt32), DType::Int64);
}

TEST(Array, CopiesShareElementsAndConversionsDoNot) {
  const Array array = Array::from_doubles({DType::Float32, {2}}, {1.5, -2});
  const Array separate = array.converted(DType::Float32);
  Array(array).elements<float>()[0] = 7;
  EXPECT_THAT(array.to_integers(), ElementsAre(7, -2));
  EXPECT_THAT(separate.to_doubles(), ElementsAre(1.5, -2));
  EXPECT_THAT(
      [] {
        return Array::from_integers({DType::Int8, {2}}, {1});
      },
      testing::fails_with("needs 2 values"));
}

TEST(Array, RandomValuesAreTheSameEverywhere) {
  // The C++ standard gives 9981545732273789042 as the 10000th output for this seed.
  const Array array = Array::random({DType::Float64, {10000}}, 5489, 0, 1);
  EXPECT_EQ(array.to_doubles().back(), static_cast<double>(9981545732273789042U >> 11) * 0x1p-53);
}

TEST(Array, RelativeErrorLetsNoNaNHide) {
  const auto error = [](const std::vector<double>& actual, const std::vector<double>& expected) {
    return relative_error(Array::from_doubles({DType::Float64, {std::ssize(actual)}}, actual),
                          Array::from_doubles({DType::Float64, {std::ssize(expected)}}, expected));
  };
  EXPECT_DOUBLE_EQ(error({3, 5}, {3, 4}), 0.2);
  EXPECT_DOUBLE_EQ(error({3, 4}, {0, 0}), 5);
  EXPECT_EQ(error({NAN, INFINITY, 1}, {NAN, INFINITY, 1}), 0);
  EXPECT_EQ(error({NAN}, {1}), INFINITY);
  EXPECT_EQ(error({INFINITY}, {-INFINITY}), INFINITY);
  EXPECT_EQ(error({1}, {1, 1}), INFINITY);
}

}  // namespace
}  // namespace braid
