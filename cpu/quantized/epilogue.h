#pragma once

#include <braid/cpu/kernel.h>
#include <braid/cpu/kernels/expression_loops.h>
#include <braid/cpu/kernels/strided.h>

#include <optional>
#include <vector>

namespace braid::cpu {

/// Takes a product's sums to its result through any expression, a tile at a time, while they are in
/// the cache. A step whose value is the same for every tile, or for every tile of some columns,
/// runs only once for those.
class TileEpilogue {
 public:
  /// Where it stands in a run. A tile's values lie in rows of `width`, of which `columns` count.
  struct Tile {
    std::byte* scratch;
    std::byte* sums = nullptr;
    std::int64_t row = 0, rows = 0, column = 0, columns = 0, width = 0;
  };

  /// `operands` are the expression's extras and then the result, which are the kernel's last. Each
  /// has `batch_axes` axes, then those that number the rows, and last the columns. No tile may have
  /// more than `tile_rows` rows of `width`.
  TileEpilogue(Kernel& kernel, const Expression& expression, DType sums,
               const std::vector<View>& operands, std::int64_t batch_axes, std::int64_t tile_rows,
               std::int64_t width);

  // For each matrix of the batch, in this order; the middle two as often as needed.
  void start_matrix(const Arguments& arguments, std::int64_t index) const;
  void start_columns(Tile tile) const;
  void finish_tile(const Tile& tile) const;
  void finish_matrix(const Arguments& arguments, std::int64_t index) const;

 private:
  struct Operand {
    View batch;   ///< In bytes.
    View matrix;  ///< Where it lies, or its copy if no matrix can say that.
    Varies varies;
    Mover move;
    std::optional<Copy> copy;  ///< To or from `staged`.
    std::size_t staged = 0;
  };

  static std::vector<Operand> make_operands(Kernel& kernel, const std::vector<View>& views,
                                            std::int64_t batch_axes);
  ExpressionLoops make_loops(Kernel& kernel, const Expression& expression, DType sums) const;

  [[nodiscard]] std::byte* operand_at(const Arguments& arguments, std::size_t which,
                                      std::int64_t index) const;
  [[nodiscard]] std::byte* corner_of(std::size_t operand, const Tile& tile) const;

  /// Loads the extras that vary just so, and runs the passes that do.
  ExpressionLoops::Block run(Varies varies, const Tile& tile) const;

  std::int64_t tile_rows_, width_;
  std::vector<Operand> operands_;
  std::size_t pointers_;  ///< In scratch: where each operand's matrix is.
  ExpressionLoops loops_;
};

}  // namespace braid::cpu
