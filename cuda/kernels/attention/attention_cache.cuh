// The part of attention_split.cuh that rotates the queries and the new key, and puts the new key
// and value into the cache. They pass through shared memory, so the block need not read them back.
//
// Needs: query_rows, turned (how many elements of a head are rotated), is_interleaved, and NewKey,
// NewValue, Cos and Sin (Rows, one for each matrix; or Absent), and Indices (of the position).

#include <braid/cuda/kernels/indexing/indices.cuh>

constexpr bool has_cache = !is_same<NewKey, Absent>;

/// Cos and Sin have the factors for the first of each pair, and then those for the second.
template <class Source, class Cosines, class Sines>
float rotated(const Operands& operands, Index matrix, Index row, int column) {
  const auto element = [&](int at) {
    return Source::template get<float>(operands, at, Source::shift(operands, row));
  };
  if constexpr (is_same<Cosines, Absent>) {
    return element(column);
  } else {
    constexpr int pairs = turned / 2;
    const int at = min(column, turned - 1);
    const int angle = is_interleaved ? at % 2 * pairs + at / 2 : at;
    const float own = element(column);
    const float partner = element(is_interleaved ? at ^ 1 : (at + pairs) % turned);
    const float cos =
        Cosines::template get<float>(operands, angle, Cosines::shift(operands, matrix));
    const float sin = Sines::template get<float>(operands, angle, Sines::shift(operands, matrix));
    return column < turned ? own * cos + (angle < pairs ? -partner : partner) * sin : own;
  }
}

/// `Count` elements that the block brings to shared memory. All loads start before the first store.
template <int Count>
class Staging {
 public:
  template <class Read>
  void load(Read read) {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) own_[turn] = read(place_of(turn));
  }

  void store(Element* elements) const {
#pragma unroll
    for (int turn = 0; turn < turns; ++turn)
      elements[place_of(turn)] = convert<Element>(own_[turn]);
  }

 private:
  static constexpr int turns = (Count + block_threads - 1) / block_threads;

  /// Spare threads repeat the last.
  static int place_of(int turn) { return min(turn * block_threads + int(threadIdx.x), Count - 1); }

  float own_[turns];
};

/// What this step adds.
template <class Key, class Value>
struct NewRows {
  static constexpr int depth = 4 * depth_piece;
  static constexpr int width = 8 * value_piece;

  /// The whole block must call it. The loads of `meanwhile` make the same trip to memory.
  template <class Meanwhile>
  void fetch(const Operands& operands, Index matrix, Meanwhile meanwhile) {
    Staging<query_rows * depth> of_queries;
    Staging<depth> of_key;
    Staging<width> of_value;
    of_queries.load([&](int at) {
      return rotated<Queries, Cos, Sin>(operands, matrix, matrix * query_rows + at / depth,
                                        at % depth);
    });
    if constexpr (has_cache) {
      of_key.load([&](int at) { return rotated<Key, Cos, Sin>(operands, matrix, matrix, at); });
      of_value.load(
          [&](int at) { return rotated<Value, Absent, Absent>(operands, matrix, matrix, at); });
    }
    meanwhile();
    if constexpr (has_cache) {
      of_key.store(key[0].elements);
      of_value.store(value[0].elements);
    }
    of_queries.store(queries[0][0].elements);
    __syncthreads();
  }

  Words query(int row) const {
    return to_words(
        queries[min(int(threadIdx.x % 32 / 4) + 8 * row, query_rows - 1)][threadIdx.x % 4]);
  }

  /// For the one warp whose tile has the `position`.
  void put(const Operands& operands, const Place& place, Index position, KeyTile& tile) const {
    const int g = threadIdx.x % 32 / 4;
    const int t = threadIdx.x % 4;
    const Index row = place.key_row(operands, position);
    if (g == 0) Keys::store(operands, key[t], t * depth_piece, Keys::shift(operands, row));
    if (t == 0) Values::store(operands, value[g], g * value_piece, Values::shift(operands, row));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < 2 && place.factor_key(i) == position) tile.keys[i] = to_words(key[t]);
      if (place.own_key(i) == position) tile.values[i] = to_value_words(value[g]);
    }
  }

  Pack<Element, depth_piece> queries[query_rows][4];
  Pack<Element, depth_piece> key[4];
  Pack<Element, value_piece> value[8];
};
