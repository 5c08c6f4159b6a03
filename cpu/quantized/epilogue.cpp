#include <braid/cpu/quantized/epilogue.h>
#include <braid/ir/view.h>

namespace braid::cpu {
namespace {

/// Rows that follow one another on both sides are one line.
Tile joined(Tile move) {
  if (move.outer.from != move.inner.size * move.inner.from ||
      move.outer.to != move.inner.size * move.inner.to) {
    return move;
  }
  return {.inner = {move.inner.size * move.outer.size, move.inner.from, move.inner.to}};
}

Varies variation_of(const View& matrix) {
  if (matrix.shape[0] > 1 && matrix.strides[0] != 0) return Varies::Everywhere;
  return matrix.strides[1] != 0 ? Varies::ByColumn : Varies::Never;
}

}  // namespace

TileEpilogue::TileEpilogue(Kernel& kernel, const Expression& expression, DType sums,
                           const std::vector<View>& operands, std::int64_t batch_axes,
                           std::int64_t tile_rows, std::int64_t width)
    : tile_rows_(tile_rows),
      width_(width),
      operands_(make_operands(kernel, operands, batch_axes)),
      pointers_(kernel.reserve(std::ssize(operands), DType::UInt64)),
      loops_(make_loops(kernel, expression, sums)) {}

std::vector<TileEpilogue::Operand> TileEpilogue::make_operands(Kernel& kernel,
                                                               const std::vector<View>& views,
                                                               std::int64_t batch_axes) {
  const Axes batch = all_axes(batch_axes);
  std::vector<Operand> operands;
  for (const View& view : views) {
    const View one = select_axes(view, other_axes(batch, view.rank()));
    const Shape shape = {one.size() / one.shape.back(), one.shape.back()};
    const std::optional<View> given = reshape(one, shape);
    const View matrix = given.value_or(whole_view(0, {view.dtype, shape}));
    Operand& operand =
        operands.emplace_back(Operand{in_bytes(select_axes(view, batch)), matrix,
                                      variation_of(matrix), find_mover(view.dtype, view.dtype)});
    if (given) continue;
    operand.staged = kernel.reserve(one.size(), view.dtype);
    const View dense = whole_view(0, one.type());
    operand.copy = &view == &views.back() ? Copy(dense, one) : Copy(one, dense);
  }
  return operands;
}

ExpressionLoops TileEpilogue::make_loops(Kernel& kernel, const Expression& expression,
                                         DType sums) const {
  std::vector<ExpressionLoops::Input> inputs = {{sums, Varies::Everywhere, true}};
  for (const Operand& extra : std::span(operands_).first(operands_.size() - 1))
    inputs.push_back({extra.matrix.dtype, extra.varies});
  const ExpressionLoops::Result result = {last_value(expression), operands_.back().matrix.dtype};
  return {kernel, expression, inputs, {result}, tile_rows_ * width_};
}

std::byte* TileEpilogue::corner_of(std::size_t operand, const Tile& tile) const {
  const View& matrix = operands_[operand].matrix;
  return as<std::byte*>(tile.scratch + pointers_)[operand] +
         (tile.row * matrix.strides[0] + tile.column * matrix.strides[1]) * width_of(matrix.dtype);
}

ExpressionLoops::Block TileEpilogue::run(Varies varies, const Tile& tile) const {
  const ExpressionLoops::Block block = {tile.scratch, {&tile.sums, 1}, 0, tile.rows * tile.width};
  for (std::size_t i = 0; i + 1 < operands_.size(); ++i) {
    const Operand& extra = operands_[i];
    if (extra.varies != varies) continue;
    const std::int64_t down = varies == Varies::Everywhere ? extra.matrix.strides[0] : 0;
    extra.move(corner_of(i, tile), loops_.address_of(1 + i, block),
               joined({{tile.columns, extra.matrix.strides[1], 1}, {tile.rows, down, tile.width}}));
  }
  loops_.run(varies, block);
  return block;
}

std::byte* TileEpilogue::operand_at(const Arguments& arguments, std::size_t which,
                                    std::int64_t index) const {
  return arguments.operands.last(operands_.size())[which] +
         offset_of(operands_[which].batch, index);
}

void TileEpilogue::start_matrix(const Arguments& arguments, std::int64_t index) const {
  auto* const pointers = as<std::byte*>(arguments.scratch + pointers_);
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    std::byte* const given = operand_at(arguments, i, index);
    pointers[i] = operand.copy ? arguments.scratch + operand.staged : given;
    if (operand.copy && i + 1 < operands_.size()) (*operand.copy)(given, pointers[i]);
  }
  run(Varies::Never,
      {.scratch = arguments.scratch, .rows = tile_rows_, .columns = width_, .width = width_});
}

void TileEpilogue::start_columns(Tile tile) const {
  tile.rows = tile_rows_;
  run(Varies::ByColumn, tile);
}

void TileEpilogue::finish_tile(const Tile& tile) const {
  const ExpressionLoops::Block block = run(Varies::Everywhere, tile);
  const Operand& result = operands_.back();
  const Strides& strides = result.matrix.strides;
  result.move(loops_.address_of(operands_.size(), block), corner_of(operands_.size() - 1, tile),
              joined({{tile.columns, 1, strides[1]}, {tile.rows, tile.width, strides[0]}}));
}

void TileEpilogue::finish_matrix(const Arguments& arguments, std::int64_t index) const {
  const Operand& result = operands_.back();
  if (!result.copy) return;
  (*result.copy)(arguments.scratch + result.staged,
                 operand_at(arguments, operands_.size() - 1, index));
}

}  // namespace braid::cpu
