// The part of tiled_product.cuh that applies the addends and the activation to a block's share of
// the quads, and stores them. `finish` is all that the next kernel still waits for, so whatever can
// be is worked out before it, and it has no branch for each quad.

/// Whole registers. The compiler would take a pack of halves apart as soon as it is loaded, and so
/// wait for it there.
template <int Bytes>
struct Raw : Pack<uint32, Bytes / 4> {};

template <>
struct Raw<2> : Pack<uint16, 1> {};

class Epilogue {
 public:
  static constexpr int turns = (share + block_threads - 1) / block_threads;

  /// Whether there are registers to hold the addends while the product is computed.
  static constexpr bool starts_early = !is_3xtf32 || turns <= 4;

  Epilogue(const Operands& operands, const TiledProblem& problem)
      : operands_(operands), problem_(problem) {}

  /// Reads the bias, but nothing else.
  void start(int first_row, int first_column, int split) {
    for_own<share>([&](int turn, uint32 own) {
      rows_[turn] = first_row + WarpSums::row_of(split * share + own);
      columns_[turn] = first_column + WarpSums::column_of(split * share + own);
      room_[turn] = rows_[turn] < problem_.rows ? problem_.columns - columns_[turn] : 0;
    });
#pragma unroll
    for (int turn = 0; turn < turns; ++turn) {
      places_[turn] = held(place_in(problem_.result, turn));
      room_[turn] = held(room_[turn]);
    }
    if (problem_.has_bias) load(biases_, 2, problem_.bias);
  }

  void load_residual() {
    if (problem_.has_residual) load(residuals_, 3, problem_.residual);
  }

  void finish(Totals& totals) const {
    add(biases_, totals);
    if (problem_.has_residual) add(residuals_, totals);
    for_each_piece([&](int turn, int element) {
      Piece piece;
#pragma unroll
      for (int i = 0; i < result_width; ++i) {
        const float value = convert<float>(activate(totals[turn].elements[element + i]));
        piece.elements[i] = convert<Result>(quick_maximum(value, problem_.floor));
      }
      if (element < room_[turn]) at<Piece>(4, places_[turn] + element) = piece;
    });
  }

 private:
  using Piece = Pack<Result, result_width>;
  using Pieces = Raw<sizeof(Piece)>[turns][4 / result_width];

  /// Calls `visit(turn, element)` with the first element of each piece.
  template <class Visit>
  static void for_each_piece(Visit visit) {
#pragma unroll
    for (int element = 0; element < 4 * turns; element += result_width)
      visit(element / 4, element % 4);
  }

  template <class As>
  As& at(int slot, int place) const {
    Result* const first = static_cast<Result*>(operands_.at[slot]);
    __builtin_assume(__isGlobal(first));
    return *reinterpret_cast<As*>(first + place);
  }

  int place_in(TiledOperand operand, int turn) const {
    return int(blockIdx.y) * operand.batch_stride + rows_[turn] * operand.row_stride +
           columns_[turn];
  }

  static void add(const Pieces& addend, Totals& totals) {
    for_each_piece([&](int turn, int element) {
      auto raw = addend[turn][element / result_width];
#pragma unroll
      for (auto& word : raw.elements) pin(word);
      Piece piece;
      memcpy(&piece, &raw, sizeof piece);
#pragma unroll
      for (int i = 0; i < result_width; ++i)
        totals[turn].elements[element + i] += convert<float>(piece.elements[i]);
    });
  }

  void load(Pieces& addend, int slot, TiledOperand operand) const {
    for_each_piece([&](int turn, int element) {
      if (element < room_[turn])
        addend[turn][element / result_width] =
            at<Raw<sizeof(Piece)>>(slot, place_in(operand, turn) + element);
    });
  }

  const Operands& operands_;
  const TiledProblem& problem_;
  int rows_[turns] = {};
  int columns_[turns] = {};
  int room_[turns] = {};  ///< Columns from the quad to the row's end; at most 0 if it lies outside.
  int places_[turns];     ///< In the result.
  Pieces biases_ = {};
  Pieces residuals_ = {};
};
