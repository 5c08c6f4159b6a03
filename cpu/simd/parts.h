#pragma once

// A row of floats, a vector at a time, for any `Simd`: see simd.h.

#include <braid/cpu/simd/simd.h>

namespace braid::cpu {

template <class Simd>
struct PartsFor {
  using Vector = typename Simd::Vector;

  static constexpr std::int64_t lanes = sizeof(Vector) / sizeof(float);

  /// A vector's worth of a row.
  struct Whole {
    static constexpr bool is_whole = true;
    std::int64_t first;

    Vector load(const float* row) const {
      Vector value;
      __builtin_memcpy(&value, row + first, sizeof value);
      return value;
    }
    void store(float* row, Vector value) const {
      __builtin_memcpy(row + first, &value, sizeof value);
    }
    static Vector or_else(Vector value, Vector /*outside*/) { return value; }
  };

  /// The end of a row, which is less than that.
  struct Rest {
    static constexpr bool is_whole = false;
    std::int64_t first;
    int count;

    Vector load(const float* row) const {
      return Simd::load(reinterpret_cast<const std::byte*>(row + first), Simd::mask(count));
    }
    void store(float* row, Vector value) const {
      Simd::store(reinterpret_cast<std::byte*>(row + first), value, Simd::mask(count));
    }
    [[nodiscard]] Vector or_else(Vector value, Vector outside) const {
      return lane_numbers(std::make_integer_sequence<int, lanes>()) < count ? value : outside;
    }
  };

  template <int... lane>
  static auto lane_numbers(std::integer_sequence<int, lane...> /*lanes*/) {
    return decltype(Vector{} < Vector{}){lane...};
  }

  template <class Visit>
  static void for_each(std::int64_t first, std::int64_t end, Visit visit) {
    for (; first + lanes <= end; first += lanes) visit(Whole{first});
    if (first < end) visit(Rest{first, static_cast<int>(end - first)});
  }

  /// The result is in every lane.
  template <class Combine>
  static Vector across_lanes(Vector values, Combine combine) {
    BRAID_UNROLLED
    for (std::int64_t left = lanes; left > 1; left /= 2)
      values = combine(zip<Simd, 0>(values, values), zip<Simd, 1>(values, values));
    return values;
  }
};

}  // namespace braid::cpu
