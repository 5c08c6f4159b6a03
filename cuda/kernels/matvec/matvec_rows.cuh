// How both kernels for few rows read the left factor, normalise it, and apply its prologue.
//
// Needs: row_count, own_rows (those of which a thread has packs), row_of(own), Left (Rows), Extras
// (a List of the prologue's Rows), are_extras_constant, prologue(value, extras...), is_normalised,
// is_centred and epsilon.

/// A thread's packs of an operand. One past the end of a row repeats the first, and a row past the
/// end repeats the last.
template <class Source>
struct RowPacks {
  void load(const Operands& operands) {
#pragma unroll
    for (int i = 0; i < own_rows * turns; ++i) {
      const int turn = i % turns;
      const Index row = min(Index(row_of(i / turns)), real_rows(operands) - 1);
      packs[i / turns][turn] = Source::template load<vector_width>(
          operands, is_inside(turn) ? position_of(turn) : 0, Source::shift(operands, row));
    }
  }

  Pack<typename Source::Element, vector_width> packs[own_rows][turns];
};

template <class... Sources>
struct ExtraPacks : RowPacks<Sources>... {
  void load(const Operands& operands) { (RowPacks<Sources>::load(operands), ...); }

  float apply(float value, int row, int turn, int i) const {
    return convert<float>(prologue(value, RowPacks<Sources>::packs[row][turn].elements[i]...));
  }
};

template <class... Sources>
ExtraPacks<Sources...> packs_for(List<Sources...>);

class LeftRows {
 public:
  /// Starts the loads. In between, it waits for the kernel's turn if that has not been done.
  explicit LeftRows(const Operands& operands) {
    if (are_extras_constant) extras_.load(operands);
    keep_order();
    if (are_weights_constant) await_turn();
    left_.load(operands);
    if (!are_extras_constant) extras_.load(operands);
  }

  /// The whole block must call it.
  void prepare() {
    keep_order(1);
    update([&](float, int row, int turn, int i) {
      return convert<float>(left_.packs[row][turn].elements[i]);
    });
    float means[own_rows];
    if constexpr (is_centred) {
      average(means, [](float value) { return value; });
      update([&](float value, int row, int, int) { return value - means[row]; });
    }
    if constexpr (is_normalised) {
      average(means, [](float value) { return value * value; });
      for (float& mean : means) mean = rsqrtf(mean + epsilon);
    }
    update([&](float value, int row, int turn, int i) {
      return extras_.apply(is_normalised ? value * means[row] : value, row, turn, i);
    });
  }

  Pack<float, vector_width> values[own_rows][turns];  ///< Zero past the end.

 private:
  template <class Change>
  void update(Change change) {
#pragma unroll
    for (int at = 0; at < own_rows * turns * vector_width; ++at) {
      const int row = at / (turns * vector_width);
      const int turn = at / vector_width % turns;
      float& value = values[row][turn].elements[at % vector_width];
      value = is_inside(turn) ? change(value, row, turn, at % vector_width) : 0;
    }
  }

  /// Each `Map` has shared memory of its own, so one barrier is enough.
  template <class Map>
  void average(float (&means)[own_rows], Map map) const {
    constexpr int lanes = group_size / group_warps;  // Of a warp, those that share a row.
    __shared__ float of_warps[row_count][warps];
#pragma unroll
    for (int row = 0; row < own_rows; ++row) {
      float sum = 0;
#pragma unroll
      for (int i = 0; i < turns * vector_width; ++i)
        sum += map(values[row][i / vector_width].elements[i % vector_width]);
#pragma unroll
      for (int distance = lanes / 2; distance > 0; distance /= 2)
        sum += __shfl_xor_sync(~0U, sum, distance);
      means[row] = sum;
      if (group_warps > 1 && threadIdx.x % lanes == 0)
        of_warps[row_of(row)][threadIdx.x / 32] = sum;
    }
    if constexpr (group_warps > 1) __syncthreads();
#pragma unroll
    for (int row = 0; row < own_rows; ++row) {
      if constexpr (group_warps > 1) {
        means[row] = 0;
#pragma unroll
        for (int warp = 0; warp < group_warps; ++warp) means[row] += of_warps[row_of(row)][warp];
      }
      means[row] *= 1.F / depth;
    }
  }

  RowPacks<Left> left_;
  decltype(packs_for(Extras())) extras_;
};
