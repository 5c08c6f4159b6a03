#include <braid/cpu/kernels/strided.h>
#include <braid/cpu/kernels/vector.h>
#include <braid/cpu/simd/vectors.h>
#include <braid/ir/element.h>
#include <braid/ir/view.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

namespace braid::cpu {
namespace {

/// The types whose conversions to and from float32 are worth compiling for each width of vector.
template <class T>
constexpr bool is_often_float = is_half<T> || sizeof(T) == 1;

/// As `convert`, but with no detour through 64 bits, which vectors could not take. From 2^31 on, a
/// float is a multiple of 256. It chooses with masks, since compilers narrow each condition apart.
template <class Byte>
Byte to_byte(float value) {
  const auto only_if = [](bool condition, float x) {
    return std::bit_cast<std::int32_t>(x) & -static_cast<std::int32_t>(condition);
  };
  const auto low = std::bit_cast<float>(only_if(std::fabs(value) < 0x1p31F, value) |
                                        only_if(value >= 0x1p63F, -1));
  return static_cast<Byte>(static_cast<std::int32_t>(low));
}

template <class From, class To>
BRAID_VECTORISED void convert_densely(const From* from, To* to, std::int64_t count) {
#pragma omp simd
  for (std::int64_t i = 0; i < count; ++i) {
    if constexpr (std::is_same_v<To, std::int8_t> || std::is_same_v<To, std::uint8_t>) {
      to[i] = to_byte<To>(from[i]);
    } else {
      to[i] = convert<To>(from[i]);
    }
  }
}

template <class From, class To>
void move_line(const From* from, To* to, Tile::Axis axis) {
  if constexpr (std::is_same_v<From, To>) {
    if (axis.to == 1 && axis.from == 1) {
      std::memmove(to, from, axis.size * sizeof(To));
      return;
    }
  }
  if constexpr (std::is_same_v<From, To> || std::is_same_v<To, float>) {
    if (axis.to == 1 && axis.from == 0) {
      std::fill_n(to, axis.size, convert<To>(*from));
      return;
    }
  }
  if constexpr (((is_often_float<From> ||
                  std::is_same_v<From, std::int32_t>)&&std::is_same_v<To, float>) ||
                (std::is_same_v<From, float> && is_often_float<To>)) {
    if (axis.to == 1 && axis.from == 1) return convert_densely(from, to, axis.size);
  }
  for (std::int64_t i = 0; i < axis.size; ++i) to[i * axis.to] = convert<To>(from[i * axis.from]);
}

/// Does nothing, and says so, unless the target is dense along `lines` and the source along
/// `length`.
bool transpose_floats(const void* from, void* to, Tile::Axis lines, Tile::Axis length) {
  if (lines.to != 1 || length.from != 1 || lines.size < 8 || length.size < 4) return false;
  constexpr std::int64_t width = sizeof(float);
  plain_arithmetic(DType::Float32)
      .loops->transpose({static_cast<const std::byte*>(from), lines.from * width}, lines.size,
                        length.size, static_cast<std::byte*>(to), length.to * width);
  return true;
}

template <class From, class To>
void move_tile(const void* from, void* to, const Tile& tile) {
  if constexpr (std::is_same_v<From, float> && std::is_same_v<To, float>) {
    if (transpose_floats(from, to, tile.inner, tile.outer) ||
        transpose_floats(from, to, tile.outer, tile.inner))
      return;
  }
  if constexpr (is_half<From> && std::is_same_v<To, float>) {
    const HalfLoops* const loops =
        find_half_loops(std::is_same_v<From, Float16> ? DType::Float16 : DType::BFloat16);
    if (loops != nullptr && tile.inner.from == 1 && tile.inner.to == 1 && tile.inner.size >= 8) {
      return loops->widen({static_cast<const std::byte*>(from), tile.outer.from * 2},
                          tile.outer.size, tile.inner.size, static_cast<std::byte*>(to),
                          tile.outer.to * 4);
    }
  }
  // A very short line costs more to start than to move.
  const bool swap = tile.inner.size < 8 && tile.outer.size > tile.inner.size;
  const Tile::Axis inner = swap ? tile.outer : tile.inner;
  const Tile::Axis outer = swap ? tile.inner : tile.outer;
  for (std::int64_t i = 0; i < outer.size; ++i) {
    move_line(static_cast<const From*>(from) + i * outer.from, static_cast<To*>(to) + i * outer.to,
              inner);
  }
}

/// Removes an axis from both views. If there is no such axis, it has size 1.
Tile::Axis take_axis(View& from, View& to, std::int64_t axis) {
  if (axis < 0) return {};
  const Tile::Axis taken = {from.shape[axis], from.strides[axis], to.strides[axis]};
  const Axes rest = other_axes({axis}, from.rank());
  from = select_axes(from, rest);
  to = select_axes(to, rest);
  return taken;
}

}  // namespace

View in_bytes(View view) {
  for (std::int64_t& stride : view.strides)
    stride *= static_cast<std::int64_t>(size_of(view.dtype));
  return view;
}

Mover find_mover(DType from, DType to) {
  return with_element_type(from, [&]<class From>(From) {
    return with_element_type(to, []<class To>(To) -> Mover { return move_tile<From, To>; });
  });
}

Copy::Copy(const View& from, const View& to) : move_(find_mover(from.dtype, to.dtype)) {
  std::array views = {from, to};
  coalesce_unordered(views);
  View& source = views[0];
  View& target = views[1];
  tile_.inner = take_axis(source, target, source.rank() - 1);
  // In a transposition, the tile also spans the axis along which the source is dense.
  const Axes order = storage_order(source);
  const bool transposes = std::abs(tile_.inner.from) > 1 && !order.empty();
  tile_.outer = take_axis(source, target, transposes ? order.back() : source.rank() - 1);
  tile_count_ = from.size() == 0 ? 0 : source.size();
  from_tiles_ = in_bytes(source);
  to_tiles_ = in_bytes(target);
}

void Copy::operator()(const std::byte* from, std::byte* to) const {
  // A strided source is read in strips, whose cache lines last from one line to the next.
  const std::int64_t strip = std::abs(tile_.inner.from) > 1 ? 32 : tile_.inner.size;
  const auto from_step = tile_.inner.from * static_cast<std::int64_t>(size_of(from_tiles_.dtype));
  const auto to_step = tile_.inner.to * static_cast<std::int64_t>(size_of(to_tiles_.dtype));
  Tile part = tile_;
  for (std::int64_t i = 0; i < tile_count_; ++i) {
    const std::byte* source = from + offset_of(from_tiles_, i);
    std::byte* target = to + offset_of(to_tiles_, i);
    for (std::int64_t start = 0; start < tile_.inner.size; start += strip) {
      part.inner.size = std::min(strip, tile_.inner.size - start);
      move_(source + start * from_step, target + start * to_step, part);
    }
  }
}

Sequence::Sequence(View view, DType held)
    : load_(find_mover(view.dtype, held)),
      store_(find_mover(held, view.dtype)),
      element_bytes_(static_cast<std::int64_t>(size_of(view.dtype))),
      held_bytes_(static_cast<std::int64_t>(size_of(held))),
      is_direct_(view.dtype == held && is_contiguous(view)) {
  coalesce({&view, 1});
  View dense = whole_view(0, view.type());
  inner_ = take_axis(view, dense, view.rank() - 1);
  outer_ = take_axis(view, dense, view.rank() - 1);
  planes_ = std::move(view);
}

/// Calls `visit(bytes into the view, bytes into the run, tile)`, with the view as the tile's
/// source.
template <class Visit>
void Sequence::for_each_tile(std::int64_t first, std::int64_t count, Visit visit) const {
  for (std::int64_t done = 0; done < count;) {
    const std::int64_t line = (first + done) / inner_.size;
    const std::int64_t column = (first + done) % inner_.size;
    const std::int64_t row = line % outer_.size;
    Tile tile = {inner_, outer_};
    tile.inner.size = std::min(inner_.size - column, count - done);
    tile.outer.size = tile.inner.size < inner_.size
                          ? 1
                          : std::min(outer_.size - row, (count - done) / inner_.size);
    const std::int64_t offset =
        offset_of(planes_, line / outer_.size) + row * outer_.from + column * inner_.from;
    visit(offset * element_bytes_, done * held_bytes_, tile);
    done += tile.inner.size * tile.outer.size;
  }
}

void Sequence::load(const std::byte* base, std::int64_t first, std::int64_t count,
                    void* run) const {
  for_each_tile(first, count, [&](std::int64_t in_view, std::int64_t in_run, const Tile& tile) {
    load_(base + in_view, static_cast<std::byte*>(run) + in_run, tile);
  });
}

void Sequence::store(std::byte* base, std::int64_t first, std::int64_t count,
                     const void* run) const {
  for_each_tile(first, count, [&](std::int64_t in_view, std::int64_t in_run, Tile tile) {
    std::swap(tile.inner.from, tile.inner.to);
    std::swap(tile.outer.from, tile.outer.to);
    store_(static_cast<const std::byte*>(run) + in_run, base + in_view, tile);
  });
}

}  // namespace braid::cpu
