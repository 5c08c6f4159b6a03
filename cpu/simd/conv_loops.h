#pragma once

// The loops of ConvLoops, for a `Simd` of floats: see simd.h.

#include <braid/cpu/simd/convs.h>
#include <braid/cpu/simd/parts.h>

#include <cfloat>

// NOLINTBEGIN(modernize-avoid-c-arrays)

namespace braid::cpu {

template <class Simd>
class ConvLoopsFor {
 public:
  using Parts = PartsFor<Simd>;

  template <int taps, int stride>
  static void depthwise(const DepthwiseLine& line) {
    constexpr int few = DepthwiseLine::spare_pixels + 1;
    std::int64_t pixel = 0;
    // The sides of most images are multiples of 7.
    for (; line.pixels - pixel >= 7; pixel += 7) slide<taps, stride, 7>(line, pixel);
    for (; pixel < line.pixels; pixel += few) slide<taps, stride, few>(line, pixel);
  }

  template <int axes>
  [[gnu::flatten]] static void inputs(const TileBand& given, const float* x, std::int64_t x_stride,
                                      Points to) {
    const TileBand band = given;
    const std::int64_t down = band.down * x_stride;
    const std::int64_t across = band.across * x_stride;
    for (std::int64_t tile = 0; tile < band.count; ++tile, to.data += to.row_stride) {
      const std::int64_t first = band.tiles[tile].first * x_stride + band.first_channel;
      Vector peaks = Whole{tile * lanes}.load(band.peaks);
      with_edges<(axes == 2 ? 16 : 4)>(band.tiles[tile].inside, [&](auto is_inside) {
        Parts::for_each(0, band.channels, [&](auto part) {
          transform<axes, 4, 4>(
              [&](int i) {
                const std::int64_t at = first + i / 4 * down + i % 4 * across;
                return is_inside(i) ? part.load(x + at) : Vector{};
              },
              [](const Vector* d, Vector* v) {
                v[0] = d[0] - d[2];
                v[1] = d[1] + d[2];
                v[2] = d[2] - d[1];
                v[3] = d[1] - d[3];
              },
              [&](int i, Vector v) {
                Whole{part.first}.store(to.data + i * to.point_stride, v);
                // Between them, these points have every pixel but the corners.
                if (i == 1 || i == 4 || i == 5 || i == 7 || i == 13)
                  peaks = Simd::larger(magnitude(v), peaks);
              });
        });
      });
      Whole{tile * lanes}.store(band.peaks, peaks);
    }
  }

  /// The usual halves are left to `results`, where they cost nothing and spare subnormal weights.
  template <int axes>
  [[gnu::flatten]] static void filters(const FilterBlock& given, Points to) {
    const FilterBlock block = given;
    for (std::int64_t channel = 0; channel < block.channels; ++channel) {
      // The rows are too far apart for the processor to foresee.
      repeat<(axes == 2 ? 9 : 3)>([&](int i) {
        if (block.taps[i] == nullptr) return;
        const float* const ahead = block.taps[i] + (channel + (axes == 2 ? 2 : 6)) * block.stride;
        for (std::int64_t j = 0; j < block.columns; j += line_floats) __builtin_prefetch(ahead + j);
      });
      Parts::for_each(0, block.columns, [&](auto part) {
        transform<axes, 3, 4>(
            [&](int i) {
              const float* tap = block.taps[i];
              return tap != nullptr ? part.load(tap + channel * block.stride) : Vector{};
            },
            [](const Vector* g, Vector* u) {
              u[0] = g[0];
              u[1] = (g[0] + g[2]) + g[1];
              u[2] = (g[0] + g[2]) - g[1];
              u[3] = g[2];
            },
            [&](int i, Vector value) {
              Whole{part.first}.store(to.data + i * to.point_stride, value);
            });
      });
      to.data += to.row_stride;
    }
  }

  template <int axes>
  [[gnu::flatten]] static bool results(const TileBand& given, Points sums, const ConvResults& to) {
    const TileBand band = given;
    const ConvResults own = to;
    unsigned all_doubts = 0;
    for (std::int64_t tile = 0; tile < band.count; ++tile, sums.data += sums.row_stride) {
      const std::int64_t first = band.tiles[tile].first;
      if (is_spiky(Whole{tile * lanes}.load(band.peaks))) {
        all_doubts |= band.tiles[tile].doubts = (1U << (band.channels + lanes - 1) / lanes) - 1;
        continue;
      }
      unsigned doubts = 0;
      with_edges<2 * axes>(band.tiles[tile].inside, [&](auto is_inside) {
        Parts::for_each(band.first_channel, band.first_channel + band.channels, [&](auto part) {
          const std::int64_t column = part.first - band.first_channel;
          Vector y[2 * axes];
          if (!sum_points<axes>(sums.data + column, sums.point_stride, is_inside, y)) {
            doubts |= 1U << (column / lanes);
            return;
          }
          finish(own, part, y, is_inside,
                 [&](int i) { return first + i / 2 * band.down + i % 2 * band.across; });
        });
      });
      all_doubts |= band.tiles[tile].doubts = doubts;
    }
    return all_doubts == 0;
  }

  static void multiply(const PointProduct& product, FilterPrefetch& next) {
    constexpr int widest = Simd::tile_vectors > 3 ? Simd::tile_vectors : 3;
    const std::int64_t first =
        product.vectors <= widest ? product.vectors : (product.vectors + 1) / 2;
    multiply_strip<widest>(product, 0, first, next);
    multiply_strip<widest>(product, first * lanes, product.vectors - first, next);
  }

 private:
  using Vector = typename Simd::Vector;
  using Bits = typename Simd::Bits;
  using Whole = typename Parts::Whole;

  static constexpr std::int64_t lanes = Parts::lanes;
  static constexpr std::int64_t line_floats = 16;

  static Vector magnitude(Vector x) { return (Vector)((Bits)x & 0x7fffffffU); }

  /// Calls `visit(is_inside)`. Most tiles are whole, and their test is one that compiles to
  /// nothing.
  template <int pixels, class Visit>
  static void with_edges(unsigned inside, Visit visit) {
    if (inside == (1U << pixels) - 1) return visit([](int /*pixel*/) { return true; });
    visit([inside](int pixel) { return (inside >> pixel & 1) != 0; });
  }

  /// Completes and stores each sum `i` that is inside, as the result for `pixel(i)`.
  template <int count, class Part, class IsInside, class Pixel>
  static void finish(const ConvResults& to, Part part, Vector (&sums)[count], IsInside is_inside,
                     Pixel pixel) {
    if (to.bias != nullptr) repeat<count>([&](int i) { sums[i] += part.load(to.bias); });
    if (to.residual != nullptr) {
      repeat<count>([&](int i) {
        if (is_inside(i)) sums[i] += part.load(to.residual + pixel(i) * to.residual_stride);
      });
    }
    if (to.clamp.rectifies) {
      repeat<count>([&](int i) { sums[i] = Simd::larger(Vector{}, sums[i]); });
    } else if (to.clamp.clips) {
      repeat<count>([&](int i) { sums[i] = clamped<Simd>(sums[i], to.clamp); });
    }
    repeat<count>([&](int i) {
      if (is_inside(i)) part.store(to.y + pixel(i) * to.y_stride, sums[i]);
    });
  }

  /// Whether so few inputs count, beside the largest, that a direct sum would hardly be rounded.
  static bool is_spiky(Vector peaks) {
    const Vector least = Parts::across_lanes(peaks, Simd::larger) * 0x1p-20F;
    return Simd::count_set((Bits)(peaks >= least)) < 4;
  }

  /// False if a result is not finite, or is so much smaller than the middle points, which mix all
  /// the taps, that it may be little but their rounding errors.
  template <int axes, class IsInside>
  static bool sum_points(const float* sums, std::int64_t stride, IsInside is_inside, Vector* y) {
    constexpr float least_share = 0x1p-18F;
    Vector largest{};
    transform<axes, 4, 2>(
        [&](int i) {
          const Vector sum = Whole{i * stride}.load(sums);
          const auto is_middle = [](int point) { return point == 1 || point == 2; };
          if (is_middle(i % 4) && (axes == 1 || is_middle(i / 4)))
            largest = Simd::larger(magnitude(sum), largest);
          return sum;
        },
        [](const Vector* m, Vector* pair) {
          const Vector half = 0.5F - Vector{};
          pair[0] = Simd::multiply_add(half, m[1] + m[2], m[0]);
          pair[1] = Simd::multiply_add(half, m[1] - m[2], -m[3]);
        },
        [&](int i, Vector value) { y[i] = value; });
    // The first result is always inside.
    Vector total = magnitude(y[0]);
    Vector smallest = total;
    repeat<2 * axes>([&](int i) {
      if (i == 0 || !is_inside(i)) return;
      total += magnitude(y[i]);
      smallest = Simd::smaller(smallest, magnitude(y[i]));
    });
    return Simd::count_set((Bits)((total <= FLT_MAX) & (smallest >= largest * least_share))) ==
           lanes;
  }

  /// Keeps the sums of neighbouring pixels in registers, so that they share each load.
  template <int taps, int stride, int pixels>
  [[gnu::noinline, gnu::flatten]] static void slide(const DepthwiseLine& given,
                                                    std::int64_t first) {
    const DepthwiseLine line = given;
    Parts::for_each(0, line.channels, [&](auto part) {
      Vector sums[pixels] = {};
      for (std::int64_t i = 0; i < line.lines; ++i) {
        const float* const* x = line.x + i * line.line_length + first * stride;
        Vector w[taps];
        repeat<taps>(
            [&](int tap) { w[tap] = part.load(line.w + (i * taps + tap) * line.w_stride); });
        repeat<(pixels - 1) * stride + taps>([&](int at) {
          const Vector value = part.load(x[at]);
          repeat<pixels>([&](int pixel) {
            const int tap = at - pixel * stride;
            if (tap >= 0 && tap < taps)
              sums[pixel] = Simd::multiply_add(value, w[tap], sums[pixel]);
          });
        });
      }
      finish(
          line.results, part, sums, [&](int i) { return pixels == 7 || first + i < line.pixels; },
          [&](int i) { return first + i; });
    });
  }

  /// Applies `map`, which makes `to` vectors of `from`, along each axis of a tile.
  template <int axes, int from, int to, class Load, class Map, class Store>
  static void transform(Load load, Map map, Store store) {
    constexpr int lines = axes == 2 ? from : 1;
    Vector across[lines][to];
    repeat<lines>([&](int i) {
      Vector line[from];
      repeat<from>([&](int j) { line[j] = load(i * from + j); });
      map(line, across[i]);
    });
    repeat<to>([&](int j) {
      if constexpr (axes == 1) {
        store(j, across[0][j]);
      } else {
        Vector column[from];
        Vector down[to];
        repeat<from>([&](int i) { column[i] = across[i][j]; });
        map(column, down);
        repeat<to>([&](int i) { store(i * to + j, down[i]); });
      }
    });
  }

  /// `count` vectors from `column` on, with as many rows at a time as the registers allow.
  template <int vectors>
  static void multiply_strip(const PointProduct& product, std::int64_t column, std::int64_t count,
                             FilterPrefetch& next) {
    if constexpr (vectors > 0) {
      if (count < vectors) return multiply_strip<vectors - 1>(product, column, count, next);
      constexpr int rows = vectors <= Simd::tile_vectors ? 6 : 4;
      multiply_rows<rows, vectors>(product, 0, column, (product.rows + rows - 1) / rows, next);
    }
  }

  /// The rest of the rows, in so many even parts: one of a row or two would wait for its own sums.
  template <int rows, int vectors>
  static void multiply_rows(const PointProduct& product, std::int64_t row, std::int64_t column,
                            std::int64_t parts, FilterPrefetch& next) {
    const std::int64_t full = product.rows - row - parts * (rows - 1);
    if (full > 0) {
      multiply_parts<rows, vectors>(product, row, column, full, next);
      row += full * rows;
      parts -= full;
    }
    if constexpr (rows > 1) {
      if (parts > 0) multiply_rows<rows - 1, vectors>(product, row, column, parts, next);
    }
  }

  static void prefetch(FilterPrefetch& next) {
    const FilterBlock& block = next.block;
    for (std::int64_t rows = next.burst; rows > 0 && next.channel < block.channels; --rows) {
      if (const float* tap = block.taps[next.tap]) {
        for (std::int64_t j = 0; j < block.columns; j += line_floats)
          __builtin_prefetch(tap + next.channel * block.stride + j, 0, 2);
      }
      if (++next.tap < FilterBlock::most_taps) continue;
      next.tap = 0;
      ++next.channel;
    }
  }

  template <int rows, int vectors>
  [[gnu::noinline, gnu::flatten]] static void multiply_parts(const PointProduct& given,
                                                             std::int64_t row, std::int64_t column,
                                                             std::int64_t parts,
                                                             FilterPrefetch& next) {
    const PointProduct product = given;
    const std::int64_t width = product.vectors * lanes;
    for (; parts > 0; --parts, row += rows) {
      prefetch(next);
      const float* a = product.a + row * product.a_stride;
      const float* b = product.b + column;
      Vector sums[rows][vectors] = {};
      for (std::int64_t term = 0; term < product.depth; ++term, b += width) {
        Vector factors[vectors];
        repeat<vectors>([&](int j) { factors[j] = Whole{j * lanes}.load(b); });
        repeat<rows>([&](int i) {
          const Vector same = a[i * product.a_stride + term] - Vector{};
          repeat<vectors>(
              [&](int j) { sums[i][j] = Simd::multiply_add(same, factors[j], sums[i][j]); });
        });
      }
      float* c = product.c + row * width + column;
      const auto each = [&](auto visit) {
        repeat<rows>([&](int i) {
          repeat<vectors>([&](int j) { visit(Whole{i * width + j * lanes}, sums[i][j]); });
        });
      };
      if (product.adds) each([&](Whole at, Vector& sum) { sum += at.load(c); });
      each([&](Whole at, Vector sum) { at.store(c, sum); });
    }
  }
};

template <class Simd, int axes, class Loops = ConvLoopsFor<Simd>>
constexpr WinogradTransforms winograd_transforms = {
    Loops::template inputs<axes>, Loops::template filters<axes>, Loops::template results<axes>};

template <class Simd, class Loops = ConvLoopsFor<Simd>>
constexpr ConvLoops conv_loops = {
    .lanes = PartsFor<Simd>::lanes,
    .sums = Block::tile_rows* Simd::tile_vectors,
    .transforms = {winograd_transforms<Simd, 1>, winograd_transforms<Simd, 2>},
    .multiply = Loops::multiply,
    .depthwise = {{Loops::template depthwise<3, 1>, Loops::template depthwise<3, 2>},
                  {Loops::template depthwise<5, 1>, Loops::template depthwise<5, 2>},
                  {Loops::template depthwise<7, 1>, Loops::template depthwise<7, 2>}}};

}  // namespace braid::cpu

// NOLINTEND(modernize-avoid-c-arrays)
