#pragma once

// The vocabulary in which cases are written.

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "operators/cases.h"
#include "operators/numbers.h"

namespace braid::testing {

constexpr DType f16 = DType::Float16, bf16 = DType::BFloat16, f32 = DType::Float32,
                f64 = DType::Float64, boolean = DType::Bool, i8 = DType::Int8, i16 = DType::Int16,
                i32 = DType::Int32, i64 = DType::Int64, u8 = DType::UInt8, u16 = DType::UInt16,
                u32 = DType::UInt32, u64 = DType::UInt64;
inline constexpr std::array floats = {f32, f16, bf16, f64};
inline constexpr std::array integers = {i8, u64, i32, u8, i64, u16, i16, u32};

/// How an operand lies in its tensor: any of the Arrangements together. Around a floating input
/// lies NaN, which shows any stray read.
using Layout = unsigned;

enum Arrangement : Layout {
  Dense = 0,
  Transposed = 1 << 0,    ///< The last two axes.
  ChannelsLast = 1 << 1,  ///< Axis 1 innermost.
  Reversed = 1 << 2,      ///< Column-major.
  Unaligned = 1 << 3,     ///< One element into the tensor.
  Sliced = 1 << 4,        ///< With an odd border on every axis.
  Columns = 1 << 5,       ///< With 8 more elements at each end of the innermost axis.
  Strided = 1 << 6,       ///< Every second element.
  Flipped = 1 << 7,       ///< Backwards along every axis.
};

/// The value at a row-major position, given a fresh uniform number in [0, 1).
using Values = std::function<Number(std::int64_t position, Number uniform)>;

/// Integers round down.
[[nodiscard]] Values between(Number low, Number high);

/// Few enough distinct whole numbers that many are equal.
[[nodiscard]] Values with_ties(int low, int high);

/// `special` at the given positions, and `rest` elsewhere.
[[nodiscard]] Values with(Number special, const Shape& positions,
                          const Values& rest = between(-1, 1));

struct Operand {
  DType dtype;
  Shape shape;
  Layout layout = Dense;
  Values values;  ///< If empty, [-1, 1) for floats and small numbers for integers.
  std::optional<Shape> broadcast;
  bool is_constant = false;

  [[nodiscard]] Operand to(Shape wider) const;
  [[nodiscard]] Operand constant(bool fixed = true) const;
};

struct Output {
  Layout layout = Dense;
  std::optional<DType> dtype;  ///< Of the first output, if not the one inferred.
  bool in_place = false;       ///< It is the first input.
};

class Cases {
 public:
  Case& add(const std::string& opcode, const std::vector<Operand>& inputs,
            const Attributes& attributes = {}, const Output& output = {});

  [[nodiscard]] std::size_t size() const { return cases_.size(); }
  [[nodiscard]] std::vector<Case> take() { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
};

/// The item for the n-th case, so that cases cover a list without multiplying by it.
template <class List>
auto in_turn(const List& list, std::size_t n) {
  return list[n % list.size()];
}

// One for each file of cases.
std::vector<CaseGroup> decoding_groups();
std::vector<CaseGroup> elementwise_groups();
std::vector<CaseGroup> movement_groups();
std::vector<CaseGroup> product_groups();
std::vector<CaseGroup> quantized_groups();
std::vector<CaseGroup> row_groups();
std::vector<CaseGroup> window_groups();

}  // namespace braid::testing
