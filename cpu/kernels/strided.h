#pragma once

// Moving elements between any strides and types. This is the only code that knows all thirteen
// types: kernels compute on dense runs of the four arithmetic ones.
//
// Pointers are to a view's element [0, ..., 0], so views' offsets play no part.

#include <braid/ir/program.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace braid::cpu {

/// The DType of an arithmetic type.
template <class T>
constexpr DType dtype_of = std::is_same_v<T, float>    ? DType::Float32
                           : std::is_same_v<T, double> ? DType::Float64
                           : std::is_signed_v<T>       ? DType::Int64
                                                       : DType::UInt64;

/// `size_of`, for arithmetic with strides.
inline std::int64_t width_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }

template <class T>
T* as(std::byte* memory) {
  return reinterpret_cast<T*>(memory);
}

/// The same view with its strides in bytes.
[[nodiscard]] View in_bytes(View view);

/// Where the view's element number `index`, in row-major order, lies, in its strides' unit.
[[nodiscard]] inline std::int64_t offset_of(const View& view, std::int64_t index) {
  if (view.shape.empty()) return 0;
  std::int64_t offset = 0;
  for (std::size_t axis = view.shape.size() - 1; axis > 0; --axis) {
    offset += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return offset + index * view.strides[0];
}

/// Two axes of a move. Strides are in elements.
struct Tile {
  struct Axis {
    std::int64_t size = 1, from = 1, to = 1;
  };
  Axis inner, outer;
};

/// Converts the elements of a tile. The two sides must be apart, or the very same elements.
using Mover = void (*)(const void* from, void* to, const Tile& tile);

[[nodiscard]] Mover find_mover(DType from, DType to);

/// A converting copy between two views of one shape.
class Copy {
 public:
  Copy(const View& from, const View& to);

  void operator()(const std::byte* from, std::byte* to) const;

 private:
  Mover move_;
  Tile tile_;
  View from_tiles_, to_tiles_;
  std::int64_t tile_count_;
};

/// A view's elements in row-major order, presented as dense runs of the type `held`.
class Sequence {
 public:
  Sequence(View view, DType held);

  /// Whether the view is such a run already, and needs no buffer.
  [[nodiscard]] bool is_direct() const { return is_direct_; }

  /// Copy `count` elements, from number `first` on, to and from `run`.
  void load(const std::byte* base, std::int64_t first, std::int64_t count, void* run) const;
  void store(std::byte* base, std::int64_t first, std::int64_t count, const void* run) const;

  /// The elements where they lie if the view is direct, and otherwise loaded into `buffer`.
  template <class T>
  const T* read(std::byte* base, std::int64_t first, std::int64_t count, T* buffer) const {
    if (is_direct_) return as<T>(base) + first;
    load(base, first, count, buffer);
    return buffer;
  }

 private:
  template <class Visit>
  void for_each_tile(std::int64_t first, std::int64_t count, Visit visit) const;

  Mover load_, store_;
  std::int64_t element_bytes_, held_bytes_;
  bool is_direct_;
  Tile::Axis inner_, outer_;
  View planes_;
};

}  // namespace braid::cpu
