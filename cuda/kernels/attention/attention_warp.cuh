// How one warp lets 16 queries attend to 16 keys.
//
// Fragments come straight from memory. The order of terms in a sum is free, and so is the order of
// the result's columns until they are stored, so each thread reads one contiguous piece of a row.
//
// Needs: what attention_accumulator.cuh does.

#include <braid/cuda/kernels/attention/attention_accumulator.cuh>

constexpr int warps = block_threads / 32;
constexpr int depth_piece = Keys::fixed_size() / 4;
constexpr int depth_words = depth_piece * sizeof(Element) / 4;
constexpr int value_piece = Values::fixed_size() / 8;

struct Words {
  uint32 word[depth_words];
};

inline Words to_words(const Pack<Element, depth_piece>& piece) {
  Words words;
  memcpy(&words, &piece, sizeof words);
  if constexpr (!is_3xtf32) prepare<Element>(words.word);
  return words;
}

template <class Source>
Words load_words(const Operands& operands, Index row) {
  return to_words(Source::template load<depth_piece>(operands, threadIdx.x % 4 * depth_piece,
                                                     Source::shift(operands, row)));
}

/// Where a warp's 16 queries and 16 keys are. Those past the end repeat the last, and are then left
/// out.
struct Place {
  Index matrix, first_query, first_key;

  Index query(int row) const { return first_query + Index(threadIdx.x % 32 / 4) + 8 * row; }

  /// The keys that this thread multiplies with queries, and those whose values and scores it has.
  Index factor_key(int half) const { return first_key + Index(threadIdx.x % 32 / 4) + 8 * half; }
  Index own_key(int i) const { return first_key + Index(threadIdx.x % 4 * 2) + i % 2 + i / 2 * 8; }

  Index query_row(const Operands& operands, int row) const {
    return matrix * query_count(operands) + min(query(row), query_count(operands) - 1);
  }

  Index key_row(const Operands& operands, Index key) const {
    return matrix * key_count(operands) + min(key, key_count(operands) - 1);
  }
};

/// As halves, each would take a register.
using ValueWords = Pack<uint32, (value_piece * sizeof(Element) + 3) / 4>;

inline ValueWords to_value_words(const Pack<Element, value_piece>& piece) {
  ValueWords words{};
  memcpy(&words, &piece, sizeof piece);
  return words;
}

/// One register of a fragment: the halves of two keys in a column, or the float of the first.
inline uint32 value_word(const ValueWords& first, const ValueWords& second, int column) {
  uint32 word[1] = {is_half ? __byte_perm(first.elements[column / 2], second.elements[column / 2],
                                          column % 2 == 0 ? 0x5410 : 0x7632)
                            : first.elements[column]};
  if constexpr (!is_3xtf32) prepare<Element>(word);
  return word[0];
}

/// A thread's part of 16 keys, with their values and their mask.
struct KeyTile {
  void load(const Operands& operands, const Place& place) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      keys[half] = load_words<Keys>(operands, place.key_row(operands, place.factor_key(half)));
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Index shift = Values::shift(operands, place.key_row(operands, place.own_key(i)));
      values[i] = to_value_words(
          Values::load<value_piece>(operands, threadIdx.x % 32 / 4 * value_piece, shift));
      masks[i / 2][i % 2] =
          MaskRun<2>::load(operands, place.query_row(operands, i / 2), place.own_key(i % 2 * 2));
    }
  }

  Words keys[2];
  ValueWords values[4];
  MaskRun<2> masks[2][2];
};

/// One register of a fragment: two halves, or the float `first` alone.
template <class From>
uint32 to_word(From first, From second) {
  const Element pair[2] = {convert<Element>(first), convert<Element>(second)};
  uint32 word[1];
  memcpy(word, pair, sizeof word);
  if constexpr (!is_3xtf32) prepare<Element>(word);
  return word[0];
}

/// What a thread knows of its two queries.
struct Running : RunningSoftmax {
  float sums[value_piece][4] = {};

  void attend(const Operands& operands, const Place& place, const Words (&queries)[2],
              KeyTile& tile) {
    float scores[2][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Accumulator accumulator(scores[half]);
#pragma unroll
      for (int i = 0; i < depth_words; i += 2) {
        accumulator.add({queries[0].word[i], queries[1].word[i], queries[0].word[i + 1],
                         queries[1].word[i + 1]},
                        {tile.keys[half].word[i], tile.keys[half].word[i + 1]});
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      for (int row = 0; row < 2; ++row) {
        float& score = scores[i / 2][2 * row + i % 2];
        score = is_seen(operands, place.query(row), place.own_key(i))
                    ? tile.masks[row][i / 2].score(i % 2, score)
                    : -infinity<float>();
      }
      // A weight of zero would turn a repeated infinity into NaN.
      if (key_count.factor % 16 != 0 && place.own_key(i) >= key_count(operands))
        tile.values[i] = {};
    }
    admit(scores);
    add(scores, tile.values);
  }

  /// Element `i` of the `2 * value_piece` that it has of a query, from column `2 * value_piece *
  /// t`.
  float sum(int row, int i) const { return sums[i % value_piece][2 * row + i / value_piece]; }

 private:
  /// `values` are those of keys 2t, 2t + 1, 2t + 8 and 2t + 9.
  void add(const float (&weights)[2][4], const ValueWords (&values)[4]) {
    const auto word_of = [&](int key, int column) {
      return value_word(values[key], values[key | 1], column);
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
            {word_of(0, column), word_of(2, column)});
      } else {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          accumulator.add({weight_word(half, 0), weight_word(half, 2), weight_word(half, 1),
                           weight_word(half, 3)},
                          {word_of(2 * half, column), word_of(2 * half + 1, column)});
        }
      }
    }
  }
};
