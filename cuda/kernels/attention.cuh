// Attention in one kernel, with a running softmax. A block takes 16 queries, and its warps take the
// keys in turn, 16 at a time, so that short sequences still fill the card.
//
// Fragments come straight from memory. The order of terms in a sum is free, and so is the order of
// the result's columns until they are stored, so each thread reads one contiguous piece of a row.
//
// Needs: T (float), scale, nan_to_zero, query_count, key_count, and Queries, Keys, Values, Mask (or
// Absent) and Output (Rows, each numbered through the whole batch).

#include <braid/cuda/kernels/mma.cuh>

using Element = Queries::Element;
constexpr bool is_half = sizeof(Element) == 2;
constexpr int warps = block_threads / 32;
constexpr int depth_piece = Queries::size / 4;
constexpr int depth_words = depth_piece * sizeof(Element) / 4;
constexpr int value_piece = Values::size / 8;

struct Words {
  uint32 word[depth_words];
};

template <class Source>
Words load_words(const Operands& operands, Index row) {
  const auto pack = Source::template load<depth_piece>(operands, threadIdx.x % 4 * depth_piece,
                                                       Source::shift(row));
  Words words;
  memcpy(&words, &pack, sizeof words);
  prepare<Element>(words.word);
  return words;
}

/// One register of a fragment: two halves, or `first` alone as TF32.
template <class From>
uint32 to_word(From first, From second) {
  const Element pair[2] = {convert<Element>(first), convert<Element>(second)};
  uint32 word[1];
  memcpy(word, pair, sizeof word);
  prepare<Element>(word);
  return word[0];
}

/// What is too small for a normal float is zero, which spares three instructions.
inline float quick_exp(float value) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(value * 1.44269504F));
  return value;
}

/// For `key`, which is even, and the next.
template <class Source>
Pack<float, 2> mask_pair(const Operands& operands, Index row, Index key) {
  if constexpr (is_same<Source, Absent>) {
    return {};
  } else if constexpr (key_count % 2 == 0) {
    return convert_pack<float>(
        Source::template load<2>(operands, min(key, key_count - 2), Source::shift(row)));
  } else {
    return {Source::template get<float>(operands, min(key, key_count - 1), Source::shift(row)),
            Source::template get<float>(operands, min(key + 1, key_count - 1), Source::shift(row))};
  }
}

/// What a thread knows of its two queries, rows g and g + 8 of the block.
struct Running {
  float peak[2] = {-infinity<float>(), -infinity<float>()};
  float total[2] = {};  ///< Of this thread's keys only.
  float sums[value_piece][4] = {};

  /// Turns scores into weights, and rescales what came before.
  void admit(float (&scores)[2][4]) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float top = peak[row];
#pragma unroll
      for (int i = 0; i < 4; ++i) top = fmax(top, scores[i / 2][2 * row + i % 2]);
      top = fmax(top, __shfl_xor_sync(~0U, top, 1));
      top = fmax(top, __shfl_xor_sync(~0U, top, 2));
      const float base = top == -infinity<float>() ? 0 : top;  // Every key so far may be masked.
      const float shrink = quick_exp(peak[row] - base);
      peak[row] = top;
      total[row] *= shrink;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = quick_exp(score - base);
        total[row] += score;
      }
#pragma unroll
      for (int i = 0; i < 2 * value_piece; ++i) sums[i / 2][2 * row + i % 2] *= shrink;
    }
  }

  /// `values` are those of keys 2t, 2t + 1, 2t + 8 and 2t + 9.
  void add(const float (&weights)[2][4], const Pack<Element, value_piece> (&values)[4]) {
    const auto value_word = [&](int key, int column) {
      return to_word(values[key].lane[column], values[key | 1].lane[column]);
    };
    const auto weight_word = [&](int half, int i) {
      return to_word(weights[half][i], weights[half][i | 1]);
    };
#pragma unroll
    for (int column = 0; column < value_piece; ++column) {
      if constexpr (is_half) {
        multiply_add<Element>(
            sums[column],
            {weight_word(0, 0), weight_word(0, 2), weight_word(1, 0), weight_word(1, 2)},
            value_word(0, column), value_word(2, column));
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          multiply_add<Element>(sums[column],
                                {weight_word(half, 0), weight_word(half, 2), weight_word(half, 1),
                                 weight_word(half, 3)},
                                value_word(2 * half, column), value_word(2 * half + 1, column));
        }
      }
    }
  }
};

/// Joins what the warps have found, and stores it.
inline void finish(const Operands& operands, Running& running, Index first_query, Index matrix) {
  constexpr int lanes = value_piece % 2 == 0 ? 4 : 2;
  constexpr int packs = 2 * value_piece / lanes;  // That a thread has of one query.
  struct alignas(8) Scale {
    float peak, total;
  };
  __shared__ Scale scales[warps][16];
  __shared__ Pack<float, lanes> sums[warps][packs][16 * 4 + 2];  // Padded not to share banks.
  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int place = threadIdx.x % 32 + 32 * row;
    float total = running.total[row];
    total += __shfl_xor_sync(~0U, total, 1);
    total += __shfl_xor_sync(~0U, total, 2);
    if (place % 4 == 0) scales[warp][place / 4] = {running.peak[row], total};
#pragma unroll
    for (int first = 0; first < 2 * value_piece; first += lanes) {
      Pack<float, lanes> pack;
#pragma unroll
      for (int i = first; i < first + lanes; ++i)
        pack.lane[i - first] = running.sums[i % value_piece][2 * row + i / value_piece];
      sums[warp][first / lanes][place] = pack;
    }
  }
  __syncthreads();

#pragma unroll
  for (uint32 first = 0; first < 16 * 4 * packs; first += block_threads) {
    const uint32 at = first + threadIdx.x;
    if (at >= 16 * 4 * packs) break;
    const int query = at / (4 * packs);
    const int column = at % (4 * packs) * lanes;
    float peak = scales[0][query].peak;
    for (int other = 1; other < warps; ++other) peak = fmax(peak, scales[other][query].peak);
    float total = 0;
    Pack<float, lanes> result{};
    for (int other = 0; other < warps; ++other) {
      const Scale own = scales[other][query];
      const float weight = quick_exp(own.peak - peak);
      const Pack<float, lanes> part = sums[other][at % packs][at / packs];
      total += weight * own.total;
      for (int i = 0; i < lanes; ++i) result.lane[i] += weight * part.lane[i];
    }
    const float share = __fdividef(1, total);
    for (float& lane : result.lane) lane = nan_to_zero && is_nan(total) ? 0 : lane * share;
    if (first_query + query < query_count) {
      Output::store(operands, result, column,
                    Output::shift(matrix * query_count + first_query + query));
    }
  }
}

BRAID_KERNEL attention(const __grid_constant__ Operands operands) {
  constexpr Index tiles = (query_count + 15) / 16;
  const Index matrix = blockIdx.x / tiles;
  const Index first_query = blockIdx.x % tiles * 16;
  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  // Queries and keys past the end repeat the last, and are then left out.
  const auto query_row = [&](int row) {
    return matrix * query_count + min(first_query + g + 8 * row, query_count - 1);
  };
  const auto key_row = [&](Index key) { return matrix * key_count + min(key, key_count - 1); };
  await_turn();

  const Words queries[2] = {load_words<Queries>(operands, query_row(0)),
                            load_words<Queries>(operands, query_row(1))};
  Running running;
#pragma unroll 1
  for (Index first = threadIdx.x / 32 * 16; first < key_count; first += warps * 16) {
    const auto own_key = [&](int i) { return first + 2 * t + i % 2 + i / 2 * 8; };
    const Words keys[2] = {load_words<Keys>(operands, key_row(first + g)),
                           load_words<Keys>(operands, key_row(first + g + 8))};
    Pack<Element, value_piece> values[4];
    Pack<float, 2> masks[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] =
          Values::load<value_piece>(operands, g * value_piece, Values::shift(key_row(own_key(i))));
      masks[i / 2][i % 2] = mask_pair<Mask>(operands, query_row(i / 2), own_key(i % 2 * 2));
    }
    keep_order();

    float scores[2][4] = {};
#pragma unroll
    for (int i = 0; i < depth_words; i += 2) {
      const uint32 left[4] = {queries[0].word[i], queries[1].word[i], queries[0].word[i + 1],
                              queries[1].word[i + 1]};
      for (int half = 0; half < 2; ++half)
        multiply_add<Element>(scores[half], left, keys[half].word[i], keys[half].word[i + 1]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (int row = 0; row < 2; ++row) {
        float& score = scores[i / 2][2 * row + i % 2];
        const float mask = masks[row][i / 2].lane[i % 2];
        score = own_key(i) < key_count ? score * scale + mask : -infinity<float>();
      }
    }
    running.admit(scores);
    running.add(scores, values);
  }
  finish(operands, running, first_query, matrix);
}
