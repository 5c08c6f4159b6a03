// What the attention kernels share that pass keys and values through shared memory, a tile at a
// time. A warp takes 16 queries.
//
// Needs: tile_queries, tile_keys, warp_keys (how many of those a warp takes), splits (the blocks of
// a cluster, which divide a band's keys), query_stride, key_stride, value_stride (from row to row),
// Spans (Rows, or Absent), and what attention_softmax.cuh does, which must have been included.

/// The columns in 128 bytes.
constexpr int panel_columns = 128 / sizeof(Element);

/// A thread gets the scores for two of every eight rows of keys. Those rows are given `run`
/// neighbouring keys, so that it can load their mask at once.
constexpr int run = warp_keys < 32 ? 4 : 8;

constexpr uint32 key_in_row(uint32 row) {
  return row / (4 * run) * (4 * run) + row % 8 / 2 * run + row % (4 * run) / 8 * 2 + row % 2;
}

/// Some rows of one matrix in shared memory, as panels of 128 bytes. What the matrix lacks is zero.
template <class Source, int Rows, auto RowCount, auto Stride, bool HasKeys>
struct Tile {
  static constexpr int pack = panel_columns / 8;
  static constexpr int columns = Source::fixed_size();
  static constexpr int panels = (columns + panel_columns - 1) / panel_columns;
  static constexpr int panel_bytes = Rows * 128;
  static constexpr int bytes = panels * panel_bytes;

  /// The elements of one copy, which cannot have under four bytes. Threads store those themselves.
  static constexpr int piece = Source::template is_packed<pack>       ? pack
                               : Source::template is_packed<pack / 2> ? pack / 2
                               : Source::template is_packed<pack / 4> ? pack / 4
                                                                      : 1;
  static constexpr bool is_copied_in_background = piece * sizeof(Element) >= 4;

  /// The block's first `Threads` must call it.
  template <int Threads = block_threads>
  static void start_copies(const Operands& operands, uint32 memory, Index matrix, Index first_row) {
    constexpr int rows_per_turn = Threads / 8;
    static_assert(rows_per_turn % 8 == 0);
    const uint32 own_place = memory + swizzled(threadIdx.x / 8, threadIdx.x % 8 * 16);
#pragma unroll
    for (int down = 0; down < Rows; down += rows_per_turn) {
      if (Rows < rows_per_turn && threadIdx.x / 8 >= Rows) break;
#pragma unroll
      for (int panel = 0; panel < panels; ++panel) {
        const Index row = first_row + source_row(threadIdx.x / 8) + source_row(down);
        const Index column = panel * panel_columns + threadIdx.x % 8 * pack;
        const Index shift =
            Source::shift(operands, matrix * RowCount(operands)) + row * Stride(operands);
        const uint32 place = own_place + down * 128 + panel * panel_bytes;
        const auto is_real = [&](int i) {
          return row < RowCount(operands) && column + i < columns;
        };
        if constexpr (is_copied_in_background) {
#pragma unroll
          for (int i = 0; i < pack; i += piece) {
            start_copy<piece * sizeof(Element), (piece < pack)>(
                place + i * sizeof(Element), Source::address(operands, column + i, shift),
                is_real(i));
          }
        } else {
          Pack<Element, pack> own{};
#pragma unroll
          for (int i = 0; i < pack; ++i) {
            if (is_real(i)) own.elements[i] = *Source::address(operands, column + i, shift);
          }
          *static_cast<decltype(own)*>(__cvta_shared_to_generic(place)) = own;
        }
      }
    }
  }

  /// How far columns from `column` lie from the first, in the units of `describe_rows`.
  static constexpr uint32 along(int column) {
    return (column / panel_columns * panel_bytes + column % panel_columns * sizeof(Element)) / 16;
  }

 private:
  /// It only permutes bits.
  static constexpr Index source_row(uint32 row) { return HasKeys ? key_in_row(row) : row; }
};

using QueryTile = Tile<Queries, tile_queries, query_count, query_stride, false>;
using KeyTile = Tile<Keys, tile_keys, key_count, key_stride, true>;
using ValueTile = Tile<Values, tile_keys, key_count, value_stride, true>;

/// The queries that a block takes together.
struct Band {
  Index matrix, first_query;

  /// If it is causal, the last queries take longest, so they start first. Bands that come
  /// `in_pairs` alternate between the two ends, which gives each pair the same work. Every second
  /// matrix goes backwards, so that two middle bands make a pair.
  Band(const Operands& operands, Index number, bool in_pairs = false) : matrix(number) {
    const Index last = query_tiles(operands) - 1;
    Index turn = take_digit(operands, matrix, query_tiles);
    if (in_pairs && matrix % 2 != 0) turn = last - turn;
    if (in_pairs) turn = turn % 2 == 0 ? turn / 2 : last - turn / 2;
    first_query = (last - turn) * tile_queries;
  }

  /// Queries past the end repeat the last.
  Index row(const Operands& operands, Index query) const {
    return matrix * query_count(operands) + min(query, query_count(operands) - 1);
  }
};

/// The tiles of keys that some query of a band sees, and the first key that needs the mask.
struct KeyRange {
  int tiles;
  Index first_masked;
};

/// The whole warp must call it.
template <class Source = Spans>
KeyRange range_of(const Operands& operands, const Band& band) {
  const Index keys = key_count(operands);
  Index end = is_causal ? min(keys, band.first_query + tile_queries) : keys;
  Index first_masked = 0;
  if constexpr (!is_same<Source, Absent>) {
    int most[2] = {1, 0};
#pragma unroll
    for (int i = 0; i < (tile_queries + 31) / 32 * 2; ++i) {
      const Index query = band.first_query + Index(threadIdx.x % 32 + i / 2 * 32) % tile_queries;
      const Index shift = Source::shift(operands, band.row(operands, query));
      most[i % 2] = max(most[i % 2], int(Source::template get<float>(operands, i % 2, shift)));
    }
    end = min(end, Index(__reduce_max_sync(~0U, most[0])));
    first_masked = keys - __reduce_max_sync(~0U, most[1]);
  }
  return {int((end + tile_keys - 1) / tile_keys), first_masked};
}

/// The block's part of a band's tiles. It has at least one, even if that is past the last key.
struct OwnTiles {
  int first, end;

  explicit OwnTiles(const KeyRange& range) {
    const int all = max(range.tiles, splits);
    first = blockIdx.x % splits * all / splits;
    end = (blockIdx.x % splits + 1) * all / splits;
  }
};

/// A thread's part of the softmax for a warp's 16 queries.
class WarpSoftmax : public RunningSoftmax {
 public:
  WarpSoftmax(const Operands& operands, const Band& band, int warp)
      : operands_(operands), band_(band), warp_query_(band.first_query + 16 * warp) {}

  void load_masks(Index first_key, Index first_masked) {
    if (first_key + warp_keys <= first_masked) return;  // They are still zero.
#pragma unroll
    for (int i = 0; i < 2 * runs; ++i) {
      masks_[i / 2][i % 2] = MaskRun<run>::load(operands_, band_.row(operands_, query(i % 2)),
                                                key(first_key, i / 2 * run));
    }
  }

  /// Turns the products of queries and keys into weights.
  void weigh(float (&scores)[warp_keys / 8][4], Index first_key) {
    const auto for_each_score = [&](auto change) {
#pragma unroll
      for (int i = 0; i < warp_keys / 2; ++i) {
        float& score = scores[i / 4][i % 4];
        score = change(score, i % 4 / 2, i / 4 * 2 + i % 2);
      }
    };
    for_each_score([&](float product, int row, int own) {
      return masks_[own / run][row].score(own % run, product);
    });
    if (!is_seen(operands_, warp_query_, first_key + warp_keys - 1)) {
      for_each_score([&](float score, int row, int own) {
        return is_seen(operands_, query(row), key(first_key, own)) ? score : -infinity<float>();
      });
    }
    admit(scores);
  }

  /// Calls `give(i, quad)` with `Count + 1` quads, for a thread that has the same queries and
  /// other keys.
  template <int Count, class Give>
  void hand_over(const float (&sums)[Count][4], Give give) const {
#pragma unroll
    for (int i = 0; i < Count; ++i) give(i, {sums[i][0], sums[i][1], sums[i][2], sums[i][3]});
    give(Count, {peak[0], peak[1], own_total[0], own_total[1]});
  }

  /// Joins what such a thread has handed over, which `take(i)` gives.
  template <int Count, class Take>
  void take_in(float (&sums)[Count][4], Take take) {
    const Pack<float, 4> scales = take(Count);
    float weights[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      raise(row, fmax(peak[row], scales.elements[row]));
      weights[row] = weight_of(scales.elements[row], peak[row]);
      own_total[row] += weights[row] * scales.elements[2 + row];
    }
    rescale(sums);
#pragma unroll
    for (int i = 0; i < Count; ++i) {
      const Pack<float, 4> other = take(i);
#pragma unroll
      for (int k = 0; k < 4; ++k) sums[i][k] += guarded(weights[k / 2]) * other.elements[k];
    }
  }

  /// Stores the results of sums that have their columns in order. Neighbouring threads exchange
  /// pairs, so that four of them write a whole sector of memory.
  template <int Count>
  void store(const float (&sums)[Count][4]) const {
    const bool is_odd = threadIdx.x % 2 != 0;
    const auto quad = [&](int row, int i) {
      Pack<float, 4> pack;
#pragma unroll
      for (int k = 0; k < 2; ++k) {
        const float first = sums[2 * i][2 * row + k], second = sums[2 * i + 1][2 * row + k];
        const float other = __shfl_xor_sync(~0U, is_odd ? first : second, 1);
        pack.elements[k] = is_odd ? other : first;
        pack.elements[2 + k] = is_odd ? second : other;
      }
      return pack;
    };
    store<(ValueTile::columns + 15) / 16>(
        quad, [&](int i) { return 16 * i + 8 * is_odd + threadIdx.x % 4 / 2 * 4; });
  }

  /// `sums_of(row, i)` gives a pack of sums, whose columns start at `column_of(i)`.
  template <int Packs, class SumsOf, class ColumnOf>
  void store(SumsOf sums_of, ColumnOf column_of) const {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float share = share_of(total(row));
      const Index shift = Output::shift(operands_, band_.row(operands_, query(row)));
#pragma unroll
      for (int i = 0; i < Packs; ++i) {
        auto pack = sums_of(row, i);
#pragma unroll
        for (float& element : pack.elements) element *= share;
        if (query(row) < query_count(operands_)) store_within(pack, column_of(i), shift);
      }
    }
  }

 private:
  static constexpr int runs = warp_keys / 4 / run;

  template <int Size>
  void store_within(const Pack<float, Size>& pack, Index column, Index shift) const {
    if constexpr (ValueTile::columns % Size == 0) {
      if (column < ValueTile::columns) Output::store(operands_, pack, column, shift);
    } else {
#pragma unroll
      for (int i = 0; i < Size; ++i) {
        if (column + i < ValueTile::columns)
          Output::set(operands_, pack.elements[i], column + i, shift);
      }
    }
  }

  /// `own` counts through this thread's keys.
  static Index key(Index first_key, int own) {
    return first_key + own / run * 4 * run + threadIdx.x % 4 * run + own % run;
  }

  Index query(int row) const { return warp_query_ + threadIdx.x % 32 / 4 + 8 * row; }

  const Operands& operands_;
  Band band_;
  Index warp_query_;
  MaskRun<run> masks_[runs][2] = {};
};
