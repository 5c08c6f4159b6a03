// As `Running` of attention_warp.cuh, for at most eight queries in half precision. The sums are
// transposed, with a column for each query, so they take half the registers and instructions.

struct NarrowRunning {
  void attend(const Operands& operands, const Place& place, const Words (&queries)[2],
              KeyTile& tile) {
    float scores[2][4] = {};  // The second two of each are for queries that do not exist.
    const auto& query = queries[0].word;
#pragma unroll
    for (int i = 0; i < 2 * (depth_words / 2); ++i) {
      const int half = i % 2;
      const int word = i - half;
      multiply_add<Element>(scores[half], {query[word], 0, query[word + 1], 0},
                            tile.keys[half].word[word], tile.keys[half].word[word + 1]);
    }
    float weights[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      weights[i] = is_seen(operands, place.query(0), place.own_key(i))
                       ? tile.masks[0][i / 2].score(i % 2, scores[i / 2][i % 2])
                       : -infinity<float>();
      // A weight of zero would turn a repeated infinity into NaN.
      if (key_count.factor % 16 != 0 && place.own_key(i) >= key_count(operands))
        tile.values[i] = {};
    }
    admit(weights);
    add(weights, tile.values);
  }

  /// Each query's row gets its sums, and then its peak and total.
  void store(float* rows, int row_size) const {
    const int g = threadIdx.x % 32 / 4;
    const int t = threadIdx.x % 4;
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      Pack<float, value_piece> piece;
#pragma unroll
      for (int i = 0; i < value_piece; ++i) piece.elements[i] = sums_[i / 2][i % 2 * 2 + own];
      if (2 * t + own < query_rows)
        reinterpret_cast<decltype(piece)*>(rows + (2 * t + own) * row_size)[g] = piece;
    }
    const float pair = own_total_ + __shfl_xor_sync(~0U, own_total_, 1);
    const float total = pair + __shfl_xor_sync(~0U, pair, 2);
    if (t == 0 && g < query_rows)
      *reinterpret_cast<Pack<float, 4>*>(rows + g * row_size + 8 * value_piece) = {peak_, total};
  }

 private:
  /// Turns the scores of query g into weights, and brings the sums to the new peaks.
  void admit(float (&scores)[4]) {
    float top = fmax(peak_, fmax(fmax(scores[0], scores[1]), fmax(scores[2], scores[3])));
    top = fmax(top, __shfl_xor_sync(~0U, top, 1));
    top = fmax(top, __shfl_xor_sync(~0U, top, 2));
    const float shrink = weight_of(peak_, top);
    peak_ = top;
    own_total_ *= shrink;
#pragma unroll
    for (float& score : scores) {
      score = weight_of(score, top);
      own_total_ += score;
      score = guarded(score);
    }
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const float factor = __shfl_sync(~0U, guarded(shrink), 4 * (threadIdx.x % 4 * 2 + own));
#pragma unroll
      for (auto& four : sums_) four[own] *= factor, four[2 + own] *= factor;
    }
  }

  /// Both are for keys 2t, 2t + 1, 2t + 8 and 2t + 9.
  void add(const float (&weights)[4], const ValueWords (&values)[4]) {
    const auto word = [&](int key, int column) {
      return value_word(values[key], values[key + 1], column);
    };
#pragma unroll
    for (int i = 0; i < value_piece; i += 2) {
      multiply_add<Element>(sums_[i / 2], {word(0, i), word(0, i + 1), word(2, i), word(2, i + 1)},
                            to_halves<Element>(weights[0], weights[1]),
                            to_halves<Element>(weights[2], weights[3]));
    }
  }

  float peak_ = -infinity<float>();  ///< Of query g.
  float own_total_ = 0;

  /// Two of the `value_piece` columns from `value_piece * g`, each for queries 2t and 2t + 1.
  float sums_[value_piece / 2][4] = {};
};
