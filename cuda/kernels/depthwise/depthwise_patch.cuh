// A depthwise convolution through shared memory, for large windows. A thread takes `vector_width`
// channels of a strip, and loops over the window's rows. That keeps the code short, which matters
// because a kernel this brief runs on a cold instruction cache.
//
// Needs: what patch.cuh does.

#include <braid/cuda/kernels/depthwise/patch.cuh>

constexpr Index taps = height.window * width.window;
constexpr uint32 packs = tile_channels / vector_width;
constexpr Index pitch = patch_width * tile_channels;

/// A thread's part in fetching the tile's weights.
class WeightFetcher {
 public:
  WeightFetcher(const Operands& operands, const Tile& tile) {
#pragma unroll
    for (Index turn = 0; turn < turns; ++turn) {
      const uint32 at = min(place_of(turn), count - 1);
      const Index channel = tile.channel_at(at % fetches_per_pixel * fetch_width, fetch_width);
      fetched_[turn] = Weights::load<fetch_width>(operands, channel,
                                                  Weights::shift(operands, at / fetches_per_pixel));
    }
    keep_order();
  }

  void finish(T* weights) const {
    auto* places = reinterpret_cast<Pack<T, fetch_width>*>(weights);
#pragma unroll
    for (Index turn = 0; turn < turns; ++turn) {
      if (place_of(turn) < count) places[place_of(turn)] = convert_pack<T>(fetched_[turn]);
    }
  }

 private:
  static constexpr uint32 count = taps * fetches_per_pixel;
  static constexpr Index turns = divide_up(count, block_threads);

  static uint32 place_of(Index turn) { return turn * block_threads + threadIdx.x; }

  Pack<Weights::Element, fetch_width> fetched_[turns];
};

BRAID_KERNEL depthwise_patch(const __grid_constant__ Operands operands) {
  __shared__ __align__(16) Pack<T, vector_width> weights[taps][packs];
  __shared__ __align__(16) Stored patch[patch_height * pitch];
  const Tile tile(operands);
  const Index pack = threadIdx.x % packs;
  const Strip<vector_width> strip(operands, tile, threadIdx.x / packs, pack * vector_width);
  PatchFetcher patch_fetcher(operands, tile);

  if (!are_weights_constant) await_turn();
  const WeightFetcher weight_fetcher(operands, tile);
  if (are_weights_constant) await_turn();

  Pack<T, vector_width> sums[span];
#pragma unroll
  for (int i = 0; i < span; ++i) sums[i] = strip.start(operands, i);
  patch_fetcher.start(operands);
  weight_fetcher.finish(weights[0][0].elements);
  patch_fetcher.finish(patch, pitch);

#pragma unroll 1
  for (Index j = 0; j < height.window; ++j) {
    const auto* line = reinterpret_cast<const Pack<Stored, vector_width>*>(
        patch + strip.corner(pitch) + j * height.dilation * pitch);
    Pack<T, vector_width> values[reach];
#pragma unroll
    for (Index at = 0; at < reach; ++at) {
      const Pack<Stored, vector_width> stored = line[at * packs];
      values[at] = convert_pack<T>(stored);
    }
#pragma unroll
    for (Index k = 0; k < width.window; ++k) {
      const Pack<T, vector_width> weight = weights[j * width.window + k][pack];
#pragma unroll
      for (int i = 0; i < span * vector_width; ++i) {
        const T value =
            values[i / vector_width * width.stride + k * width.dilation].elements[i % vector_width];
        sums[i / vector_width].elements[i % vector_width] +=
            value * weight.elements[i % vector_width];
      }
    }
  }
#pragma unroll
  for (int i = 0; i < span; ++i) strip.store(operands, sums[i], i);
}
