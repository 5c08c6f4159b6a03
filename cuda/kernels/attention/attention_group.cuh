// How a warp group lets 64 queries attend to tiles in shared memory, in half precision. The softmax
// of one tile can run while the tensor cores multiply the weights of the tile before.
//
// Needs: what attention_tiles.cuh does.

#include <braid/cuda/kernels/attention/attention_softmax.cuh>
#include <braid/cuda/kernels/attention/attention_tiles.cuh>
#include <braid/cuda/kernels/common/wgmma.cuh>

constexpr int fragments = 8 * ValueTile::panels;  ///< Of a thread's sums.

/// A thread's part in a group's queries. Tiles are named as `describe_rows` does it.
class Attender {
 public:
  /// `warp` counts through the band.
  Attender(const Operands& operands, const Band& band, int warp) : softmax_(operands, band, warp) {}

  void load_masks(int tile, Index first_masked) {
    softmax_.load_masks(tile * tile_keys, first_masked);
  }

  void start_scores(uint32 queries, uint32 keys) {
    open_products();
    start_product<Element, false>(scores_, queries, keys);
#pragma unroll
    for (int column = 16; column < KeyTile::columns; column += 16)
      start_product<Element>(scores_, queries + QueryTile::along(column),
                             keys + KeyTile::along(column));
    close_products();
  }

  void start_sums(uint32 values) {
    open_products();
#pragma unroll
    for (int i = 0; i < tile_keys / 16; ++i) {
#pragma unroll
      for (int panel = 0; panel < ValueTile::panels; ++panel) {
        start_product_with_rows<Element>(reinterpret_cast<float(&)[8][4]>(sums_[8 * panel]),
                                         weights_[i],
                                         values + ValueTile::along(64 * panel) + 128 * i);
      }
    }
    close_products();
  }

  /// `StillOpen` products were started after the scores.
  template <int StillOpen>
  void await_scores() {
    await_products<StillOpen>(scores_);
  }

  void await_sums() { await_products(sums_); }

  void take_softmax(int tile) { softmax_.weigh(scores_, tile * tile_keys); }

  /// Sums that were started must have been awaited, since they read the earlier weights.
  void keep_weights() {
    softmax_.rescale(sums_);
#pragma unroll
    for (int i = 0; i < tile_keys / 4; ++i)
      weights_[i / 4][i % 4] =
          to_halves<Element>(scores_[i / 2][i % 2 * 2], scores_[i / 2][i % 2 * 2 + 1]);
  }

  template <class Give>
  void hand_over(Give give) const {
    softmax_.hand_over(sums_, give);
  }

  template <class Take>
  void take_in(Take take) {
    softmax_.take_in(sums_, take);
  }

  void store() const { softmax_.store(sums_); }

 private:
  WarpSoftmax softmax_;
  float scores_[tile_keys / 8][4] = {};
  uint32 weights_[tile_keys / 16][4];
  float sums_[fragments][4] = {};
};
