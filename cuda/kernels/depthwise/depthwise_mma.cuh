// A depthwise convolution of halves on the tensor cores. A warp takes 8 channels of 16 strips, and
// multiplies them by two taps at a time, as diagonal matrices. Seven eighths of that work is on
// zeros, but one instruction does what eight would, and nothing has to be widened first.
//
// Needs: what patch.cuh does.

#include <braid/cuda/kernels/common/mma.cuh>
#include <braid/cuda/kernels/depthwise/patch.cuh>

constexpr uint32 packs = tile_channels / 8;

/// An odd number of 16 bytes, so that strips which lie one below the other use different banks.
constexpr Index pitch = (patch_width * packs | 1) * 8;

/// Two channels of one pixel in each of a thread's two strips.
struct Sums {
  Pack<T, 2> of(int strip) const { return {elements[2 * strip], elements[2 * strip + 1]}; }

  bool has_nan() const {
    return is_nan(elements[0]) | is_nan(elements[1]) | is_nan(elements[2]) | is_nan(elements[3]);
  }

  float elements[4];
};

/// An infinity or a NaN times those zeros is a NaN in channels that never met it. So a thread that
/// finds a NaN starts again without them.
inline void convolve_plainly(const Operands& operands, const Stored* patch, const Strip<2>& strip) {
#pragma unroll 1
  for (int pixel = 0; pixel < span; ++pixel) {
    Pack<T, 2> sums = strip.start(operands, pixel);
#pragma unroll 1
    for (Index tap = 0; tap < height.window * width.window; ++tap) {
      const Index x = pixel * width.stride + tap % width.window * width.dilation;
      const Index y = tap / width.window * height.dilation;
      const Stored* values = patch + strip.corner(pitch) + y * pitch + x * tile_channels;
      const auto weights = Weights::load<2>(operands, strip.channel, Weights::shift(operands, tap));
      for (int i = 0; i < 2; ++i)
        sums.elements[i] += convert<T>(values[i]) * convert<T>(weights.elements[i]);
    }
    strip.store(operands, sums, pixel);
  }
}

BRAID_KERNEL depthwise_mma(const __grid_constant__ Operands operands) {
  __shared__ __align__(16) Stored patch[patch_height * pitch];
  const Tile tile(operands);
  const uint32 lane = threadIdx.x % 32;
  const uint32 first_strip = threadIdx.x / 32 / packs * 16;
  const Index offset = threadIdx.x / 32 % packs * 8;
  const Strip<2> upper(operands, tile, first_strip + lane / 4, offset + lane % 4 * 2);
  const Strip<2> lower(operands, tile, first_strip + lane / 4 + 8, offset + lane % 4 * 2);
  const Strip<2> loaded(operands, tile, first_strip + lane % 16, offset);
  const uint32 corner = held(uint32(__cvta_generic_to_shared(patch + loaded.corner(pitch))));
  PatchFetcher fetcher(operands, tile);

  if (!are_weights_constant) await_turn();
  uint32 weights[height.window + 1][width.window] = {};
#pragma unroll
  for (Index tap = 0; tap < height.window * width.window; ++tap) {
    const auto pair = Weights::load<2>(operands, upper.channel, Weights::shift(operands, tap));
    weights[tap / width.window][tap % width.window] = __builtin_bit_cast(uint32, pair);
  }
  keep_order();
  if (are_weights_constant) await_turn();

  Sums sums[span];
#pragma unroll
  for (int i = 0; i < span; ++i) {
    const Pack<T, 2> first = upper.start(operands, i);
    const Pack<T, 2> second = lower.start(operands, i);
    sums[i] = {first.elements[0], first.elements[1], second.elements[0], second.elements[1]};
  }
  fetcher.start(operands);
  const uint32 diagonal = lane / 8 == lane % 4 ? 0xffffU << (lane / 4 % 2 * 16) : 0;
  fetcher.finish(patch, pitch);

#pragma unroll
  for (Index j = 0; j < height.window; j += 2) {
    // With no second row, the first stands in for it, and meets only zeros.
    const Index row = j + (j + 1 < height.window ? lane / 16 : 0);
    uint32 values[reach][4];
#pragma unroll
    for (Index at = 0; at < reach; ++at)
      load_blocks(values[at], corner + (row * height.dilation * pitch + at * tile_channels) * 2);
#pragma unroll
    for (Index i = 0; i < width.window * span; ++i) {
      const Index k = i / span;
      multiply_add<Stored>(sums[i % span].elements,
                           values[i % span * width.stride + k * width.dilation],
                           weights[j][k] & diagonal, weights[j + 1][k] & diagonal);
    }
  }

  bool has_nan = false;
#pragma unroll
  for (const Sums& pixel : sums) has_nan |= pixel.has_nan();
  if (has_nan) {
    convolve_plainly(operands, patch, upper);
    convolve_plainly(operands, patch, lower);
    return;
  }
#pragma unroll
  for (int i = 0; i < span; ++i) {
    upper.store(operands, sums[i].of(0), i);
    lower.store(operands, sums[i].of(1), i);
  }
}
