// The part of tiled_product.cuh that takes sums of integers through any expression, and stores
// them. The result and the expression's extras may lie in any way.
//
// Needs: Output (Rows, perhaps WithEpilogue), and batches_rows (otherwise the batch is of columns).

#include <braid/cuda/kernels/common/wrapping.cuh>

constexpr int result_turns = (share + block_threads - 1) / block_threads;
constexpr int piece_count = 4 * result_turns / result_width;

/// Where each of a thread's pieces of the result lies. One that is outside has the place of the
/// nearest, so that loads need no branch.
struct Places {
  Index rows[piece_count] = {};
  Index columns[piece_count] = {};
  bool is_inside[piece_count] = {};
};

/// A thread's pieces of an extra. If registers can hold them, they arrive during the product.
template <class Source>
class Extra {
 public:
  using Piece = Pack<typename Source::Element, result_width>;

  void start(const Operands& operands, const Places& places) {
#pragma unroll
    for (int i = 0; i < piece_count && is_early; ++i) early_[i] = load(operands, places, i);
  }

  Piece piece(const Operands& operands, const Places& places, int i) const {
    Held held = is_early ? early_[i] : load(operands, places, i);
    if constexpr (is_in_words) {
#pragma unroll
      for (uint32& word : held.elements) pin(word);
    }
    return __builtin_bit_cast(Piece, held);
  }

 private:
  static constexpr bool is_early =
      is_same<typename Source::Inner::Stride, Fixed<0>> || sizeof(Piece[piece_count]) <= 64;

  /// The compiler would take narrow elements apart as soon as they are loaded, and wait for them.
  static constexpr bool is_in_words = is_early && sizeof(typename Source::Element) < 4 &&
                                      sizeof(Piece) >= 4 &&
                                      Source::template is_packed<result_width>;

  static auto load(const Operands& operands, const Places& places, int i) {
    const Index shift = Source::shift(operands, places.rows[i]);
    if constexpr (is_in_words) {
      return *reinterpret_cast<const Pack<uint32, sizeof(Piece) / 4>*>(
          Source::address(operands, places.columns[i], shift));
    } else {
      return Source::template load<result_width>(operands, places.columns[i], shift);
    }
  }

  using Held = decltype(load(Operands(), Places(), 0));

  Held early_[piece_count];
};

template <class Function, class Result, class... Extras>
class IntegerEpilogue : Extra<Extras>... {
 public:
  static constexpr bool starts_early = true;

  IntegerEpilogue(const Operands& operands, const TiledProblem& problem)
      : operands_(operands), problem_(problem) {}

  void start(int first_row, int first_column, int split) {
    for_own<share>([&](int turn, uint32 own) {
      const int row = first_row + WarpSums::row_of(split * share + own);
      const int column = first_column + WarpSums::column_of(split * share + own);
#pragma unroll
      for (int element = 0; element < 4; ++element) {
        if ((4 * turn + element) % result_width != 0) continue;
        const int i = (4 * turn + element) / result_width;
        places_.is_inside[i] = row < problem_.rows && column + element < problem_.columns;
        places_.rows[i] =
            min(row, problem_.rows - 1) + (batches_rows ? blockIdx.y * problem_.rows : 0);
        places_.columns[i] = min(column + element, problem_.columns - result_width) +
                             (batches_rows ? 0 : blockIdx.y * problem_.columns);
      }
    });
  }

  void load_residual() { (Extra<Extras>::start(operands_, places_), ...); }

  /// The stores come last, so that the compiler may gather the loads and share them.
  void finish(const Totals& totals) const {
    Pack<typename Result::Element, result_width> results[piece_count];
#pragma unroll
    for (int turn = 0; turn < piece_count; ++turn) {
      // Both halves have the same columns, whose extras are then soon done with.
      const int i = piece_count % 2 == 0 ? turn % 2 * (piece_count / 2) + turn / 2 : turn;
      Pack<int32, result_width> sums;
#pragma unroll
      for (int at = i * result_width; at < (i + 1) * result_width; ++at)
        sums.elements[at % result_width] = totals[at / 4].elements[at % 4];
      results[i] = convert_pack<typename Result::Element>(
          apply_to_elements<Function>(sums, Extra<Extras>::piece(operands_, places_, i)...));
    }
#pragma unroll
    for (int i = 0; i < piece_count; ++i) {
      if (!places_.is_inside[i]) continue;
      Result::store(operands_, results[i], places_.columns[i],
                    Result::shift(operands_, places_.rows[i]));
    }
  }

 private:
  const Operands& operands_;
  const TiledProblem& problem_;
  Places places_;
};

struct Unchanged {
  int32 operator()(int32 sum) const { return sum; }
};

template <class... Parts>
IntegerEpilogue<Unchanged, Rows<Parts...>> epilogue_for(Rows<Parts...>);
template <class... Parts>
IntegerEpilogue<Parts...> epilogue_for(WithEpilogue<Parts...>);

using TileEpilogue = decltype(epilogue_for(Output()));
