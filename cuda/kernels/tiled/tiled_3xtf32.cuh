// The part of tiled_product.cuh that gives float32's accuracy on tensor cores, from Tf32Parts.
//
// Tensor cores truncate as they add, so they sum only a few terms, from zero and the small ones
// first, and an ordinary addition takes it from there.

/// With this, even the parts of a subnormal float are whole. What it makes overflow is left to
/// `redo_if_not_finite`.
constexpr float factor_scale = 0x1p13F;

inline void add_unscaled(float (&sums)[4], const float (&terms)[4]) {
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = fmaf(terms[i], 1 / (factor_scale * factor_scale), sums[i]);
}

class Warp3xTf32 : public WarpMultiplier {
 public:
  using WarpMultiplier::WarpMultiplier;

  void accumulate(int stage) {
#pragma unroll
    for (int byte = 0; byte < step_bytes; byte += 32) {
      Tf32Parts<4> left[down];
#pragma unroll
      for (int i = 0; i < down; ++i) left[i] = load(moved(left_, 16 * i, byte), stage);
#pragma unroll
      for (int j = 0; j < across; ++j) {
        const Tf32Parts<4> right = load(moved(right_, 16 * j, byte), stage);
#pragma unroll
        for (int i = 0; i < down; ++i) {
#pragma unroll
          for (int at = 0; at < 4; at += 2) {
            float terms[4] = {};
            multiply_add<float>(terms, left[i].low, right.high[at], right.high[at + 1]);
            multiply_add<float>(terms, left[i].high, right.low[at], right.low[at + 1]);
            multiply_add<float>(terms, left[i].high, right.high[at], right.high[at + 1]);
            add_unscaled(sums_[i][2 * j + at / 2], terms);
          }
        }
      }
    }
  }

 private:
  static Tf32Parts<4> load(uint32 place, int stage) {
    uint32 words[4];
    load_blocks(words, place + stage * stage_bytes);
    return {words, factor_scale};
  }
};

/// A stage holds the right factor twice: its high parts where it was copied, and then its low ones.
template <class Factors = Element>
class Group3xTf32 : public WarpSums {
  static constexpr int low_offset = tile_columns * step_bytes;
  static constexpr int parts = step_bytes / 32;

 public:
  static constexpr bool works_in_background = true;

  explicit Group3xTf32(uint32 memory)
      : left_(held(memory + left_place())),
        right_(describe_rows(memory + tile_rows * step_bytes)),
        own_copies_(held(Loader<Factor::right>::first_place(memory))) {}

  /// Each thread takes apart what it has copied itself, which needs no barrier.
  void publish(int stage) {
    using Words = Pack<uint32, copy_bytes / 4>;
    Loader<Factor::right>::for_each_place(own_copies_, stage, [](int, uint32 place) {
      Words* const high = static_cast<Words*>(__cvta_shared_to_generic(place));
      const Tf32Parts<copy_bytes / 4> both(Words(*high).elements, factor_scale);
      Words packs[2];
      memcpy(packs, &both, sizeof packs);
      high[0] = packs[0];
      high[low_offset / copy_bytes] = packs[1];
    });
    publish_to_groups();
  }

  /// Once for each `accumulate`.
  void settle() {
    await_products(terms_);
#pragma unroll
    for (int i = 0; i < 2 * across; ++i) add_unscaled(sums_[0][i], terms_[i]);
  }

  void accumulate(int stage) {
    Tf32Parts<4> left[parts];
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      uint32 words[4];
      load_blocks(words, moved(left_, 0, 32 * part) + stage * stage_bytes);
      left[part] = {words, factor_scale};
    }
    const auto right = [&](int part) { return right_ + (stage * stage_bytes + 32 * part) / 16; };
    open_products();
    start_product<Factors, false>(terms_, left[0].low, right(0));
#pragma unroll
    for (int part = 0; part < parts; ++part) {
      if (part > 0) start_product<Factors>(terms_, left[part].low, right(part));
      start_product<Factors>(terms_, left[part].high, right(part) + low_offset / 16);
    }
#pragma unroll
    for (int part = 0; part < parts; ++part)
      start_product<Factors>(terms_, left[part].high, right(part));
    close_products();
  }

 private:
  float terms_[2 * across][4] = {};
  uint32 left_;
  uint32 right_;
  uint32 own_copies_;
};

/// One sum of the result, with no tensor core.
inline float sum_plainly(const Operands& operands, const TiledProblem& problem, int row,
                         int column) {
  const auto matrix = [&](int slot, TiledOperand operand) {
    return static_cast<const Element*>(operands.at[slot]) + int(blockIdx.y) * operand.batch_stride;
  };
  const Element* const left = matrix(0, problem.left);
  const Element* const right = matrix(1, problem.right) + column * problem.right.row_stride;
  const Window window = is_windowed ? Window(problem, row) : Window();
  double sum = 0;
#pragma unroll 1
  for (int k = 0; k < problem.depth; ++k) {
    Element factor = {};
    if constexpr (is_windowed) {
      const Tap tap(problem, k);
      if (window.holds(problem, tap)) factor = left[window.start + tap.offset];
    } else {
      factor = left[row * problem.left.row_stride + k];
    }
    sum += convert<double>(factor) * convert<double>(right[k]);
  }
  return float(sum);
}

/// An infinity has no parts, and huge values overflow, so the sums that either reaches come out as
/// NaN or infinite. Those are worked out again, slowly.
inline void redo_if_not_finite(Totals& totals, const Operands& operands,
                               const TiledProblem& problem, int first_row, int first_column,
                               int split) {
  float zero = 0;
  for_own<share>([&](int turn, uint32) {
    for (const float sum : totals[turn].elements) zero = fmaf(sum, 0, zero);
  });
  if (zero == 0) return;

    // Registers cannot be indexed, so each pass of the loop finds its sum among all of them.
#pragma unroll 1
  for (int index = 0; index / 4 * block_threads + threadIdx.x < share; ++index) {
    const uint32 own = index / 4 * block_threads + threadIdx.x;
    const auto with_sum = [&](auto use) {
      for_own<share>([&](int turn, uint32) {
#pragma unroll
        for (int element = 0; element < 4; ++element) {
          if (4 * turn + element == index) use(totals[turn].elements[element]);
        }
      });
    };
    const int row = first_row + WarpSums::row_of(split * share + own);
    const int column = first_column + WarpSums::column_of(split * share + own) + index % 4;
    float sum = 0;
    with_sum([&](float found) { sum = found; });
    if (sum * 0 == 0 || row >= problem.rows || column >= problem.columns) continue;
    sum = sum_plainly(operands, problem, row, column);
    with_sum([&](float& found) { found = sum; });
  }
}
