// A depthwise convolution through shared memory, for large windows. A block fetches the patch of
// the image that its tile needs in one trip to memory, and then loops over the window's rows. That
// keeps the code short, which matters because a kernel this brief runs on a cold instruction cache.
//
// Needs: what depthwise.cuh does; Stored (the input's type), fetch_lanes, and a block's
// tile_channels, tile_spans and tile_height.

#include <braid/cuda/kernels/epilogue.cuh>

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

constexpr Index reach_of(WindowAxis axis, Index outputs) {
  return (outputs - 1) * axis.stride + (axis.window - 1) * axis.dilation + 1;
}

constexpr Index channels = Output::size;
constexpr Index taps = height.window * width.window;
constexpr Index tile_width = tile_spans * span;
constexpr Index patch_height = reach_of(height, tile_height);
constexpr Index patch_width = reach_of(width, tile_width);
constexpr Index reach = reach_of(width, span);
constexpr Index packs = tile_channels / lanes;
constexpr Index fetches_per_pixel = tile_channels / fetch_lanes;

struct Tile {
  static constexpr Index deep = divide_up(channels, tile_channels);
  static constexpr Index across = divide_up(width.output, tile_width);
  static constexpr Index down = divide_up(height.output, tile_height);

  Index channel = Index(blockIdx.x) % deep * tile_channels;
  Index x = Index(blockIdx.x) / deep % across * tile_width;
  Index y = Index(blockIdx.x) / (deep * across) % down * tile_height;
  Index image = Index(blockIdx.x) / (deep * across * down);

  /// Channels past the end repeat the last ones, and their results are dropped.
  Index channel_at(Index offset, Index count) const {
    return min(channel + offset, channels - count);
  }
};

/// The block's threads make `fetch(row, lane)` of each of `Rows` rows, all at once, into `memory`.
template <Index Rows, class Element, class Fetch>
void fill(Element* memory, Fetch fetch) {
  constexpr Index count = Rows * fetches_per_pixel;
  constexpr Index turns = divide_up(count, block_threads);
  Pack<Element, fetch_lanes> fetched[turns];
#pragma unroll
  for (Index turn = 0; turn < turns; ++turn) {
    const uint32 at = min(turn * block_threads + Index(threadIdx.x), count - 1);
    fetched[turn] = fetch(at / fetches_per_pixel, at % fetches_per_pixel * fetch_lanes);
  }
#pragma unroll
  for (Index turn = 0; turn < turns; ++turn) {
    const Index at = turn * block_threads + Index(threadIdx.x);
    if (at < count) reinterpret_cast<Pack<Element, fetch_lanes>*>(memory)[at] = fetched[turn];
  }
}

BRAID_KERNEL depthwise_patch(const __grid_constant__ Operands operands) {
  __shared__ __align__(16) Pack<T, lanes> weights[taps][packs];
  __shared__ __align__(16) Pack<Stored, lanes> patch[patch_height][patch_width][packs];
  const Tile tile;

  if (!are_weights_constant) await_turn();
  fill<taps>(weights[0][0].lane, [&](Index tap, Index offset) {
    const Index channel = tile.channel_at(offset, fetch_lanes);
    return convert_pack<T>(Weights::load<fetch_lanes>(operands, channel, Weights::shift(tap)));
  });
  if (are_weights_constant) await_turn();

  const Index pack = threadIdx.x % packs;
  const Index column = threadIdx.x / packs % tile_spans * span;
  const Index row = threadIdx.x / (packs * tile_spans);
  const Index channel = tile.channel_at(pack * lanes, lanes);
  const Index line = tile.image * height.output + min(tile.y + row, height.output - 1);
  const auto pixel = [&](int i) {
    return line * width.output + min(tile.x + column + i, width.output - 1);
  };
  Pack<T, lanes> sums[span];
#pragma unroll
  for (int i = 0; i < span; ++i) sums[i] = addends<lanes>(operands, pixel(i), channel);

  fill<patch_height * patch_width>(patch[0][0][0].lane, [&](Index place, Index offset) {
    const Index y = tile.y * height.stride - height.before + place / patch_width;
    const Index x = tile.x * width.stride - width.before + place % patch_width;
    const bool is_inside = y >= 0 && y < height.input && x >= 0 && x < width.input;
    const Index shift =
        tile.image * strides.image + (is_inside ? y * strides.height + x * strides.width : 0);
    const auto loaded = convert_pack<Stored>(
        Input::load<fetch_lanes>(operands, tile.channel_at(offset, fetch_lanes), shift));
    return is_inside ? loaded : Pack<Stored, fetch_lanes>{};
  });
  __syncthreads();

#pragma unroll 1
  for (Index j = 0; j < height.window; ++j) {
    const auto* line_start =
        patch[row * height.stride + j * height.dilation] + column * width.stride;
    Pack<T, lanes> values[reach];
#pragma unroll
    for (Index at = 0; at < reach; ++at) {
      const Pack<Stored, lanes> stored = line_start[at][pack];
      values[at] = convert_pack<T>(stored);
    }
#pragma unroll
    for (Index k = 0; k < width.window; ++k) {
      const Pack<T, lanes> weight = weights[j * width.window + k][pack];
#pragma unroll
      for (int i = 0; i < span * lanes; ++i) {
        const T value = values[i / lanes * width.stride + k * width.dilation].lane[i % lanes];
        sums[i / lanes].lane[i % lanes] += value * weight.lane[i % lanes];
      }
    }
  }
  if (tile.y + row >= height.output || tile.channel + pack * lanes >= channels) return;
#pragma unroll
  for (int i = 0; i < span; ++i) {
    if (tile.x + column + i < width.output) finish(operands, sums[i], pixel(i), channel);
  }
}
