// Attention in half precision, for many queries. A block is one warp group and takes 64, and keys
// and values pass through shared memory a tile at a time. The softmax of one tile runs while the
// tensor cores multiply the weights of the tile before.
//
// Needs: tile_keys (64 or 128), stages, query_stride, key_stride, value_stride (from row to row),
// Spans (Rows, or Absent), and what attention_softmax.cuh does.

#include <braid/cuda/kernels/attention/attention_softmax.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>

constexpr int tile_queries = 64;

/// Some rows of one matrix in shared memory, as panels of 64 columns. What the matrix lacks is
/// zero.
template <class Source, int Rows, auto RowCount, auto Stride>
struct Tile {
  static constexpr int panels = (Source::fixed_size() + 63) / 64;
  static constexpr int panel_bytes = Rows * 128;
  static constexpr int bytes = panels * panel_bytes;

  static void start_copies(const Operands& operands, uint32 memory, Index matrix, Index first_row) {
    constexpr int rows_per_turn = block_threads / 8;
    const uint32 own_place = memory + swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
#pragma unroll
    for (int down = 0; down < Rows; down += rows_per_turn) {
#pragma unroll
      for (int panel = 0; panel < panels; ++panel) {
        const Index row = first_row + threadIdx.x / 8 + down;
        const Index column = panel * 64 + threadIdx.x % 8 * 8;
        const Index shift =
            Source::shift(operands, matrix * RowCount(operands)) + row * Stride(operands);
        const uint32 place = own_place + down * 128 + panel * panel_bytes;
        const bool is_real = row < RowCount(operands) && column < Source::fixed_size();
        if constexpr (Source::template is_packed<8>) {
          start_copy<16, false>(place, Source::address(operands, column, shift), is_real);
        } else {
          *static_cast<Pack<Element, 8>*>(__cvta_shared_to_generic(place)) =
              is_real ? Source::template load<8>(operands, column, shift) : Pack<Element, 8>{};
        }
      }
    }
  }

  /// How far columns from `column` lie from the first, in the units of `describe_rows`.
  static constexpr uint32 along(int column) {
    return (column / 64 * panel_bytes + column % 64 * 2) / 16;
  }
};

using QueryTile = Tile<Queries, tile_queries, query_count, query_stride>;
using KeyTile = Tile<Keys, tile_keys, key_count, key_stride>;
using ValueTile = Tile<Values, tile_keys, key_count, value_stride>;

/// Step `i` finds in its stage the keys of tile `i`, and the values of the one
/// before.
constexpr int stage_bytes = KeyTile::bytes + ValueTile::bytes;

/// The keys that some query of a block sees, and the first of those that need the mask.
struct KeyRange {
  Index end, first_masked;
};

template <class Source>
KeyRange range_of(const Operands& operands, Index matrix, Index first_query) {
  const Index keys = key_count(operands);
  KeyRange range{is_causal ? min(keys, first_query + tile_queries) : keys, 0};
  if constexpr (!is_same<Source, Absent>) {
    int most[2] = {1, 0};
#pragma unroll
    for (int i = 0; i < tile_queries / 16; ++i) {
      const Index query =
          min(first_query + Index(threadIdx.x % 32) + i / 2 * 32, query_count(operands) - 1);
      const Index shift = Source::shift(operands, matrix * query_count(operands) + query);
      most[i % 2] = max(most[i % 2], int(Source::template get<float>(operands, i % 2, shift)));
    }
    range.end = min(range.end, Index(__reduce_max_sync(~0U, most[0])));
    range.first_masked = keys - __reduce_max_sync(~0U, most[1]);
  }
  return range;
}

/// A thread's part in the block's queries.
class Attender {
 public:
  Attender(const Operands& operands, uint32 memory, Index matrix, Index first_query)
      : operands_(operands),
        queries_(describe_rows(memory)),
        stages_(describe_rows(memory + QueryTile::bytes)),
        matrix_(matrix),
        warp_query_(first_query + threadIdx.x / 32 * 16) {}

  void load_masks(int step, Index first_masked) {
    if ((step + 1) * tile_keys <= first_masked) return;  // They are still zero.
#pragma unroll
    for (int i = 0; i < tile_keys / 4; ++i) {
      const Index row =
          matrix_ * query_count(operands_) + min(query(i % 2), query_count(operands_) - 1);
      masks_[i / 2][i % 2] = mask_pair<Mask>(operands_, row, key(step, i / 2));
    }
  }

  void start_scores(int step) {
    const uint32 keys = stage_of(step);
    open_products();
    start_product<Element, false>(scores_, queries_, keys);
#pragma unroll
    for (int column = 16; column < Keys::fixed_size(); column += 16)
      start_product<Element>(scores_, queries_ + QueryTile::along(column),
                             keys + KeyTile::along(column));
    close_products();
  }

  void start_sums(int step) {
    const uint32 values = stage_of(step) + KeyTile::bytes / 16;
    open_products();
#pragma unroll
    for (int i = 0; i < tile_keys / 16; ++i) {
#pragma unroll
      for (int panel = 0; panel < ValueTile::panels; ++panel)
        start_product_with_rows<Element>(sums_[panel], weights_[i],
                                         values + ValueTile::along(64 * panel) + 128 * i);
    }
    close_products();
  }

  /// `StillOpen` products were started after the scores.
  template <int StillOpen>
  void take_softmax(int step) {
    await_products<StillOpen>(scores_);
#pragma unroll
    for (int i = 0; i < tile_keys / 2; ++i)
      scores_[i / 4][i % 4] =
          scaled(scores_[i / 4][i % 4], masks_[i / 4][i % 4 / 2].elements[i % 2]);
    if (!is_seen(operands_, warp_query_, (step + 1) * tile_keys - 1)) {
#pragma unroll
      for (int i = 0; i < tile_keys / 2; ++i) {
        if (!is_seen(operands_, query(i % 4 / 2), key(step, i / 4) + i % 2))
          scores_[i / 4][i % 4] = -infinity<float>();
      }
    }
    softmax_.admit(scores_);
  }

  void keep_weights() {
    await_sums();  // They read the earlier weights.
#pragma unroll
    for (auto& panel : sums_) softmax_.rescale(panel);
#pragma unroll
    for (int i = 0; i < tile_keys / 4; ++i)
      weights_[i / 4][i % 4] =
          to_halves<Element>(scores_[i / 2][i % 2 * 2], scores_[i / 2][i % 2 * 2 + 1]);
  }

  void store() {
    await_sums();
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float share = share_of(softmax_.total(row));
      if (query(row) >= query_count(operands_)) continue;
      const Index shift = Output::shift(operands_, matrix_ * query_count(operands_) + query(row));
#pragma unroll
      for (int i = 0; i < Values::fixed_size() / 8; ++i) {
        const float* const pair = &sums_[i / 8][i % 8][2 * row];
        Output::store(operands_, Pack<float, 2>{pair[0] * share, pair[1] * share},
                      8 * i + threadIdx.x % 4 * 2, shift);
      }
    }
  }

 private:
  void await_sums() {
#pragma unroll
    for (auto& panel : sums_) await_products(panel);
  }

  static Index key(int step, int pair) { return step * tile_keys + threadIdx.x % 4 * 2 + 8 * pair; }
  uint32 stage_of(int step) const { return stages_ + uint32(step) % stages * (stage_bytes / 16); }
  Index query(int row) const { return warp_query_ + threadIdx.x % 32 / 4 + 8 * row; }

  const Operands& operands_;
  uint32 queries_;
  uint32 stages_;
  Index matrix_;
  Index warp_query_;
  RunningSoftmax softmax_;
  MaskPair masks_[tile_keys / 8][2] = {};
  float scores_[tile_keys / 8][4] = {};
  uint32 weights_[tile_keys / 16][4];
  float sums_[ValueTile::panels][8][4] = {};
};

/// The barrier also shows that all have left the stage before.
template <int StillOpen = 0>
void await_step() {
  await_copy_groups<StillOpen>();
  publish_to_groups();
  __syncthreads();
}

BRAID_KERNEL attention_tiled(const __grid_constant__ Operands operands) {
  extern __shared__ __align__(1024) char shared[];
  const uint32 memory = __cvta_generic_to_shared(shared);
  // If it is causal, the last queries take longest, so they start first.
  Index matrix = blockIdx.x;
  const Index from_last = take_digit(operands, matrix, query_tiles);
  const Index first_query = (query_tiles(operands) - 1 - from_last) * tile_queries;
  int tiles = 1;

  const auto start_step = [&](int step) {
    const uint32 stage = memory + QueryTile::bytes + uint32(step) % stages * stage_bytes;
    if (step < tiles) KeyTile::start_copies(operands, stage, matrix, step * tile_keys);
    if (step > 0 && step <= tiles)
      ValueTile::start_copies(operands, stage + KeyTile::bytes, matrix, (step - 1) * tile_keys);
    close_copy_group();
  };

  Attender attender(operands, memory, matrix, first_query);
  await_turn();
  QueryTile::start_copies(operands, memory, matrix, first_query);
  start_step(0);
  const KeyRange range = range_of<Spans>(operands, matrix, first_query);
  tiles = (range.end + tile_keys - 1) / tile_keys;
#pragma unroll
  for (int step = 1; step < stages; ++step) start_step(step);
  attender.load_masks(0, range.first_masked);
  await_step<stages - 1>();
  attender.start_scores(0);
  attender.take_softmax<0>(0);
  // A turn ends with the softmax, or the assembler would move that behind the wait for the sums.
#pragma unroll 1
  for (int step = 1; step < tiles; ++step) {
    attender.load_masks(step, range.first_masked);
    attender.keep_weights();
    await_step<stages - 2>();
    attender.start_scores(step);
    attender.start_sums(step);
    start_step(step + stages - 1);
    attender.take_softmax<1>(step);
  }
  attender.keep_weights();
  await_step();
  attender.start_sums(tiles);
  attender.store();
}
