// The part of persistent_product.cuh that takes sums through any expression, and stores them.
//
// The right factor's rows are dealt out so that a thread's sums are *runs* of neighbouring columns,
// which it stores at once. The four threads of a row have one run each of a *span*.
//
// Needs: Result, run_columns (4, 8 or 16), activate(sum, one element of each extra), and Extras: a
// List with a List<Fixed<its number>, its type, Fixed<its Spread>> for each.

constexpr int span_columns = 4 * run_columns;
constexpr int own_rows = 2 * bands;
constexpr int own_runs = tile_columns / span_columns;

/// Along what an extra varies. `early_matrix` is one that arrives during the product.
enum Spread { uniform, by_column, by_row, late_matrix, early_matrix };

/// A thread's part of a tile.
struct Place {
  int row(int own) const {
    const int thread = threadIdx.x % team_threads;
    return tile.first_row + thread / 128 * bands * 64 + thread % 128 / 32 * 16 + thread % 32 / 4 +
           own / 2 * 64 + own % 2 * 8;
  }

  int column(int run) const {
    return tile.first_column + run * span_columns + threadIdx.x % 4 * run_columns;
  }

  /// Whole spans lie inside the result or outside it.
  bool has_run(int run) const { return tile.first_column + run * span_columns < problem.columns; }

  template <class T>
  T* first(int slot) const {
    T* const address = static_cast<T*>(operands.at[slot]);
    __builtin_assume(__isGlobal(address));
    return address;
  }

  const Operands& operands;
  const PersistentProblem& problem;
  Tile tile;
};

template <class Description>
class Extra;

/// What a thread needs of an extra, for one tile.
template <int64 Number, class T, int64 How>
class Extra<List<Fixed<Number>, T, Fixed<How>>> {
 public:
  using Four = Pack<T, 4>;

  /// Read once, for all tiles.
  struct Uniform {
    explicit Uniform(const Operands& operands) {
      if constexpr (How == uniform) value = *static_cast<const T*>(operands.at[slot]);
    }

    T value;
  };

  /// In shared memory, and in such an order that the threads of a row read different banks.
  struct Columns {
    Four fours[How == by_column ? tile_columns / 16 : 1][How == by_column ? 4 : 1];
  };

  Extra(const Place& place, const Uniform& same) {
    if constexpr (How == uniform) one_ = same.value;
    if constexpr (How == by_column) {
      const int column = place.tile.first_column + threadIdx.x % team_threads;
      one_ = place.first<T>(slot)[min(column, place.problem.columns - 1)];
    }
#pragma unroll
    for (int row = 0; row < own_rows; ++row) {
      if constexpr (How == by_row) of_rows_[row] = *start_of(place, row);
#pragma unroll
      for (int run = 0; run < own_runs && How == early_matrix; ++run) load_run(place, row, run);
    }
  }

  void share(Columns& columns) const {
    const uint32 column = threadIdx.x % team_threads;
    if (How != by_column || column >= tile_columns) return;
    const uint32 own = column / span_columns * run_columns + column % run_columns;
    columns.fours[own / 4][column / run_columns % 4].elements[own % 4] = one_;
  }

  /// Before `four` is asked about this run.
  void move_to(const Place& place, int run) {
#pragma unroll
    for (int row = 0; row < own_rows && How == late_matrix; ++row) load_run(place, row, run);
  }

  /// For the columns from `at` on, in a run.
  Four four(const Columns& columns, int row, int run, int at) const {
    if constexpr (How == uniform) {
      return {one_, one_, one_, one_};
    } else if constexpr (How == by_row) {
      return {of_rows_[row], of_rows_[row], of_rows_[row], of_rows_[row]};
    } else if constexpr (How == by_column) {
      return columns.fours[(run * run_columns + at) / 4][threadIdx.x % 4];
    } else {
      // The compiler would take narrow elements apart as soon as they are loaded, and wait for
      // them.
      Pack<uint32, sizeof(T)> words;
#pragma unroll
      for (int i = 0; i < sizeof(T); ++i)
        pin(words.elements[i] = runs_[row][run].elements[at / 4 * sizeof(T) + i]);
      return __builtin_bit_cast(Four, words);
    }
  }

 private:
  using Words = Pack<uint32, run_columns * sizeof(T) / 4>;

  static constexpr int slot = first_extra_slot + Number;

  /// A place outside the result stands for the nearest inside, so that loads need no branch.
  static const T* start_of(const Place& place, int row) {
    return place.first<T>(slot) +
           min(place.row(row), place.problem.rows - 1) * place.problem.extra_strides[Number];
  }

  void load_run(const Place& place, int row, int run) {
    const int column = min(place.column(run), place.problem.columns - run_columns);
    runs_[row][run] = *reinterpret_cast<const Words*>(start_of(place, row) + column);
  }

  T one_;
  T of_rows_[own_rows];
  Words runs_[own_rows][own_runs];
};

template <class Descriptions>
class EpilogueWith;

template <class... Each>
class EpilogueWith<List<Each...>> : Extra<Each>... {
 public:
  struct Uniforms : Extra<Each>::Uniform... {
    explicit Uniforms(const Operands& operands) : Extra<Each>::Uniform(operands)... {}
  };

  struct Columns : Extra<Each>::Columns... {};

  /// Starts the loads that the product can hide.
  EpilogueWith(const Place& place, const Uniforms& uniforms)
      : Extra<Each>(place, uniforms)..., place_(place) {}

  void finish(const Sums& sums, Columns& columns, uint32 team) {
    (Extra<Each>::share(columns), ...);
    asm volatile("bar.sync %0, %1;" ::"r"(1 + team), "n"(team_threads) : "memory");
#pragma unroll
    for (int run = 0; run < own_runs; ++run) {
      (Extra<Each>::move_to(place_, run), ...);
      Run results[own_rows];
#pragma unroll
      for (int at = 0; at < run_columns; at += 4) {
#pragma unroll
        for (int row = 0; row < own_rows; ++row) {
          results[row].elements[at / 4] = __builtin_bit_cast(
              Words,
              convert_pack<Result>(activate_four(four_of(sums, row, run * run_columns + at),
                                                 Extra<Each>::four(columns, row, run, at)...)));
        }
      }
#pragma unroll
      for (int row = 0; row < own_rows; ++row) store(results[row], row, run);
    }
  }

 private:
  using Words = Pack<uint32, sizeof(Result)>;  ///< Four results.
  using Run = Pack<Words, run_columns / 4>;

  static Pack<Sum, 4> four_of(const Sums& sums, int row, int own_column) {
    const auto* const pairs = &sums[row / 2][own_column / 2];
    const int at = row % 2 * 2;
    return {pairs[0][at], pairs[0][at + 1], pairs[1][at], pairs[1][at + 1]};
  }

  template <class... Fours>
  static auto activate_four(const Fours&... fours) {
    Pack<decltype(activate(fours.elements[0]...)), 4> results;
#pragma unroll
    for (int i = 0; i < 4; ++i) results.elements[i] = activate(fours.elements[i]...);
    return results;
  }

  void store(Run results, int row, int run) const {
    // Otherwise the compiler would put all the work under the condition, a row at a time.
#pragma unroll
    for (Words& four : results.elements) {
#pragma unroll
      for (uint32& word : four.elements) pin(word);
    }
    Result* const start = place_.first<Result>(result_slot) +
                          (place_.row(row) * place_.problem.result.row_stride + place_.column(0));
    if (place_.row(row) < place_.problem.rows && place_.has_run(run))
      *reinterpret_cast<Run*>(start + run * span_columns) = results;
  }

  Place place_;
};

using Epilogue = EpilogueWith<Extras>;
