#pragma once

// What the depthwise kernels that work from shared memory have in common. A block makes a tile of
// the result, in strips of `span` neighbouring pixels. It fetches the patch of the image that the
// tile needs in one trip to memory.
//
// Needs: what depthwise.cuh does; fetch_width; a block's tile_channels, tile_spans and tile_height;
// and an image's tiles_across and tiles_down.

#include <braid/cuda/kernels/products/epilogue.cuh>
#include <braid/cuda/kernels/windows/window_input.cuh>

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

constexpr Index channels = Output::fixed_size();
constexpr Index tile_width = tile_spans * span;
constexpr Index patch_height = height.reach(tile_height);
constexpr Index patch_width = width.reach(tile_width);
constexpr Index reach = width.reach(span);
constexpr Index fetches_per_pixel = tile_channels / fetch_width;

struct Tile {
  static constexpr uint32 deep = divide_up(channels, tile_channels);

  explicit Tile(const Operands& operands) {
    x = take_digit(operands, image, tiles_across) * tile_width;
    y = take_digit(operands, image, tiles_down) * tile_height;
  }

  Index channel = Index(blockIdx.x % deep) * tile_channels;
  Index image = blockIdx.x / deep;
  Index x, y;

  /// Channels past the end repeat the last ones, and their results are dropped.
  Index channel_at(Index offset, Index count) const {
    return min(channel + offset, channels - count);
  }
};

/// `PackSize` channels, from `offset` in the tile, of its `number`th strip. Strips go down the tile
/// first. One that lies outside the tile reads another's part of the patch, and stores nothing.
template <int PackSize>
class Strip {
 public:
  Strip(const Operands& operands, const Tile& tile, uint32 number, Index offset)
      : channel(tile.channel_at(offset, PackSize)),
        row_(number % uint32(tile_height)),
        column_(min(number / uint32(tile_height), uint32(tile_spans - 1)) * span),
        offset_(offset),
        first_((tile.image * height.output(operands) + tile.y + row_) * width.output(operands) +
               tile.x + column_) {
    const bool is_real = number < tile_height * tile_spans &&
                         tile.y + row_ < height.output(operands) &&
                         tile.channel + offset < channels;
    length_ = is_real ? width.output(operands) - tile.x - column_ : 0;
  }

  /// Where its first window starts, in a patch whose rows are `pitch` elements apart.
  Index corner(Index pitch) const {
    return row_ * height.stride * pitch + column_ * width.stride * tile_channels + offset_;
  }

  Pack<T, PackSize> start(const Operands& operands, int pixel) const {
    return addends<PackSize>(operands, pixel < length_ ? first_ + pixel : 0, channel);
  }

  void store(const Operands& operands, const Pack<T, PackSize>& sums, int pixel) const {
    if (pixel < length_) finish(operands, sums, first_ + pixel, channel);
  }

  const Index channel;

 private:
  Index row_, column_, offset_;
  Index first_;  ///< Pixel of the result.
  Index length_;
};

/// A thread's part in fetching the patch. It keeps to its columns, so that a fetch takes next to no
/// arithmetic, and the rest is done before the kernel's turn.
class PatchFetcher {
 public:
  PatchFetcher(const Operands& operands, const Tile& tile) {
    const Index top = tile.y * height.stride - height.before;
    const Index bottom = max(min(top + patch_height, height.input(operands)), Index{0});
    row_ = threadIdx.x < across * down ? threadIdx.x / across : patch_height;
    y_ = top + row_;
#pragma unroll
    for (Index part = 0; part < parts; ++part) {
      const uint32 place = place_of(part);
      const Index x = tile.x * width.stride - width.before + Index(place / fetches_per_pixel);
      const Index channel = tile.channel_at(place % fetches_per_pixel * fetch_width, fetch_width);
      const Index shift =
          tile.image * image_step(operands) + y_ * height.step(operands) + x * width.step(operands);
      sources_[part] = Input::address(operands, 0, held(shift + channel * Input::stride(operands)));
      bottoms_[part] =
          held(place < row_fetches && x >= 0 && x < width.input(operands) ? bottom : 0);
    }
  }

  void start(const Operands& operands) {
#pragma unroll
    for (Index i = 0; i < parts * turns; ++i) {
      const Index rows = i % turns * down;
      fetched_[i] =
          load_channels<fetch_width>(operands, sources_[i / turns] + rows * height.step(operands),
                                     is_within(y_ + rows, bottoms_[i / turns]));
    }
    keep_order(1);
  }

  /// Rows of `patch` start `pitch` elements apart. The whole block must call it.
  void finish(Stored* patch, Index pitch) const {
#pragma unroll
    for (Index i = 0; i < parts * turns; ++i) {
      const Index row = row_ + i % turns * down;
      const uint32 place = place_of(i / turns);
      if (row < patch_height && place < row_fetches)
        reinterpret_cast<Fetched*>(patch + row * pitch)[place] = after_prologue(fetched_[i]);
    }
    __syncthreads();
  }

 private:
  using Fetched = Pack<Stored, fetch_width>;

  static constexpr uint32 row_fetches = patch_width * fetches_per_pixel;
  static constexpr Index parts = divide_up(row_fetches, block_threads);
  static constexpr uint32 across = divide_up(row_fetches, parts);
  static constexpr Index down = block_threads / across;
  static constexpr Index turns = divide_up(patch_height, down);

  static uint32 place_of(Index part) { return part * across + threadIdx.x % across; }

  /// In one comparison.
  static bool is_within(int32 y, int32 end) { return uint32(y) < uint32(end); }
  static bool is_within(int64 y, int64 end) { return uint64(y) < uint64(end); }

  Index row_, y_;
  const Stored* sources_[parts];
  Index bottoms_[parts];
  Fetched fetched_[parts * turns];
};
