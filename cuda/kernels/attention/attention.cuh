// Attention in one kernel, for few queries. A block takes 16, and its warps take the keys in turn,
// 16 at a time, so that short sequences still fill the card.
//
// Fragments come straight from memory. The order of terms in a sum is free, and so is the order of
// the result's columns until they are stored, so each thread reads one contiguous piece of a row.
//
// Needs: is_3xtf32, and what attention_softmax.cuh does.

#include <braid/cuda/kernels/attention/attention_softmax.cuh>

constexpr bool is_half = sizeof(Element) == 2;
constexpr int warps = block_threads / 32;
constexpr int depth_piece = Queries::fixed_size() / 4;
constexpr int depth_words = depth_piece * sizeof(Element) / 4;
constexpr int value_piece = Values::fixed_size() / 8;

struct Words {
  uint32 word[depth_words];
};

template <class Source>
Words load_words(const Operands& operands, Index row) {
  const auto pack = Source::template load<depth_piece>(operands, threadIdx.x % 4 * depth_piece,
                                                       Source::shift(operands, row));
  Words words;
  memcpy(&words, &pack, sizeof words);
  if constexpr (!is_3xtf32) prepare<Element>(words.word);
  return words;
}

/// One register of a fragment: two halves, or the float `first` alone.
template <class From>
uint32 to_word(From first, From second) {
  const Element pair[2] = {convert<Element>(first), convert<Element>(second)};
  uint32 word[1];
  memcpy(word, pair, sizeof word);
  if constexpr (!is_3xtf32) prepare<Element>(word);
  return word[0];
}

/// Adds products of fragments to some sums, which are whole once it has gone.
class Accumulator {
 public:
  explicit Accumulator(float (&sums)[4]) : sums_(sums) {}

  /// Terms with a low part are not finite where a factor is not, and the others then have the
  /// result.
  ~Accumulator() {
    if constexpr (is_3xtf32) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (fabsf(low_[i]) < infinity<float>()) sums_[i] = fmaf(low_[i], 1 / low_scale, sums_[i]);
      }
    }
  }

  void add(const uint32 (&left)[4], const uint32 (&right)[2]) {
    if constexpr (is_3xtf32) {
      const auto a = parts_of(left);
      const auto b = parts_of(right);
      multiply_add<float>(low_, a.low, b.high[0], b.high[1]);
      multiply_add<float>(low_, a.high, b.low[0], b.low[1]);
      float high[4] = {};  // Tensor cores truncate as they add.
      multiply_add<float>(high, a.high, b.high[0], b.high[1]);
#pragma unroll
      for (int i = 0; i < 4; ++i) sums_[i] += high[i];
    } else {
      multiply_add<Element>(sums_, left, right[0], right[1]);
    }
  }

 private:
  static constexpr float low_scale = 0x1p11F;  ///< So that tiny floats keep their low parts.

  template <int Count>
  static Tf32Parts<Count> parts_of(const uint32 (&words)[Count]) {
    Tf32Parts<Count> parts(words, 1);
#pragma unroll
    for (uint32& low : parts.low) low = __float_as_uint(__uint_as_float(low) * low_scale);
    return parts;
  }

  float (&sums_)[4];
  float low_[4] = {};
};

/// What a thread knows of its two queries.
struct Running : RunningSoftmax {
  float sums[value_piece][4] = {};

  /// `values` are those of keys 2t, 2t + 1, 2t + 8 and 2t + 9.
  void add(const float (&weights)[2][4], const Pack<Element, value_piece> (&values)[4]) {
    const auto value_word = [&](int key, int column) {
      return to_word(values[key].elements[column], values[key | 1].elements[column]);
    };
    const auto weight_word = [&](int half, int i) {
      return to_word(weights[half][i], weights[half][i | 1]);
    };
    rescale(sums);
#pragma unroll
    for (int column = 0; column < value_piece; ++column) {
      Accumulator accumulator(sums[column]);
      if constexpr (is_half) {
        accumulator.add(
            {weight_word(0, 0), weight_word(0, 2), weight_word(1, 0), weight_word(1, 2)},
            {value_word(0, column), value_word(2, column)});
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          accumulator.add({weight_word(half, 0), weight_word(half, 2), weight_word(half, 1),
                           weight_word(half, 3)},
                          {value_word(2 * half, column), value_word(2 * half + 1, column)});
        }
      }
    }
  }
};

/// Joins what the warps have found, and stores it.
inline void finish(const Operands& operands, Running& running, Index first_query, Index matrix) {
  constexpr int vector_width = value_piece % 2 == 0 ? 4 : 2;
  constexpr int packs = 2 * value_piece / vector_width;  // That a thread has of one query.
  struct alignas(8) Scale {
    float peak, total;
  };
  __shared__ Scale scales[warps][16];
  // Padded not to share banks.
  __shared__ Pack<float, vector_width> sums[warps][packs][16 * 4 + 2];
  const int warp = threadIdx.x / 32;
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const int place = threadIdx.x % 32 + 32 * row;
    const float total = running.total(row);
    if (place % 4 == 0) scales[warp][place / 4] = {running.peak[row], total};
#pragma unroll
    for (int first = 0; first < 2 * value_piece; first += vector_width) {
      Pack<float, vector_width> pack;
#pragma unroll
      for (int i = first; i < first + vector_width; ++i)
        pack.elements[i - first] = running.sums[i % value_piece][2 * row + i / value_piece];
      sums[warp][first / vector_width][place] = pack;
    }
  }
  __syncthreads();

#pragma unroll
  for (uint32 first = 0; first < 16 * 4 * packs; first += block_threads) {
    const uint32 at = first + threadIdx.x;
    if (at >= 16 * 4 * packs) break;
    const int query = at / (4 * packs);
    const int column = at % (4 * packs) * vector_width;
    float peak = scales[0][query].peak;
    for (int other = 1; other < warps; ++other) peak = fmax(peak, scales[other][query].peak);
    float total = 0;
    Pack<float, vector_width> result{};
    for (int other = 0; other < warps; ++other) {
      const Scale own = scales[other][query];
      const float weight = weight_of(own.peak, peak);
      const Pack<float, vector_width> part = sums[other][at % packs][at / packs];
      total += weight * own.total;
      for (int i = 0; i < vector_width; ++i)
        result.elements[i] += guarded(weight) * part.elements[i];
    }
    const float share = share_of(total);
    for (float& element : result.elements) element *= share;
    if (first_query + query < query_count(operands)) {
      Output::store(operands, result, column,
                    Output::shift(operands, matrix * query_count(operands) + first_query + query));
    }
  }
}

BRAID_KERNEL attention(const __grid_constant__ Operands operands) {
  Index matrix = blockIdx.x;
  const Index first_query = take_digit(operands, matrix, query_tiles) * 16;
  const int g = threadIdx.x % 32 / 4;
  const int t = threadIdx.x % 4;
  // Queries and keys past the end repeat the last, and are then left out.
  const auto query_row = [&](int row) {
    return matrix * query_count(operands) +
           min(first_query + g + 8 * row, query_count(operands) - 1);
  };
  const auto key_row = [&](Index key) {
    return matrix * key_count(operands) + min(key, key_count(operands) - 1);
  };
  await_turn();

  const Words queries[2] = {load_words<Queries>(operands, query_row(0)),
                            load_words<Queries>(operands, query_row(1))};
  const Index end_key =
      is_causal ? min(key_count(operands), first_query + 16) : key_count(operands);
  Running running;
#pragma unroll 1
  for (Index first = threadIdx.x / 32 * 16; first < end_key; first += warps * 16) {
    const auto own_key = [&](int i) { return first + 2 * t + i % 2 + i / 2 * 8; };
    const Words keys[2] = {load_words<Keys>(operands, key_row(first + g)),
                           load_words<Keys>(operands, key_row(first + g + 8))};
    Pack<Element, value_piece> values[4];
    MaskPair masks[2][2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      values[i] = Values::load<value_piece>(operands, g * value_piece,
                                            Values::shift(operands, key_row(own_key(i))));
      masks[i / 2][i % 2] = mask_pair<Mask>(operands, query_row(i / 2), own_key(i % 2 * 2));
    }
    keep_order();

    float scores[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Accumulator accumulator(scores[half]);
#pragma unroll
      for (int i = 0; i < depth_words; i += 2) {
        accumulator.add({queries[0].word[i], queries[1].word[i], queries[0].word[i + 1],
                         queries[1].word[i + 1]},
                        {keys[half].word[i], keys[half].word[i + 1]});
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (int row = 0; row < 2; ++row) {
        float& score = scores[i / 2][2 * row + i % 2];
        const auto mask = masks[row][i / 2].elements[i % 2];
        score = is_seen(operands, first_query + g + 8 * row, own_key(i)) ? scaled(score, mask)
                                                                         : -infinity<float>();
      }
      // A weight of zero would turn a repeated infinity into NaN.
      if (key_count.factor % 16 != 0 && own_key(i) >= key_count(operands)) values[i] = {};
    }
    running.admit(scores);
    running.add(scores, values);
  }
  finish(operands, running, first_query, matrix);
}
